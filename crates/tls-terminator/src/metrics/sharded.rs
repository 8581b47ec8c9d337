//! Counts that every worker adds to, without sharing a cache line with the others.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::{MetricType, counter, gauge};

/// Bounds at 1 ms and at each doubling of it.
const BOUNDS: usize = 14;

/// One for each CPU. More threads than that share, but cannot all run at once either.
static SHARDS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).max(8));

#[derive(Debug)]
pub(crate) struct Sharded<T = AtomicU64>(Box<[Shard<T>]>);

#[derive(Debug, Default)]
#[repr(align(64))]
struct Shard<T>(T);

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        Self((0..*SHARDS).map(|_| Shard::default()).collect())
    }
}

impl<T> Sharded<T> {
    fn mine(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static MINE: usize = THREADS.fetch_add(1, Relaxed) % *SHARDS);
        &self.0[MINE.with(|index| *index)].0
    }

    fn sum(&self, part: impl Fn(&T) -> &AtomicU64) -> u64 {
        self.0.iter().map(|shard| part(&shard.0).load(Relaxed)).fold(0, u64::wrapping_add)
    }
}

/// The increments return the previous value of this thread's share, not of the total.
impl counter::Atomic<u64> for Sharded {
    fn inc(&self) -> u64 {
        self.mine().fetch_add(1, Relaxed)
    }

    fn inc_by(&self, amount: u64) -> u64 {
        self.mine().fetch_add(amount, Relaxed)
    }

    fn get(&self) -> u64 {
        self.sum(|count| count)
    }
}

/// Likewise.
impl gauge::Atomic<i64> for Sharded {
    fn inc(&self) -> i64 {
        gauge::Atomic::inc_by(self, 1)
    }

    fn inc_by(&self, amount: i64) -> i64 {
        self.mine().fetch_add(amount.cast_unsigned(), Relaxed).cast_signed()
    }

    fn dec(&self) -> i64 {
        gauge::Atomic::inc_by(self, -1)
    }

    fn dec_by(&self, amount: i64) -> i64 {
        gauge::Atomic::inc_by(self, -amount)
    }

    fn set(&self, value: i64) -> i64 {
        gauge::Atomic::inc_by(self, value - gauge::Atomic::get(self))
    }

    fn get(&self) -> i64 {
        self.sum(|count| count).cast_signed()
    }
}

/// A histogram of times.
#[derive(Clone, Debug, Default)]
pub(crate) struct Durations(Arc<Sharded<Buckets>>);

#[derive(Debug, Default)]
struct Buckets {
    counts: [AtomicU64; BOUNDS + 1],
    microseconds: AtomicU64,
}

impl Durations {
    pub(crate) fn observe(&self, time: Duration) {
        let bucket =
            (0..BOUNDS).position(|bound| time <= Duration::from_millis(1 << bound)).unwrap_or(BOUNDS);
        let mine = self.0.mine();
        mine.counts[bucket].fetch_add(1, Relaxed);
        mine.microseconds.fetch_add(time.as_micros() as u64, Relaxed);
    }
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let bounds = (0..BOUNDS).map(|bound| 0.001 * f64::from(1 << bound)).chain([f64::MAX]);
        let counts = (0..).map(|bucket| self.0.sum(|buckets| &buckets.counts[bucket]));
        let buckets: Vec<_> = bounds.zip(counts).collect();
        let seconds = self.0.sum(|buckets| &buckets.microseconds) as f64 / 1e6;
        encoder.encode_histogram::<NoLabelSet>(
            seconds,
            buckets.iter().map(|(_, count)| count).sum(),
            &buckets,
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
