//! Groups of servers that plaintext goes to: choosing one, connecting, and knowing its health.

mod candidates;
mod check;
mod endpoint;
mod fence;
mod queue;
mod resolve;
mod split;
mod transport;
mod turn;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use self::candidates::{Candidates, Wish};
pub(crate) use self::check::{HealthCheck, Question};
pub(crate) use self::endpoint::{Endpoint, Lease, stable_hash};
pub(crate) use self::fence::Fence;
use self::queue::Queue;
pub(crate) use self::split::{Share, draw};
pub(crate) use self::transport::{BackendTls, Protocol};
use self::turn::Turn;
use crate::address::Address;
use crate::log::Throttle;
use crate::proxy_protocol;
use crate::shortage;
use crate::socket::Socket;

/// Before one who found no room after all joins the queue again.
const REQUEUE_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UpstreamSpec {
    /// An address keeps its health and connection count across reloads under the same name.
    pub(crate) name: String,
    pub(crate) addresses: Vec<Address>,
    /// Used only while none of those can be.
    pub(crate) backups: Vec<Address>,
    pub(crate) balance: Balance,
    /// The most connections, or in HTTP mode requests, that each address is given at once.
    pub(crate) max_conns: Option<usize>,
    /// How long a client then waits for room.
    pub(crate) queue_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) send_proxy: Option<proxy_protocol::Version>,
    pub(crate) health_check: Option<HealthCheck>,
    /// Failed connects in a row that take an address out of rotation; 0 never does.
    pub(crate) max_fails: u32,
    /// How long it then stays out.
    pub(crate) fail_timeout: Duration,
    pub(crate) fence: Option<Fence>,
}

impl UpstreamSpec {
    pub(crate) fn new(name: String, addresses: Vec<Address>) -> Self {
        Self {
            name,
            addresses,
            backups: Vec::new(),
            balance: Balance::default(),
            max_conns: None,
            queue_timeout: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(5),
            send_proxy: None,
            health_check: None,
            max_fails: 1,
            fail_timeout: Duration::from_secs(10),
            fence: None,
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
    /// The backups are last.
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    /// Among the addresses, and among the backups.
    turns: [Turn; 2],
    queue: Option<Arc<Queue>>,
    /// Of one made by [`split`](Self::split).
    shares: Vec<(u32, Share)>,
}

impl Upstream {
    pub(crate) fn new(spec: UpstreamSpec) -> Arc<Self> {
        let addresses = spec.addresses.iter().chain(&spec.backups);
        let endpoints = addresses.map(|address| Endpoint::shared(&spec.name, address)).collect();
        let queue = spec.max_conns.map(|_| Queue::shared(&spec.name));
        Arc::new(Self { spec, endpoints, turns: [Turn::new(), Turn::new()], queue, shares: Vec::new() })
    }

    /// Connects to the first of the [`candidates`](Self::candidates) that answers, and with which `prepare` succeeds.
    pub(crate) async fn connect<T>(
        &self,
        prepare: impl AsyncFn(Socket) -> io::Result<T>,
    ) -> io::Result<(T, Lease)> {
        let mut deadline = None;
        while self.wait_for_room(&mut deadline).await {
            let mut failure = Some(io::Error::other("the upstream has no address"));
            for endpoint in self.candidates() {
                failure = match self.lease(endpoint) {
                    Some(lease) => match self.connect_through(endpoint, &prepare).await {
                        Ok(socket) => return Ok((socket, lease)),
                        Err(error) => Some(error),
                    },
                    None => None,
                };
            }
            failure.map_or(Ok(()), Err)?;
        }
        Err(io::Error::other("every address is at max_conns"))
    }

    pub(crate) fn candidates(&self) -> Candidates<'_> {
        Candidates::new(self, Wish::Any)
    }

    /// Whether all workers must know at once of each lease.
    pub(crate) fn counts_exactly(&self) -> bool {
        self.spec.balance == Balance::LeastConnections || self.queue.is_some()
    }

    /// `None` if the endpoint is at its cap.
    pub(crate) fn lease(&self, endpoint: &Arc<Endpoint>) -> Option<Lease> {
        if !self.counts_exactly() {
            return Some(endpoint.lease());
        }
        endpoint.counted_lease(self.spec.max_conns.unwrap_or(usize::MAX), self.queue.as_ref())
    }

    pub(crate) fn has_room(&self, endpoint: &Endpoint) -> bool {
        self.spec.max_conns.is_none_or(|most| endpoint.counted() < most)
    }

    /// False once the `deadline`, which the first call sets, has passed. Another worker may yet take the room.
    pub(crate) async fn wait_for_room(&self, deadline: &mut Option<Instant>) -> bool {
        match &self.queue {
            Some(queue) => Box::pin(self.wait_in(queue, deadline)).await,
            None => true,
        }
    }

    async fn wait_in(&self, queue: &Queue, deadline: &mut Option<Instant>) -> bool {
        if let Some(deadline) = *deadline {
            sleep(REQUEUE_PAUSE).await;
            if Instant::now() >= deadline {
                return false;
            }
        }
        let has_room = || {
            let all_are_down = !self.endpoints.iter().any(|endpoint| endpoint.is_healthy());
            self.endpoints
                .iter()
                .any(|endpoint| self.has_room(endpoint) && (all_are_down || endpoint.is_healthy()))
        };
        let deadline = deadline.get_or_insert_with(|| Instant::now() + self.spec.queue_timeout);
        timeout_at(*deadline, queue.wait_until(has_room)).await.is_ok()
    }

    /// Connects within the timeout (`TimedOut` otherwise), and keeps the passive health record.
    pub(crate) async fn connect_to(&self, endpoint: &Endpoint) -> io::Result<Socket> {
        self.connect_through(endpoint, &async |socket| Ok(socket)).await
    }

    async fn connect_through<T>(
        &self,
        endpoint: &Endpoint,
        prepare: &impl AsyncFn(Socket) -> io::Result<T>,
    ) -> io::Result<T> {
        static THROTTLE: Throttle = Throttle::new(10);
        let connected = endpoint.connect_within(self.spec.fence, self.spec.connect_timeout).await;
        let result = async { prepare(connected?).await }.await;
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
        let _leases = [0, 0, 2].map(|index| before.lease(&before.endpoints[index]));
        assert_eq!(order(&group("least", Balance::LeastConnections)), [":2", ":3", ":1"]);
    }
}
