//! Bounds on open connections and on handshakes in progress.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::snapshot::Limits;

/// At the limit, a handshake this old makes way for a new one, so stalled ones cannot hold every place.
const STALLED_AFTER: Duration = Duration::from_secs(2);

/// The limits of the process, and the connections that count against them.
///
/// Each worker's connections are counted apart. Only while one of them has more than its share is the sum needed.
pub(crate) struct Admission {
    /// A worker has as many connections as its seat has permits.
    seats: Box<[Arc<Seat>]>,
    is_uneven: AtomicBool,
    summing: Mutex<()>,
    max_connections: AtomicUsize,
    max_handshakes_per_worker: AtomicUsize,
}

/// Aligned, so that its reference count has a cache line to itself.
#[repr(align(64))]
struct Seat;

/// One open connection.
pub(super) struct Permit {
    _seat: Arc<Seat>,
}

impl Admission {
    pub(crate) fn new(workers: usize) -> Self {
        let (is_uneven, summing, max_connections, max_handshakes_per_worker) = Default::default();
        let seats = (0..workers).map(|_| Arc::new(Seat)).collect();
        Self { seats, is_uneven, summing, max_connections, max_handshakes_per_worker }
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        crate::proxy::http::set_buffer_limit(limits.buffered_bytes, self.seats.len());
        let _summing = self.summing.lock();
        self.is_uneven.store(true, Ordering::SeqCst);
        self.max_connections.store(limits.connections, Ordering::SeqCst);
        self.max_handshakes_per_worker.store(limits.handshakes.div_ceil(self.seats.len()), Ordering::Relaxed);
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.seats.iter().map(taken).sum()
    }

    pub(super) fn admit(&self, worker: usize) -> Option<Permit> {
        let permit = Permit { _seat: Arc::clone(&self.seats[worker]) };
        // Either a thread that sums sees this permit, or this thread sees that it is summing.
        fence(Ordering::SeqCst);
        let share = || self.max_connections.load(Ordering::SeqCst) / self.seats.len();
        if taken(&self.seats[worker]) <= share() && !self.is_uneven.load(Ordering::SeqCst) {
            return Some(permit);
        }
        let _summing = self.summing.lock();
        self.is_uneven.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        let fits = self.open_connections() <= self.max_connections.load(Ordering::SeqCst);
        let permit = fits.then_some(permit);
        self.is_uneven.store(self.seats.iter().any(|seat| taken(seat) > share()), Ordering::SeqCst);
        permit
    }
}

fn taken(seat: &Arc<Seat>) -> usize {
    Arc::strong_count(seat) - 1
}

/// One worker's handshakes in progress, oldest first.
#[derive(Default)]
pub(super) struct Handshakes {
    running: RefCell<BTreeMap<u64, (Instant, oneshot::Sender<()>)>>,
    started: Cell<u64>,
}

pub(super) struct Place<'a> {
    handshakes: &'a Handshakes,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl Handshakes {
    pub(super) fn begin(&self, admission: &Admission) -> Option<Place<'_>> {
        let now = Instant::now();
        let mut running = self.running.borrow_mut();
        if running.len() >= admission.max_handshakes_per_worker.load(Ordering::Relaxed) {
            running.first_entry().filter(|oldest| now - oldest.get().0 >= STALLED_AFTER)?.remove();
        }
        let number = self.started.replace(self.started.get() + 1);
        let (keep, evicted) = oneshot::channel();
        running.insert(number, (now, keep));
        Some(Place { handshakes: self, number, evicted })
    }
}

impl Place<'_> {
    pub(super) async fn evicted(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        // Closed first, or dropping the sender would wake this task for nothing.
        self.evicted.close();
        self.handshakes.running.borrow_mut().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_connection_limit_is_exact_however_the_workers_are_loaded() {
        let mut random = fastrand::Rng::with_seed(1);
        for workers in [1, 3, 64] {
            let (admission, mut open, mut limit) = (Admission::new(workers), Vec::new(), 0);
            for step in 0..20_000 {
                if step % 1000 == 0 {
                    limit = random.usize(1..200);
                    admission.set_limits(Limits { connections: limit, ..Limits::default() });
                }
                if !open.is_empty() && random.u8(..5) < 2 {
                    open.swap_remove(random.usize(..open.len()));
                    continue;
                }
                let permit = admission.admit(random.usize(..workers).min(random.usize(..workers)));
                assert_eq!(permit.is_some(), open.len() < limit);
                open.extend(permit);
                assert_eq!(admission.open_connections(), open.len());
            }
        }
    }
}
