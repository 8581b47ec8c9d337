//! Whether a part-filled batch is cheaper in SIMD lanes or in scalar code.
//!
//! That depends on the CPU, the key size and the fill, so it is learnt from the work itself.

use std::time::Duration;

/// The first use of a key includes its set-up, so one sample is not enough.
const SAMPLES_NEEDED: u32 = 2;
/// How rarely the dearer method is run to keep its estimate fresh. Far too rare to move a median.
const RECHECK_EVERY: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Lanes,
    Scalar,
}

/// What has been measured for one key size.
pub(crate) struct BatchCosts {
    /// For one operation.
    scalar: Estimate,
    /// For a whole batch, by fill less one.
    lanes: Vec<Estimate>,
    decisions: u32,
}

impl BatchCosts {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { scalar: Estimate::default(), lanes: vec![Estimate::default(); capacity], decisions: 0 }
    }

    pub(crate) fn choose(&mut self, fill: usize) -> Method {
        let lanes = self.lanes[fill - 1];
        if fill == self.lanes.len() || lanes.samples < SAMPLES_NEEDED {
            return Method::Lanes;
        }
        if self.scalar.samples < SAMPLES_NEEDED {
            return Method::Scalar;
        }
        self.decisions = self.decisions.wrapping_add(1);
        let lanes_are_cheaper = lanes.cost < self.scalar.cost * fill as u32;
        if lanes_are_cheaper != self.decisions.is_multiple_of(RECHECK_EVERY) {
            Method::Lanes
        } else {
            Method::Scalar
        }
    }

    /// Takes in how long `fill` operations took together.
    pub(crate) fn record(&mut self, method: Method, fill: usize, elapsed: Duration) {
        match method {
            Method::Lanes => self.lanes[fill - 1].record(elapsed),
            Method::Scalar => self.scalar.record(elapsed / fill as u32),
        }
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
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often lanes are chosen in 1000 batches, with these costs in microseconds.
    fn times_in_lanes(costs: &mut BatchCosts, fill: usize, lanes: u64, scalar: u64) -> usize {
        let mut run = |_: &usize| {
            let method = costs.choose(fill);
            let micros = if method == Method::Lanes { lanes } else { scalar * fill as u64 };
            costs.record(method, fill, Duration::from_micros(micros));
            method == Method::Lanes
        };
        (0..1000).filter(&mut run).count()
    }

    #[test]
    fn each_fill_settles_on_the_cheaper_method() {
        let mut costs = BatchCosts::new(4);
        assert!(times_in_lanes(&mut costs, 1, 1500, 700) < 10);
        assert!(times_in_lanes(&mut costs, 2, 1500, 700) < 10);
        assert!(times_in_lanes(&mut costs, 3, 1500, 700) > 990);
        assert_eq!(times_in_lanes(&mut costs, 4, 1500, 700), 1000);
    }

    #[test]
    fn unlucky_first_measurements_are_corrected() {
        let mut costs = BatchCosts::new(2);
        (0..2).for_each(|_| costs.record(Method::Lanes, 1, Duration::from_millis(50)));
        assert!(times_in_lanes(&mut costs, 1, 400, 700) > 700);
    }

    #[test]
    fn one_preempted_batch_changes_nothing() {
        let mut costs = BatchCosts::new(2);
        times_in_lanes(&mut costs, 1, 800, 700);
        costs.record(Method::Scalar, 1, Duration::from_millis(50));
        assert_eq!(costs.choose(1), Method::Scalar);
    }
}
