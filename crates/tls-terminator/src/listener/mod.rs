//! From a listening socket to a connection that is being proxied.

mod accept;
mod bind;
mod connection;
mod limits;
mod shares;

use std::rc::Rc;
use std::sync::Arc;

use arc_swap::ArcSwap;
use prometheus_client::metrics::counter::Counter;

pub(crate) use self::accept::{Inbox, Inboxes, accept, receive};
pub(crate) use self::bind::{Binder, Duplicate, Listening, ListeningSocket};
pub(crate) use self::limits::Admission;
use self::limits::Handshakes;
use self::shares::Shares;
use crate::metrics::{ListenerMetrics, METRICS};
use crate::proxy::http;
use crate::proxy::postgres::Cancels;
use crate::snapshot::{Listener, LiveListener};
use crate::tls;

/// A listener with its metrics, as connections see it. A reload swaps what is inside.
pub(crate) struct Front {
    pub(crate) listener: LiveListener,
    pub(crate) metrics: ArcSwap<ListenerMetrics>,
    shares: Shares,
    cancels: Arc<Cancels>,
}

impl Front {
    pub(crate) fn new(listener: Arc<Listener>, metrics: Arc<ListenerMetrics>) -> Arc<Self> {
        let (shares, cancels) = (Shares::default(), Cancels::new());
        Arc::new(Self { listener: Arc::new(listener.into()), metrics: metrics.into(), shares, cancels })
    }
}

/// What the connections of one worker thread share.
pub(crate) struct Worker {
    index: usize,
    tls: tls::Worker,
    http: Rc<http::Worker>,
    admission: Arc<Admission>,
    handshakes: Handshakes,
    connections: Counter,
}

impl Worker {
    pub(crate) fn new(
        index: usize,
        tls: tls::Worker,
        http: Rc<http::Worker>,
        admission: Arc<Admission>,
    ) -> Rc<Self> {
        let connections = METRICS.worker_connections(index);
        Rc::new(Self { index, tls, http, admission, handshakes: Handshakes::default(), connections })
    }
}
