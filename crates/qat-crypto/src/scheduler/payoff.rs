//! Whether waiting for a batch pays.
//!
//! A curve operation is so short that deferring it costs a noticeable part of it, and a quiet server gets nothing
//! back. So each class keeps a balance of what its lanes saved less what the waits cost. When that runs out, the
//! class rests: its work is done on the spot for a while, and then one more batch finds out whether load has come.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Operations in a rest. Enough that the trials between rests move no median, and few beside a burst.
const REST: u32 = 15;
/// The most that a balance holds, in waits. It carries a busy worker over its stragglers.
const MAX_BALANCE: u32 = 128;

/// For each class, how many more operations are to be done on the spot. Only one worker's tasks use it.
#[derive(Clone, Default)]
pub(super) struct Rests(Arc<[Rest]>);

#[derive(Default)]
#[repr(align(128))]
struct Rest(AtomicU32);

impl Rests {
    pub(super) fn new(classes: usize) -> Self {
        Self((0..classes).map(|_| Rest::default()).collect())
    }

    pub(super) fn is_resting(&self, class: usize) -> bool {
        self.0[class].0.load(Relaxed) > 0
    }

    /// The same, for an operation that is about to start. One that is lost to a race only lengthens the rest.
    pub(super) fn sits_out(&self, class: usize) -> bool {
        let left = &self.0[class].0;
        left.load(Relaxed).checked_sub(1).map(|fewer| left.store(fewer, Relaxed)).is_some()
    }
}

pub(super) struct Payoff {
    /// What deferring one operation costs.
    wait: Duration,
    balance: Duration,
    rests: Rests,
    class: usize,
}

impl Payoff {
    pub(super) fn new(wait: Duration, rests: Rests, class: usize) -> Self {
        Self { wait, balance: wait * REST, rests, class }
    }

    pub(super) fn set_wait(&mut self, wait: Duration) {
        (self.wait, self.balance) = (wait, wait * REST);
    }

    /// Takes in a batch of `fill` operations, and what it saved against scalar code.
    pub(super) fn record(&mut self, fill: usize, saved: Duration) {
        let balance = (self.balance + saved).checked_sub(self.wait * fill as u32);
        self.balance = balance.unwrap_or_default().min(self.wait * MAX_BALANCE);
        self.rests.0[self.class].0.store(if balance.is_some() { 0 } else { REST }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: Duration = Duration::from_micros(1);

    /// Offers 1,000 waves of operations. From four up, a batch saves 10 us on each. Gives the share deferred.
    fn deferred(payoff: &mut Payoff, waves: &[usize]) -> f64 {
        let (mut offered, mut deferred) = (0, 0);
        for &wave in waves.iter().cycle().take(1000) {
            let fill = (0..wave).filter(|_| !payoff.rests.sits_out(0)).count();
            if fill > 0 {
                payoff.record(fill, if fill >= 4 { 10 * US * fill as u32 } else { Duration::ZERO });
            }
            (offered, deferred) = (offered + wave, deferred + fill);
        }
        deferred as f64 / offered as f64
    }

    #[test]
    fn work_is_deferred_under_load_and_seldom_otherwise() {
        let mut payoff = Payoff::new(3 * US, Rests::new(1), 0);
        for _day in 0..2 {
            assert!(deferred(&mut payoff, &[1]) < 0.2);
            assert!(deferred(&mut payoff, &[2, 1, 3]) < 0.2);
            assert!(deferred(&mut payoff, &[8]) > 0.98);
            assert_eq!(deferred(&mut payoff, &[8, 1, 1, 2, 1]), 1.0);
        }
    }
}
