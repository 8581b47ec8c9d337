//! A listener's series. Gateways come and go, so they last only while the listener or one of its connections does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Busy, BusyGauge, Counters, Labels, METRICS};

const VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];
const RESUMED: [&str; 2] = ["false", "true"];

/// Series are made and removed only under this lock.
static IN_USE: Mutex<BTreeMap<String, Use>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Use {
    holders: usize,
    reasons: BTreeSet<&'static str>,
}

/// One listener's counters, looked up once so that a connection takes no lock for them.
#[derive(Debug)]
pub(crate) struct ListenerMetrics {
    name: String,
    pub(crate) connections: Busy,
    pub(crate) open_connections: BusyGauge,
    pub(crate) received_bytes: Busy,
    pub(crate) sent_bytes: Busy,
    /// Indexed by whether the version is TLS 1.3, then by whether the session was resumed.
    handshakes: [[Busy; 2]; 2],
}

impl ListenerMetrics {
    pub(crate) fn new(name: &str) -> Self {
        let mut in_use = in_use();
        in_use.entry(name.to_owned()).or_default().holders += 1;
        let own = labels(name, &[]);
        Self {
            name: name.to_owned(),
            connections: METRICS.connections.get_or_create_owned(&own),
            open_connections: METRICS.open_connections.get_or_create_owned(&own),
            received_bytes: METRICS.received_bytes.get_or_create_owned(&own),
            sent_bytes: METRICS.sent_bytes.get_or_create_owned(&own),
            handshakes: handshake_labels(name)
                .map(|version| version.map(|labels| METRICS.handshakes.get_or_create_owned(&labels))),
        }
    }

    pub(crate) fn count_handshake(&self, tls13: bool, resumed: bool, time: Duration) {
        self.handshakes[usize::from(tls13)][usize::from(resumed)].inc();
        METRICS.handshake_seconds.observe(time);
    }

    pub(crate) fn count_handshake_failure(&self, reason: &'static str) {
        self.count_reason(&METRICS.handshake_failures, reason);
    }

    pub(crate) fn count_refusal(&self, reason: &'static str) {
        self.count_reason(&METRICS.refused_connections, reason);
    }

    fn count_reason(&self, counters: &Counters, reason: &'static str) {
        let labels = labels(&self.name, &[("reason", reason)]);
        if counters.get(&labels).map(|counter| counter.inc()).is_none() {
            let mut in_use = in_use();
            in_use.entry(self.name.clone()).or_default().reasons.insert(reason);
            counters.get_or_create(&labels).inc();
        }
    }
}

impl Drop for ListenerMetrics {
    fn drop(&mut self) {
        let mut in_use = in_use();
        let Some(used) = in_use.get_mut(&self.name) else { return };
        used.holders -= 1;
        if used.holders > 0 {
            return;
        }
        for reason in &used.reasons {
            let labels = labels(&self.name, &[("reason", reason)]);
            METRICS.handshake_failures.remove(&labels);
            METRICS.refused_connections.remove(&labels);
        }
        for labels in handshake_labels(&self.name).as_flattened() {
            METRICS.handshakes.remove(labels);
        }
        let own = labels(&self.name, &[]);
        METRICS.open_connections.remove(&own);
        for counters in [&METRICS.connections, &METRICS.received_bytes, &METRICS.sent_bytes] {
            counters.remove(&own);
        }
        in_use.remove(&self.name);
    }
}

fn in_use() -> MutexGuard<'static, BTreeMap<String, Use>> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn labels(listener: &str, more: &[(&'static str, &str)]) -> Labels {
    [("listener", listener)].iter().chain(more).map(|(name, value)| (*name, (*value).to_owned())).collect()
}

fn handshake_labels(listener: &str) -> [[Labels; 2]; 2] {
    VERSIONS
        .map(|version| RESUMED.map(|resumed| labels(listener, &[("version", version), ("resumed", resumed)])))
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text::encode;
    use prometheus_client::registry::Registry;

    use super::*;

    fn series_of(listener: &str) -> Vec<String> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        METRICS.register(&mut registry);
        encode(&mut text, &registry).unwrap();
        let mut lines: Vec<_> = text.lines().filter(|it| it.contains(listener)).map(str::to_owned).collect();
        lines.sort();
        lines
    }

    #[test]
    fn series_outlive_a_reload_but_not_their_last_holder() {
        let before = ListenerMetrics::new("passing-listener");
        before.connections.inc();
        before.count_refusal("connection_limit");
        before.count_handshake_failure("timeout");
        let counted = series_of("passing-listener");
        assert_eq!(counted.iter().filter(|line| line.ends_with(" 1")).count(), 3);

        let after = ListenerMetrics::new("passing-listener");
        drop(before);
        assert_eq!(series_of("passing-listener"), counted);
        drop(after);
        assert_eq!(series_of("passing-listener"), [""; 0]);
    }
}
