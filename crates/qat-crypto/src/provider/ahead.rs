//! A TLS 1.3 key exchange that is done before libssl starts, so that it costs no job and no pause.

use std::cell::Cell;

use super::groups;
use crate::{Dispatcher, Error, ExchangeTiming, Group, Secret};

/// A finished key exchange for one handshake, from [`Jobs::exchange_ahead`](super::Jobs::exchange_ahead).
///
/// libssl gets it at most once, and only by asking about the very same curve and client's key. Otherwise it is
/// wiped when dropped.
pub struct ExchangeAhead<'a> {
    dispatcher: &'a Dispatcher,
    curve: Group,
    client_point: &'a [u8],
    /// A refusal is kept too, so that a bad key costs its arithmetic once.
    outcome: Cell<Option<Result<Secret, Error>>>,
}

impl<'a> ExchangeAhead<'a> {
    pub(super) async fn new(dispatcher: &'a Dispatcher, group_id: u16, share: &'a [u8]) -> Option<Self> {
        let (curve, client_point) = groups::curve_part(group_id, share)?;
        let outcome = Cell::new(Some(dispatcher.exchange(curve, client_point).await));
        Some(Self { dispatcher, curve, client_point, outcome })
    }

    pub(super) fn take(&self, curve: Group, client_point: &[u8]) -> Option<Result<Secret, Error>> {
        (curve == self.curve && client_point == self.client_point).then(|| self.outcome.take())?
    }
}

impl Drop for ExchangeAhead<'_> {
    fn drop(&mut self) {
        if self.outcome.take().is_some() {
            self.dispatcher.count_exchange(ExchangeTiming::Unused);
        }
    }
}
