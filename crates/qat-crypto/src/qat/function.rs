//! A virtual function, and its health.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use super::dma::Pool;

/// Wrong results in a row after which a function is not worth asking.
const MAX_WRONG: u32 = 8;

/// Within a session, a function moves between the first two, or down the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(super) enum Health {
    Up,
    /// It gets only known-answer requests, until it answers one rightly. Every function begins so.
    Aside,
    /// It has reported a fatal error. From here on its rings are closed.
    Failed,
    Resetting,
    /// qatlib has it back from a reset, but without the ring places of the requests that it held.
    Returned,
}

#[repr(align(128))]
pub(super) struct Function {
    pub(super) address: String,
    pub(super) node: u32,
    pub(super) pool: Pool,
    /// The eventfd that all of its rings share, if they signal.
    pub(super) signal: Option<OwnedFd>,
    /// How many workers have one of its rings as a first choice.
    pub(super) users: AtomicUsize,
    /// The ring that a known-answer request should go to.
    pub(super) suspect: AtomicUsize,
    pub(super) tally: Arc<Tally>,
    health: AtomicU8,
    wrong_in_a_row: AtomicU32,
    doubts: AtomicU32,
}

/// What a function has done, over all sessions.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Tally {
    pub(super) answers: AtomicU64,
    pub(super) timeouts: AtomicU64,
    pub(super) wrong_results: AtomicU64,
}

impl Function {
    pub(super) fn new(
        address: String,
        node: u32,
        pool: Pool,
        signal: Option<OwnedFd>,
        first_ring: usize,
        tally: Arc<Tally>,
    ) -> Self {
        Self {
            address,
            node,
            pool,
            signal,
            users: AtomicUsize::new(0),
            suspect: AtomicUsize::new(first_ring),
            tally,
            health: AtomicU8::new(Health::Aside as u8),
            wrong_in_a_row: AtomicU32::new(0),
            doubts: AtomicU32::new(0),
        }
    }

    pub(super) fn health(&self) -> Health {
        use Health::{Aside, Failed, Resetting, Returned, Up};
        [Up, Aside, Failed, Resetting, Returned][usize::from(self.health.load(Acquire))]
    }

    /// Returns whether that was a change. A closed function never opens again.
    pub(super) fn set_health(&self, health: Health) -> bool {
        let may = |old: u8| old != health as u8 && (old <= Health::Aside as u8 || health >= Health::Failed);
        self.health.fetch_update(AcqRel, Acquire, |old| may(old).then_some(health as u8)).is_ok()
    }

    /// How often it has been wrong or set aside. What it proved to any worker before the last time no longer counts.
    pub(super) fn doubts(&self) -> u32 {
        self.doubts.load(Relaxed)
    }

    pub(super) fn doubt(&self) {
        self.doubts.fetch_add(1, Relaxed);
    }

    /// Only for a result that was checked.
    pub(super) fn was_right(&self) {
        if self.wrong_in_a_row.load(Relaxed) != 0 {
            self.wrong_in_a_row.store(0, Relaxed);
        }
    }

    /// Returns whether it should be set aside.
    pub(super) fn was_wrong(&self) -> bool {
        self.doubt();
        self.tally.wrong_results.fetch_add(1, Relaxed);
        self.wrong_in_a_row.fetch_add(1, Relaxed) >= MAX_WRONG - 1
    }
}
