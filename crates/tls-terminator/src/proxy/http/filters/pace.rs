//! Sends a response's body no faster than its route allows, as nginx's `limit_rate` does.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Frame;
use tokio::time::{Instant, Sleep, sleep_until};

use super::response::{Payload, Response};
use crate::proxy::http::message::budget::{Hold, LEAST_PIECE};
use crate::proxy::http::message::{Body, NextFrame};
use crate::route::Pace;

const PIECES_A_SECOND: u64 = 8;

struct Paced {
    inner: Payload,
    rule: Pace,
    /// Read, and not yet due.
    waiting: Bytes,
    /// The server counts only what waits for the client, and this waits for the clock.
    hold: Hold,
    sent: u64,
    started: Instant,
    timer: Pin<Box<Sleep>>,
}

pub(super) fn apply(rule: Pace, response: &mut Response) {
    let is_short = response.body.get().remaining().is_some_and(|length| length <= rule.free());
    // How an upstream tells nginx that a response is a stream of events.
    let is_live = response
        .head
        .headers
        .get("x-accel-buffering")
        .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"no"));
    if !is_short && !is_live && !response.head.status.is_informational() {
        let (inner, started) = (std::mem::take(&mut response.body), Instant::now());
        let timer = Box::pin(sleep_until(started));
        let paced =
            Paced { inner, rule, waiting: Bytes::new(), hold: Hold::default(), sent: 0, started, timer };
        response.body = Payload::Filtered(Box::new(paced));
    }
}

impl Body for Paced {
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        let (free, rate) = (self.rule.free(), self.rule.per_second.get());
        let piece = rate.div_ceil(PIECES_A_SECOND).max(free.saturating_sub(self.sent));
        if self.waiting.is_empty() {
            let room = piece.max(LEAST_PIECE as u64).min(room as u64) as usize;
            self.hold = Hold::of(self.inner.get().held());
            match ready!(self.inner.get_mut().poll_frame(cx, room)) {
                Some(Ok(frame)) if frame.is_data() => self.waiting = frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            }
            // The frame may be one chunk of many that were read.
            self.hold = Hold::of(self.waiting.len().max(room) + self.inner.get().held());
        }
        let piece = piece.min(self.waiting.len() as u64);
        let owed = (self.sent + piece).saturating_sub(free);
        let due = self.started + Duration::from_secs_f64(owed as f64 / rate as f64);
        if Instant::now() < due {
            self.timer.as_mut().reset(due);
            ready!(self.timer.as_mut().poll(cx));
        }
        self.sent += piece;
        Poll::Ready(Some(Ok(Frame::data(self.waiting.split_to(piece as usize)))))
    }

    fn remaining(&self) -> Option<u64> {
        Some(self.inner.get().remaining()? + self.waiting.len() as u64)
    }

    fn is_end_stream(&self) -> bool {
        self.waiting.is_empty() && self.inner.get().is_end_stream()
    }
}
