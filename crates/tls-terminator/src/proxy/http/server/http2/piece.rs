//! What a stream hands to h2. It is dropped once it has been written, which is how we know that the client reads.

use std::rc::Rc;
use std::task::Waker;

use bytes::{Buf, Bytes};
use tokio::sync::oneshot;

use crate::proxy::http::message::budget::Hold;
use crate::proxy::http::server::connection::Connection;

/// What h2 and we keep for a frame beside its data, generously.
const OVERHEAD: usize = 256;

/// Counts as one of a connection's requests until it is dropped.
pub(super) struct UnderWay {
    pub(super) connection: Rc<Connection>,
    /// The connection's, which h2 does not wake for data that it has no window for.
    task: Rc<Waker>,
    pub(super) is_answered: bool,
}

pub(super) struct Piece {
    data: Bytes,
    hold: Hold,
    offer: Option<Offer>,
}

/// A response that can do nothing until the client takes this piece.
struct Offer {
    connection: Rc<Connection>,
    _waiting: Option<(oneshot::Sender<()>, Hold)>,
    _last_of: Option<UnderWay>,
}

impl UnderWay {
    pub(super) fn begin(connection: &Rc<Connection>, task: &Rc<Waker>) -> Self {
        connection.activity.begin_request();
        Self { connection: Rc::clone(connection), task: Rc::clone(task), is_answered: false }
    }

    fn offer(&self) -> Offer {
        self.connection.activity.note_offer();
        self.task.wake_by_ref();
        Offer { connection: Rc::clone(&self.connection), _waiting: None, _last_of: None }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.connection.activity.end_request();
        if !self.is_answered {
            self.connection.activity.note_reset();
            self.task.wake_by_ref();
        }
    }
}

impl Piece {
    pub(super) fn new(data: Bytes) -> Self {
        Self { hold: Hold::of(data.len() + OVERHEAD), data, offer: None }
    }

    pub(super) fn cost(&self) -> usize {
        self.hold.get()
    }

    /// The result ends when this has been written. `held` is what the response has in hand meanwhile.
    pub(super) fn await_taking(&mut self, request: &UnderWay, held: usize) -> oneshot::Receiver<()> {
        let (sender, taken) = oneshot::channel();
        self.offer.insert(request.offer())._waiting = Some((sender, Hold::of(held)));
        taken
    }

    /// The request is under way until this has been written.
    pub(super) fn last_of(mut self, request: UnderWay) -> Self {
        let offer = self.offer.insert(request.offer());
        offer._last_of = Some(request);
        self
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
        if let Some(offer) = self.offer.as_ref().filter(|_| count > 0 && !self.data.is_empty()) {
            offer.connection.activity.note_progress();
        }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.connection.activity.note_taken();
    }
}
