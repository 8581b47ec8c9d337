//! Where OpenSSL's ASYNC jobs meet futures: a job is paused for as long as its operation is pending.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use super::ahead::ExchangeAhead;
use super::pool::{self, ASYNC_get_current_job, ASYNC_pause_job};
use super::stack;
use super::wait_fd::WaitFd;
use crate::{Dispatcher, Error, ExchangeTiming, Group, Operation, Secret};

/// Connects the SSL calls of one thread to a dispatcher.
///
/// A paused job must be resumed on the thread that started it, so this type cannot leave its thread, and
/// neither may an `SSL` while its job is paused.
pub struct Jobs {
    dispatcher: Dispatcher,
    /// Stands in for `dispatcher` when there is no job to pause.
    inline: Dispatcher,
    on_one_thread: PhantomData<*const ()>,
}

impl Jobs {
    /// Bounds this thread's pool to `max_jobs` jobs (at least one), each made when first needed. The first
    /// `Jobs` on a thread sets the bound for the thread's life. The threads of a process have 8,192 jobs
    /// between them, in equal shares.
    ///
    /// With every job in use, an SSL call gives `SSL_ERROR_WANT_ASYNC_JOB`. Repeat it with `SSL_MODE_ASYNC`
    /// cleared, and it runs in software.
    pub fn new(dispatcher: Dispatcher, max_jobs: usize) -> Self {
        pool::open(max_jobs);
        Self { inline: dispatcher.inline(), dispatcher, on_one_thread: PhantomData }
    }

    /// Runs one SSL call, sending its operations to the dispatcher.
    ///
    /// If the call pauses, `waker` is woken when it is worth repeating, unless `SSL_get_all_async_fds` lists a
    /// descriptor, which becomes readable instead. One is listed when the work completes on another thread.
    /// Stop polling it before the next call on that `SSL`, which may pass it to another; never read or close it.
    pub fn enter<R>(&self, waker: &Waker, call: impl FnOnce() -> R) -> R {
        self.enter_with(None, waker, call)
    }

    /// Does the curve's part of a TLS 1.3 key exchange before the handshake starts. Give it the key share that
    /// libssl is going to choose from the ClientHello, and that share's group as TLS numbers it.
    ///
    /// `None` if the group is not this provider's, or the share has the wrong form.
    pub async fn exchange_ahead<'a>(&'a self, group: u16, share: &'a [u8]) -> Option<ExchangeAhead<'a>> {
        ExchangeAhead::new(&self.dispatcher, group, share).await
    }

    /// As [`enter`](Self::enter), for the handshake that `ahead` was made for.
    pub fn enter_with<R>(
        &self,
        ahead: Option<&ExchangeAhead<'_>>,
        waker: &Waker,
        call: impl FnOnce() -> R,
    ) -> R {
        Scope { jobs: self, waker: Some(waker), ahead }.run(call)
    }

    /// Runs one SSL call in which the paused operation, and any after it, fails at once, so that the job ends.
    /// Freeing an `SSL` whose job is still paused would lose the job, and its place in the pool, for good.
    pub fn cancel<R>(&self, call: impl FnOnce() -> R) -> R {
        Scope { jobs: self, waker: None, ahead: None }.run(call)
    }
}

/// How many jobs are paused in the whole process.
pub fn paused_jobs() -> usize {
    PAUSED.iter().map(|shard| shard.0.load(Ordering::Relaxed)).sum()
}

/// A cache line of its own, so that threads which pause jobs do not slow one another.
#[repr(align(128))]
struct Shard(AtomicUsize);

static PAUSED: [Shard; 64] = [const { Shard(AtomicUsize::new(0)) }; 64];
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static PAUSED_HERE: &'static Shard = &PAUSED[THREADS.fetch_add(1, Ordering::Relaxed) % PAUSED.len()];
    static SCOPE: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
}

/// The `enter` or `cancel` in progress. A job meets a new one after each pause, so it must keep none.
struct Scope<'a> {
    jobs: &'a Jobs,
    /// `None` cancels.
    waker: Option<&'a Waker>,
    ahead: Option<&'a ExchangeAhead<'a>>,
}

