//! Does an operation inside the host's ASYNC job, and pauses the job while it waits for a batch or a device.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::task::{Poll, Waker};

use qat_crypto::Secret;
use qat_crypto::hosted::{self, Request, Ticket};

use crate::process::{self, Generation};
use crate::settings::Settings;
use crate::stock::{guarded, quietly};
use crate::wait_fd::{self, WaitFd};

unsafe extern "C" {
    safe fn ASYNC_get_current_job() -> *mut c_void;
    safe fn ASYNC_block_pause();
    safe fn ASYNC_unblock_pause();
    fn ASYNC_get_wait_ctx(job: *mut c_void) -> *mut c_void;
    fn ASYNC_pause_job() -> c_int;
}

pub(crate) fn is_running() -> bool {
    !ASYNC_get_current_job().is_null()
}

/// Runs work of our own on a stack of ours: a job's has 32 KiB, and a batch needs up to 200.
pub(crate) fn aside<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    // Another provider, asked for random bytes, must not pause the job from that stack.
    ASYNC_block_pause();
    let result = quietly(|| {
        hosted::on_spare_stack(|| {
            reset_floating_point();
            work()
        })?
    });
    ASYNC_unblock_pause();
    result
}

/// The AVX2 kernels are exact only when doubles round to nearest, and the host may have chosen otherwise. Leaving the
/// spare stack restores its choice, and our threads, which start from there, inherit ours.
fn reset_floating_point() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this is the value that Rust code assumes: round to nearest, with every exception masked.
    unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0x1f80u32, options(nostack));
    }
}

/// `None` outside a job, and after any failure: the caller then asks the stock code.
pub(crate) fn perform(settings: &Settings, request: Request<'_>) -> Option<Secret> {
    let job = Some(ASYNC_get_current_job()).filter(|job| !job.is_null())?;
    // SAFETY: this is the running job.
    let context = Some(unsafe { ASYNC_get_wait_ctx(job) }).filter(|context| !context.is_null())?;
    if !wait_fd::may_pause(settings) {
        return None;
    }
    let (generation, mut ticket) = aside(|| process::start(settings, request))?;
    guarded(|| {
        if let Poll::Ready(result) = ticket.poll(Waker::noop()) {
            return result.ok();
        }
        // SAFETY: the context is the running job's.
        let wait_fd = unsafe { WaitFd::of(context) }?;
        let result = wait(&wait_fd, generation, ticket);
        wait_fd.clear();
        result
    })
}

fn wait(wait_fd: &Arc<WaitFd>, generation: Generation, mut ticket: Ticket) -> Option<Secret> {
    // Nobody else will run a batch, so its jobs are ready from the start. The host gets back to them on its next turn,
    // when its other connections have added their work.
    let is_in_batch = ticket.is_in_batch();
    let waker = if is_in_batch { Waker::noop().clone() } else { Waker::from(wait_fd.clone()) };
    // A device may have answered already. The job still pauses, since only then does a host learn of the descriptor.
    let mut answer = ticket.poll(&waker);
    loop {
        if is_in_batch || answer.is_ready() {
            wait_fd.signal();
        }
        // SAFETY: the job has a wait context, and no lock or thread-local is borrowed across the switch of stacks.
        ticket = wait_fd.keeping(ticket, || unsafe { ASYNC_pause_job() } == 1)?;
        if !is_in_batch {
            // A host may come back at any time. This is before the next look, so that no signal is lost.
            wait_fd.clear();
        }
        if answer.is_pending() {
            answer = ticket.poll(&waker);
        }
        if answer.is_pending() && is_in_batch {
            aside(|| process::come_back(generation, &mut ticket))?;
            answer = ticket.poll(&waker);
        }
        if let Poll::Ready(result) = answer {
            return result.ok();
        }
    }
}
