//! When to poll a device next.

use std::time::{Duration, Instant};

use super::admission::Trip;

/// Sleeping and waking cost up to 20 us in a virtual machine, so polling any faster would be spinning.
const SHORTEST_GAP: Duration = Duration::from_micros(50);
/// The most that a slow answer waits to be noticed. It is also the backstop for a signal that was missed.
const LONGEST_GAP: Duration = Duration::from_millis(2);
/// With this many in flight, a wake-up for each answer costs more than polling for several at a time.
const TOO_MANY_TO_SIGNAL: usize = 16;
/// A first guess at a device's latency.
const FIRST_GUESS: Duration = Duration::from_micros(100);

/// Learns how long the device takes, so that most requests need a single poll.
pub(crate) struct Pacer {
    expected: Duration,
}

impl Pacer {
    pub(crate) fn new() -> Self {
        Self { expected: FIRST_GUESS }
    }

    pub(crate) fn answered(&mut self, trip: Trip) {
        // A poll that was in time says only that the device is no slower, so the guess is edged down until one
        // is too early.
        let sample = if trip.at_least >= self.expected {
            trip.at_most.min(trip.at_least * 2)
        } else {
            trip.at_most.min(self.expected - self.expected / 8)
        };
        self.expected = ((self.expected * 3 + sample) / 4).max(SHORTEST_GAP);
    }

    /// Whether to wait for the device's signals, where it gives them.
    pub(crate) fn listens(in_flight: usize) -> bool {
        in_flight < TOO_MANY_TO_SIGNAL
    }

    /// The time of the next poll, given the last one and the oldest of the requests in flight.
    pub(crate) fn next_poll(
        &self,
        polled_at: Instant,
        oldest: Instant,
        in_flight: usize,
        is_signalled: bool,
    ) -> Instant {
        if is_signalled {
            return polled_at + LONGEST_GAP;
        }
        // From half of the oldest's age down to a quarter: the more that are in flight, the sooner one is due and
        // the more of them share the cost of the poll.
        let age = polled_at.saturating_duration_since(oldest);
        let gap = (age * 16 / (32 + in_flight.min(32) as u32)).clamp(SHORTEST_GAP, LONGEST_GAP);
        (oldest + self.expected).clamp(polled_at + gap, polled_at + LONGEST_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends one request to a device with this latency. Returns the polls made and how long the answer lay unseen.
    fn one_request(pacer: &mut Pacer, latency: Duration) -> (u32, Duration) {
        let sent = Instant::now();
        let (mut polled_at, mut polls) = (sent, 0);
        loop {
            let next = pacer.next_poll(polled_at, sent, 1, false);
            polls += 1;
            if next >= sent + latency {
                pacer.answered(Trip { at_least: polled_at - sent, at_most: next - sent });
                return (polls, next - sent - latency);
            }
            polled_at = next;
        }
    }

    #[test]
    fn a_steady_device_is_polled_about_once_and_promptly() {
        let mut pacer = Pacer::new();
        for latency in [1500, 200, 700].map(Duration::from_micros) {
            (0..100).for_each(|_| _ = one_request(&mut pacer, latency));
            let trips: Vec<_> = (0..100).map(|_| one_request(&mut pacer, latency)).collect();
            assert!(trips.iter().map(|trip| trip.0).sum::<u32>() < 150, "{latency:?}: {trips:?}");
            assert!(
                trips.iter().map(|trip| trip.1).sum::<Duration>() < latency * 15,
                "{latency:?}: {trips:?}"
            );
        }
    }

    #[test]
    fn polls_come_sooner_with_more_in_flight_but_never_spin() {
        let (pacer, oldest) = (Pacer::new(), Instant::now());
        let now = oldest + Duration::from_millis(4);
        let gaps = [1, 8, 500].map(|in_flight| pacer.next_poll(now, oldest, in_flight, false) - now);
        assert!(gaps[0] > gaps[1] && gaps[1] > gaps[2] && gaps[2] > SHORTEST_GAP, "{gaps:?}");
        let young = oldest + FIRST_GUESS;
        assert_eq!(pacer.next_poll(young, oldest, 500, false) - young, SHORTEST_GAP);
        assert_eq!(pacer.next_poll(now, oldest, 500, true) - now, LONGEST_GAP);
    }
}
