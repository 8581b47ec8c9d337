//! Running out of descriptors, ports or memory: knowing it for our own fault, and making room.
//!
//! Idle upstream connections are the only descriptors that can be given up at no cost to a client. Each worker
//! has its own, so whoever runs short asks them all.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::mpsc;

/// Others may take what was freed, so a call that runs short is made again this many times.
const RETRIES: usize = 3;
/// A worker that is slower than this to answer is not waited for.
const PATIENCE: Duration = Duration::from_millis(500);

static HOLDERS: Mutex<Vec<mpsc::Sender<Plea>>> = Mutex::new(Vec::new());
/// Held for a round of asking, with whether the last one freed anything.
static ROUND: tokio::sync::Mutex<bool> = tokio::sync::Mutex::const_new(false);
static ROUNDS_BEGUN: AtomicU64 = AtomicU64::new(0);

/// Asks a holder to close all that it can spare. Dropping it says that there was nothing.
pub(crate) struct Plea(mpsc::Sender<()>);

impl Plea {
    pub(crate) fn granted(self) {
        let _ = self.0.try_send(());
    }
}

/// Makes the caller one of those who are asked.
pub(crate) fn pleas() -> mpsc::Receiver<Plea> {
    let (sender, receiver) = mpsc::channel(1);
    HOLDERS.lock().unwrap_or_else(PoisonError::into_inner).push(sender);
    receiver
}

/// Such an error says nothing about the peer.
pub(crate) fn is_ours(error: &io::Error) -> bool {
    // `ENOSPC` is epoll's limit on watches.
    use libc::{EADDRINUSE, EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM | ENOBUFS | ENOSPC | EADDRINUSE | EAGAIN))
}

/// Runs `attempt`, and again after making room if it ran short.
pub(crate) async fn with_room<T, F: Future<Output = io::Result<T>>>(
    attempt: impl Fn() -> F,
) -> io::Result<T> {
    let mut retries = 0;
    loop {
        let result = attempt().await;
        if retries == RETRIES || !result.as_ref().is_err_and(is_ours) {
            return result;
        }
        // With nothing left to free, a round that ended just before ours may still have made room.
        retries = if Box::pin(make_room()).await { retries + 1 } else { RETRIES };
    }
}

/// Has every worker close its idle upstream connections. True if any had some.
pub(crate) async fn make_room() -> bool {
    let begun = ROUNDS_BEGUN.load(Relaxed);
    let mut has_freed = ROUND.lock().await;
    // All who ran short during one round share the next.
    if ROUNDS_BEGUN.load(Relaxed) == begun {
        ROUNDS_BEGUN.fetch_add(1, Relaxed);
        let (grant, mut grants) = mpsc::channel(1);
        for holder in HOLDERS.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let _ = holder.try_send(Plea(grant.clone()));
        }
        drop(grant);
        *has_freed = false;
        let all_have_answered = async {
            while grants.recv().await.is_some() {
                *has_freed = true;
            }
        };
        let _ = tokio::time::timeout(PATIENCE, all_have_answered).await;
    }
    *has_freed
}
