//! The metrics that are read off the crypto engine and the snapshot at each scrape.

mod identities;
mod qat;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use qat_crypto::{Backend, DeviceState, Engine, ExchangeTiming, Fallback, Histogram, Operation};

use super::Status;
use crate::tls::{Dated, DatedKind};
use crate::upstream::Endpoint;

pub(super) struct State {
    pub(super) status: Arc<Status>,
    pub(super) engine: Engine,
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("State")
    }
}

impl Collector for State {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = Output(encoder);
        self.crypto(&mut out)?;
        self.snapshot(&mut out)?;
        let versions = [("version", env!("CARGO_PKG_VERSION")), ("openssl", openssl::version::version())];
        out.family("build_info", "The versions in this build", [(versions, ConstGauge::new(1))])
    }
}

impl State {
    fn crypto(&self, out: &mut Output<'_>) -> fmt::Result {
        let stats = self.engine.stats();
        let pairs =
            Backend::ALL.iter().flat_map(|backend| Operation::ALL.iter().map(move |op| (*backend, *op)));
        out.family(
            "crypto_operations",
            "Crypto operations, by the backend whose result was used",
            pairs.map(|(backend, operation)| {
                let labels = [("backend", backend.name()), ("operation", operation.name())];
                (labels, ConstCounter::new(stats.operations(backend, operation)))
            }),
        )?;
        out.family(
            "crypto_fallbacks",
            "Operations done on the CPU after all, by reason",
            Fallback::ALL
                .iter()
                .map(|why| ([("reason", why.name())], ConstCounter::new(stats.fallbacks(*why)))),
        )?;
        out.family(
            "crypto_key_exchanges",
            "TLS 1.3 key exchanges, by when they were computed",
            (ExchangeTiming::ALL.iter())
                .map(|when| ([("timing", when.name())], ConstCounter::new(stats.key_exchanges(*when)))),
        )?;
        out.family(
            "qat_device_state",
            "1 for the state that the QAT device is in",
            DeviceState::ALL.iter().map(|state| ([("state", state.name())], flag(*state == stats.device))),
        )?;
        qat::devices(&self.engine, out)?;
        out.gauge("crypto_in_flight", "Requests at the QAT device", stats.in_flight)?;
        out.gauge("async_jobs", "Handshakes paused for crypto", qat_crypto::provider::paused_jobs() as u64)?;
        out.histogram("crypto_batch_operations", "Operations in each multi-buffer batch", &stats.batch_fill)?;
        out.histogram("crypto_offload_latency_seconds", "Time at the QAT device", &stats.offload_latency)
    }

    fn snapshot(&self, out: &mut Output<'_>) -> fmt::Result {
        let snapshot = self.status.snapshot.load_full();
        // Maps, since one address or file may be listed twice, and a series may not.
        let mut endpoints = BTreeMap::<_, &Endpoint>::new();
        for upstream in &snapshot.upstreams {
            let keyed = upstream
                .endpoints
                .iter()
                .map(|end| ((&*upstream.spec.name, end.address.to_string()), &**end));
            endpoints.extend(keyed);
        }
        let endpoints = || {
            endpoints.iter().map(|((name, address), end)| ([("upstream", *name), ("address", address)], end))
        };
        out.family(
            "upstream_healthy",
            "1 if the address is in rotation",
            endpoints().map(|(labels, endpoint)| (labels, flag(endpoint.is_healthy()))),
        )?;
        out.family(
            "upstream_active",
            "Connections, or in HTTP mode requests, that the address is serving",
            endpoints().map(|(labels, endpoint)| (labels, ConstGauge::new(endpoint.active() as i64))),
        )?;
        out.family(
            "upstream_connect_failures",
            "Failed connects to the address",
            endpoints().map(|(labels, endpoint)| (labels, ConstCounter::new(endpoint.failures()))),
        )?;
        identities::certificates(&snapshot, out)?;
        identities::supplies(&snapshot.supplies, out)?;
        out.family(
            "certificate_load_failed",
            "1 for each file in a certificate directory that cannot be loaded",
            snapshot.bad_certificates.keys().map(|file| ([("certificate", &**file)], flag(true))),
        )?;
        for (name, help, of_authorities) in [
            ("ca_expiry_timestamp_seconds", "When each CA certificate expires", true),
            ("crl_expiry_timestamp_seconds", "When the first of a CA's CRLs in a file expires", false),
        ] {
            let mut first = BTreeMap::new();
            let wanted = |dated: &&Dated| (dated.kind == DatedKind::Authority) == of_authorities;
            for dated in snapshot.dates.iter().filter(wanted).filter(|dated| dated.valid.end < i64::MAX) {
                let end = first.entry((&*dated.origin, &*dated.name)).or_insert(dated.valid.end);
                *end = dated.valid.end.min(*end);
            }
            let series = |((file, ca), end)| ([("file", file), ("ca", ca)], ConstGauge::new(end));
            out.family(name, help, first.into_iter().map(series))?;
        }
        Ok(())
    }
}

struct Output<'a>(DescriptorEncoder<'a>);

impl Output<'_> {
    fn family<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); N], impl EncodeMetric)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        let Some(kind) = series.peek().map(|(_, value)| value.metric_type()) else { return Ok(()) };
        let mut encoder = self.0.encode_descriptor(name, help, None, kind)?;
        series.try_for_each(|(labels, value)| value.encode(encoder.encode_family(&labels)?))
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))
    }

    /// The engine's buckets are cumulative; the encoder adds them up itself.
    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) -> fmt::Result {
        let mut below = 0;
        let buckets: Vec<_> = (histogram.buckets.iter().copied())
            .chain([(f64::MAX, histogram.count)])
            .map(|(bound, total)| (bound, total.saturating_sub(std::mem::replace(&mut below, total))))
            .collect();
        let mut encoder = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        encoder.encode_histogram::<NoLabelSet>(histogram.sum, histogram.count, &buckets, None)
    }
}

fn flag(value: bool) -> ConstGauge {
    ConstGauge::new(value.into())
}
