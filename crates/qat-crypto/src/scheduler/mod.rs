//! Where and when deferred work runs: in a batch on this core, or on a device.
//!
//! A scheduler is a state machine. It needs no runtime and is handed its clock, so any event loop can drive it:
//! [`push`](Scheduler::push) new jobs, [`take_turn`](Scheduler::take_turn), and while jobs are
//! [`waiting`](Scheduler::waiting), let the loop's other work run once and take another turn.

mod classes;
mod costs;
mod device;
mod job;
mod lanes;
mod payoff;
mod policy;
mod room;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

pub(crate) use classes::Classes;
pub(crate) use device::Offload;
pub(crate) use job::{Job, Reply, Route};
pub(crate) use lanes::Lanes;
pub(crate) use policy::Policy;
pub(crate) use room::Room;

use crate::stats::Counters;

pub(crate) struct Scheduler {
    lanes: Lanes,
    offload: Option<Offload>,
    /// How many jobs were waiting for the device at the end of the last turn.
    backlog: usize,
    counters: Arc<Counters>,
}

impl Scheduler {
    pub(crate) fn new(lanes: Lanes, offload: Option<Offload>, counters: Arc<Counters>) -> Self {
        Self { lanes, offload, backlog: 0, counters }
    }

    pub(crate) fn push(&mut self, job: Job) {
        match (job.route, &mut self.offload) {
            (Route::Device(feature), Some(offload)) => offload.push(feature, job),
            _ => self.lanes.push(job),
        }
    }

    /// Gives the device its turn, then runs one batch of each class that is due.
    pub(crate) fn take_turn(&mut self, clock: &impl Fn() -> Instant) {
        if let Some(offload) = &mut self.offload {
            offload.exchange(clock, &self.counters, &mut |job| self.lanes.push(job));
            let backlog = offload.waiting();
            // The CPU takes only one batch from the device's queue, so the two drain it together.
            if backlog <= self.backlog || backlog >= self.lanes.narrowest() {
                self.lanes.take_batch(|| offload.spill());
            }
            self.backlog = offload.waiting();
        }
        self.lanes.run_due(clock, &self.counters);
    }

    /// Jobs that have not been started.
    pub(crate) fn waiting(&self) -> usize {
        self.lanes.waiting() + self.offload.as_ref().map_or(0, Offload::waiting)
    }

    /// Jobs that are with the device.
    pub(crate) fn in_flight(&self) -> usize {
        self.offload.as_ref().map_or(0, Offload::in_flight)
    }

    /// Ready when the device needs another turn.
    pub(crate) fn poll_device(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.offload.as_mut().map_or(Poll::Pending, |offload| offload.poll_wake(context))
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.counters.set_in_flight(0);
    }
}
