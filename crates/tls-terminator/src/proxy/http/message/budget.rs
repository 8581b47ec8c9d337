//! The bound on the memory that bodies hold while they wait for a slow peer. Each worker has an equal share.
//!
//! As a share fills, responses are read in smaller pieces. Once it is spent, HTTP/2 uploads that are ahead of their
//! upstreams are not read, and clients that take nothing are dropped.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::socket::WRITE_BATCH;

/// The most of a body that is read at once: one write's worth, so that nothing is left over when the socket is full.
pub(crate) const PIECE: usize = WRITE_BATCH;
/// One TLS record.
pub(crate) const SMALL_PIECE: usize = 16 * 1024;
pub(crate) const LEAST_PIECE: usize = 4 * 1024;

/// Without a setting: room for about 2,700 blocked responses at full speed, or 340 for each worker if that is more.
const USUAL_LIMIT: usize = 256 << 20;
const USUAL_LEAST_SHARE: usize = 32 << 20;

static SHARE: AtomicUsize = AtomicUsize::new(USUAL_LIMIT);

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// Bytes that count against this thread's share until it is dropped.
#[derive(Default)]
pub(crate) struct Hold(usize);

pub(crate) fn set_limit(bytes: Option<usize>, workers: usize) {
    SHARE.store(
        bytes.map_or((USUAL_LIMIT / workers).max(USUAL_LEAST_SHARE), |bytes| bytes / workers),
        Relaxed,
    );
}

/// How much of a body to read next.
pub(crate) fn room() -> usize {
    let (held, share) = (HELD.get(), SHARE.load(Relaxed));
    if held < share / 2 {
        PIECE
    } else if held < share / 4 * 3 {
        SMALL_PIECE
    } else {
        LEAST_PIECE
    }
}

pub(crate) fn is_spent() -> bool {
    HELD.get() >= SHARE.load(Relaxed)
}

impl Hold {
    pub(crate) fn of(bytes: usize) -> Self {
        HELD.set(HELD.get() + bytes);
        Self(bytes)
    }

    pub(crate) fn get(&self) -> usize {
        self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HELD.set(HELD.get() - self.0);
    }
}
