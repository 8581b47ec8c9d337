//! What the supervisor knows of the session that it is watching.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Quota;
use super::checkup::Checkup;
use super::function::Health;
use super::host::{self, Group};
use super::running::Running;

/// Lost requests fill a ring for good. A quarter of the smallest ring is worth a restart.
const MAX_LOST: usize = 16;

/// Changes of health: a few for each function of a large host.
pub(super) static QUOTA: Quota = Quota::new(32);

pub(super) struct Watch {
    /// Before `running`, so that its requests are left to the rings before those are drained.
    pub(super) checkup: Checkup,
    pub(super) running: Running,
    /// Each function's health when it was last logged; `None` until its first test is over.
    logged: Vec<Option<Health>>,
    /// The virtual functions that qatlib had its choice of, less those that have gone since.
    known: BTreeSet<String>,
    /// Those that had come, and were free, at the last look.
    arrivals: BTreeSet<String>,
    looked_at: Instant,
    pub(super) polled_at: Instant,
    /// When a function last worked, and when all of them did.
    pub(super) any_up_at: Instant,
    pub(super) all_up_at: Instant,
}

impl Watch {
    pub(super) fn new(running: Running, groups: &BTreeMap<String, Group>) -> Result<Self, String> {
        let (mut checkup, now) = (Checkup::new(running.session.clone())?, Instant::now());
        checkup.step();
        Ok(Self {
            checkup,
            logged: vec![None; running.session.functions.len()],
            running,
            known: groups.iter().filter(|it| it.1.is_permitted).map(|it| it.0.clone()).collect(),
            arrivals: BTreeSet::new(),
            looked_at: now,
            polled_at: now,
            any_up_at: now,
            all_up_at: now,
        })
    }

    pub(super) fn log_changes(&mut self) {
        for (function, logged) in self.running.session.functions.iter().zip(&mut self.logged) {
            let (device, health) = (function.address.as_str(), function.health());
            let before = logged.replace(health).unwrap_or(Health::Up);
            if health == Health::Resetting && before != health {
                self.known.remove(device);
            }
            match health {
                _ if health == before || !QUOTA.admits() => {}
                Health::Up => tracing::info!(device, "a QAT device is working again"),
                Health::Aside => {
                    let [timeouts, wrong_results] = [&function.tally.timeouts, &function.tally.wrong_results]
                        .map(|count| count.load(Relaxed));
                    tracing::warn!(
                        device,
                        timeouts,
                        wrong_results,
                        "a QAT device is set aside until it passes a test"
                    );
                }
                Health::Failed => tracing::warn!(device, "a QAT device has reported a fatal error"),
                Health::Resetting | Health::Returned => tracing::warn!(device, "a QAT device is being reset"),
            }
        }
    }

    /// Returns whether functions have come, and have stopped coming: the service binds them one at a time.
    pub(super) fn look(&mut self, interval: Duration) -> bool {
        if self.looked_at.elapsed() < interval {
            return false;
        }
        self.looked_at = Instant::now();
        let mut groups = host::groups();
        groups.retain(|_, group| group.is_permitted);
        self.known.retain(|address| groups.contains_key(address));
        groups.retain(|address, group| !self.known.contains(address) && group.is_free());
        let before = std::mem::replace(&mut self.arrivals, groups.into_keys().collect());
        !before.is_empty() && before == self.arrivals
    }

    pub(super) fn has_all_back(&self) -> bool {
        let mut functions = self.running.session.functions.iter();
        functions.all(|function| {
            function.health() != Health::Resetting || self.arrivals.contains(&function.address)
        })
    }

    pub(super) fn is_clogged(&self) -> bool {
        let session = &self.running.session;
        let lost = |function| session.rings_of(function).map(|ring| ring.lost()).sum::<usize>();
        (0..session.functions.len())
            .any(|it| session.functions[it].health() == Health::Up && lost(it) >= MAX_LOST)
    }
}
