//! Intel QuickAssist, through qatlib.
//!
//! A supervisor thread owns the library ([`Device`]). Each run of the library, from start to stop, is a `Session`,
//! in which each virtual function has its own health. What qatlib cannot mend within a run is mended by ending the
//! session and opening another. A worker reaches the current session through its own [`Port`].

mod access;
mod callback;
mod checkup;
mod device;
mod dma;
mod feature;
mod function;
mod host;
mod instance;
mod leftovers;
mod link;
mod loader;
mod mailbox;
mod port;
mod prints;
mod request;
mod ring;
mod running;
mod seat;
mod session;
mod status;
mod supervisor;
mod waiter;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub(crate) use device::Device;
pub(crate) use feature::{Feature, Features, Offered, Service};
pub use instance::Instance;
pub(crate) use link::{Answer, Ticket};
pub(crate) use port::Port;
pub use prints::log_library_output;
pub use status::DeviceStats;
pub(crate) use status::Status;

/// A sick device fails thousands of requests a second; the counters carry the detail.
const QUOTA_PERIOD: Duration = Duration::from_secs(60);

/// Lets so many log lines of one kind through in a minute.
struct Quota {
    lines: u32,
    used: Mutex<Option<(Instant, u32)>>,
}

impl Quota {
    const fn new(lines: u32) -> Self {
        Self { lines, used: Mutex::new(None) }
    }

    fn admits(&self) -> bool {
        // Whoever holds the lock is about to log the same thing, and no worker waits for that.
        let Ok(mut used) = self.used.try_lock() else { return false };
        used.take_if(|(since, _)| since.elapsed() >= QUOTA_PERIOD);
        let (_, count) = used.get_or_insert_with(|| (Instant::now(), 0));
        *count = count.saturating_add(1);
        *count <= self.lines
    }
}

/// Logs that the CPU is standing in for the device, unless that was said recently.
pub(crate) fn warn_of(trouble: &str) {
    static QUOTA: Quota = Quota::new(1);
    if QUOTA.admits() {
        tracing::warn!(reason = trouble, "accelerated work is being redone on the CPU");
    }
}

/// Whether whoever started the process has set functions apart for it, as the Helm chart does.
pub(crate) fn is_promised() -> bool {
    std::env::var_os("QAT_POLICY").is_some()
}

pub(crate) fn report_broken_promise(reason: &str) {
    tracing::error!(
        reason,
        "QAT_POLICY promises a QAT device, but there is none to use; the CPU does its work"
    );
}

/// Nothing guarded here is left half-changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
