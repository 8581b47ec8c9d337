//! When to renew, and how long to wait after a failure. Times are seconds since 1970, and the clock is an argument.

use std::ops::Range;

use super::records::Attempts;

const HOUR: i64 = 3600;
const LONGEST_BACK_OFF: i64 = 6 * HOUR;
/// Let's Encrypt's longest limit is a week's. A later time, in a header or in a file, is a mistake.
pub(super) const LONGEST_WAIT: i64 = 7 * 24 * HOUR;
/// An authority that could not be reached has counted nothing, and is tried again this many times sooner.
const OUTAGE_HASTE: i64 = 24;
/// Between certificates that do not last, once there have been a few. Let's Encrypt gives a name five in a week.
const WASTE_PAUSE: i64 = 72 * HOUR;

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// The wait after the first refusal.
    pub(super) retry: i64,
    /// Of the certificate that is being served.
    pub(super) lifetime: Option<i64>,
}

pub(super) struct Setback {
    pub(super) error: String,
    pub(super) kind: Kind,
    /// What the authority has asked for.
    pub(super) retry_after: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Outage,
    Refusal,
    /// The order failed while nobody was attending to it, perhaps for that very reason.
    Abandoned,
    /// A certificate was issued, and is no use.
    Wasted,
}

/// `window` is the authority's advice. `lot` picks a time in it, and is the same in every replica.
pub(super) fn renewal_time(valid: &Range<i64>, window: Option<&Range<i64>>, lot: u16) -> i64 {
    let lifetime = valid.end.saturating_sub(valid.start);
    let Some(window) = window.filter(|window| !window.is_empty()) else {
        return valid.end.saturating_sub(lifetime / 3);
    };
    // Whatever the advice, time is left for failures.
    let latest = valid.end.saturating_sub(lifetime / 4);
    let (start, end) = (i128::from(window.start.min(latest)), i128::from(window.end.min(latest)));
    (start + (((end - start) * i128::from(lot)) >> 16)) as i64
}

impl Schedule {
    /// `jitter`, from 0 to 1, only ever lengthens a wait.
    pub(super) fn after_failure(
        self,
        before: &Attempts,
        setback: Setback,
        now: i64,
        jitter: f64,
    ) -> Attempts {
        let failures = before.failures.saturating_add(1);
        let refusals = before.refusals.saturating_add((setback.kind != Kind::Outage).into());
        let wait = match (setback.kind, before.refusals) {
            (Kind::Outage, _) => self.doubled((self.retry / OUTAGE_HASTE).max(1), failures),
            (Kind::Abandoned, 0) => 1,
            (Kind::Wasted, 1..) => self.within_a_fifth(WASTE_PAUSE),
            _ => self.doubled(self.retry, refusals),
        };
        let own = now + wait + (wait as f64 * jitter / 4.0) as i64;
        let not_before = own.max(setback.retry_after.unwrap_or(0)).min(now + LONGEST_WAIT);
        Attempts { failures, refusals, not_before, error: Some(setback.error), ..before.clone() }
    }

    /// Bad advice, or a file that something keeps deleting, must not have us order without end.
    pub(super) fn after_success(self, before: &Attempts, now: i64) -> Attempts {
        let is_early = now.saturating_sub(before.issued_at) < self.lifetime.unwrap_or(0) / 10;
        let early_renewals = if is_early { before.early_renewals.saturating_add(1) } else { 0 };
        let wait = match early_renewals {
            0 => 0,
            1 => self.within_a_fifth(self.retry),
            _ => self.within_a_fifth(WASTE_PAUSE),
        };
        Attempts { early_renewals, issued_at: now, not_before: now + wait, ..Attempts::default() }
    }

    /// How long the authority's advice is gone by. `asked` is what it says of that.
    pub(super) fn advice_lasts(self, asked: Option<i64>) -> i64 {
        let longest = (self.lifetime.unwrap_or(0) / 10).clamp(1, 24 * HOUR);
        asked.unwrap_or(6 * HOUR).max(60).min(longest)
    }

    /// Of the certificate's life, so that no wait has it run out.
    fn within_a_fifth(self, wait: i64) -> i64 {
        self.lifetime.map_or(wait, |lifetime| wait.min(lifetime / 5).max(1))
    }

    /// A short-lived certificate gets several attempts in the third of its life that is left.
    fn doubled(self, first: i64, count: u32) -> i64 {
        let longest = self.lifetime.map_or(LONGEST_BACK_OFF, |lifetime| LONGEST_BACK_OFF.min(lifetime / 20));
        first.saturating_mul(1 << count.saturating_sub(1).min(32)).min(longest.max(self.retry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * HOUR;
    const USUAL: Schedule = Schedule { retry: 120, lifetime: Some(90 * DAY) };

    fn failing(schedule: Schedule, kind: Kind, retry_after: Option<i64>) -> impl Iterator<Item = i64> {
        let next = move |before: &Attempts| {
            let setback = Setback { error: String::new(), kind, retry_after };
            Some(schedule.after_failure(before, setback, before.not_before, 0.0))
        };
        std::iter::successors(Some(Attempts::default()), next).map(|attempts| attempts.not_before)
    }

    #[test]
    fn refusals_stay_within_five_an_hour_and_never_stop() {
        for (lifetime, kind) in
            [(None, Kind::Abandoned), (Some(160 * HOUR), Kind::Refusal), (None, Kind::Refusal)]
        {
            let times: Vec<_> = failing(Schedule { lifetime, ..USUAL }, kind, None).take(100).collect();
            assert!(times.windows(6).all(|six| six[5] - six[0] >= HOUR));
            assert_eq!(times[99] - times[98], 6 * HOUR);
        }
    }

    #[test]
    fn an_outage_is_tried_again_soon_unless_the_authority_says_otherwise() {
        assert_eq!(failing(USUAL, Kind::Outage, None).take(4).collect::<Vec<_>>(), [0, 5, 15, 35]);
        assert_eq!(failing(USUAL, Kind::Outage, Some(DAY)).nth(1), Some(DAY));
        assert_eq!(failing(USUAL, Kind::Refusal, Some(i64::MAX)).nth(1), Some(LONGEST_WAIT));
    }

    #[test]
    fn advice_is_followed_but_never_into_the_last_quarter() {
        let valid = 0..900;
        assert_eq!(renewal_time(&valid, None, 7), 600);
        assert_eq!(renewal_time(&valid, Some(&Range { start: 5, end: 5 }), 7), 600);
        assert_eq!([0, 1 << 15].map(|lot| renewal_time(&valid, Some(&(100..300)), lot)), [100, 200]);
        assert_eq!(renewal_time(&valid, Some(&(2000..3000)), u16::MAX), 675);
    }

    #[test]
    fn advice_to_renew_at_once_every_time_is_slowed_down() {
        let next = |before: &Attempts| Some(USUAL.after_success(before, before.not_before));
        let orders =
            std::iter::successors(Some(Attempts { issued_at: -90 * DAY, ..Attempts::default() }), next);
        assert!(orders.take_while(|attempts| attempts.issued_at < 7 * DAY).count() <= 1 + 5);
        assert!(failing(USUAL, Kind::Wasted, None).take_while(|time| *time < 7 * DAY).count() <= 5);
    }
}
