//! What `stats=1` prints when the process exits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::layout::BANKS;
use crate::settings::SETTINGS;

/// Keeps the record of ECDSA nonces to a few MiB in a long run.
const MAX_REMEMBERED_NONCES: usize = 100_000;

pub(crate) static REQUESTS: Counter = Counter::new();
/// How often a VF was opened.
pub(crate) static OPENS: Counter = Counter::new();
/// The most requests that the device held at once.
pub(crate) static PEAK: Counter = Counter::new();
pub(crate) static INTERRUPTS: Counter = Counter::new();
/// The most memory that was pinned at once.
pub(crate) static PINNED_MIB: Counter = Counter::new();
static REPEATED_NONCES: Counter = Counter::new();
/// Requests by VF and ring bank.
static USE: Mutex<BTreeMap<(usize, usize), u64>> = Mutex::new(BTreeMap::new());

pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Returns the new count.
    pub(crate) fn increment(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub(crate) fn record_use(vf: usize, bank: usize) {
    if SETTINGS.stats {
        *USE.lock().expect("a panic aborts the model").entry((vf, bank)).or_default() += 1;
    }
}

/// Notes an ECDSA signature's `r`, which repeats exactly when the nonce does.
pub(crate) fn record_nonce(r: &[u8]) {
    static SEEN: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());
    if SETTINGS.stats {
        let mut seen = SEEN.lock().expect("a panic aborts the model");
        if seen.contains(r) {
            REPEATED_NONCES.increment();
        } else if seen.len() < MAX_REMEMBERED_NONCES {
            seen.insert(r.to_vec());
        }
    }
}

pub(crate) extern "C" fn print() {
    let used = USE.lock().expect("a panic aborts the model");
    let banks = (0..SETTINGS.vfs.len()).flat_map(|vf| (0..BANKS).map(move |bank| (vf, bank)));
    let banks: String =
        banks.map(|(vf, bank)| format!("vf{vf}.{bank}={} ", used.get(&(vf, bank)).unwrap_or(&0))).collect();
    let line = format!(
        "qat-model: {banks}pinned_mib={} opens={} peak={} interrupts={} repeated_nonces={} requests={}\n",
        PINNED_MIB.get(),
        OPENS.get(),
        PEAK.get(),
        INTERRUPTS.get(),
        REPEATED_NONCES.get(),
        REQUESTS.get(),
    );
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}
