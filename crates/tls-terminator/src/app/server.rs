//! Makes a snapshot live: binds all that it needs, then swaps. A failure changes nothing.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::ArcSwap;
use qat_crypto::Engine;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::changes;
use super::worker::{self, Shared, Workers};
use crate::address::Address;
use crate::admin::Status;
use crate::listener::{Admission, Binder, Duplicate, Front, ListeningSocket};
use crate::log;
use crate::metrics::ListenerMetrics;
use crate::process::Process;
use crate::proxy::Monitor;
use crate::snapshot::{Listener, Snapshot};
use crate::tls::{TicketKey, TicketKeys};

pub(super) struct Server {
    pub(super) status: Arc<Status>,
    pub(super) shared: Shared,
    pub(super) workers: Workers,
    pub(super) admin: Option<(ListeningSocket, JoinHandle<()>)>,
    sockets: Sockets,
    health: Monitor,
    /// Used while the snapshot has none. They are the server's, so they survive reloads.
    own_ticket_keys: Arc<TicketKeys>,
}

struct Sockets {
    binder: Binder,
    /// For each socket; none once we have stopped accepting.
    acceptors: usize,
    open: HashMap<Key, Open>,
}

/// A socket is kept while its address is. Port 0 may be asked for many times, so there the name counts.
type Key = (Address, Option<String>);

struct Open {
    socket: ListeningSocket,
    front: Arc<Front>,
    stop: watch::Sender<()>,
}

/// Bound for a snapshot that is not live yet.
type Bound = HashMap<Key, (ListeningSocket, Vec<Duplicate>)>;

impl Server {
    /// Binds before anything is logged, so that a port in use is the only line.
    pub(super) fn start(
        process: &Process,
        binder: Binder,
        first: Option<Snapshot>,
    ) -> Result<Self, Box<dyn Error>> {
        let count =
            process.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let sockets = Sockets { binder, acceptors: worker::acceptors(count), open: HashMap::new() };
        let first = first.map(|first| sockets.bind_new(&first).map(|bound| (first, bound))).transpose()?;
        let own_ticket_keys = Arc::new(TicketKeys::new(TicketKey::random()?, Vec::new()));
        qat_crypto::log_library_output();
        let mut crypto = process.crypto.clone();
        // Enough for a healthy device to serve the first client. A slow or sick one is taken up later.
        crypto.device_wait = std::time::Duration::from_millis(250);
        let shared = Shared {
            engine: Engine::start(crypto)?,
            admission: Arc::new(Admission::new(count)),
            ticket_keys: Arc::new(ArcSwap::new(Arc::clone(&own_ticket_keys))),
        };
        let workers = Workers::start(count, process.pin_workers, &shared)
            .map_err(|error| format!("cannot start {count} workers: {error}"))?;
        let health = Monitor::new();
        let mut server =
            Self { status: Arc::default(), shared, workers, admin: None, sockets, health, own_ticket_keys };
        if let Some((snapshot, bound)) = first {
            server.swap(snapshot, bound);
        }
        Ok(server)
    }

    pub(super) fn apply(&mut self, snapshot: Snapshot) -> Result<(), String> {
        let bound = self.sockets.bind_new(&snapshot)?;
        self.swap(snapshot, bound);
        Ok(())
    }

    fn swap(&mut self, snapshot: Snapshot, bound: Bound) {
        self.shared.admission.set_limits(snapshot.limits);
        self.use_ticket_keys(&snapshot);
        self.health.follow(&snapshot.upstreams);
        self.listen(&snapshot, bound);
        snapshot.log_level.into_iter().for_each(log::set_level);
        snapshot.warn_about_dates();
        if self.status.loaded.load(Ordering::Acquire) {
            changes::log(&self.status.snapshot.load(), &snapshot);
        }
        self.status.snapshot.store(Arc::new(snapshot));
        self.status.loaded.store(true, Ordering::Release);
    }

