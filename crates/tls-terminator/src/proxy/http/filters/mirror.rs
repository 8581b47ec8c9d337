//! Sends a copy of a request elsewhere. The request never waits for its copy: one that falls behind is given up.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{self, Poll, Waker, ready};

use bytes::BytesMut;
use http::HeaderMap;
use hyper::body::Frame;
use tokio::sync::Semaphore;

use super::remote;
use crate::proxy::http::client::Upload;
use crate::proxy::http::context::Context;
use crate::proxy::http::message::budget::{self, Hold};
use crate::proxy::http::message::{Body, Failure, NextFrame};
use crate::route::{Filter, Mirror};

/// For the whole process, so that a mirror that hangs cannot take the descriptors that clients need.
static UNDER_WAY: Semaphore = Semaphore::const_new(512);
/// How far a copy's body may be behind, as while it connects.
const MAX_BACKLOG: usize = 1 << 20;

/// Called as the request itself is about to be sent.
pub(crate) fn start(cx: &mut Context<'_>) {
    for filter in cx.route.route.filters.iter() {
        if let Filter::Mirror(rule) = filter
            && fastrand::f64() < rule.share
        {
            copy(Arc::clone(rule), cx);
        }
    }
}

fn copy(rule: Arc<Mirror>, cx: &mut Context<'_>) -> Option<()> {
    let place = UNDER_WAY.try_acquire().ok()?;
    let mut head = cx.head.clone();
    super::headers::apply(&rule.remote.edits, cx, &mut head.headers);
    if let Some(template) = &rule.remote.target {
        head.uri = remote::target(template, cx).ok()?;
    }
    let upload = cx.body.take().map(|source| {
        let pipe = Rc::<RefCell<Pipe>>::default();
        let remaining = source.remaining();
        cx.body = Some(Box::new(Tee { source, pipe: Rc::downgrade(&pipe) }));
        Upload::new(Box::new(Copied { pipe, remaining }))
    });
    let (session, origin, timeout) = (Rc::clone(cx.session), cx.origin, cx.route.route.read_timeout);
    tokio::task::spawn_local(async move {
        let _place = place;
        if let Ok((_, body)) =
            remote::ask(&rule.remote, &session, origin, &mut head, upload.as_ref(), timeout).await
        {
            remote::discard(body).await;
        }
    });
    Some(())
}

#[derive(Default)]
struct Pipe {
    data: BytesMut,
    hold: Hold,
    trailers: Option<HeaderMap>,
    /// Whether the body was whole, once no more will come.
    ended: Option<bool>,
    reader: Option<Waker>,
}

struct Tee {
    source: Box<dyn Body>,
    pipe: Weak<RefCell<Pipe>>,
}

struct Copied {
    pipe: Rc<RefCell<Pipe>>,
    remaining: Option<u64>,
}

impl Tee {
    fn write(&self, frame: Option<&Frame<bytes::Bytes>>, ended: Option<bool>) {
        let Some(pipe) = self.pipe.upgrade().filter(|pipe| pipe.borrow().ended.is_none()) else { return };
        let pipe = &mut *pipe.borrow_mut();
        pipe.ended = ended;
        pipe.trailers = frame.and_then(Frame::trailers_ref).cloned();
        match frame.and_then(Frame::data_ref) {
            Some(data) if pipe.data.len() + data.len() > MAX_BACKLOG || budget::is_spent() => {
                (pipe.data, pipe.ended) = (BytesMut::new(), Some(false));
            }
            Some(data) => pipe.data.extend_from_slice(data),
            None => {}
        }
        pipe.hold = Hold::of(pipe.data.capacity());
        pipe.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Body for Tee {
    fn poll_frame(&mut self, cx: &mut task::Context<'_>, room: usize) -> NextFrame {
        let next = ready!(self.source.poll_frame(cx, room));
        match &next {
            Some(Ok(frame)) => {
                self.write(Some(frame), (frame.is_trailers() || self.is_end_stream()).then_some(true))
            }
            end => self.write(None, Some(end.is_none())),
        }
        Poll::Ready(next)
    }

    fn remaining(&self) -> Option<u64> {
        self.source.remaining()
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn held(&self) -> usize {
        self.source.held()
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        self.write(None, Some(self.remaining() == Some(0)));
    }
}

impl Body for Copied {
    fn poll_frame(&mut self, cx: &mut task::Context<'_>, room: usize) -> NextFrame {
        let pipe = &mut *self.pipe.borrow_mut();
        if !pipe.data.is_empty() {
            let data = pipe.data.split_to(room.clamp(1, pipe.data.len())).freeze();
            self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        match pipe.ended {
            Some(true) => Poll::Ready(pipe.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
            Some(false) => Poll::Ready(Some(Err(Failure::BadBody))),
            None => {
                pipe.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    fn is_end_stream(&self) -> bool {
        let pipe = self.pipe.borrow();
        pipe.ended == Some(true) && pipe.data.is_empty() && pipe.trailers.is_none()
    }
}
