//! What the supervisor tells workers and the engine.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::function::{Health, Tally};
use super::session::Session;
use super::{Features, Instance, Offered, dma, lock};
use crate::DeviceState;

/// What one virtual function has done since the library was first started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceStats {
    /// Its PCI address, as in `0000:6b:00.1`.
    pub device: String,
    /// The NUMA node that it is attached to.
    pub numa_node: u32,
    /// Whether it is being given work.
    pub is_up: bool,
    /// Requests that it holds now, lost ones included.
    pub in_flight: u64,
    /// Requests that it answered in time.
    pub answers: u64,
    /// Requests that missed their deadline.
    pub timeouts: u64,
    /// Answers that failed their check.
    pub wrong_results: u64,
}

#[derive(Default)]
pub(crate) struct Status {
    /// The latest session in which a function passed its test, and its instances.
    current: Mutex<Option<Arc<Session>>>,
    instances: Mutex<Vec<Instance>>,
    /// Everything that any session has offered.
    pub(crate) offered: Offered,
    /// How the latest start ended.
    verdict: Mutex<Option<Result<(), String>>>,
    has_verdict: Condvar,
    first_success: OnceLock<String>,
    first_failure: OnceLock<String>,
    has_seen_function: AtomicBool,
    /// By address, with the node. The host's virtual functions bound it.
    tallies: Mutex<BTreeMap<String, (u32, Arc<Tally>)>>,
}

impl Status {
    pub(crate) fn instances(&self) -> Vec<Instance> {
        lock(&self.instances).clone()
    }

    pub(crate) fn state(&self) -> DeviceState {
        match self.open_session() {
            Some(session) if session.count(Health::Up) > 0 => DeviceState::Up,
            _ if self.offered.get() == Features::default() => DeviceState::Absent,
            _ => DeviceState::Recovering,
        }
    }

    /// A few words on the device once it has worked, and until then why it does not.
    pub(crate) fn summary(&self) -> Result<&str, &str> {
        let failure = || self.first_failure.get().map_or("the device is still starting", String::as_str);
        self.first_success.get().map(String::as_str).ok_or_else(failure)
    }

    /// How the latest start ended, or `None` if the first is not over in this time.
    pub(crate) fn verdict(&self, wait: Duration) -> Option<Result<(), String>> {
        let waited =
            self.has_verdict.wait_timeout_while(lock(&self.verdict), wait, |verdict| verdict.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    /// Whether a virtual function has ever been within the process's sight, usable or not.
    pub(crate) fn has_seen_function(&self) -> bool {
        self.has_seen_function.load(Relaxed)
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        dma::pinned_bytes() as u64
    }

    pub(crate) fn devices(&self) -> Vec<DeviceStats> {
        let session = self.open_session();
        let describe = |(address, (node, tally)): (&String, &(u32, Arc<Tally>))| {
            let live = session.as_ref().and_then(|session| {
                let index = session.functions.iter().position(|function| function.address == *address)?;
                let in_flight = session.rings_of(index).map(|ring| ring.in_flight() as u64).sum();
                Some((session.functions[index].health() == Health::Up, in_flight))
            });
            let (is_up, in_flight) = live.unwrap_or_default();
            DeviceStats {
                device: address.clone(),
                numa_node: *node,
                is_up,
                in_flight,
                answers: tally.answers.load(Relaxed),
                timeouts: tally.timeouts.load(Relaxed),
                wrong_results: tally.wrong_results.load(Relaxed),
            }
        };
        lock(&self.tallies).iter().map(describe).collect()
    }

    pub(super) fn open_session(&self) -> Option<Arc<Session>> {
        lock(&self.current).clone().filter(|session| !session.is_closed())
    }

    pub(super) fn tally(&self, address: &str, node: u32) -> Arc<Tally> {
        lock(&self.tallies).entry(address.into()).or_insert_with(|| (node, Arc::default())).1.clone()
    }

    pub(super) fn note_function(&self) {
        self.has_seen_function.store(true, Relaxed);
    }

    /// Opens a session to workers.
    pub(super) fn publish(&self, session: &Arc<Session>, instances: &[Instance]) {
        *lock(&self.instances) = instances.to_vec();
        *lock(&self.current) = Some(session.clone());
        self.offered.add(session.features());
        let completion = if instances.iter().all(|it| it.event_mode) { "event mode" } else { "polled" };
        let version = instances.first().map_or("", |instance| &instance.library_version);
        self.first_success
            .get_or_init(|| format!("qatlib {version}, instances: {}, {completion}", instances.len()));
    }

    pub(super) fn withdraw(&self) {
        lock(&self.current).take();
    }

    pub(super) fn set_verdict(&self, verdict: Result<(), String>) {
        if let Err(reason) = &verdict {
            self.first_failure.get_or_init(|| reason.clone());
        }
        *lock(&self.verdict) = Some(verdict);
        self.has_verdict.notify_all();
    }
}