    fn listen(&mut self, snapshot: &Snapshot, mut bound: Bound) {
        let mut previous = std::mem::take(&mut self.sockets.open);
        for listener in &snapshot.listeners {
            let key = key_of(listener);
            let metrics = Arc::new(ListenerMetrics::new(&listener.name));
            if let Some(open) = previous.remove(&key) {
                open.front.listener.store(Arc::clone(listener));
                open.front.metrics.store(metrics);
                self.sockets.open.insert(key, open);
            } else if let Some((socket, duplicates)) = bound.remove(&key) {
                let front = Front::new(Arc::clone(listener), metrics);
                let stop = watch::Sender::new(());
                self.workers.accept(duplicates, &front, &stop);
                tracing::info!(listener = listener.name, address = %socket.address, "listening");
                self.sockets.open.insert(key, Open { socket, front, stop });
            }
        }
        for closed in previous.values() {
            tracing::info!(address = %closed.socket.address, "closed a listener");
        }
        let bound = |open: &Open| (open.front.listener.load().name.clone(), open.socket.address.clone());
        self.status.bound.store(Arc::new(self.sockets.open.values().map(bound).collect()));
    }

    /// Tries the optional listeners whose ports were taken. The failure has been logged once.
    pub(super) fn bind_again(&mut self) {
        let snapshot = self.status.snapshot.load_full();
        let bind =
            |listener: &Arc<Listener>| Some((key_of(listener), self.sockets.bind(&listener.address).ok()?));
        let bound: Bound = self.sockets.unbound(&snapshot).filter_map(bind).collect();
        if !bound.is_empty() {
            self.listen(&snapshot, bound);
        }
    }

    pub(super) fn rotate_ticket_keys(&mut self) {
        match self.own_ticket_keys.rotated() {
            Ok(keys) => self.own_ticket_keys = Arc::new(keys),
            Err(error) => tracing::error!(%error, "cannot make a new ticket key"),
        }
        self.use_ticket_keys(&self.status.snapshot.load());
    }

    fn use_ticket_keys(&self, snapshot: &Snapshot) {
        self.shared
            .ticket_keys
            .store(Arc::clone(snapshot.ticket_keys.as_ref().unwrap_or(&self.own_ticket_keys)));
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.sockets.open.values().map(|open| &open.socket.address)
    }

    pub(super) fn leave_shared_ports(&self) {
        let listeners = self.sockets.open.values().map(|open| &open.socket);
        listeners
            .chain(self.admin.iter().map(|(socket, _)| socket))
            .for_each(ListeningSocket::leave_shared_port);
    }

    pub(super) fn close_admin(&mut self) {
        if let Some((_, serving)) = self.admin.take() {
            serving.abort();
        }
    }

    /// Each of these closes once its acceptors have emptied the backlog.
    pub(super) fn stop_accepting(&mut self) -> Vec<watch::Sender<()>> {
        self.sockets.acceptors = 0;
        self.sockets.open.drain().map(|(_, open)| open.stop).inspect(|stop| stop.send_replace(())).collect()
    }
}

impl Sockets {
    fn unbound<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Arc<Listener>> {
        let is_unbound = |listener: &&Arc<Listener>| !self.open.contains_key(&key_of(listener));
        snapshot.listeners.iter().filter(|_| self.acceptors > 0).filter(is_unbound)
    }

    fn bind_new(&self, snapshot: &Snapshot) -> Result<Bound, String> {
        let mut bound = Bound::new();
        for listener in self.unbound(snapshot) {
            match self.bind(&listener.address) {
                Ok(socket) => drop(bound.insert(key_of(listener), socket)),
                Err(error) if listener.is_optional => tracing::error!(listener = listener.name, "{error}"),
                Err(error) => return Err(error),
            }
        }
        Ok(bound)
    }

    fn bind(&self, address: &Address) -> Result<(ListeningSocket, Vec<Duplicate>), String> {
        let socket = self.binder.open(address)?;
        let duplicates = (0..self.acceptors).map(|_| socket.duplicate()).collect::<Result<_, _>>()?;
        Ok((socket, duplicates))
    }
}

fn key_of(listener: &Listener) -> Key {
    (listener.address.clone(), (listener.address.port() == Some(0)).then(|| listener.name.clone()))
}
