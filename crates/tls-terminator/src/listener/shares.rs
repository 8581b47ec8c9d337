//! What each client address is using of one listener. It outlives reloads.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::guard::{Guard, Pace};

/// So that workers seldom meet at a lock.
const SHARDS: usize = 64;
/// Addresses whose pace one shard remembers: 16 MiB for a listener at most.
const MAX_PACED: usize = 3584;

#[derive(Default)]
pub(super) struct Shares {
    shards: Shards,
    hasher: RandomState,
}

struct Shards([Arc<Mutex<Shard>>; SHARDS]);

#[derive(Default)]
struct Shard {
    /// No larger than the limit on connections allows.
    open: HashMap<IpAddr, u32>,
    /// When each address will have its whole burst back.
    rested: HashMap<IpAddr, Instant>,
}

/// One open connection of an address.
pub(super) struct Share(Arc<Mutex<Shard>>, IpAddr);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Excess {
    Connections,
    Handshakes,
}

impl Shares {
    pub(super) fn take(&self, client: IpAddr, guard: &Guard, now: Instant) -> Result<Option<Share>, Excess> {
        let holder = holder(client);
        let shared = &self.shards.0[self.hasher.hash_one(holder) as usize % SHARDS];
        let mut shard = lock(shared);
        if guard.connections.is_some_and(|most| shard.open.get(&holder).is_some_and(|open| *open >= most)) {
            return Err(Excess::Connections);
        }
        if guard.handshakes.is_some_and(|pace| !shard.keeps_pace(holder, pace, now)) {
            return Err(Excess::Handshakes);
        }
        Ok(guard.connections.map(|_| {
            *shard.open.entry(holder).or_default() += 1;
            Share(Arc::clone(shared), holder)
        }))
    }
}

impl Shard {
    fn keeps_pace(&mut self, holder: IpAddr, pace: Pace, now: Instant) -> bool {
        let interval = Duration::from_secs_f64(1.0 / pace.per_second);
        let debt = self.rested.get(&holder).map_or(Duration::ZERO, |rested| *rested - now) + interval;
        if debt > interval.saturating_mul(pace.burst) {
            return false;
        }
        if self.rested.len() >= MAX_PACED {
            self.forget_the_quieter_half();
        }
        self.rested.insert(holder, now + debt);
        true
    }

    /// To refuse new addresses instead would let whoever has many of them lock everyone out.
    fn forget_the_quieter_half(&mut self) {
        let mut times: Vec<_> = self.rested.values().copied().collect();
        let median = *times.select_nth_unstable(MAX_PACED / 2).1;
        self.rested.retain(|_, rested| *rested > median);
    }
}

impl Excess {
    /// For logs and metric labels.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Connections => "address_connection_limit",
            Self::Handshakes => "address_handshake_rate",
        }
    }
}

impl Default for Shards {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Arc::default()))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let open = &mut lock(&self.0).open;
        match open.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.remove(&self.1)),
        }
    }
}

/// One IPv6 host can take any address in its /64.
fn holder(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn lock(shard: &Mutex<Shard>) -> MutexGuard<'_, Shard> {
    shard.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn paced(per_second: f64, burst: u32) -> Guard {
        Guard { handshakes: Some(Pace { per_second, burst }), ..Guard::default() }
    }

    #[test]
    fn a_burst_passes_and_then_the_rate_does_however_hard_the_client_tries() {
        let (shares, guard, start) = (Shares::default(), paced(10.0, 5), Instant::now());
        let passes =
            |at| shares.take([192, 0, 2, 1].into(), &guard, start + Duration::from_millis(at)).is_ok();
        assert_eq!((0..100).filter(|_| passes(0)).count(), 5);
        assert_eq!((1..=10_000).filter(|at| passes(*at)).count(), 100);
        assert_eq!((0..100).filter(|_| passes(3_600_000)).count(), 5);
    }

    #[test]
    fn an_ipv6_network_is_one_holder_and_a_closed_connection_leaves_nothing() {
        let (shares, guard) = (Shares::default(), Guard { connections: Some(1), ..Guard::default() });
        let take = |address: &str| shares.take(address.parse().unwrap(), &guard, Instant::now());
        let held =
            ["2001:db8::1", "2001:db8:0:1::1", "192.0.2.1", "::ffff:192.0.2.2"].map(|it| take(it).unwrap());
        for address in ["2001:db8::ffff:2", "::ffff:192.0.2.1", "192.0.2.2"] {
            assert_eq!(take(address).err(), Some(Excess::Connections), "{address}");
        }
        drop(held);
        assert!(shares.shards.0.iter().all(|shard| lock(shard).open.is_empty()));
    }

    #[test]
    fn a_crowd_of_addresses_is_bounded_and_frees_no_offender() {
        let (shares, guard, now) = (Shares::default(), paced(1.0, 3), Instant::now());
        let offender = || shares.take([255; 4].into(), &guard, now).is_ok();
        while offender() {}
        for number in 0..2 * SHARDS * MAX_PACED {
            assert!(shares.take(Ipv4Addr::from_bits(number as u32).into(), &guard, now).is_ok());
        }
        assert!(shares.shards.0.iter().all(|shard| lock(shard).rested.len() <= MAX_PACED));
        assert!(!offender());
    }
}
