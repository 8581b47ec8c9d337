//! The bound on a worker's spare upstream connections, over all of its pools.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;

/// For the whole process. One with TLS holds about 25 KiB, and a plain one under 1 KiB.
const MOST_KEPT: usize = 8192;
/// Nor more than one in this many of the process's descriptors, since each client needs two.
const DESCRIPTORS_FOR_EACH: u64 = 4;

/// The workers, which have equal shares.
static STOCKS: AtomicUsize = AtomicUsize::new(0);

/// Something that holds connections for later.
pub(super) trait Shelf {
    /// Adds the time of each unused connection's last use.
    fn list_unused(&self, times: &mut Vec<Instant>);
    /// Closes those that were last used at `time` or before.
    fn close_unused(&self, time: Instant);
}

pub(super) struct Stock {
    shelves: RefCell<Vec<Weak<dyn Shelf>>>,
    kept: Cell<usize>,
    /// This worker's share, or more while connections that are in use fill it.
    limit: Cell<usize>,
}

/// Counts one connection until it is dropped.
pub(super) struct Kept(Rc<Stock>);

impl Stock {
    pub(super) fn new() -> Rc<Self> {
        STOCKS.fetch_add(1, Relaxed);
        Rc::new(Self { shelves: RefCell::default(), kept: 0.into(), limit: 0.into() })
    }

    pub(super) fn add(&self, shelf: Weak<dyn Shelf>) {
        let mut shelves = self.shelves.borrow_mut();
        if shelves.len() == shelves.capacity() {
            shelves.retain(|shelf| shelf.strong_count() > 0);
            let live = shelves.len();
            shelves.reserve(live);
        }
        shelves.push(shelf);
    }

    /// Counts one more, for which the least recently used may have to go. No shelf may be borrowed.
    pub(super) fn keep(self: &Rc<Self>) -> Kept {
        if self.kept.get() >= self.limit.get() {
            self.trim();
        }
        self.kept.update(|kept| kept + 1);
        Kept(Rc::clone(self))
    }

    /// Follows the limit on descriptors. A quarter goes at once, so that the search for the oldest is rare.
    pub(super) fn trim(&self) {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = (descriptors / DESCRIPTORS_FOR_EACH).min(MOST_KEPT as u64) as usize;
        let share = (most / STOCKS.load(Relaxed)).max(1);
        let step = share.div_ceil(4);
        if self.kept.get() >= share {
            let mut times = Vec::new();
            self.each_shelf(|shelf| shelf.list_unused(&mut times));
            if let Some(last) = (self.kept.get() + step - share).min(times.len()).checked_sub(1) {
                self.close_unused(*times.select_nth_unstable(last).1);
            }
        }
        self.limit.set(if self.kept.get() < share { share } else { self.kept.get() + step });
    }

    /// True if there were any.
    pub(super) fn close_unused(&self, time: Instant) -> bool {
        let before = self.kept.get();
        self.each_shelf(|shelf| shelf.close_unused(time));
        self.kept.get() < before
    }

    fn each_shelf(&self, mut visit: impl FnMut(&dyn Shelf)) {
        self.shelves.borrow().iter().filter_map(Weak::upgrade).for_each(|shelf| visit(&*shelf));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.0.kept.update(|kept| kept - 1);
    }
}
