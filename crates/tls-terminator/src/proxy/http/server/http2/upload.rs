//! The bodies that an HTTP/2 client sends. h2 keeps what their upstreams have yet to take, up to its windows.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use h2::{FlowControl, RecvStream};
use http::HeaderMap;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::proxy::http::message::budget::{self, Hold, PIECE};
use crate::proxy::http::message::{Body, Failure, NextFrame, Received};
use crate::proxy::http::server::activity::LINGER;

/// Those of one connection.
#[derive(Default)]
pub(super) struct Uploads {
    /// By stream number.
    windows: RefCell<BTreeMap<u32, FlowControl>>,
    /// What h2 held of them when they were last counted, and how much of any kind has been read since.
    hold: RefCell<Hold>,
    uncounted: Cell<usize>,
    /// The connection's task, while it reads nothing.
    paused: Cell<Option<Waker>>,
}

struct RequestBody {
    /// `None` once it has failed.
    received: Option<Received>,
    number: u32,
    uploads: Rc<Uploads>,
    /// Asks for a `100 Continue`.
    invite: Option<oneshot::Sender<()>>,
}

impl Uploads {
    pub(super) fn begin(
        self: &Rc<Self>,
        mut stream: RecvStream,
        fields: &HeaderMap,
        invite: Option<oneshot::Sender<()>>,
    ) -> Box<dyn Body> {
        let number = stream.stream_id().as_u32();
        self.windows.borrow_mut().insert(number, stream.flow_control().clone());
        let received = Some(Received::new(stream, fields));
        Box::new(RequestBody { received, number, uploads: Rc::clone(self), invite })
    }

    pub(super) fn note_read(&self, count: usize) {
        self.uncounted.update(|uncounted| uncounted + count);
    }

    /// Counting takes a lock for each stream, so a little is let pass.
    fn may_hold_much(&self) -> bool {
        self.hold.borrow().get() + self.uncounted.get() >= PIECE
    }

    pub(super) fn count(&self) {
        if self.may_hold_much() {
            self.hold.replace(Hold::of(self.windows.borrow().values().map(FlowControl::used_capacity).sum()));
            self.uncounted.set(0);
            if !self.may_hold_much() {
                self.resume();
            }
        }
    }

    /// A window that was granted cannot be taken back, so with the budget spent, a connection that is ahead of its
    /// upstreams is not read until they have taken more.
    pub(super) fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        if self.may_hold_much() && budget::is_spent() {
            self.paused.set(Some(cx.waker().clone()));
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn resume(&self) {
        self.paused.take().into_iter().for_each(Waker::wake);
    }
}

impl Body for RequestBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>, _: usize) -> NextFrame {
        let _ = self.invite.take().map(|invite| invite.send(()));
        let Some(received) = &mut self.received else { return Poll::Ready(Some(Err(Failure::BadBody))) };
        let next = ready!(received.poll_frame(cx));
        self.uploads.resume();
        self.received.take_if(|_| matches!(next, Some(Err(_))));
        Poll::Ready(next.map(|frame| frame.map_err(|_| Failure::BadBody)))
    }

    fn remaining(&self) -> Option<u64> {
        self.received.as_ref()?.remaining
    }

    fn is_end_stream(&self) -> bool {
        self.received.as_ref().is_some_and(|received| received.stream.is_end_stream())
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let mut windows = self.uploads.windows.borrow_mut();
        windows.remove(&self.number);
        if windows.is_empty() {
            *windows = BTreeMap::new();
            self.uploads.hold.take();
        }
        self.uploads.resume();
        if let Some(mut rest) = self.received.take().filter(|received| !received.stream.is_end_stream()) {
            let discard = async move { while let Some(Ok(_)) = poll_fn(|cx| rest.poll_frame(cx)).await {} };
            tokio::task::spawn_local(async move { timeout(LINGER, discard).await });
        }
    }
}
