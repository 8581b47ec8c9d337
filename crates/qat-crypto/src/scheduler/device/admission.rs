//! How many requests one of a device's services is given at a time.

use std::time::{Duration, Instant};

use crate::Fallback;

/// Half a public-key ring: enough for a first burst, before anything is known of the device.
const FIRST_WINDOW: usize = 32;
/// While the device is slower than the budget even with one request, one in this long finds out whether it still is.
const SLOW_PROBE: Duration = Duration::from_millis(100);

/// What is known of how long an answered request took. The truth lies between the two times, which differ when
/// the worker was too busy to look.
#[derive(Clone, Copy)]
pub(crate) struct Trip {
    /// Its age when it was last seen to be unanswered.
    pub(crate) at_least: Duration,
    /// Its age when its answer was found.
    pub(crate) at_most: Duration,
}

/// A window on requests in flight, sized by Little's law so that they return within the latency budget.
pub(crate) struct Admission {
    /// Without a budget, only full rings limit it.
    budget: Option<Duration>,
    window: usize,
    in_flight: usize,
    shrunk_at: Option<Instant>,
    /// When the last request ended, either way.
    idle_since: Option<Instant>,
}

impl Admission {
    pub(crate) fn new(budget: Option<Duration>) -> Self {
        Self { budget, window: FIRST_WINDOW, in_flight: 0, shrunk_at: None, idle_since: None }
    }

    pub(crate) fn admits(&self, now: Instant) -> Result<(), Fallback> {
        let may_probe =
            || self.in_flight == 0 && self.idle_since.is_none_or(|since| now >= since + SLOW_PROBE);
        if self.budget.is_some() && self.in_flight >= self.window && !may_probe() {
            Err(Fallback::Saturated)
        } else {
            Ok(())
        }
    }

    /// Counts a request, and returns its depth: how many are in flight with it included.
    pub(crate) fn sent(&mut self) -> usize {
        self.in_flight += 1;
        self.in_flight
    }

    pub(crate) fn answered(&mut self, depth: usize, trip: Trip, now: Instant) {
        self.in_flight -= 1;
        self.idle_since = Some(now);
        let Some(budget) = self.budget else { return };
        let depth_within_budget =
            |took: Duration| (depth as u128 * budget.as_nanos() / took.as_nanos().max(1)) as usize;
        if trip.at_least > budget {
            // At most halved, and once in a round trip, so that one stall does not turn the device off.
            if self.shrunk_at.is_none_or(|shrunk_at| shrunk_at + trip.at_most <= now) {
                self.window = depth_within_budget(trip.at_least).clamp(self.window / 2, self.window);
                self.shrunk_at = Some(now);
            }
        } else if depth >= self.window || depth_within_budget(trip.at_most) > self.window {
            self.window += 1;
        }
    }

    pub(crate) fn timed_out(&mut self, now: Instant) {
        self.in_flight -= 1;
        self.idle_since = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Offers endless work for two seconds to a device that starts a request every `gap` and takes `latency` over
    /// each. Returns how many were answered, and how long the last one took.
    fn saturate(admission: &mut Admission, gap: Duration, latency: Duration) -> (usize, Duration) {
        let start = Instant::now();
        let (mut queue, mut free_at, mut answered, mut took) = (VecDeque::new(), start, 0, Duration::ZERO);
        for now in (0..20_000).map(|tick| start + MS / 10 * tick) {
            while let Some((depth, sent_at, _)) = queue.pop_front_if(|(_, _, done_at)| *done_at <= now) {
                (took, answered) = (now - sent_at, answered + 1);
                admission.answered(depth, Trip { at_least: took - MS / 10, at_most: took }, now);
            }
            while admission.admits(now).is_ok() && queue.len() < 500 {
                free_at = free_at.max(now) + gap;
                queue.push_back((admission.sent(), now, free_at + latency));
            }
        }
        (answered, took)
    }

    #[test]
    fn a_rate_limited_device_is_kept_busy_within_the_budget() {
        let (answered, took) = saturate(&mut Admission::new(Some(5 * MS)), MS / 2, MS / 5);
        assert!(answered > 3950, "{answered} of 4000");
        assert!(took < 8 * MS, "{took:?}");
    }

    #[test]
    fn the_window_opens_for_a_wide_device() {
        let (answered, _) = saturate(&mut Admission::new(Some(5 * MS)), MS / 100, 2 * MS);
        assert!(answered > 190_000, "{answered} of 200000");
    }

    #[test]
    fn a_device_slower_than_the_budget_is_only_probed() {
        let (answered, _) = saturate(&mut Admission::new(Some(5 * MS)), Duration::ZERO, 20 * MS);
        // The window halves its way down, and then there is a probe every 120 ms.
        assert!((20..=3 * FIRST_WINDOW).contains(&answered), "{answered}");
    }

    #[test]
    fn one_stall_only_halves_the_window() {
        let (mut admission, start) = (Admission::new(Some(5 * MS)), Instant::now());
        let depths: Vec<_> = (0..FIRST_WINDOW).map(|_| admission.sent()).collect();
        let stalled = Trip { at_least: 200 * MS, at_most: 201 * MS };
        depths.into_iter().for_each(|depth| admission.answered(depth, stalled, start + stalled.at_most));
        assert_eq!(admission.window, FIRST_WINDOW / 2);
    }

    #[test]
    fn without_a_budget_the_queue_is_not_limited() {
        let (_, took) = saturate(&mut Admission::new(None), MS, MS);
        assert!(took > 400 * MS, "{took:?}");
    }
}
