//! Whose turn it is, in round-robin.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::near;

/// A worker takes so many turns from the shared count before it keeps its own. A quiet upstream so has one strict
/// order, and a busy one shares no cache line.
const SHARED_TURNS: usize = 128;

#[derive(Debug)]
pub(super) struct Turn(Arc<AtomicUsize>);

#[derive(Default)]
#[repr(align(64))]
struct Own {
    taken: AtomicUsize,
    last: AtomicUsize,
}

impl Turn {
    /// From a random place, or frequent reloads would favour the first address.
    pub(super) fn new() -> Self {
        Self(Arc::new(AtomicUsize::new(fastrand::u16(..).into())))
    }

    pub(super) fn take(&self) -> usize {
        let own = near::own(&self.0, Own::default);
        let taken = own.taken.load(Relaxed);
        let turn = if taken < SHARED_TURNS {
            own.taken.store(taken + 1, Relaxed);
            self.0.fetch_add(1, Relaxed)
        } else {
            own.last.load(Relaxed).wrapping_add(1)
        };
        own.last.store(turn, Relaxed);
        turn
    }
}
