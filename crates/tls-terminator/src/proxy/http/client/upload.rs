//! A request's body on its way to the upstream.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::Frame;
use tokio::time::Instant;

use crate::proxy::http::message::budget::{self, Hold};
use crate::proxy::http::message::{Body, Failure, NextFrame};

/// So much of a body is kept until the response, in case the request must be sent again.
const MAX_REPLAY_BYTES: u64 = 64 * 1024;

/// Owned by the request. Dropping it breaks off whatever is still to be sent.
pub(crate) struct Upload(Rc<RefCell<State>>);

/// What a link reads, for one attempt. `None` is an empty body.
pub(crate) struct UploadBody(Option<Attempt>);

/// A view of an upload, if there is one.
#[derive(Default)]
pub(super) struct Progress(Weak<RefCell<State>>);

struct Attempt {
    state: Rc<RefCell<State>>,
    number: u32,
    /// What earlier attempts took from the client.
    replay: Bytes,
}

struct State {
    source: Box<dyn Body>,
    length: Option<u64>,
    received: u64,
    /// All that was received, while that may be needed and is little.
    kept: Option<(Vec<u8>, Hold)>,
    /// The only one that may read.
    attempt: u32,
    reader: Option<Waker>,
    phase: (Phase, Instant),
    failure: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    AwaitingClient,
    AwaitingUpstream,
    Sent,
}

impl Upload {
    pub(crate) fn new(source: Box<dyn Body>) -> Self {
        Self(Rc::new(RefCell::new(State {
            length: source.remaining(),
            source,
            received: 0,
            kept: Some(Default::default()),
            attempt: 0,
            reader: None,
            phase: (Phase::AwaitingUpstream, Instant::now()),
            failure: None,
        })))
    }

    /// The body from its start. Only while [`can_restart`](Self::can_restart).
    pub(crate) fn start(upload: Option<&Self>) -> UploadBody {
        UploadBody(upload.map(|Self(shared)| {
            let mut state = shared.borrow_mut();
            state.dismiss_reader();
            state.phase = (Phase::AwaitingUpstream, Instant::now());
            let replay = state.kept.as_ref().map(|(kept, _)| kept.clone()).unwrap_or_default().into();
            Attempt { state: Rc::clone(shared), number: state.attempt, replay }
        }))
    }

    pub(crate) fn can_restart(&self) -> bool {
        let state = self.0.borrow();
        state.kept.is_some() || state.received == 0 && state.phase.0 != Phase::Sent
    }

    /// Whether it is known to be short enough that it can always restart.
    pub(crate) fn is_short(&self) -> bool {
        self.0.borrow().length.is_some_and(|length| length <= MAX_REPLAY_BYTES)
    }

    pub(crate) fn keep_nothing(&self) {
        self.0.borrow_mut().kept = None;
    }

    /// With the time at which it began.
    pub(crate) fn phase(&self) -> (Phase, Instant) {
        self.0.borrow().phase
    }

    pub(super) fn progress(&self) -> Progress {
        Progress(Rc::downgrade(&self.0))
    }

    pub(crate) fn received(&self) -> u64 {
        self.0.borrow().received
    }

    /// What the client did wrong, if that is why the request failed.
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.0.borrow().failure
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut state = self.0.borrow_mut();
        if state.phase.0 != Phase::Sent {
            state.dismiss_reader();
        }
    }
}

impl Progress {
    pub(super) fn last_move(&self) -> Option<Instant> {
        self.0.upgrade().map(|state| state.borrow().phase.1)
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        self.0.upgrade().and_then(|state| state.borrow().failure)
    }
}

impl State {
    fn dismiss_reader(&mut self) {
        self.attempt += 1;
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn poll_source(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        let Poll::Ready(next) = self.source.poll_frame(cx, room) else {
            self.reader = Some(cx.waker().clone());
            if self.phase.0 != Phase::AwaitingClient {
                self.phase = (Phase::AwaitingClient, Instant::now());
            }
            return Poll::Pending;
        };
        match &next {
            Some(Err(failure)) => self.failure = Some(*failure),
            Some(Ok(frame)) => {
                self.keep(frame);
                self.note_handed_over(frame.is_trailers());
            }
            None => self.note_handed_over(true),
        }
        Poll::Ready(next)
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        self.received += frame.data_ref().map_or(0, |data| data.len() as u64);
        match (&mut self.kept, frame.data_ref()) {
            (Some((kept, hold)), Some(data)) if self.received <= MAX_REPLAY_BYTES && !budget::is_spent() => {
                kept.extend_from_slice(data);
                *hold = Hold::of(kept.capacity());
            }
            _ => self.kept = None,
        }
    }

    /// An HTTP/1 upstream is sent no more than the stated length.
    fn note_handed_over(&mut self, is_last: bool) {
        let is_sent = is_last || self.source.is_end_stream() || self.length == Some(self.received);
        self.phase = (if is_sent { Phase::Sent } else { Phase::AwaitingUpstream }, Instant::now());
    }
}

impl Body for UploadBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        let Some(attempt) = &mut self.0 else { return Poll::Ready(None) };
        let mut state = attempt.state.borrow_mut();
        if attempt.number != state.attempt {
            return Poll::Ready(Some(Err(Failure::ClientLeft)));
        }
        if attempt.replay.is_empty() {
            return state.poll_source(cx, room);
        }
        state.note_handed_over(false);
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut attempt.replay)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|attempt| {
            let state = attempt.state.borrow();
            attempt.replay.is_empty() && state.phase.0 == Phase::Sent && state.source.is_end_stream()
        })
    }

    /// Asked only before the first read.
    fn remaining(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |attempt| attempt.state.borrow().length)
    }
}
