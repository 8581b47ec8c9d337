//! Groups of servers that plaintext goes to: choosing one, connecting, and knowing its health.

mod check;
mod endpoint;
mod resolve;
mod transport;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub(crate) use self::check::{HealthCheck, Question};
pub(crate) use self::endpoint::{Endpoint, Lease};
pub(crate) use self::transport::{BackendTls, Protocol};
use crate::address::Address;
use crate::log::Throttle;
use crate::proxy_protocol;
use crate::shortage;
use crate::socket::Socket;

/// Bounds a client's wait, and the work that it causes, when a large group is down.
const MAX_ATTEMPTS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UpstreamSpec {
    /// An address keeps its health and connection count across reloads under the same name.
    pub(crate) name: String,
    pub(crate) addresses: Vec<Address>,
    pub(crate) balance: Balance,
    pub(crate) connect_timeout: Duration,
    pub(crate) send_proxy: Option<proxy_protocol::Version>,
    pub(crate) health_check: Option<HealthCheck>,
    /// Failed connects in a row that take an address out of rotation; 0 never does.
    pub(crate) max_fails: u32,
    /// How long it then stays out.
    pub(crate) fail_timeout: Duration,
}

impl UpstreamSpec {
    pub(crate) fn new(name: String, addresses: Vec<Address>) -> Self {
        Self {
            name,
            addresses,
            balance: Balance::default(),
            connect_timeout: Duration::from_secs(5),
            send_proxy: None,
            health_check: None,
            max_fails: 1,
            fail_timeout: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Balance {
    #[default]
    RoundRobin,
    LeastConnections,
}

#[derive(Debug)]
pub(crate) struct Upstream {
    pub(crate) spec: UpstreamSpec,
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    turn: AtomicUsize,
}

impl Upstream {
    pub(crate) fn new(spec: UpstreamSpec) -> Arc<Self> {
        let endpoints = spec.addresses.iter().map(|address| Endpoint::shared(&spec.name, address)).collect();
        // From a random place, or frequent reloads would favour the first address.
        Arc::new(Self { spec, endpoints, turn: AtomicUsize::new(fastrand::u16(..).into()) })
    }

    /// Connects to the first of the [`candidates`](Self::candidates) that answers.
    pub(crate) async fn connect(&self) -> io::Result<(Socket, Lease)> {
        let mut failure = io::Error::other("the upstream has no address");
        for endpoint in self.candidates() {
            let lease = endpoint.lease();
            match self.connect_to(endpoint).await {
                Ok(socket) => return Ok((socket, lease)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The endpoints to try, in order: the balancer's choice, the other healthy ones, then the rest.
    ///
    /// Unhealthy ones come last rather than never, since a chance beats a certain failure.
    pub(crate) fn candidates(&self) -> impl Iterator<Item = &Arc<Endpoint>> {
        let mut tried = Vec::new();
        let mut last = None;
        std::iter::from_fn(move || {
            tried.extend(last);
            let untried = |index: &usize| !tried.contains(index);
            last = self.choose(untried).or_else(|| self.rotation().find(untried));
            last.map(|index| &self.endpoints[index])
        })
        .take(MAX_ATTEMPTS)
    }

    /// Connects within the timeout (`TimedOut` otherwise), and keeps the passive health record.
    pub(crate) async fn connect_to(&self, endpoint: &Endpoint) -> io::Result<Socket> {
        static THROTTLE: Throttle = Throttle::new(10);
        let result = endpoint.connect(self.spec.connect_timeout).await;
        match &result {
            Ok(_) => endpoint.note_success(),
            Err(error) if shortage::is_ours(error) => {
                if let Some(suppressed) = THROTTLE.admit() {
                    tracing::warn!(%error, suppressed, "this process is out of descriptors, ports or memory");
                }
            }
            Err(error) => {
                endpoint.note_failure(self.spec.max_fails, self.spec.fail_timeout);
                if let Some(suppressed) = THROTTLE.admit() {
                    let (upstream, address) = (&self.spec.name, &endpoint.address);
                    tracing::warn!(upstream, %address, %error, suppressed, "cannot connect to the upstream");
                }
            }
        }
        result
    }

    fn choose(&self, untried: impl Fn(&usize) -> bool) -> Option<usize> {
        let count = self.endpoints.len();
        let usable = |index: &usize| untried(index) && self.endpoints[*index].is_healthy();
        match self.spec.balance {
            // A skipped endpoint uses up its turn, or its neighbour would get a double share.
            Balance::RoundRobin => {
                (0..count).map(|_| self.next_turn()).find(&usable).or_else(|| (0..count).find(&usable))
            }
            Balance::LeastConnections => {
                self.rotation().filter(usable).min_by_key(|&index| self.endpoints[index].active())
            }
        }
    }

    fn rotation(&self) -> impl Iterator<Item = usize> {
        let (start, count) = (self.next_turn(), self.endpoints.len());
        (start..count).chain(0..start)
    }

    fn next_turn(&self) -> usize {
        match self.endpoints.len() {
            0 | 1 => 0,
            count => self.turn.fetch_add(1, Ordering::Relaxed) % count,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(name: &str, balance: Balance) -> Arc<Upstream> {
        Upstream::new(UpstreamSpec {
            balance,
            ..UpstreamSpec::new(name.into(), [1, 2, 3].map(Address::Port).into())
        })
    }

    fn order(upstream: &Upstream) -> Vec<String> {
        upstream.candidates().map(|endpoint| endpoint.address.to_string()).collect()
    }

    #[test]
    fn a_failed_endpoint_comes_last_and_the_others_share_evenly() {
        let upstream = group("even", Balance::RoundRobin);
        upstream.endpoints[0].note_failure(1, Duration::from_secs(60));
        let second = (0..100).filter(|_| upstream.candidates().next().unwrap().address == Address::Port(2));
        assert_eq!(second.count(), 50);
        assert_eq!(order(&upstream)[2..], [":1"]);
    }

    #[test]
    fn connection_counts_survive_a_reload() {
        let before = group("least", Balance::LeastConnections);
        let _leases = [0, 0, 2].map(|index| before.endpoints[index].lease());
        assert_eq!(order(&group("least", Balance::LeastConnections)), [":2", ":3", ":1"]);
    }
}
