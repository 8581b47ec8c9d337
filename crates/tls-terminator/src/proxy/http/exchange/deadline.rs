//! Breaks off a response's body when the whole request's time is up.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep_until};

use crate::proxy::http::filters::{Payload, Response};
use crate::proxy::http::message::{Body, Failure, NextFrame};

struct Timed(Payload, Pin<Box<Sleep>>);

/// Not for an upgrade, which is no longer a request, nor for the page that tells of a failure.
pub(super) fn apply(deadline: Instant, response: &mut Response) {
    if response.failure.is_none() && !response.head.status.is_informational() {
        let body = std::mem::take(&mut response.body);
        response.body = Payload::Filtered(Box::new(Timed(body, Box::pin(sleep_until(deadline)))));
    }
}

impl Body for Timed {
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        if !self.is_end_stream() && self.1.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(Failure::RequestTimeout)));
        }
        self.0.get_mut().poll_frame(cx, room)
    }

    fn remaining(&self) -> Option<u64> {
        self.0.get().remaining()
    }

    fn is_end_stream(&self) -> bool {
        self.0.get().is_end_stream()
    }

    fn held(&self) -> usize {
        self.0.get().held()
    }
}
