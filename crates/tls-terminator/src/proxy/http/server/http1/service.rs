//! An exchange, as hyper calls it.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::{Body as _, SizeHint};

use super::head::Aside;
use crate::proxy::http::exchange::{self, Download};
use crate::proxy::http::message::budget::Hold;
use crate::proxy::http::message::{Body, Failure, Interim, NextFrame, Spelling, Target};
use crate::proxy::http::server::connection::Connection;

/// With less room than this left in a write, it is sent first.
const LEAST_READ: usize = 2048;
/// Left in a write for a chunk's framing, and in the first for the head.
const CHUNK_ROOM: usize = 16;
const HEAD_ROOM: usize = 1024;

/// What the service, its two bodies and the gate know of one request.
pub(super) struct Turn {
    aside: Cell<Option<Box<Aside>>>,
    pub(super) incoming: Cell<Incoming>,
    /// Until the end of the request's body.
    pub(super) may_be_sending: Cell<bool>,
    /// The response's, until its head is written.
    pub(super) spelling: Cell<Option<Spelling>>,
    /// How much more of the response may be read before the wire has sent what it has.
    pub(super) room: Cell<usize>,
    /// What the response's body has in hand.
    pub(super) held: Cell<usize>,
    /// hyper drops what it has not written when a body fails, so it is not told.
    pub(super) has_failed: Cell<bool>,
    /// hyper has had all of the response.
    pub(super) is_over: Cell<bool>,
    /// Left here by a request that was answered with 101.
    pub(super) tunnel: Cell<Option<Box<Download>>>,
}

/// What hyper has yet to read of the request, by its own account.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Incoming {
    Head,
    Length(u64),
    Chunks,
}

pub(super) struct Outgoing {
    download: Option<Download>,
    turn: Rc<Turn>,
}

struct RequestBody {
    source: hyper::body::Incoming,
    turn: Rc<Turn>,
    /// While the upstream has yet to take a piece, hyper reads one more.
    hold: Hold,
}

impl Turn {
    pub(super) fn new(aside: Option<Box<Aside>>, room: usize) -> Self {
        let (may_be_sending, spelling, held, has_failed, is_over, tunnel) = Default::default();
        let (aside, incoming, room) = (aside.into(), Incoming::Head.into(), room.into());
        Self { aside, incoming, may_be_sending, spelling, room, held, has_failed, is_over, tunnel }
    }

    fn use_room(&self, bytes: usize) {
        self.room.update(|room| room.checked_sub(bytes).filter(|left| *left >= LEAST_READ).unwrap_or(0));
    }
}

pub(super) fn answer<'a>(
    connection: &'a Connection,
    turn: &'a Rc<Turn>,
    request: Request<hyper::body::Incoming>,
    interim: Interim<'a>,
) -> impl Future<Output = Result<Response<Outgoing>, Failure>> + 'a {
    let (mut head, source) = request.into_parts();
    let is_first =
        turn.incoming.replace(source.size_hint().exact().map_or(Incoming::Chunks, Incoming::Length))
            == Incoming::Head;
    turn.may_be_sending.set(!source.is_end_stream());
    let body = (!source.is_end_stream()).then(|| {
        Box::new(RequestBody { source, turn: Rc::clone(turn), hold: Hold::default() }) as Box<dyn Body>
    });
    if let Some(aside) = turn.aside.take() {
        aside.target.into_iter().for_each(|target| Target::note(&mut head, target));
        aside.spelling.map(|spelling| head.extensions.insert(spelling));
    }
    let interim: Interim<'a> = if head.version == Version::HTTP_11 { interim } else { &drop };
    async move {
        // The gate gives hyper no second request.
        is_first.then_some(()).ok_or(Failure::BadBody)?;
        let (mut response, download) = exchange::answer(&connection.session, head, body, interim).await;
        // hyper lowers this to the client's version.
        response.version = Version::HTTP_11;
        turn.spelling.set(response.extensions.remove());
        turn.held.set(download.held());
        turn.use_room(HEAD_ROOM);
        let mut download = Some(download);
        if response.status.is_informational() {
            turn.tunnel.set(download.take().map(Box::new));
        } else if turn.may_be_sending.get()
            || connection.is_closing()
            || connection.session.worker.drain.is_announced()
        {
            response.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(Response::from_parts(response, Outgoing { download, turn: Rc::clone(turn) }))
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = Failure;

    /// The gate has hyper polled again when there is room.
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let Self { download: Some(download), turn } = self.get_mut() else { return Poll::Ready(None) };
        if turn.room.get() == 0 || turn.has_failed.get() {
            return Poll::Pending;
        }
        let framing = if download.remaining().is_none() { CHUNK_ROOM } else { 0 };
        let next = ready!(download.poll_frame(cx, turn.room.get() - framing));
        match &next {
            Some(Ok(frame)) => turn.use_room(frame.data_ref().map_or(0, Bytes::len) + framing),
            Some(Err(_)) => {
                turn.has_failed.set(true);
                return Poll::Pending;
            }
            None => {}
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.download.as_ref().is_none_or(Download::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.download
            .as_ref()
            .map_or(Some(0), Download::remaining)
            .map(SizeHint::with_exact)
            .unwrap_or_default()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.turn.is_over.set(true);
    }
}

impl Body for RequestBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>, _: usize) -> NextFrame {
        self.hold = Hold::default();
        let next = ready!(Pin::new(&mut self.source).poll_frame(cx));
        let has_ended = match &next {
            Some(Ok(frame)) => frame.is_trailers() || self.source.is_end_stream(),
            other => other.is_none(),
        };
        if has_ended {
            self.turn.may_be_sending.set(false);
        } else if let Some(Ok(frame)) = &next {
            self.hold = Hold::of(2 * frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(next.map(|frame| frame.map_err(|_| Failure::BadBody)))
    }

    fn remaining(&self) -> Option<u64> {
        self.source.size_hint().exact()
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }
}
