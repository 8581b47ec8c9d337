//! An exchange, as hyper calls it.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::{Body as _, Incoming, SizeHint};
use tokio::time::{Instant, timeout};

use super::activity::{Activity, LINGER};
use crate::proxy::http::context::Session;
use crate::proxy::http::exchange::{self, Download};
use crate::proxy::http::message::{Body, Failure, NextFrame, PIECE};

pub(super) struct Connection {
    pub(super) session: Rc<Session>,
    pub(super) activity: Activity,
    /// Left here by a request that was answered with 101.
    pub(super) tunnel: Cell<Option<Box<Download>>>,
    /// From the head of an HTTP/1 request to the end of its body.
    pub(super) may_be_sending: Cell<bool>,
}

struct UnderWay {
    connection: Rc<Connection>,
    is_answered: bool,
}

pub(super) struct Outgoing {
    download: Option<Download>,
    request: UnderWay,
    /// A piece has been handed to hyper, which has not yet come back for more.
    is_offering: bool,
    /// Reported one turn late, since hyper drops what it has not sent when a body fails.
    failure: Option<Failure>,
}

/// With its connection if that is HTTP/1.
struct RequestBody(Option<Incoming>, Option<Rc<Connection>>);

/// The request counts as under way from this call, not from the first poll.
pub(super) fn answer(
    connection: &Rc<Connection>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Outgoing>, Failure>> + use<> {
    let (head, body) = request.into_parts();
    let is_http1 = head.version < Version::HTTP_2;
    connection.may_be_sending.set(!body.is_end_stream());
    let body = (!body.is_end_stream())
        .then(|| Box::new(RequestBody(Some(body), is_http1.then(|| Rc::clone(connection)))) as Box<dyn Body>);
    connection.activity.begin_request();
    let request = UnderWay { connection: Rc::clone(connection), is_answered: false };
    async move {
        let mut request = request;
        let Connection { session, activity, tunnel, may_be_sending } = &*request.connection;
        let (mut response, download) = exchange::answer(session, head, body).await;
        request.is_answered = !download.is_abandoned();
        if request.is_answered {
            activity.note_answer();
        }
        if session.must_close.get() {
            activity.close();
        }
        let mut download = Some(download);
        if response.status.is_informational() {
            tunnel.set(download.take().map(Box::new));
        } else if is_http1 && (may_be_sending.get() || activity.is_closing()) {
            may_be_sending.set(true);
            response.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(Response::from_parts(response, Outgoing { download, request, is_offering: false, failure: None }))
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.connection.activity.end_request(Instant::now());
        if !self.is_answered {
            self.connection.activity.note_reset();
        }
    }
}

impl Outgoing {
    fn set_offering(&mut self, is_offering: bool) {
        match (std::mem::replace(&mut self.is_offering, is_offering), is_offering) {
            (false, true) => self.request.connection.activity.note_offer(),
            (true, false) => self.request.connection.activity.note_taken(),
            _ => {}
        }
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        self.set_offering(false);
        if let Some(failure) = self.failure {
            return Poll::Ready(Some(Err(failure)));
        }
        let Some(download) = &mut self.download else { return Poll::Ready(None) };
        let next = ready!(download.poll_frame(cx, PIECE));
        if let Some(Err(failure)) = next {
            self.failure = Some(failure);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.set_offering(next.is_some());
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
        self.set_offering(false);
    }
}

impl Body for RequestBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>, _: usize) -> NextFrame {
        let Some(source) = &mut self.0 else { return Poll::Ready(None) };
        let next = ready!(Pin::new(&mut *source).poll_frame(cx));
        let has_ended = match &next {
            Some(Ok(frame)) => frame.is_trailers() || source.is_end_stream(),
            other => other.is_none(),
        };
        if let Some(connection) = self.1.as_ref().filter(|_| has_ended) {
            connection.may_be_sending.set(false);
        }
        Poll::Ready(next.map(|frame| frame.map_err(|_| Failure::BadBody)))
    }

    fn remaining(&self) -> Option<u64> {
        self.0.as_ref().and_then(|source| source.size_hint().exact())
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }
}

/// An HTTP/1 client is heard out by its connection.
impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut source) = self.0.take().filter(|source| self.1.is_none() && !source.is_end_stream()) {
            tokio::task::spawn_local(timeout(LINGER, async move {
                while let Some(Ok(_)) = std::future::poll_fn(|cx| Pin::new(&mut source).poll_frame(cx)).await
                {
                }
            }));
        }
    }
}
