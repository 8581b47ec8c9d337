//! One request's use of an upstream connection, whichever protocol that speaks.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{request, response};
use hyper::body::Frame;

use super::dial::Dialer;
use super::http1::{Http1, Overlap};
use super::http2::{STREAM_WINDOW, Stream};
use super::pool::{Group, Multiplexed, Pool};
use super::upload::UploadBody;
use crate::proxy::http::message::{Failure, Interim};
use crate::upstream::{Lease, Protocol};

/// An HTTP/1 connection closes with it, unless it is recycled.
pub(super) struct Link {
    pub(super) connection: Connection,
    pub(super) is_reused: bool,
    pub(super) _lease: Option<Lease>,
}

pub(super) enum Connection {
    /// With the group that it may return to.
    Http1(Box<Http1>, Rc<Group>),
    Overlap(Overlap),
    /// With the response's body, once there is one.
    Http2(Rc<Multiplexed>, Option<Stream>),
    Recycled,
}

/// Why a request got no response.
pub(super) struct Unanswered {
    pub(super) cause: Cause,
    pub(super) error: Box<dyn Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// It is certain that the upstream has not acted on the request.
    Refused,
    /// The connection ended. The upstream may have acted.
    Closed,
    Other,
}

impl Link {
    /// With `needs_new`, an idle HTTP/1 connection will not do. An HTTP/2 one is always shared.
    pub(super) async fn open(pool: &Pool, dialer: &Dialer<'_>, needs_new: bool) -> Result<Self, Failure> {
        let _lease = dialer.request_lease()?;
        let group = pool.group(dialer);
        let (connection, is_reused) = match dialer.backend.protocol {
            Protocol::Http1 => match (!needs_new).then(|| group.take_idle()).flatten() {
                Some(idle) => (Connection::Http1(idle, group), true),
                None => (Connection::Http1(Box::pin(dialer.http1()).await?, group), false),
            },
            Protocol::Http2 => match group.share() {
                Some(shared) => (Connection::Http2(shared, None), true),
                None => (Connection::Http2(Box::pin(group.dial_http2(dialer)).await?, None), false),
            },
        };
        Ok(Self { connection, is_reused, _lease })
    }

    /// `request` can be sent again after a failure whose cause is not `Other`.
    pub(super) async fn send(
        &mut self,
        request: &mut request::Parts,
        body: UploadBody,
        keeps_request: bool,
        interim: Interim<'_>,
    ) -> Result<response::Parts, Unanswered> {
        match &mut self.connection {
            Connection::Http1(connection, _) => {
                connection.start(request, body);
                let mut spare = (!keeps_request).then_some(&mut request.headers);
                poll_fn(|cx| connection.poll_head(cx, &mut spare, interim)).await.map_err(|error| {
                    let has_answered =
                        error.kind() == io::ErrorKind::InvalidData || !connection.input.is_empty();
                    Unanswered {
                        cause: if has_answered { Cause::Other } else { Cause::Closed },
                        error: error.into(),
                    }
                })
            }
            Connection::Http2(shared, response_body) => {
                let refused = |error: h2::Error| Unanswered { cause: Cause::Refused, error: error.into() };
                let request = shared.connection.translate(request, &body);
                let request =
                    request.map_err(|error| Unanswered { cause: Cause::Other, error: error.into() })?;
                let response = shared.connection.send(request, body, interim).map_err(refused)?;
                let (head, stream) = response
                    .await
                    .map_err(|error| Unanswered { cause: Cause::of(&error), error: error.into() })?;
                *response_body = Some(stream);
                Ok(head)
            }
            Connection::Overlap(_) | Connection::Recycled => {
                Err(Unanswered { cause: Cause::Refused, error: "the link is spent".into() })
            }
        }
    }

    /// After the response's head, lets a request that is not all sent go on.
    pub(super) fn keep_sending(&mut self) {
        if matches!(&self.connection, Connection::Http1(connection, _) if connection.is_sending())
            && let Connection::Http1(connection, _) =
                std::mem::replace(&mut self.connection, Connection::Recycled)
        {
            self.connection = Connection::Overlap(Overlap::new(connection));
        }
    }

    /// The next piece of the response's body.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        room: usize,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match &mut self.connection {
            Connection::Http1(connection, _) => connection.poll_frame(cx, room).map(Result::transpose),
            Connection::Overlap(connection) => connection.poll_frame(cx, room).map(Result::transpose),
            Connection::Http2(_, Some(stream)) => stream.body.poll_frame(cx).map_err(io::Error::other),
            _ => Poll::Ready(None),
        }
    }

    /// Of the response's body, if that is known. Trailers may follow it.
    pub(super) fn remaining(&self) -> Option<u64> {
        match &self.connection {
            Connection::Http1(connection, _) => connection.remaining(),
            Connection::Overlap(connection) => connection.remaining(),
            Connection::Http2(_, Some(stream)) => stream.body.remaining,
            _ => Some(0),
        }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        match &self.connection {
            Connection::Http2(_, Some(stream)) => stream.body.stream.is_end_stream(),
            _ => self.remaining() == Some(0),
        }
    }

    /// After a response: returns the connection to its pool, if it is fit to carry another request.
    pub(super) fn recycle(&mut self) {
        if let Connection::Http1(connection, group) =
            std::mem::replace(&mut self.connection, Connection::Recycled)
            && connection.is_reusable()
        {
            group.keep_idle(connection);
        }
    }

    /// What the upstream may send unasked.
    pub(super) fn held(&self) -> usize {
        if matches!(self.connection, Connection::Http2(..)) { STREAM_WINDOW } else { 0 }
    }

    /// The connection gets no new request. Those under way go on.
    pub(super) fn retire(&mut self) {
        match &mut self.connection {
            Connection::Http1(connection, _) => connection.is_persistent = false,
            Connection::Http2(shared, _) => shared.is_retired.set(true),
            Connection::Overlap(_) | Connection::Recycled => {}
        }
    }
}

impl Cause {
    fn of(error: &h2::Error) -> Self {
        // h2 gives a peer's GOAWAY as the error only to the streams that it leaves out.
        if error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)) {
            Self::Refused
        } else if error.is_io() {
            Self::Closed
        } else {
            Self::Other
        }
    }
}
