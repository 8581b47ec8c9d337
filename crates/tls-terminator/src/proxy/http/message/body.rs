//! A body in either direction, whichever protocol carries it.

use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::Frame;

use super::Failure;

pub(crate) type NextFrame = Poll<Option<Result<Frame<Bytes>, Failure>>>;

pub(crate) trait Body {
    /// `room` is how much the caller would like to hold at most. What has been read already may be more.
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame;

    /// How much data is to come, if that is known. Trailers may follow it.
    fn remaining(&self) -> Option<u64>;

    /// Whether it is known that no frame is to come.
    fn is_end_stream(&self) -> bool;

    /// What it may hold while nobody reads it, and does not count against the budget itself.
    fn held(&self) -> usize {
        0
    }
}

/// A body that is all in memory.
impl Body for Bytes {
    fn poll_frame(&mut self, _: &mut Context<'_>, _: usize) -> NextFrame {
        Poll::Ready((!self.is_empty()).then(|| Ok(Frame::data(std::mem::take(self)))))
    }

    fn remaining(&self) -> Option<u64> {
        Some(self.len() as u64)
    }

    fn is_end_stream(&self) -> bool {
        self.is_empty()
    }
}

/// Shows each frame of `body`, if there is one, to `look`, which may edit trailers or break the body off.
pub(crate) fn inspect(
    body: &mut Option<Box<dyn Body>>,
    look: impl FnMut(&mut Frame<Bytes>) -> Result<(), Failure> + 'static,
) {
    if let Some(inner) = body.take() {
        *body = Some(Box::new(Inspected(inner, look)));
    }
}

struct Inspected<F>(Box<dyn Body>, F);

impl<F: FnMut(&mut Frame<Bytes>) -> Result<(), Failure>> Body for Inspected<F> {
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        let look = |mut frame| self.1(&mut frame).map(|()| frame);
        self.0.poll_frame(cx, room).map(|next| next.map(|frame| frame.and_then(look)))
    }

    fn remaining(&self) -> Option<u64> {
        self.0.remaining()
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn held(&self) -> usize {
        self.0.held()
    }
}
