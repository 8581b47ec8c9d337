//! The order in which one request or connection tries an upstream's addresses.

use std::ops::Range;
use std::sync::Arc;

use super::endpoint::Endpoint;
use super::{Balance, Upstream};

/// Bounds a client's wait, and the work that it causes, when a large group is down.
const MAX_ATTEMPTS: usize = 10;
/// The last of those go to backups, however many other addresses are left.
const KEPT_FOR_BACKUPS: usize = 2;

/// What comes before the upstream's own way of balancing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    Any,
    /// The endpoint with this mark.
    Endpoint(u64),
    /// Each hash ranks the endpoints in its own way, so one that comes or goes moves only its own share.
    Hash(u64),
}

/// The healthy addresses, the healthy backups, the unhealthy, and then those at their cap.
///
/// Unhealthy ones come late rather than never, since a chance beats a certain failure.
pub(crate) struct Candidates<'a> {
    upstream: &'a Upstream,
    wish: Wish,
    /// Before the last, so that the first attempt allocates nothing.
    tried: Vec<usize>,
    last: Option<usize>,
    attempts: usize,
}

impl<'a> Candidates<'a> {
    pub(crate) fn new(upstream: &'a Upstream, wish: Wish) -> Self {
        Self { upstream, wish, tried: Vec::new(), last: None, attempts: 0 }
    }

    pub(crate) fn latest(&self) -> Option<&'a Arc<Endpoint>> {
        self.last.map(|index| &self.upstream.endpoints[index])
    }

    /// For another attempt at the request: on to the healthy ones that are left, or else round again.
    pub(crate) fn renew(&mut self) {
        self.attempts = 0;
        self.tried.extend(self.last.take());
        if !(0..self.upstream.endpoints.len()).any(|index| self.is_usable(index)) {
            self.tried.clear();
        }
    }

    fn is_usable(&self, index: usize) -> bool {
        let endpoint = &self.upstream.endpoints[index];
        !self.tried.contains(&index) && endpoint.is_healthy() && self.upstream.has_room(endpoint)
    }

    fn choose(&self, among: Range<usize>) -> Option<usize> {
        let (endpoints, usable) = (&self.upstream.endpoints, |index: &usize| self.is_usable(*index));
        let wished = match self.wish {
            Wish::Any => None,
            Wish::Endpoint(mark) => among.clone().find(|&index| endpoints[index].mark == mark).filter(usable),
            Wish::Hash(hash) => among.clone().filter(usable).max_by_key(|&at| mix(hash ^ endpoints[at].mark)),
        };
        wished.or_else(|| match self.upstream.spec.balance {
            // A skipped endpoint uses up its turn, or its neighbour would get a double share.
            Balance::RoundRobin => {
                let turns = among.clone().map(|_| self.next_turn(&among));
                turns.chain(among.clone()).find(usable)
            }
            Balance::LeastConnections => {
                self.rotation(among.clone()).filter(usable).min_by_key(|&index| endpoints[index].counted())
            }
        })
    }

    fn rotation(&self, among: Range<usize>) -> impl Iterator<Item = usize> {
        let start = self.next_turn(&among);
        (start..among.end).chain(among.start..start)
    }

    fn next_turn(&self, among: &Range<usize>) -> usize {
        let turn = &self.upstream.turns[usize::from(among.start > 0)];
        among.start + if among.len() > 1 { turn.take() % among.len() } else { 0 }
    }
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a Arc<Endpoint>;

    fn next(&mut self) -> Option<Self::Item> {
        let Upstream { spec, endpoints, .. } = self.upstream;
        if self.attempts == MAX_ATTEMPTS {
            return None;
        }
        self.attempts += 1;
        self.tried.extend(self.last.take());
        let mut groups = [0..spec.addresses.len(), spec.addresses.len()..endpoints.len()];
        if self.attempts + KEPT_FOR_BACKUPS > MAX_ATTEMPTS {
            groups.reverse();
        }
        self.last = groups.into_iter().find_map(|group| self.choose(group)).or_else(|| {
            let untried = self.rotation(0..endpoints.len()).filter(|index| !self.tried.contains(index));
            untried.min_by_key(|&index| !self.upstream.has_room(&endpoints[index]))
        });
        self.latest()
    }
}

/// SplitMix64's last step: each bit in changes half of those out.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
