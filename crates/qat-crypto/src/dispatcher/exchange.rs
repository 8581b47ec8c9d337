//! A server's whole part in a key exchange: a new key, and its agreement with the peer's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::Dispatcher;
use crate::software::curves;
use crate::work::Work;
use crate::{Ephemeral, Error, ExchangeTiming, Group, Operation, Pending, Secret};

/// Yields our public key followed by the shared secret. The private key is wiped by then.
pub(crate) struct Exchange {
    /// The whole exchange, or else its agreement.
    work: Pending<Secret>,
    /// A device has no fused operation. Neither half needs the other's result, so both are started at once.
    apart: Option<KeyApart>,
}

struct KeyApart {
    key: Pending<Ephemeral>,
    shared: Option<Secret>,
}

impl Dispatcher {
    pub(crate) fn count_exchange(&self, timing: ExchangeTiming) {
        self.shared.counters.exchange(timing);
    }

    pub(crate) fn exchange(&self, group: Group, peer: &[u8]) -> Exchange {
        let fused = |work| Exchange { work: self.start(work, Secret::from), apart: None };
        if peer.len() != group.public_key_len() {
            return fused(Err(Error::InvalidPeerKey));
        }
        let scalar = match curves::random_scalar(group) {
            Ok(scalar) => scalar,
            Err(error) => return fused(Err(error)),
        };
        let policy = &self.shared.policy;
        let peer = peer.to_vec();
        if [Operation::EcdhKeygen, Operation::EcdhDerive]
            .iter()
            .any(|&half| policy.offloads_curve(half, group))
        {
            let ours = Ephemeral::from_pair(group, scalar.clone());
            let work = self.start(Ok(Work::Derive { ours, peer }), Secret::from);
            let key = self.start(Ok(Work::Keygen { group, scalar }), Ephemeral::maker(group));
            return Exchange { work, apart: Some(KeyApart { key, shared: None }) };
        }
        fused(Ok(Work::Exchange { group, scalar, peer }))
    }
}

impl Future for Exchange {
    type Output = Result<Secret, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { work, apart } = self.get_mut();
        let Some(KeyApart { key, shared }) = apart else { return Pin::new(work).poll(context) };
        let shared = match shared {
            Some(shared) => shared,
            None => shared.insert(ready!(Pin::new(work).poll(context))?),
        };
        let key = ready!(Pin::new(key).poll(context))?;
        Poll::Ready(Ok([key.public_key(), shared].concat().into()))
    }
}
