//! Which rings a worker uses.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::function::Health;
use super::ring::Ring;
use super::session::Session;
use super::{Service, host, lock};

/// A worker that is not pinned can move to another NUMA node, so it looks again after this many requests.
const NODE_CHECK: u32 = 256;

/// A first-choice ring for each service, on which the worker counts as a user, and the others in order.
pub(super) struct Seat {
    session: Arc<Session>,
    /// The one virtual function that may be used, if the choice is not free.
    only: Option<Arc<str>>,
    /// The session's count of changes when the choice was made.
    chosen_at: Option<u32>,
    node: u32,
    until_node_check: u32,
    rings: [Vec<usize>; Service::ALL.len()],
}

impl Seat {
    pub(super) fn new(session: Arc<Session>, only: Option<Arc<str>>) -> Self {
        Self { session, only, chosen_at: None, node: 0, until_node_check: 0, rings: Default::default() }
    }

    /// The healthy rings of a service, best first.
    pub(super) fn rings(&mut self, service: Service) -> &[usize] {
        let mut node = self.node;
        self.until_node_check = self.until_node_check.checked_sub(1).unwrap_or_else(|| {
            node = host::node_of_this_thread();
            NODE_CHECK
        });
        let changes = Some(self.session.changes());
        if (changes, node) != (self.chosen_at, self.node) {
            let session = self.session.clone();
            let _one_at_a_time = lock(&session.choosing);
            self.leave();
            (self.chosen_at, self.node) = (changes, node);
            self.rings = Service::ALL.map(|service| self.order(service));
            self.homes().for_each(|ring| _ = ring.users.fetch_add(1, Relaxed));
            self.functions().for_each(|index| _ = session.functions[index].users.fetch_add(1, Relaxed));
        }
        &self.rings[service as usize]
    }

    /// Whether this worker is the function's only user.
    pub(super) fn is_alone_on(&self, function: usize) -> bool {
        self.session.functions[function].users.load(Relaxed) == 1
            && self.homes().any(|it| it.function == function)
    }

    /// The worker's own node first, and there the least used ring, of the least used function. Rings on another node
    /// come last, for when these are full or down: a remote device still beats the CPU.
    fn order(&self, service: Service) -> Vec<usize> {
        let function = |ring: &Ring| &self.session.functions[ring.function];
        let is_allowed = |ring: &Ring| self.only.as_deref().is_none_or(|only| only == function(ring).address);
        let mut rings: Vec<_> = (self.session.rings.iter())
            .filter(|ring| {
                ring.service == service && function(ring).health() == Health::Up && is_allowed(ring)
            })
            .collect();
        rings.sort_by_cached_key(|ring| {
            let function = function(ring);
            (function.node != self.node, ring.users.load(Relaxed), function.users.load(Relaxed))
        });
        rings.into_iter().map(|ring| ring.index).collect()
    }

    fn homes(&self) -> impl Iterator<Item = &Ring> {
        self.rings.iter().filter_map(|rings| Some(&self.session.rings[*rings.first()?]))
    }

    fn functions(&self) -> impl Iterator<Item = usize> {
        (0..self.session.functions.len())
            .filter(|&function| self.homes().any(|ring| ring.function == function))
    }

    fn leave(&self) {
        self.homes().for_each(|ring| _ = ring.users.fetch_sub(1, Relaxed));
        self.functions().for_each(|index| _ = self.session.functions[index].users.fetch_sub(1, Relaxed));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
