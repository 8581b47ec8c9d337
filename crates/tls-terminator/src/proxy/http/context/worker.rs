//! What the HTTP connections of one worker thread share.

use std::rc::{Rc, Weak};
use std::time::Duration;

use qat_crypto::Dispatcher;
use tokio::sync::mpsc;

use super::routes::LocalRoutes;
use crate::drain::Drain;
use crate::proxy::http::client::Pool;
use crate::shortage::{self, Plea};

/// How often a worker lets go of the upstream connections and routes that it no longer uses.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Worker {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) drain: Rc<Drain>,
    pub(crate) pool: Pool,
    pub(crate) routes: LocalRoutes,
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
