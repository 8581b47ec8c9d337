//! What the requests of one connection share.

use std::cell::Cell;
use std::rc::Rc;

use super::forwarded::{Origin, Peer};
use super::worker::Worker;
use crate::proxy::Client;
use crate::proxy::http::client::{Caller, OwnConnections};
use crate::route::Limits;
use crate::snapshot::{Listener, LiveListener};
use crate::tls::Fingerprint;

pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) peer: Peer,
    /// Loaded anew for each request, so that a connection holds nothing of an old snapshot.
    pub(crate) listener: LiveListener,
    pub(crate) worker: Rc<Worker>,
    /// Those that it was accepted under.
    pub(crate) limits: Limits,
    /// The newest client-certificate policy that the connection has passed.
    pub(crate) client_policy: Cell<Option<Fingerprint>>,
    /// Set once it should end, after the requests that are under way.
    pub(crate) must_close: Cell<bool>,
    own: OwnConnections,
}

impl Session {
    pub(crate) fn new(client: Client, listener: LiveListener, worker: Rc<Worker>, limits: Limits) -> Self {
        Self {
            peer: Peer::new(&client),
            client_policy: client.tls.as_ref().and_then(|tls| tls.client_policy).into(),
            client,
            listener,
            own: OwnConnections::new(&worker.pool),
            worker,
            limits,
            must_close: false.into(),
        }
    }

    /// For a call to a backend on this client's behalf.
    pub(crate) fn caller(&self, origin: Origin) -> Caller<'_> {
        Caller {
            pool: &self.worker.pool,
            own: &self.own,
            is_one_user: !origin.is_relayed,
            client: &self.client,
        }
    }

    /// False once a reload has made the listener one that this connection could not have been made to.
    pub(crate) fn is_still_welcome(&self, listener: &Listener) -> bool {
        let (Some(tls), Some(acceptor)) = (&self.client.tls, &listener.tls) else {
            return self.client.tls.is_none() && listener.tls.is_none();
        };
        let present = acceptor.client_policy(tls.server_name.as_deref());
        if present != self.client_policy.get() && acceptor.still_admits(tls) {
            self.client_policy.set(present);
            // Nothing checks its certificate any longer, so we must stop vouching for it.
            if present.is_none() && tls.client.is_some() {
                self.must_close.set(true);
            }
        }
        present == self.client_policy.get()
    }
}
