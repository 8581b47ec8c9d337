//! The eventfd on which a host waits for a paused job.
//!
//! There is one for the whole life of a wait context, which is a connection's. HAProxy looks for changes only when a
//! call pauses, so it would miss the removal of one, and later meet the same number on another connection.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Wake;

use qat_crypto::hosted::Ticket;
use rustix::event::{EventfdFlags, eventfd};

use crate::process;
use crate::settings::Settings;
use crate::stock::guarded;

/// Jobs whose host freed their connection while they were paused. OpenSSL has no way to free such a job.
static LOST: AtomicUsize = AtomicUsize::new(0);

type Cleanup = unsafe extern "C" fn(*mut c_void, *const c_void, c_int, *const WaitFd);

unsafe extern "C" {
    fn ASYNC_WAIT_CTX_get_fd(
        context: *mut c_void,
        key: *const c_void,
        fd: &mut c_int,
        data: &mut *const c_void,
    ) -> c_int;
    fn ASYNC_WAIT_CTX_set_wait_fd(
        context: *mut c_void,
        key: *const c_void,
        fd: c_int,
        data: *const c_void,
        cleanup: *const c_void,
    ) -> c_int;
}

pub(crate) fn lost_jobs() -> usize {
    LOST.load(Ordering::Relaxed)
}

/// Bounds the memory that clients can make a host lose, by resetting connections in the middle of their handshakes.
pub(crate) fn may_pause(settings: &Settings) -> bool {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let lost = lost_jobs();
    if lost >= settings.lost_job_limit && !HAS_WARNED.swap(true, Ordering::Relaxed) {
        tracing::warn!(
            lost,
            "the program has dropped lost_job_limit paused jobs; OpenSSL does all the work from now on"
        );
    }
    lost < settings.lost_job_limit
}

pub(crate) struct WaitFd {
    /// A child shares the descriptor with its parent, so it must leave it alone.
    forks: usize,
    /// Empty once the wait context is gone, so that a late answer cannot write to a number that has been reused.
    fd: Mutex<Option<OwnedFd>>,
    /// The operation of the paused job. It is kept here, so that it can be cancelled if the job is lost.
    ticket: Mutex<Option<Ticket>>,
}

impl WaitFd {
    /// The context's descriptor, made on first use. `None` if the process is out of descriptors.
    ///
    /// # Safety
    /// `context` is a live `ASYNC_WAIT_CTX`.
    pub(crate) unsafe fn of(context: *mut c_void) -> Option<Arc<Self>> {
        // Any address of ours tells our entry from another provider's.
        let (key, mut found) = ((&raw const LOST).cast(), std::ptr::null());
        // SAFETY: the caller's promise. An entry under our key holds one count of an `Arc`, until `close` takes it.
        unsafe {
            if ASYNC_WAIT_CTX_get_fd(context, key, &mut 0, &mut found) == 1 {
                Arc::increment_strong_count(found.cast::<Self>());
                return Some(Arc::from_raw(found.cast::<Self>())).filter(|it| it.is_ours());
            }
            let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
            let number = fd.as_raw_fd();
            let new = Arc::new(Self {
                forks: process::forks(),
                fd: Mutex::new(Some(fd)),
                ticket: Mutex::default(),
            });
            let cleanup = close as Cleanup as *const c_void;
            let is_listed =
                ASYNC_WAIT_CTX_set_wait_fd(context, key, number, Arc::as_ptr(&new).cast(), cleanup) == 1;
            is_listed.then(|| Arc::increment_strong_count(Arc::as_ptr(&new)))?;
            Some(new)
        }
    }

    /// Holds the ticket during a pause. `None` if that failed, or ended in a child process.
    pub(crate) fn keeping(&self, ticket: Ticket, pause: impl FnOnce() -> bool) -> Option<Ticket> {
        *lock(&self.ticket) = Some(ticket);
        let has_paused = pause();
        let ticket = lock(&self.ticket).take();
        ticket.filter(|_| has_paused && self.is_ours())
    }

    pub(crate) fn signal(&self) {
        // The only failure is a full counter, which leaves the descriptor readable.
        lock(&self.fd).iter().for_each(|fd| _ = rustix::io::write(fd, &1u64.to_ne_bytes()));
    }

    pub(crate) fn clear(&self) {
        if self.is_ours() {
            // The only failure is that there was nothing to read.
            lock(&self.fd).iter().for_each(|fd| _ = rustix::io::read(fd, &mut [0; 8]));
        }
    }

    fn is_ours(&self) -> bool {
        self.forks == process::forks()
    }
}

impl Wake for WaitFd {
    fn wake(self: Arc<Self>) {
        self.signal();
    }
}

/// OpenSSL calls this when it frees the wait context.
unsafe extern "C" fn close(_context: *mut c_void, _key: *const c_void, _fd: c_int, ours: *const WaitFd) {
    // SAFETY: this is the count that `of` left with the entry.
    let ours = unsafe { Arc::from_raw(ours) };
    guarded(move || {
        // In a child, the lock may be held by a thread that exists only in the parent.
        let fd = if ours.is_ours() { lock(&ours.fd).take() } else { ours.fd.try_lock().ok()?.take() };
        drop(fd);
        let ticket = lock(&ours.ticket).take();
        ticket.map(|_| LOST.fetch_add(1, Ordering::Relaxed))
    });
}

/// Nothing guarded here is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
