//! Sharing connections or requests by weight.

use std::sync::{Arc, LazyLock};

use super::turn::Turn;
use super::{BackendTls, Upstream, UpstreamSpec};

/// An upstream, and the TLS that it is spoken to with.
pub(crate) type Share = (Arc<Upstream>, Option<Arc<BackendTls>>);

/// `None` if no weight is above 0.
pub(crate) fn draw<T>(shares: &[(u32, T)]) -> Option<&T> {
    let total: u64 = shares.iter().map(|(weight, _)| u64::from(*weight)).sum();
    let mut ticket = fastrand::u64(..=total.checked_sub(1)?);
    let share = shares
        .iter()
        .find(|(weight, _)| ticket.checked_sub((*weight).into()).map(|rest| ticket = rest).is_none());
    share.map(|(_, value)| value)
}

impl Upstream {
    /// It has no address, so a connection that is relayed to it is reset.
    pub(crate) fn nowhere() -> Arc<Self> {
        static NOWHERE: LazyLock<Arc<Upstream>> =
            LazyLock::new(|| Upstream::split(String::new(), Vec::new()));
        Arc::clone(&NOWHERE)
    }

    /// Has no address of its own, and gives each relayed connection to one of the others.
    pub(crate) fn split(name: String, shares: Vec<(u32, Share)>) -> Arc<Self> {
        let (spec, turns) = (UpstreamSpec::new(name, Vec::new()), [Turn::new(), Turn::new()]);
        Arc::new(Self { spec, endpoints: Vec::new(), turns, queue: None, shares })
    }

    pub(crate) fn draw(self: &Arc<Self>) -> (&Arc<Self>, Option<&Arc<BackendTls>>) {
        draw(&self.shares).map_or((self, None), |(upstream, tls)| (upstream, tls.as_ref()))
    }
}
