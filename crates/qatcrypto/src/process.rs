//! The process's backends and each thread's worker, through loads, unloads and forks.
//!
//! Loading starts nothing: servers load their providers, and then fork and drop their privileges. The first operation
//! inside a job starts the backends. A child forgets its parent's, without freeing them, and starts its own.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use qat_crypto::hosted::{Host, Request, Ticket, Worker};
use qat_crypto::{BackendChoice, Stats};

use crate::settings::Settings;

/// The current process's `Mutex<Backends>`, never freed. A fork replaces it, since another thread may hold the lock.
static BACKENDS: AtomicPtr<Mutex<Backends>> = AtomicPtr::new(ptr::null_mut());
static FORKS: AtomicUsize = AtomicUsize::new(0);
static STOPS: AtomicUsize = AtomicUsize::new(0);
/// Set while the backends start. A child that finds it set would wait for ever for their half-made tables.
static IS_STARTING: AtomicBool = AtomicBool::new(false);
/// One more than `FORKS` in the process that first looked for a device. qatlib does not survive a fork.
static DEVICE_OWNER: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
enum Backends {
    #[default]
    NotStarted,
    Running(Host),
    Failed,
}

/// Tells one run of the backends from the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Generation {
    forks: usize,
    stops: usize,
}

/// A thread's worker, or none if the backends failed to start.
struct Seat(Generation, Option<Worker>);

thread_local!(static SEAT: RefCell<Option<Seat>> = const { RefCell::new(None) });

impl Generation {
    fn current() -> Self {
        Self { forks: forks(), stops: STOPS.load(Relaxed) }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.0.forks != forks() {
            mem::forget(self.1.take());
        }
    }
}

/// How many forks lie between the process that loaded the module and this one.
pub(crate) fn forks() -> usize {
    FORKS.load(Relaxed)
}

/// To be called in each child, before anything else.
pub(crate) extern "C" fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
    BACKENDS.store(ptr::null_mut(), Relaxed);
}

/// Starts an operation on this thread's worker.
pub(crate) fn start(settings: &Settings, request: Request<'_>) -> Option<(Generation, Ticket)> {
    SEAT.with_borrow_mut(|seat| {
        let generation = Generation::current();
        seat.take_if(|seat| seat.0 != generation);
        let worker = seat.get_or_insert_with(|| Seat(generation, new_worker(settings))).1.as_mut()?;
        Some((generation, worker.start(request)))
    })
}

/// `None` if the worker that has the ticket's batch is gone.
pub(crate) fn come_back(generation: Generation, ticket: &mut Ticket) -> Option<()> {
    SEAT.with_borrow_mut(|seat| {
        seat.as_mut().filter(|seat| seat.0 == generation)?.1.as_mut()?.come_back(ticket);
        Some(())
    })
}

/// Stops our threads, lets go of the device, and gives the final counts. The next operation would start afresh.
pub(crate) fn stop() -> Option<Stats> {
    let mut backends = backends();
    STOPS.fetch_add(1, Relaxed);
    let Backends::Running(host) = mem::take(&mut *backends) else { return None };
    host.shutdown();
    Some(host.stats())
}

fn new_worker(settings: &Settings) -> Option<Worker> {
    let mut backends = backends();
    if matches!(*backends, Backends::NotStarted) {
        *backends = Backends::Failed;
        if !IS_STARTING.swap(true, AcqRel) {
            *backends = start_backends(settings.crypto.clone());
            IS_STARTING.store(false, Relaxed);
        }
    }
    match &*backends {
        Backends::Running(host) => Some(host.worker()),
        _ => None,
    }
}

fn start_backends(mut settings: qat_crypto::Settings) -> Backends {
    if matches!(settings.backend, BackendChoice::Auto | BackendChoice::Qat) {
        let _ = DEVICE_OWNER.compare_exchange(0, forks() + 1, Relaxed, Relaxed);
        if DEVICE_OWNER.load(Relaxed) != forks() + 1 {
            tracing::info!("the parent process has used the module, so this one gets no QAT device");
            (settings.backend, settings.offload) = (BackendChoice::Auto, Vec::new());
        }
    }
    Host::start(settings)
        .inspect_err(|error| tracing::error!(%error, "cannot start; OpenSSL does all the work"))
        .map_or(Backends::Failed, Backends::Running)
}

fn backends() -> MutexGuard<'static, Backends> {
    if BACKENDS.load(Acquire).is_null() {
        // When two threads race, the loser's few bytes are lost.
        let _ = BACKENDS.compare_exchange(ptr::null_mut(), Box::into_raw(Box::default()), AcqRel, Acquire);
    }
    // SAFETY: it is set by now, only a fork clears it, and it is never freed.
    unsafe { &*BACKENDS.load(Acquire) }.lock().unwrap_or_else(PoisonError::into_inner)
}
