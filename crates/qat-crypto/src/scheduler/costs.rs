//! How much of a part-filled batch is cheaper in SIMD lanes, and how much in scalar code.
//!
//! That depends on the CPU, the algorithm and the fill, so it is learnt from the work itself.

use std::time::Duration;

/// The first use of a key includes its set-up, so one sample is not enough.
const SAMPLES_NEEDED: u32 = 2;
/// How rarely the dearer method is run to keep its estimate fresh. Far too rare to move a median.
const RECHECK_EVERY: u32 = 256;

/// What has been measured for one batch class.
pub(super) struct BatchCosts {
    /// For one operation.
    scalar: Estimate,
    /// For a whole batch, by fill. An empty one costs nothing.
    lanes: Vec<Estimate>,
    /// Operations in one vector.
    step: usize,
    decisions: u32,
}

impl BatchCosts {
    pub(super) fn new(capacity: usize, step: usize) -> Self {
        let mut lanes = vec![Estimate::default(); capacity + 1];
        lanes[0].samples = SAMPLES_NEEDED;
        Self { scalar: Estimate::default(), lanes, step, decisions: 0 }
    }

    /// How many of `fill` operations go in lanes. Full vectors always do; the question is the last one.
    pub(super) fn choose(&mut self, fill: usize) -> usize {
        let (whole, rest) = (fill - fill % self.step, fill % self.step);
        let Some(all_in_lanes) = self.lanes[fill].known().filter(|_| rest > 0) else { return fill };
        let Some((vectors, scalar)) = self.lanes[whole].known().zip(self.scalar.known()) else {
            return whole;
        };
        self.decisions = self.decisions.wrapping_add(1);
        let lanes_are_cheaper = all_in_lanes < vectors + scalar * rest as u32;
        if lanes_are_cheaper != self.decisions.is_multiple_of(RECHECK_EVERY) { fill } else { whole }
    }

    pub(super) fn record_lanes(&mut self, fill: usize, elapsed: Duration) {
        self.lanes[fill].record(elapsed);
    }

    pub(super) fn record_scalar(&mut self, count: usize, elapsed: Duration) {
        self.scalar.record(elapsed / count as u32);
    }

    /// How much less a batch of `fill` takes than scalar code would, once both are known.
    pub(super) fn saving(&self, fill: usize) -> Option<Duration> {
        Some((self.scalar.known()? * fill as u32).saturating_sub(self.lanes[fill].known()?))
    }
}

/// Being preempted only ever adds time, so the estimate drops at once and rises slowly.
#[derive(Clone, Copy, Default)]
struct Estimate {
    cost: Duration,
    samples: u32,
}

impl Estimate {
    fn record(&mut self, sample: Duration) {
        self.cost = if self.samples == 0 { sample } else { sample.min(self.cost + self.cost / 256) };
        self.samples = self.samples.saturating_add(1);
    }

    fn known(self) -> Option<Duration> {
        (self.samples >= SAMPLES_NEEDED).then_some(self.cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often all of a batch goes in lanes in 1000, with these costs in microseconds for a vector and for one
    /// scalar operation.
    fn times_in_lanes(costs: &mut BatchCosts, fill: usize, vector: u64, scalar: u64) -> usize {
        let mut run = |_: &usize| {
            let in_lanes = costs.choose(fill);
            assert!(in_lanes == fill || in_lanes == fill / costs.step * costs.step);
            if in_lanes > 0 {
                costs.record_lanes(
                    in_lanes,
                    Duration::from_micros(vector * in_lanes.div_ceil(costs.step) as u64),
                );
            }
            if in_lanes < fill {
                costs
                    .record_scalar(fill - in_lanes, Duration::from_micros(scalar * (fill - in_lanes) as u64));
            }
            in_lanes == fill
        };
        (0..1000).filter(&mut run).count()
    }

    #[test]
    fn each_fill_settles_on_the_cheaper_method() {
        let mut costs = BatchCosts::new(16, 4);
        for vectors in [0, 4, 12] {
            assert!(times_in_lanes(&mut costs, vectors + 1, 1500, 700) < 10);
            assert!(times_in_lanes(&mut costs, vectors + 2, 1500, 700) < 10);
            assert!(times_in_lanes(&mut costs, vectors + 3, 1500, 700) > 990);
            assert_eq!(times_in_lanes(&mut costs, vectors + 4, 1500, 700), 1000);
        }
        assert_eq!(
            [1, 4].map(|fill| costs.saving(fill)),
            [0, 1300].map(|us| Some(Duration::from_micros(us)))
        );
    }

    #[test]
    fn unlucky_first_measurements_are_corrected() {
        let mut costs = BatchCosts::new(2, 2);
        (0..2).for_each(|_| costs.record_lanes(1, Duration::from_millis(50)));
        assert!(times_in_lanes(&mut costs, 1, 400, 700) > 700);
    }

    #[test]
    fn one_preempted_batch_changes_nothing() {
        let mut costs = BatchCosts::new(2, 2);
        times_in_lanes(&mut costs, 1, 800, 700);
        costs.record_scalar(1, Duration::from_millis(50));
        assert_eq!(costs.choose(1), 0);
    }
}
