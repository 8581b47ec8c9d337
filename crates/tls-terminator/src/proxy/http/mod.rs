//! HTTP mode: a reverse proxy on hyper.
//!
//! A `connection` runs hyper over the client's `wire`. For each request, `exchange` finds the route and
//! edits the headers, and `forward` sends it over a `link` from the `pool`. The bodies are an `upload` and a
//! `download`. Whatever goes wrong is a `failure`, and every request ends in a `record`.

mod activity;
mod connection;
mod dial;
mod download;
mod exchange;
mod failure;
mod forward;
mod forwarded;
mod frames;
mod gzip;
mod headers;
mod http1;
mod identity;
mod link;
mod metrics;
mod pool;
mod record;
mod routes;
mod ssl_client;
mod stock;
mod target;
mod tunnel;
mod upload;
mod wire;

use std::rc::{Rc, Weak};
use std::time::Duration;

use qat_crypto::Dispatcher;
use tokio::sync::mpsc;

pub(crate) use self::connection::serve;
#[cfg(any(test, fuzzing))]
pub use self::http1::fuzz as fuzz_http1;
pub(crate) use self::metrics::register_metrics;
use self::pool::Pool;
use self::routes::LocalRoutes;
use crate::drain::Drain;
use crate::shortage::{self, Plea};

/// How often a worker lets go of the upstream connections and routes that it no longer uses.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// The most that hyper reads or queues at once for one HTTP/1 connection, or one HTTP/2 stream.
const BUFFER_BYTES: usize = 128 * 1024;

/// The most that an upstream may send as headers, or as trailers.
const RESPONSE_HEADER_BYTES: u32 = 64 * 1024;
/// Ending a connection or a stream that has unread input resets it, and a client may then lose our response.
/// So one that may still be sending is heard out, for this long at most.
const LINGER: Duration = Duration::from_secs(3);

/// What the HTTP connections of one worker thread share.
pub(crate) struct Worker {
    dispatcher: Dispatcher,
    drain: Rc<Drain>,
    pool: Pool,
    routes: LocalRoutes,
}

impl Worker {
    /// Called on the worker's thread, where `spawn_local` works.
    pub(crate) fn new(dispatcher: Dispatcher, drain: Rc<Drain>) -> Rc<Self> {
        let worker = Rc::new(Self { dispatcher, drain, pool: Pool::new(), routes: LocalRoutes::default() });
        tokio::task::spawn_local(sweep(Rc::downgrade(&worker)));
        tokio::task::spawn_local(give_way(Rc::downgrade(&worker), shortage::pleas()));
        worker
    }
}

async fn sweep(worker: Weak<Worker>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(worker) = worker.upgrade() else { return };
        worker.pool.expire();
        worker.pool.sweep();
        worker.routes.sweep();
    }
}

async fn give_way(worker: Weak<Worker>, mut pleas: mpsc::Receiver<Plea>) {
    while let Some(plea) = pleas.recv().await {
        if worker.upgrade().is_some_and(|worker| worker.pool.close_idle()) {
            // An HTTP/2 connection is closed by its own tasks.
            tokio::time::sleep(Duration::from_millis(1)).await;
            plea.granted();
        }
    }
}

/// Runs hyper's HTTP/2 tasks on this worker.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}