impl Scope<'_> {
    fn run<R>(&self, call: impl FnOnce() -> R) -> R {
        struct Restore(*const Scope<'static>);
        impl Drop for Restore {
            fn drop(&mut self) {
                SCOPE.set(self.0);
            }
        }
        let _restore = Restore(SCOPE.replace(ptr::from_ref(self).cast()));
        call()
    }

    /// `look` must not pause the job.
    fn current<R>(look: impl FnOnce(Option<&Scope<'_>>) -> R) -> R {
        // SAFETY: the pointer is set only while `run` borrows the scope, and `run` cannot return before `look`.
        look(unsafe { SCOPE.get().as_ref() })
    }
}

/// Whether the current dispatcher may send `operation` elsewhere.
pub(super) fn offloads(operation: Operation) -> bool {
    Scope::current(|scope| scope.is_some_and(|scope| scope.jobs.dispatcher.offloads(operation)))
}

/// Our public key followed by the shared secret: from ahead of the handshake, or else computed now.
pub(super) fn exchange(curve: Group, client_point: &[u8]) -> Option<Secret> {
    let ready = Scope::current(|scope| {
        let Scope { jobs, ahead, .. } = scope?;
        let ready = ahead.and_then(|ahead| ahead.take(curve, client_point));
        jobs.dispatcher.count_exchange(if ready.is_some() {
            ExchangeTiming::Ahead
        } else {
            ExchangeTiming::Late
        });
        ready
    });
    ready.map_or_else(|| perform(|to| to.exchange(curve, client_point)), Result::ok)
}

/// Starts an operation on the current dispatcher and waits for it. `None` if it fails or is cancelled.
pub(super) fn perform<T, F>(start: impl FnOnce(&Dispatcher) -> F) -> Option<T>
where
    F: Future<Output = Result<T, Error>> + Unpin,
{
    static SOFTWARE: LazyLock<Dispatcher> = LazyLock::new(Dispatcher::software);
    let start = |dispatcher: &Dispatcher| stack::with_room(|| start(dispatcher));
    let (pending, same_thread) = Scope::current(|scope| match scope {
        None => Some((start(&SOFTWARE), true)),
        Some(Scope { waker: None, .. }) => None,
        Some(Scope { jobs, .. }) if ASYNC_get_current_job().is_null() => Some((start(&jobs.inline), true)),
        Some(Scope { jobs, .. }) => {
            Some((start(&jobs.dispatcher), jobs.dispatcher.completes_on_this_thread()))
        }
    })?;
    wait(pending?, same_thread)?.ok()
}

/// Pauses the job until `pending` is ready. `None` if it is cancelled, or resumed outside any scope.
fn wait<F: Future + Unpin>(mut pending: F, same_thread: bool) -> Option<F::Output> {
    let mut poll = |waker: &Waker| Pin::new(&mut pending).poll(&mut Context::from_waker(waker));
    // Work done inline needs neither a job nor a descriptor.
    if let Poll::Ready(result) = poll(Waker::noop()) {
        return Some(result);
    }
    let job = NonNull::new(ASYNC_get_current_job())?;
    // A caller that sees another provider's leftover descriptor waits for descriptors alone.
    // SAFETY: this is the running job, and it cannot end before this function returns.
    let wait_fd = unsafe { if same_thread && !WaitFd::any_listed(job) { None } else { WaitFd::attach(job) } };
    let fd_waker = wait_fd.as_ref().map(WaitFd::waker);
    // Any SSL call resumes the job, whether or not the result is there.
    loop {
        let polled = Scope::current(|scope| {
            let task_waker = scope?.waker?;
            Some(poll(fd_waker.as_ref().unwrap_or(task_waker)))
        })?;
        if let Poll::Ready(result) = polled {
            return Some(result);
        }
        pause()?;
        if let Some(wait_fd) = &wait_fd {
            wait_fd.clear();
        }
    }
}

fn pause() -> Option<()> {
    let paused = &PAUSED_HERE.with(|shard| *shard).0;
    paused.fetch_add(1, Ordering::Relaxed);
    // SAFETY: no borrow of a scope or of any thread-local is held across the switch of stacks.
    let resumed = unsafe { ASYNC_pause_job() };
    paused.fetch_sub(1, Ordering::Relaxed);
    (resumed == 1).then_some(())
}
