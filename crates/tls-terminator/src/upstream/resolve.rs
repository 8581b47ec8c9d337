//! The addresses of one host name, looked up again as they age.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::shortage;

/// The system's resolver does not tell us the record's own lifetime.
const LIFETIME: Duration = Duration::from_secs(5);
/// Even when every address fails, the name is looked up no more often than this. It is also
/// how long a client then waits for DNS, before it tries those addresses again.
const MIN_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Resolver(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    cache: Mutex<Cache>,
    /// One look-up at a time, however many clients wait.
    looking_up: Arc<tokio::sync::Mutex<()>>,
    /// These are read for each kept-alive request, which takes no lock: how often the addresses have changed, and
    /// the time, by [`seconds`], from which they should be looked up again.
    generation: AtomicU64,
    stale_at: AtomicU64,
}

#[derive(Debug, Default)]
struct Cache {
    working: Vec<SocketAddr>,
    failed: Vec<SocketAddr>,
    looked_up: Option<Instant>,
    error: String,
    /// The error number, if the last look-up failed for a shortage of our own.
    shortage: Option<i32>,
    turn: usize,
}

impl Resolver {
    /// In the order to try them. A client waits for DNS only when no known address works.
    pub(super) async fn addresses(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let refresh = |turn| tokio::spawn(Arc::clone(&self.0).look_up(name.to_owned(), port, turn));
        let looking_up = Arc::clone(&self.0.looking_up);
        if self.0.cache().working.is_empty() {
            let patience = if self.0.cache().failed.is_empty() { Duration::MAX } else { MIN_INTERVAL };
            let looked_up = async {
                let turn = looking_up.lock_owned().await;
                if self.0.cache().is_older_than(MIN_INTERVAL) {
                    let _ = refresh(turn).await;
                }
            };
            let _ = tokio::time::timeout(patience, looked_up).await;
        } else {
            self.refresh_if_stale(name, port);
        }
        let mut cache = self.0.cache();
        cache.turn = (cache.turn + 1) % cache.working.len().max(1);
        let (later, sooner) = cache.working.split_at(cache.turn);
        match [sooner, later, &cache.failed].concat() {
            none if none.is_empty() => Err(cache.shortage.map_or_else(
                || io::Error::other(format!("cannot resolve {name}: {}", cache.error)),
                io::Error::from_raw_os_error,
            )),
            addresses => Ok(addresses),
        }
    }

    pub(super) fn generation(&self, name: &str, port: u16) -> u64 {
        self.refresh_if_stale(name, port);
        self.0.generation.load(Relaxed)
    }

    fn refresh_if_stale(&self, name: &str, port: u16) {
        if seconds() >= self.0.stale_at.load(Relaxed) {
            self.0.stale_at.store(seconds() + LIFETIME.as_secs(), Relaxed);
            if let Ok(turn) = Arc::clone(&self.0.looking_up).try_lock_owned() {
                tokio::spawn(Arc::clone(&self.0).look_up(name.to_owned(), port, turn));
            }
        }
    }

    /// An address that fails goes to the back, until it works or the next look-up.
    pub(super) fn note(&self, address: SocketAddr, works: bool) {
        let Cache { working, failed, .. } = &mut *self.0.cache();
        let (from, to) = if works { (failed, working) } else { (working, failed) };
        to.extend(from.extract_if(.., |known| *known == address));
    }
}

impl Shared {
    async fn look_up(self: Arc<Self>, name: String, port: u16, _turn: tokio::sync::OwnedMutexGuard<()>) {
        let found = shortage::with_room(|| ask_the_system(&name, port)).await;
        let mut cache = self.cache();
        cache.shortage =
            found.as_ref().err().filter(|error| shortage::is_ours(error)).and_then(io::Error::raw_os_error);
        cache.looked_up = Some(Instant::now());
        self.stale_at.store(seconds() + LIFETIME.as_secs(), Relaxed);
        match found {
            Ok(addresses) => {
                let before: HashSet<_> = cache.working.iter().chain(&cache.failed).collect();
                if !before.is_empty() && before != addresses.iter().collect() {
                    self.generation.fetch_add(1, Relaxed);
                }
                cache.working = addresses;
                cache.failed.clear();
            }
            // The old addresses stay: an outage of DNS is not one of the upstream.
            Err(error) => cache.error = error.to_string(),
        }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn seconds() -> u64 {
    clock_gettime(ClockId::MonotonicCoarse).tv_sec as u64
}

async fn ask_the_system(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    // Without a descriptor, libc may say only that the name is unknown.
    let blame = |error| UnixDatagram::unbound().err().filter(shortage::is_ours).unwrap_or(error);
    tokio::net::lookup_host((name, port)).await.map(Iterator::collect).map_err(blame)
}

impl Cache {
    fn is_older_than(&self, age: Duration) -> bool {
        self.looked_up.is_none_or(|then| then.elapsed() >= age)
    }
}
