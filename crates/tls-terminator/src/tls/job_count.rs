//! Counts a worker's paused jobs, whichever provider paused them, and gives back the stacks that a burst leaves.

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use qat_crypto::provider::trim_jobs;

/// Memory is back within two of these.
const PERIOD: Duration = Duration::from_secs(1);
/// A worker keeps this many stacks warm for good, so that a lone client sets no timer.
const ALWAYS_KEPT: usize = 1;

thread_local! {
    static PAUSED: Cell<usize> = const { Cell::new(0) };
    /// The most that were paused at once in this period. `None` while nothing is watching.
    static PEAK: Cell<Option<usize>> = const { Cell::new(None) };
}

/// One paused job, on this thread.
pub(super) struct Counted(PhantomData<*const ()>);

impl Counted {
    pub(super) fn new() -> Self {
        PAUSED.set(PAUSED.get() + 1);
        match PEAK.get() {
            Some(peak) => PEAK.set(Some(peak.max(PAUSED.get()))),
            None if PAUSED.get() > ALWAYS_KEPT => {
                PEAK.set(Some(PAUSED.get()));
                tokio::task::spawn_local(trim_after_burst());
            }
            None => {}
        }
        Self(PhantomData)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        PAUSED.set(PAUSED.get() - 1);
    }
}

/// A steady load is left alone: it would only fault the pages in again.
async fn trim_after_burst() {
    let mut warm = 0;
    loop {
        tokio::time::sleep(PERIOD).await;
        let peak = PEAK.replace(Some(PAUSED.get())).unwrap_or(0).max(ALWAYS_KEPT);
        warm = peak.max(warm);
        if peak <= warm / 2 {
            trim_jobs(peak);
            warm = peak;
        }
        if warm == ALWAYS_KEPT {
            return PEAK.set(None);
        }
    }
}
