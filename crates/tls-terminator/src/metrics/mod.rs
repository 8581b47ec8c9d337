//! The counters that traffic updates. Every label comes from the configuration or a fixed list.

mod listener;
mod sharded;

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) use self::listener::ListenerMetrics;
use self::sharded::{Durations, Sharded};

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
/// For what every connection counts.
type Busy = Counter<u64, Sharded>;
type BusyGauge = Gauge<i64, Sharded>;

#[derive(Default)]
pub(crate) struct Metrics {
    connections: Family<Labels, Busy>,
    open_connections: Family<Labels, BusyGauge>,
    refused_connections: Counters,
    handshakes: Family<Labels, Busy>,
    handshake_failures: Counters,
    handshake_seconds: Durations,
    received_bytes: Family<Labels, Busy>,
    sent_bytes: Family<Labels, Busy>,
    worker_connections: Counters,
    reloads: Counters,
    last_reload_successful: Gauge,
    ingresses: Family<Labels, Gauge>,
    ingress_leader: Family<Labels, Gauge>,
    ingress_watch_errors: Counters,
    pub(crate) accept_errors: Counter,
    pub(crate) log_lines_dropped: Counter,
    pub(crate) log_lines_suppressed: Counter,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        for (name, help, counters) in [
            ("refused_connections", "Connections closed unserved, by reason", &self.refused_connections),
            ("handshake_failures", "TLS handshakes that failed, by reason", &self.handshake_failures),
            ("worker_connections", "Connections given to each worker", &self.worker_connections),
            ("reloads", "Reloads, by result", &self.reloads),
            ("ingress_watch_errors", "Failed watches of the API server", &self.ingress_watch_errors),
        ] {
            registry.register(name, help, counters.clone());
        }
        for (name, help, counters) in [
            ("connections", "Connections accepted", &self.connections),
            ("handshakes", "TLS handshakes completed", &self.handshakes),
            ("received_bytes", "Plaintext received from clients", &self.received_bytes),
            ("sent_bytes", "Plaintext sent to clients", &self.sent_bytes),
        ] {
            registry.register(name, help, counters.clone());
        }
        registry.register("open_connections", "Client connections open", self.open_connections.clone());
        registry.register(
            "handshake_duration_seconds",
            "Time from accepting a connection to the end of its handshake",
            self.handshake_seconds.clone(),
        );
        registry.register(
            "last_reload_successful",
            "1 unless the latest reload was refused",
            self.last_reload_successful.clone(),
        );
        registry.register("ingresses", "Ingresses of our class, by state", self.ingresses.clone());
        registry.register("ingress_leader", "1 if this replica holds the Lease", self.ingress_leader.clone());
        registry.register("accept_errors", "Failed calls to accept", self.accept_errors.clone());
        for (name, help, counter) in [
            ("log_lines_dropped", "Lines lost to a slow reader or a failed write", &self.log_lines_dropped),
            (
                "log_lines_suppressed",
                "Warnings held back because they came too fast",
                &self.log_lines_suppressed,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        self.last_reload_successful.set(1);
        for result in ["success", "failure"] {
            self.reloads_with(result);
        }
    }

    pub(crate) fn count_reload(&self, successful: bool) {
        self.reloads_with(if successful { "success" } else { "failure" }).inc();
        self.last_reload_successful.set(successful.into());
    }

    pub(crate) fn worker_connections(&self, worker: usize) -> Counter {
        self.worker_connections.get_or_create_owned(&vec![("worker", worker.to_string())])
    }

    pub(crate) fn set_ingresses(&self, all: usize, troubled: usize) {
        for (state, count) in [("sound", all - troubled), ("troubled", troubled)] {
            self.ingresses.get_or_create(&vec![("state", state.to_owned())]).set(count as i64);
        }
    }

    pub(crate) fn set_leader(&self, lease: &str, leads: bool) {
        self.ingress_leader.get_or_create(&vec![("lease", lease.to_owned())]).set(leads.into());
    }

    pub(crate) fn watch_errors(&self, resource: &str) -> Counter {
        self.ingress_watch_errors.get_or_create_owned(&vec![("resource", resource.to_owned())])
    }

    fn reloads_with(&self, result: &str) -> Counter {
        self.reloads.get_or_create_owned(&vec![("result", result.to_owned())])
    }
}
