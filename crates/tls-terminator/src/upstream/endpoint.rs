//! One address of an upstream, and what we know of it. The record outlives reloads.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use socket2::{Domain, Type};
use tokio::net::{TcpStream, UnixStream};

use super::fence::Fence;
use super::queue::Queue;
use super::resolve::Resolver;
use crate::address::Address;
use crate::socket::Socket;
use crate::{near, shortage};

type Known = HashMap<(String, Address), Weak<Endpoint>>;

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    upstream: String,
    resolver: Resolver,
    /// Made from the address alone, so it is the same in every replica.
    pub(crate) mark: u64,
    /// The leases that balancing or a cap must know of. The others are in the workers' tallies.
    counted: AtomicUsize,
    tallies: Mutex<Vec<Weak<Tally>>>,
    failures_in_a_row: AtomicU32,
    failures: AtomicU64,
    /// Milliseconds after `EPOCH` until which failed connects keep it out; 0 if they do not.
    out_until: AtomicU64,
    passes_checks: AtomicBool,
}

/// Counts as one of an endpoint's connections or requests until it is dropped.
#[derive(Debug)]
pub(crate) struct Lease(Held);

#[derive(Debug)]
enum Held {
    Tallied(Arc<Tally>),
    Counted(Arc<Endpoint>, Option<Arc<Queue>>),
}

/// One worker's leases on an endpoint. Aligned so that no two share a cache line.
#[derive(Debug)]
#[repr(align(64))]
struct Tally(Arc<Endpoint>, AtomicUsize);

