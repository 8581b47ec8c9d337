//! One request's use of an upstream connection, whichever protocol that speaks.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::HOST;
use http::uri::{Authority, Scheme};
use http::{Request, Uri, Version, request, response};
use hyper::body::{Body, Frame, Incoming};

use super::dial::Dialer;
use super::http1::{Http1, Overlap};
use super::pool::{Group, Multiplexed, Pool};
use super::upload::UploadBody;
use crate::proxy::http::message::{Failure, headers};
use crate::route::{Backend, Protocol};
use crate::upstream::Lease;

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
    Http2(Rc<Multiplexed>, Option<Box<Incoming>>),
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
        let _lease = dialer.request_lease();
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
        backend: &Backend,
        request: &mut request::Parts,
        body: UploadBody,
        keeps_request: bool,
    ) -> Result<response::Parts, Unanswered> {
        match &mut self.connection {
            Connection::Http1(connection, _) => {
                connection.start(request, body);
                let mut spare = (!keeps_request).then_some(&mut request.headers);
                let is_head = request.method == http::Method::HEAD;
                poll_fn(|cx| connection.poll_head(cx, is_head, &mut spare)).await.map_err(|error| {
                    let has_answered =
                        error.kind() == io::ErrorKind::InvalidData || !connection.input.is_empty();
                    Unanswered {
                        cause: if has_answered { Cause::Other } else { Cause::Closed },
                        error: error.into(),
                    }
                })
            }
            Connection::Http2(shared, response_body) => {
                let sent = Box::pin(shared.connection.borrow_mut().sender.try_send_request(in_http2(
                    backend,
                    request.clone(),
                    body,
                )));
                let response = sent.await.map_err(|error| Unanswered {
                    cause: if error.message().is_some() { Cause::Refused } else { Cause::of(error.error()) },
                    error: error.into_error().into(),
                })?;
                let (head, body) = response.into_parts();
                *response_body = Some(Box::new(body));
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
            Connection::Http2(_, Some(body)) => Pin::new(body).poll_frame(cx).map_err(io::Error::other),
            _ => Poll::Ready(None),
        }
    }

    /// Of the response's body, if that is known. Trailers may follow it.
    pub(super) fn remaining(&self) -> Option<u64> {
        match &self.connection {
            Connection::Http1(connection, _) => connection.remaining(),
            Connection::Overlap(connection) => connection.remaining(),
            Connection::Http2(_, Some(body)) => body.size_hint().exact(),
            _ => Some(0),
        }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        match &self.connection {
            Connection::Http2(_, Some(body)) => body.is_end_stream(),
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

    /// The connection may be dead or stuck: it gets no new request. Streams under way go on.
    pub(super) fn retire(&self) {
        if let Connection::Http2(shared, _) = &self.connection {
            shared.is_retired.set(true);
        }
    }
}

fn in_http2(backend: &Backend, mut head: request::Parts, body: UploadBody) -> Request<UploadBody> {
    headers::restate_length(&mut head.headers, body.size_hint().exact());
    let mut parts = head.uri.into_parts();
    parts.scheme = Some(if backend.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
    parts.authority = head.headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    // Without an authority, sending it fails.
    head.uri = Uri::from_parts(parts).unwrap_or_default();
    head.version = Version::HTTP_2;
    head.extensions.clear();
    Request::from_parts(head, body)
}

impl Cause {
    fn of(error: &hyper::Error) -> Self {
        match error.source().and_then(|source| source.downcast_ref::<h2::Error>()) {
            Some(error) if error.is_remote() && error.reason() == Some(h2::Reason::REFUSED_STREAM) => {
                Self::Refused
            }
            // h2 gives a peer's GOAWAY as the error only to the streams that it leaves out.
            Some(error) if error.is_remote() && error.is_go_away() => Self::Refused,
            Some(error) if error.is_io() => Self::Closed,
            Some(_) => Self::Other,
            None if error.is_user() => Self::Other,
            None => Self::Closed,
        }
    }
}
