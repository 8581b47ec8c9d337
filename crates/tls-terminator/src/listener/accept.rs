//! Accepts connections, and deals them out to the workers in turn.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::bind::{Incoming, Listening};
use super::connection::{self, Accepted};
use super::{Front, Worker};
use crate::log::Throttle;
use crate::metrics::METRICS;
use crate::near::{self, Near};
use crate::shortage;

/// New connections that a worker takes on between two looks at its established ones.
const BURST: usize = 32;
/// A worker that is this far behind is passed over.
const INBOX_SIZE: usize = 8 * BURST;
/// Out of descriptors or memory, the backlog holds new clients while we wait this long.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);
/// No more can be waiting when a listener closes, unless a successor shares the socket.
const MAX_BACKLOG: usize = 4096;

/// A way to each worker, by its index.
pub(crate) struct Inboxes(Vec<mpsc::Sender<Accepted>>);

pub(crate) struct Inbox(mpsc::Receiver<Accepted>);

impl Inboxes {
    pub(crate) fn new(workers: usize) -> (Self, Vec<Inbox>) {
        let channels =
            (0..workers).map(|_| mpsc::channel(INBOX_SIZE)).map(|(send, receive)| (send, Inbox(receive)));
        let (senders, inboxes) = channels.unzip();
        (Self(senders), inboxes)
    }
}

/// Accepts until the sender of `stop` sends or is dropped.
pub(crate) async fn accept(
    listening: Listening,
    front: Arc<Front>,
    worker: Rc<Worker>,
    inboxes: Arc<Inboxes>,
    mut stop: watch::Receiver<()>,
) {
    let fronts = inboxes.0.iter().map(|_| near::new_handle(&front)).collect();
    let mut dealer = Dealer { turn: worker.index, front, fronts, worker, inboxes };
    tokio::select! {
        biased;
        _ = stop.changed() => {}
        () = dealer.run(&listening) => {}
    }
    // These clients believe that they are connected: closing now would reset them.
    std::iter::from_fn(|| listening.try_accept().ok())
        .take(MAX_BACKLOG)
        .for_each(|incoming| dealer.deal(incoming));
}

/// Serves the connections that other workers accepted.
pub(crate) async fn receive(mut inbox: Inbox, worker: Rc<Worker>) {
    let mut burst = Vec::new();
    while inbox.0.recv_many(&mut burst, BURST).await > 0 {
        burst.drain(..).for_each(|accepted| connection::spawn(accepted, &worker));
        tokio::task::yield_now().await;
    }
}

struct Dealer {
    front: Arc<Front>,
    /// The same, through a handle for each worker.
    fronts: Vec<Near<Front>>,
    worker: Rc<Worker>,
    inboxes: Arc<Inboxes>,
    turn: usize,
}

impl Dealer {
    async fn run(&mut self, listening: &Listening) {
        loop {
            for _ in 0..BURST * self.inboxes.0.len() {
                match listening.accept().await {
                    Ok(incoming) => self.deal(incoming),
                    Err(error) => wait_out(&error).await,
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn deal(&mut self, mut incoming: Incoming) {
        static THROTTLE: Throttle = Throttle::new(1);
        self.front.metrics.load().connections.inc();
        loop {
            self.turn = (self.turn + 1) % self.inboxes.0.len();
            let Some(permit) = self.worker.admission.admit(self.turn) else {
                self.front.metrics.load().count_refusal("connection_limit");
                if let Some(suppressed) = THROTTLE.admit() {
                    tracing::warn!(suppressed, "at the connection limit: new connections are closed");
                }
                return;
            };
            let accepted = Accepted { incoming, front: Arc::clone(&self.fronts[self.turn]), permit };
            if self.turn == self.worker.index {
                return connection::spawn(accepted, &self.worker);
            }
            match self.inboxes.0[self.turn].try_send(accepted) {
                Ok(()) => return,
                Err(refused) => incoming = refused.into_inner().incoming,
            }
        }
    }
}

async fn wait_out(error: &io::Error) {
    static THROTTLE: Throttle = Throttle::new(1);
    if error.kind() == io::ErrorKind::ConnectionAborted
        || shortage::is_ours(error) && shortage::make_room().await
    {
        return;
    }
    METRICS.accept_errors.inc();
    if let Some(suppressed) = THROTTLE.admit() {
        tracing::warn!(%error, suppressed, "cannot accept connections");
    }
    tokio::time::sleep(SHORTAGE_PAUSE).await;
}
