//! Deferred work, and where its result goes.

use futures_channel::oneshot;

use super::room::Place;
use crate::pending::Outcome;
use crate::qat::{self, Feature};
use crate::stats::Counters;
use crate::work::{Tally, Work};
use crate::{Backend, Fallback};

pub(crate) struct Job {
    pub(crate) work: Work,
    pub(crate) route: Route,
    pub(crate) reply: Reply,
}

/// Where an operation goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Scalar code, at once, on the caller's thread.
    Inline,
    /// The queue of its batch class.
    Batch,
    /// The device, if it has room when the scheduler gets there.
    Device(Feature),
}

pub(crate) struct Reply {
    sender: oneshot::Sender<Outcome>,
    tally: Tally,
    /// Why the work left the backend that it was meant for.
    pub(super) fallback: Option<Fallback>,
    _place: Place,
}

impl Reply {
    pub(crate) fn new(work: &Work, place: Place) -> (Self, oneshot::Receiver<Outcome>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, tally: work.tally(), fallback: None, _place: place }, receiver)
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.sender.is_canceled()
    }

    /// Work that fails on the CPU too was a peer's bad input, which is no mark against the device.
    pub(super) fn send(self, backend: Backend, outcome: Outcome, counters: &Counters) {
        if outcome.is_ok() {
            counters.operations(backend, self.tally);
            if let Some(reason) = self.fallback {
                counters.fallback(reason);
                if !matches!(reason, Fallback::Saturated | Fallback::Unsupported) {
                    qat::warn_of(reason.name());
                }
            }
        }
        // The caller may have gone; the result is then wiped.
        let _ = self.sender.send(outcome);
    }
}
