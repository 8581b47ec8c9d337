//! Kept-alive connections to upstreams.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::dial::Dialer;
use super::http1::Http1;
use super::http2::Http2;
use super::stock::{Kept, Shelf, Stock};
use crate::proxy::http::message::Failure;
use crate::proxy_protocol;
use crate::route::BackendTls;
use crate::upstream::Endpoint;

/// Shorter than most servers' own limit, so that it is usually we who close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Pool {
    groups: RefCell<HashMap<Key, Rc<Group>>>,
    stock: Rc<Stock>,
}

/// Connections are alike only if all of this is.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    endpoint: *const Endpoint,
    /// Once a name has moved, no new request finds the connections to its old addresses.
    generation: u64,
    tls: Option<*const BackendTls>,
    proxy_header: Option<std::mem::Discriminant<proxy_protocol::Version>>,
}

pub(super) struct Group {
    /// Keeps the addresses in the key from being taken by others.
    identity: (Arc<Endpoint>, Option<Arc<BackendTls>>),
    stock: Rc<Stock>,
    /// The most recently used is last.
    idle: RefCell<Vec<(Box<Http1>, Instant, Kept)>>,
    multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
    /// Held while an HTTP/2 connection is opened, so that a burst of requests shares it.
    dialing: Mutex<()>,
}

/// Each `Rc` but the pool's is a stream.
pub(super) struct Multiplexed {
    pub(super) connection: Http2,
    last_used: Cell<Instant>,
    pub(crate) is_retired: Cell<bool>,
    _kept: Kept,
}

impl Pool {
    /// A worker's first pool.
    pub(crate) fn new() -> Self {
        Self { groups: RefCell::default(), stock: Stock::new() }
    }

    /// An empty pool under the same bound.
    pub(crate) fn sibling(&self) -> Self {
        Self { groups: RefCell::default(), stock: Rc::clone(&self.stock) }
    }

    /// Closes what has been idle for too long, in this pool and its siblings.
    pub(crate) fn expire(&self) {
        if let Some(time) = Instant::now().checked_sub(IDLE_TIMEOUT) {
            self.stock.close_unused(time);
        }
        self.stock.trim();
    }

    /// Closes every idle connection, its siblings' too. True if there were any.
    pub(crate) fn close_idle(&self) -> bool {
        self.stock.close_unused(Instant::now())
    }

    /// Forgets the connections that the upstream has closed or whose name has moved, and the addresses that have none.
    pub(crate) fn sweep(&self) {
        self.groups.borrow_mut().retain(|key, group| {
            if group.identity.0.generation() != key.generation {
                return false;
            }
            let (mut idle, mut multiplexed) = (group.idle.borrow_mut(), group.multiplexed.borrow_mut());
            idle.retain_mut(|(connection, ..)| connection.is_alive());
            multiplexed.retain(|shared| shared.is_usable());
            !idle.is_empty() || !multiplexed.is_empty() || Rc::strong_count(group) > 1
        });
    }

    pub(super) fn group(&self, Dialer { backend, endpoint, .. }: &Dialer<'_>) -> Rc<Group> {
        let key = Key {
            endpoint: Arc::as_ptr(endpoint),
            generation: endpoint.generation(),
            tls: backend.tls.as_ref().map(Arc::as_ptr),
            proxy_header: backend.upstream.spec.send_proxy.as_ref().map(std::mem::discriminant),
        };
        let new = || {
            let (idle, multiplexed, dialing) = Default::default();
            let identity = (Arc::clone(endpoint), backend.tls.clone());
            let group =
                Rc::new(Group { identity, stock: Rc::clone(&self.stock), idle, multiplexed, dialing });
            self.stock.add(Rc::<Group>::downgrade(&group));
            group
        };
        Rc::clone(self.groups.borrow_mut().entry(key).or_insert_with(new))
    }
}

impl Group {
    pub(super) fn keep_idle(&self, connection: Box<Http1>) {
        let kept = self.stock.keep();
        self.idle.borrow_mut().push((connection, Instant::now(), kept));
    }

    pub(super) fn take_idle(&self) -> Option<Box<Http1>> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop())
            .find_map(|(mut connection, ..)| connection.is_alive().then_some(connection))
    }

    pub(super) fn share(&self) -> Option<Rc<Multiplexed>> {
        let has_room = |shared: &&Rc<Multiplexed>| {
            !shared.is_retired.get() && Rc::strong_count(shared) <= shared.connection.max_streams()
        };
        let shared = self.multiplexed.borrow().iter().find(has_room).cloned()?;
        shared.last_used.set(Instant::now());
        Some(shared)
    }

    pub(super) async fn dial_http2(&self, dialer: &Dialer<'_>) -> Result<Rc<Multiplexed>, Failure> {
        let turn = timeout(dialer.backend.upstream.spec.connect_timeout, self.dialing.lock()).await;
        let _turn = turn.map_err(|_| Failure::ConnectTimeout)?;
        if let Some(shared) = self.share() {
            return Ok(shared);
        }
        let connection = dialer.http2().await?;
        let (last_used, _kept) = (Instant::now().into(), self.stock.keep());
        let new = Rc::new(Multiplexed { connection, last_used, is_retired: false.into(), _kept });
        let mut multiplexed = self.multiplexed.borrow_mut();
        multiplexed.retain(|shared| shared.is_usable());
        multiplexed.push(Rc::clone(&new));
        Ok(new)
    }
}

impl Shelf for Group {
    fn list_unused(&self, times: &mut Vec<Instant>) {
        times.extend(self.idle.borrow().iter().map(|(_, since, _)| since));
        times.extend(self.multiplexed.borrow().iter().filter_map(Multiplexed::unused_since));
    }

    fn close_unused(&self, time: Instant) {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(_, since, _)| *since > time);
        idle.shrink_to_fit();
        self.multiplexed.borrow_mut().retain(|shared| shared.unused_since().is_none_or(|since| since > time));
    }
}

impl Multiplexed {
    fn unused_since(self: &Rc<Self>) -> Option<Instant> {
        (Rc::strong_count(self) == 1).then(|| self.last_used.get())
    }

    fn is_usable(&self) -> bool {
        !self.is_retired.get() && self.connection.max_streams() > 0
    }
}
