//! Divides a bound for the whole process among the threads that run jobs, so that none can starve another.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Written only when such a thread comes or goes.
static THREADS: AtomicUsize = AtomicUsize::new(0);

struct Member;

impl Drop for Member {
    fn drop(&mut self) {
        THREADS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Counts this thread until it ends. False if it is counted already.
pub(super) fn join() -> bool {
    thread_local!(static MEMBER: OnceCell<Member> = const { OnceCell::new() });
    MEMBER.with(|member| {
        let is_new = member.get().is_none();
        member.get_or_init(|| {
            THREADS.fetch_add(1, Ordering::Relaxed);
            Member
        });
        is_new
    })
}

pub(super) fn of(total: usize) -> usize {
    total / THREADS.load(Ordering::Relaxed).max(1)
}
