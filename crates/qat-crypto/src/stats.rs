//! Counters that each dispatcher keeps to itself, and their sum.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::work::Tally;
use crate::{Backend, DeviceState, ExchangeTiming, Fallback, Operation};

const BACKENDS: usize = Backend::ALL.len();
const OPERATIONS: usize = Operation::ALL.len();
const FALLBACKS: usize = Fallback::ALL.len();
const TIMINGS: usize = ExchangeTiming::ALL.len();

/// Operations in a batch. No kernel holds more than the last bound.
const FILL_BOUNDS: [u64; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
/// Microseconds, from a fast device's best to past the default deadline.
const LATENCY_BOUNDS: [u64; 12] =
    [25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 100_000, 500_000];

/// What an engine has done since it started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    operations: [[u64; OPERATIONS]; BACKENDS],
    fallbacks: [u64; FALLBACKS],
    exchanges: [u64; TIMINGS],
    /// Requests that a device holds now and whose deadline has not passed.
    pub in_flight: u64,
    /// How many operations each multi-buffer batch held.
    pub batch_fill: Histogram,
    /// Seconds from submitting a request to a device until its answer was collected.
    pub offload_latency: Histogram,
    /// The device's condition.
    pub device: DeviceState,
}

/// A distribution, in the shape that Prometheus uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Histogram {
    /// Each upper bound, ascending, with the number of samples at or below it (so counts are cumulative).
    pub buckets: Vec<(f64, u64)>,
    /// The number of samples, those above the last bound included.
    pub count: u64,
    /// The sum of the samples.
    pub sum: f64,
}

impl Stats {
    /// How many results of this operation came from this backend.
    pub fn operations(&self, backend: Backend, operation: Operation) -> u64 {
        self.operations[backend as usize][operation as usize]
    }

    /// How many operations moved to the CPU for this reason.
    pub fn fallbacks(&self, reason: Fallback) -> u64 {
        self.fallbacks[reason as usize]
    }

    /// How many of the provider's TLS 1.3 key exchanges had this timing.
    pub fn key_exchanges(&self, timing: ExchangeTiming) -> u64 {
        self.exchanges[timing as usize]
    }
}

/// One dispatcher's counters, aligned so that two workers never write one cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    operations: [[AtomicU64; OPERATIONS]; BACKENDS],
    fallbacks: [AtomicU64; FALLBACKS],
    exchanges: [AtomicU64; TIMINGS],
    in_flight: AtomicU64,
    batch_fill: Samples,
    offload_latency: Samples,
}

impl Counters {
    pub(crate) fn operations(&self, backend: Backend, tally: Tally) {
        for operation in tally.into_iter().flatten() {
            self.operations[backend as usize][operation as usize].fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn fallback(&self, reason: Fallback) {
        self.fallbacks[reason as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn exchange(&self, timing: ExchangeTiming) {
        self.exchanges[timing as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn set_in_flight(&self, requests: usize) {
        self.in_flight.store(requests as u64, Relaxed);
    }

    pub(crate) fn batch(&self, fill: usize) {
        self.batch_fill.record(&FILL_BOUNDS, fill as u64);
    }

    pub(crate) fn latency(&self, latency: Duration) {
        self.offload_latency.record(&LATENCY_BOUNDS, latency.as_micros() as u64);
    }

    /// Adds another dispatcher's counts to these.
    pub(crate) fn absorb(&self, other: &Self) {
        for (total, part) in self.cells().zip(other.cells()) {
            total.fetch_add(part.load(Relaxed), Relaxed);
        }
    }

    pub(crate) fn snapshot(&self, device: DeviceState) -> Stats {
        let read = |cell: &AtomicU64| cell.load(Relaxed);
        Stats {
            operations: self.operations.each_ref().map(|row| row.each_ref().map(read)),
            fallbacks: self.fallbacks.each_ref().map(read),
            exchanges: self.exchanges.each_ref().map(read),
            in_flight: read(&self.in_flight),
            batch_fill: self.batch_fill.snapshot(&FILL_BOUNDS, 1.0),
            offload_latency: self.offload_latency.snapshot(&LATENCY_BOUNDS, 1e6),
            device,
        }
    }

    fn cells(&self) -> impl Iterator<Item = &AtomicU64> {
        let samples = [&self.batch_fill, &self.offload_latency];
        (self.operations.iter().flatten())
            .chain(&self.fallbacks)
            .chain(&self.exchanges)
            .chain([&self.in_flight])
            .chain(samples.into_iter().flat_map(|samples| samples.buckets.iter().chain([&samples.sum])))
    }
}

#[derive(Default)]
struct Samples {
    /// One for each bound, then one for the samples above them all.
    buckets: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    sum: AtomicU64,
}

impl Samples {
    fn record(&self, bounds: &[u64], sample: u64) {
        self.buckets[bounds.partition_point(|&bound| bound < sample)].fetch_add(1, Relaxed);
        self.sum.fetch_add(sample, Relaxed);
    }

    fn snapshot(&self, bounds: &[u64], per_unit: f64) -> Histogram {
        let mut count = 0;
        let mut buckets = Vec::with_capacity(bounds.len());
        for (index, bucket) in self.buckets.iter().enumerate() {
            count += bucket.load(Relaxed);
            buckets.extend(bounds.get(index).map(|&bound| (bound as f64 / per_unit, count)));
        }
        Histogram { buckets, count, sum: self.sum.load(Relaxed) as f64 / per_unit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histograms_are_cumulative_and_sum_over_dispatchers() {
        let (total, worker) = (Counters::default(), Counters::default());
        total.latency(Duration::from_micros(25));
        worker.latency(Duration::from_micros(26));
        worker.latency(Duration::from_secs(1));
        worker.operations(Backend::Qat, [Some(Operation::Deflate), None]);
        total.absorb(&worker);

        let stats = total.snapshot(DeviceState::Up);
        let latency = &stats.offload_latency;
        assert_eq!(latency.buckets[..2], [(25e-6, 1), (50e-6, 2)]);
        assert_eq!((latency.buckets.last(), latency.count, latency.sum), (Some(&(0.5, 2)), 3, 1.000051));
        assert_eq!(stats.operations(Backend::Qat, Operation::Deflate), 1);
        assert_eq!(stats.operations(Backend::Software, Operation::Deflate), 0);
    }
}