/// The same in every process and release.
pub(crate) fn stable_hash(text: &[u8]) -> u64 {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text);
    digest.as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Endpoint {
    pub(super) fn shared(upstream: &str, address: &Address) -> Arc<Self> {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = known.entry((upstream.to_owned(), address.clone())).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let endpoint = Arc::new(Self {
                address: address.clone(),
                upstream: upstream.to_owned(),
                resolver: Resolver::default(),
                mark: stable_hash(address.to_string().as_bytes()),
                counted: 0.into(),
                tallies: Mutex::default(),
                failures_in_a_row: 0.into(),
                failures: 0.into(),
                out_until: 0.into(),
                passes_checks: true.into(),
            });
            *slot = Arc::downgrade(&endpoint);
            endpoint
        })
    }

    /// Changes whenever its name has moved to other addresses. Asking keeps the name looked up.
    pub(crate) fn generation(&self) -> u64 {
        if let Address::Host { name, port } = &self.address {
            self.resolver.generation(name, *port)
        } else {
            0
        }
    }

    /// For the metrics only. It writes nothing that another worker does.
    pub(crate) fn lease(self: &Arc<Self>) -> Lease {
        let mut is_new = false;
        let tally = near::own(self, || {
            is_new = true;
            Tally(Arc::clone(self), 0.into())
        });
        if is_new {
            let mut tallies = self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
            if tallies.len() == tallies.capacity() {
                tallies.retain(|tally| tally.strong_count() > 0);
                let live = tallies.len();
                tallies.reserve(live);
            }
            tallies.push(Arc::downgrade(&tally));
        }
        tally.1.fetch_add(1, Relaxed);
        Lease(Held::Tallied(tally))
    }

    /// `None` if it has `most` of these already. `queue` is told of its end.
    pub(super) fn counted_lease(self: &Arc<Self>, most: usize, queue: Option<&Arc<Queue>>) -> Option<Lease> {
        self.counted.try_update(Relaxed, Relaxed, |count| (count < most).then_some(count + 1)).ok()?;
        Some(Lease(Held::Counted(Arc::clone(self), queue.cloned())))
    }

    pub(super) fn counted(&self) -> usize {
        self.counted.load(Relaxed)
    }

    pub(crate) fn active(&self) -> usize {
        let tallies = self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
        self.counted()
            + tallies.iter().filter_map(Weak::upgrade).map(|tally| tally.1.load(Relaxed)).sum::<usize>()
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    pub(crate) fn is_healthy(&self) -> bool {
        let out_until = self.out_until.load(Relaxed);
        self.passes_checks() && (out_until == 0 || milliseconds_in(Duration::ZERO) >= out_until)
    }

    pub(crate) fn passes_checks(&self) -> bool {
        self.passes_checks.load(Relaxed)
    }

    pub(crate) fn set_passes_checks(&self, passes: bool) {
        self.passes_checks.store(passes, Relaxed);
    }

    pub(crate) fn upstream(&self) -> &str {
        &self.upstream
    }

    pub(crate) fn note_success(&self) {
        if self.failures_in_a_row.load(Relaxed) != 0 {
            self.failures_in_a_row.store(0, Relaxed);
            self.out_until.store(0, Relaxed);
        }
    }

    pub(super) fn note_failure(&self, max_fails: u32, fail_timeout: Duration) {
        self.failures.fetch_add(1, Relaxed);
        let before = self.failures_in_a_row.fetch_add(1, Relaxed);
        if max_fails != 0 && before >= max_fails - 1 {
            self.out_until.store(milliseconds_in(fail_timeout), Relaxed);
        }
    }

    pub(crate) async fn connect(&self, timeout: Duration) -> io::Result<Socket> {
        self.connect_within(None, timeout).await
    }

    pub(super) async fn connect_within(&self, fence: Option<Fence>, timeout: Duration) -> io::Result<Socket> {
        let attempt = || async {
            match &self.address {
                Address::Ip(address) => connect_tcp(*address, fence).await,
                Address::Port(port) => connect_tcp((Ipv4Addr::LOCALHOST, *port).into(), fence).await,
                Address::Unix(path) => Box::pin(connect_unix(path)).await,
                Address::Host { name, port } => {
                    Box::pin(self.connect_host(name, *port, fence, timeout)).await
                }
            }
        };
        shortage::with_room(|| within(timeout, attempt())).await
    }

    async fn connect_host(
        &self,
        name: &str,
        port: u16,
        fence: Option<Fence>,
        timeout: Duration,
    ) -> io::Result<Socket> {
        let addresses = self.resolver.addresses(name, port).await?;
        // An address that swallows packets must leave time for the next.
        let share = if addresses.len() > 1 { timeout / 2 } else { timeout };
        let mut failure = io::ErrorKind::NotFound.into();
        for address in addresses {
            let connected = within(share, connect_tcp(address, fence)).await;
            if connected.as_ref().is_err_and(shortage::is_ours) {
                return connected;
            }
            self.resolver.note(address, connected.is_ok());
            match connected {
                Ok(socket) => return Ok(socket),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

async fn connect_tcp(address: SocketAddr, fence: Option<Fence>) -> io::Result<Socket> {
    fence.map_or(Ok(()), |fence| fence.check(address))?;
    let stream = TcpStream::connect(address).await.map_err(|error| explain(error, address))?;
    stream.set_nodelay(true)?;
    Ok(Socket::Tcp(stream))
}

/// `EADDRNOTAVAIL` means that we are out of ports, or that we have no address of that family. A UDP socket, which
/// sends nothing, fails only in the second case.
fn explain(error: io::Error, address: SocketAddr) -> io::Error {
    let has_source =
        || socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?.connect(&address.into());
    if error.kind() == io::ErrorKind::AddrNotAvailable && has_source().is_ok() {
        return io::Error::from_raw_os_error(libc::EADDRINUSE);
    }
    error
}

/// A Unix socket whose backlog is full refuses at once, where TCP would wait.
async fn connect_unix(path: &std::path::Path) -> io::Result<Socket> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            result => return result.map(Socket::Unix),
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

fn milliseconds_in(wait: Duration) -> u64 {
    u64::try_from(EPOCH.elapsed().saturating_add(wait).as_millis()).unwrap_or(u64::MAX)
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let key = (std::mem::take(&mut self.upstream), self.address.clone());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        // A reload may already have put a successor here.
        if known.get(&key).is_some_and(|slot| slot.strong_count() == 0) {
            known.remove(&key);
        }
    }
}

impl Lease {
    pub(crate) fn address(&self) -> &Address {
        match &self.0 {
            Held::Tallied(tally) => &tally.0.address,
            Held::Counted(endpoint, _) => &endpoint.address,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match &self.0 {
            Held::Tallied(tally) => drop(tally.1.fetch_sub(1, Relaxed)),
            Held::Counted(endpoint, queue) => {
                endpoint.counted.fetch_sub(1, Relaxed);
                queue.iter().for_each(|queue| queue.call_next());
            }
        }
    }
}
