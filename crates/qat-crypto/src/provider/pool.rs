//! A thread's pool of ASYNC jobs: its share of what the process may hold, and giving that back.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{iter, ptr};

use super::{stack, wait_fd};

const ASYNC_PAUSE: c_int = 2;

unsafe extern "C" {
    fn ASYNC_init_thread(max_size: usize, initial_size: usize) -> c_int;
    pub(super) safe fn ASYNC_get_current_job() -> *mut c_void;
    pub(super) fn ASYNC_pause_job() -> c_int;
    safe fn ASYNC_WAIT_CTX_new() -> *mut c_void;
    fn ASYNC_WAIT_CTX_free(context: *mut c_void);
    fn ASYNC_start_job(
        job: &mut *mut c_void,
        context: *mut c_void,
        result: &mut c_int,
        body: unsafe extern "C" fn(*mut c_void) -> c_int,
        argument: *mut c_void,
        argument_size: usize,
    ) -> c_int;
}

/// Bounds this thread's pool. Only the first call on a thread does anything.
pub(super) fn open(max_jobs: usize) {
    if super::share::join() {
        // The jobs of other providers get guarded stacks too, where ours was never installed.
        let _too_late = stack::install();
        // SAFETY: no pointers are involved. It fails only for lack of memory, and then so do the jobs.
        unsafe { ASYNC_init_thread(max_jobs.clamp(1, c_int::MAX as usize), 0) };
    }
}

/// Gives back to the system the stack memory of this thread's idle jobs, but for the `keep` that were used last,
/// and closes its spare wait descriptors. Call it when a burst of handshakes is over; paused jobs are not touched.
pub fn trim_jobs(keep: usize) {
    wait_fd::close_spares();
    if !stack::any_on_this_thread() || !ASYNC_get_current_job().is_null() {
        return;
    }
    let context = ASYNC_WAIT_CTX_new();
    if context.is_null() {
        return;
    }
    // OpenSSL can neither shrink a pool nor say which stacks are idle. So each idle job is started, and clears its own.
    let run = |job: &mut *mut c_void, body| {
        // SAFETY: the job is null or one of those paused below, and the context outlives them all.
        unsafe { ASYNC_start_job(job, context, &mut 0, body, ptr::null_mut(), 0) }
    };
    let mut bodies =
        iter::repeat_n(hold as unsafe extern "C" fn(_) -> _, keep).chain(iter::repeat(clear as _));
    let start = || {
        let mut job = ptr::null_mut();
        (run(&mut job, bodies.next()?) == ASYNC_PAUSE).then_some(job)
    };
    let mut idle: Vec<_> = stack::without_new_ones(|| iter::from_fn(start).collect());
    // The pool hands out the job that came back last.
    idle.iter_mut().rev().for_each(|job| _ = run(job, hold));
    // SAFETY: every job that used the context has ended.
    unsafe { ASYNC_WAIT_CTX_free(context) };
    // The pool's refusal to grow may have left an error.
    drop(openssl::error::ErrorStack::get());
}

/// # Safety
/// It is the body of a job.
unsafe extern "C" fn hold(_: *mut c_void) -> c_int {
    // SAFETY: nothing is borrowed across the switch of stacks.
    unsafe { ASYNC_pause_job() }
}

/// # Safety
/// It is the body of a job whose stack is one of ours.
unsafe extern "C" fn clear(argument: *mut c_void) -> c_int {
    // SAFETY: the caller's promise; a job's body is at the top of its stack.
    unsafe {
        stack::release_below_here();
        hold(argument)
    }
}
