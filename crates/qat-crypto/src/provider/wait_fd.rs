//! The eventfd through which work that completes on another thread wakes a paused job's owner.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Wake, Waker};

use rustix::event::{EventfdFlags, eventfd};

use super::share;

/// Spare descriptors for all threads together: few beside a descriptor limit of 1,024.
const SPARES: usize = 64;

thread_local! {
    static POOL: RefCell<Vec<Arc<Signal>>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" {
    fn ASYNC_get_wait_ctx(job: *mut c_void) -> *mut c_void;
    fn ASYNC_WAIT_CTX_set_wait_fd(
        context: *mut c_void,
        key: *const c_void,
        fd: c_int,
        data: *mut c_void,
        cleanup: Option<extern "C" fn()>,
    ) -> c_int;
    fn ASYNC_WAIT_CTX_get_all_fds(context: *mut c_void, fds: *mut c_int, count: *mut usize) -> c_int;
    fn ASYNC_WAIT_CTX_clear_fd(context: *mut c_void, key: *const c_void) -> c_int;
}

pub(super) fn close_spares() {
    POOL.take();
}

/// An eventfd from the pool, listed in a job's wait context for the length of one operation.
pub(super) struct WaitFd {
    context: NonNull<c_void>,
    signal: Arc<Signal>,
}

impl WaitFd {
    /// Whether the job's wait context lists a descriptor, whoever put it there.
    ///
    /// # Safety
    /// `job` is the running job.
    pub(super) unsafe fn any_listed(job: NonNull<c_void>) -> bool {
        let mut count = 0;
        // SAFETY: the job is live, and so is its wait context. Without an array the call only counts.
        unsafe {
            if let Some(context) = NonNull::new(ASYNC_get_wait_ctx(job.as_ptr())) {
                ASYNC_WAIT_CTX_get_all_fds(context.as_ptr(), ptr::null_mut(), &mut count);
            }
        }
        count > 0
    }

    /// `None` if the process is out of descriptors, or the job has no wait context.
    ///
    /// # Safety
    /// `job` is the running job, and the result is dropped before it ends.
    pub(super) unsafe fn attach(job: NonNull<c_void>) -> Option<Self> {
        // SAFETY: the job is live.
        let context = NonNull::new(unsafe { ASYNC_get_wait_ctx(job.as_ptr()) })?;
        let signal = match POOL.with_borrow_mut(Vec::pop) {
            Some(spare) => spare,
            None => Arc::new(Signal(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?)),
        };
        let (key, fd) = (Arc::as_ptr(&signal).cast(), signal.0.as_raw_fd());
        // SAFETY: the context is live, and the entry is removed before the descriptor is given up.
        let listed = unsafe { ASYNC_WAIT_CTX_set_wait_fd(context.as_ptr(), key, fd, ptr::null_mut(), None) };
        (listed == 1).then(|| Self { context, signal })
    }

    pub(super) fn waker(&self) -> Waker {
        Arc::clone(&self.signal).into()
    }

    /// Takes back a wake-up. Call it before looking for the result, so that none is lost.
    pub(super) fn clear(&self) {
        // The only failure is that there was nothing to read.
        let _ = rustix::io::read(&self.signal.0, &mut [0; 8]);
    }
}

impl Drop for WaitFd {
    fn drop(&mut self) {
        // SAFETY: the job is still running, so its wait context is live.
        unsafe { ASYNC_WAIT_CTX_clear_fd(self.context.as_ptr(), Arc::as_ptr(&self.signal).cast()) };
        // A late answer to a cancelled operation may still write to it. That costs its next user one idle resume.
        POOL.with_borrow_mut(|pool| {
            if pool.len() < share::of(SPARES) {
                pool.push(Arc::clone(&self.signal));
            }
        });
    }
}

/// Wakers share the descriptor, so it cannot be closed, and its number reused, under a late one.
struct Signal(OwnedFd);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // The only failure is a full counter, which leaves the descriptor readable.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}
