//! Request metrics. Each worker counts in its own series, and a scrape adds them up.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

const BUCKET_MILLISECONDS: [u64; 12] = [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000];
/// Routes come and go. With this many known, those that no worker is using are forgotten.
const MAX_KNOWN: usize = 20_000;

static KNOWN: Mutex<Known> = Mutex::new(Known { series: BTreeMap::new(), forget_at: MAX_KNOWN });

/// A route's name and an upstream's.
type Names = (Arc<str>, Arc<str>);

struct Known {
    /// The sum of the retired ones, and then each that has a writer.
    series: BTreeMap<Names, Vec<Arc<Series>>>,
    forget_at: usize,
}

/// One worker's counts for one route and upstream. Aligned so that no two share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Series {
    statuses: OnceLock<Box<StatusCount>>,
    /// The last is for all that took longer.
    buckets: [Count; BUCKET_MILLISECONDS.len() + 1],
    microseconds: Count,
    retries: Count,
}

/// Dropping it adds its series to the retired ones, so an unused route costs the same however many workers there are.
pub(crate) struct Writer(Names, Arc<Series>);

/// A list, since a route sees only a few of the possible codes.
#[repr(align(64))]
struct StatusCount {
    status: u16,
    count: Count,
    next: OnceLock<Box<StatusCount>>,
}

/// It has one writer, which needs no locked instruction.
#[derive(Default)]
struct Count(AtomicU64);

impl Count {
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Writer {
    pub(crate) fn new(route: &str, upstream: &str) -> Self {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if known.series.len() >= known.forget_at {
            known.series.retain(|_, all| all.len() > 1);
            known.forget_at = MAX_KNOWN.max(2 * known.series.len());
        }
        let writer = Self((route.into(), upstream.into()), Arc::default());
        let all = known.series.entry(writer.0.clone()).or_insert_with(|| vec![Arc::default()]);
        all.push(Arc::clone(&writer.1));
        writer
    }
}

impl Deref for Writer {
    type Target = Series;

    fn deref(&self) -> &Series {
        &self.1
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(all) = known.series.get_mut(&self.0) else { return };
        // A new sum, since a scrape may be reading the old one and this series.
        let sum = Series::default();
        for part in [&all[0], &self.1] {
            part.statuses().for_each(|entry| sum.of_status(entry.status).add(entry.count.get()));
            sum.totals().zip(part.totals()).for_each(|(total, part)| total.add(part.get()));
        }
        all[0] = sum.into();
        all.retain(|series| !Arc::ptr_eq(series, &self.1));
        all.shrink_to_fit();
    }
}

impl Series {
    pub(crate) fn count_request(&self, status: u16, duration: Duration) {
        self.of_status(status).add(1);
        let microseconds = duration.as_micros() as u64;
        self.buckets[BUCKET_MILLISECONDS.partition_point(|bound| bound * 1000 < microseconds)].add(1);
        self.microseconds.add(microseconds);
    }

    fn of_status(&self, status: u16) -> &Count {
        let new = || Box::new(StatusCount { status, count: Count::default(), next: OnceLock::new() });
        let mut entry = self.statuses.get_or_init(new);
        while entry.status != status {
            entry = entry.next.get_or_init(new);
        }
        &entry.count
    }

    fn totals(&self) -> impl Iterator<Item = &Count> {
        self.buckets.iter().chain([&self.microseconds, &self.retries])
    }

    pub(crate) fn count_retry(&self) {
        self.retries.add(1);
    }

    fn statuses(&self) -> impl Iterator<Item = &StatusCount> {
        std::iter::successors(self.statuses.get(), |entry| entry.next.get()).map(Box::as_ref)
    }
}

pub(crate) fn register_metrics(registry: &mut Registry) {
    registry.register_collector(Box::new(Requests));
}

#[derive(Debug)]
struct Requests;

impl Collector for Requests {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        // A copy, so that a worker with a new route does not wait for the encoding.
        let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner).series.clone();
        let routes: Vec<_> = known
            .iter()
            .map(|((route, upstream), all)| ([("route", &**route), ("upstream", &**upstream)], &all[..]))
            .collect();
        let total = |all: &[Arc<Series>], count: &dyn Fn(&Series) -> &Count| -> u64 {
            all.iter().map(|series| count(series).get()).sum()
        };

        let help = "HTTP requests that have ended";
        let mut family = encoder.encode_descriptor("http_requests", help, None, MetricType::Counter)?;
        for ([route, upstream], all) in &routes {
            let mut by_status = BTreeMap::<u16, u64>::new();
            for entry in all.iter().flat_map(|series| series.statuses()) {
                *by_status.entry(entry.status).or_default() += entry.count.get();
            }
            for (status, count) in by_status {
                let labels = [*route, *upstream, ("status", &status.to_string())];
                ConstCounter::new(count).encode(family.encode_family(&labels)?)?;
            }
        }

        let (name, help) =
            ("http_request_duration_seconds", "Time from a request's headers to its response's end");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, all) in &routes {
            let bounds = BUCKET_MILLISECONDS.iter().map(|bound| *bound as f64 / 1e3).chain([f64::MAX]);
            let counts = (0..).map(|index| total(all, &|series| &series.buckets[index]));
            let buckets: Vec<_> = bounds.zip(counts).collect();
            let seconds = total(all, &|series| &series.microseconds) as f64 / 1e6;
            let count = buckets.iter().map(|(_, count)| count).sum();
            family.encode_family(labels)?.encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)?;
        }

        let help = "Requests sent again because an upstream connection had gone stale, or by retry_on";
        let mut family = encoder.encode_descriptor("http_retries", help, None, MetricType::Counter)?;
        routes.iter().try_for_each(|(labels, all)| {
            ConstCounter::new(total(all, &|series| &series.retries)).encode(family.encode_family(labels)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retired_writers_leave_one_series_with_their_sum() {
        let writers = [200, 404, 200].map(|status| (status, Writer::new("retiring", "")));
        for (status, writer) in writers {
            writer.count_request(status, Duration::from_micros(7));
        }
        let all = KNOWN.lock().unwrap().series[&("retiring".into(), "".into())].clone();
        let [sum] = &all[..] else { panic!("{} series", all.len()) };
        let counts = [sum.of_status(200), sum.of_status(404), &sum.buckets[0], &sum.microseconds];
        assert_eq!(counts.map(Count::get), [2, 1, 3, 21]);
    }
}
