//! The wire as hyper sees it, for one request: it ends with that request, and its flushes wait for the turn's end.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::response;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::service::{Incoming, Turn};
use crate::proxy::http::message::budget::{self, Hold};
use crate::proxy::http::message::fields;
use crate::proxy::http::server::wire::Wire;
use crate::socket::{consume, poll_append};

/// Every chunked body ends so, though not all that ends so is a whole body.
const LAST_OF_CHUNKS: &[u8; 4] = b"\r\n\r\n";

pub(super) struct Gate<'a, 'b> {
    wire: &'a mut Wire<'b>,
    turn: &'a Turn,
    head_left: usize,
    /// The last bytes of a chunked body that hyper has had.
    tail: [u8; 3],
    has_client_finished: bool,
    is_asked_for_next_request: bool,
    is_head_written: bool,
    /// Whether hyper has written all that it has.
    is_drained: bool,
    hold: Hold,
}

pub(super) struct Shared<'a, 'b, 'c>(pub(super) &'c RefCell<Gate<'a, 'b>>);

impl<'a, 'b> Gate<'a, 'b> {
    /// The wire's input starts with a head of this length.
    pub(super) fn new(wire: &'a mut Wire<'b>, turn: &'a Turn, head_length: usize) -> Self {
        Self {
            wire,
            turn,
            head_left: head_length,
            tail: [0; 3],
            has_client_finished: false,
            is_asked_for_next_request: false,
            is_head_written: false,
            is_drained: true,
            hold: Hold::default(),
        }
    }

    pub(super) fn has_input(&self) -> bool {
        !self.wire.input.is_empty()
    }

    pub(super) fn is_asked_for_next_request(&self) -> bool {
        self.is_asked_for_next_request && self.is_drained
    }

    /// hyper cannot send one. It has nothing half written before the final response.
    pub(super) fn write_interim(&mut self, head: &response::Parts) {
        let out = &mut self.wire.gathered;
        for text in [
            "HTTP/1.1 ",
            head.status.as_str(),
            " ",
            head.status.canonical_reason().unwrap_or_default(),
            "\r\n",
        ] {
            out.extend_from_slice(text.as_bytes());
        }
        fields::write(&head.headers, head.extensions.get(), out);
        out.extend_from_slice(b"\r\n");
    }

    /// For when hyper has nothing to do. Ready if it has now, or if the response has failed.
    pub(super) fn poll_end_turn(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (wire, turn) = (&mut *self.wire, self.turn);
        if turn.has_failed.get() && self.is_drained {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        let has_request = !turn.may_be_sending.get() || turn.incoming.get() == Incoming::Length(0);
        // A further request that is here already says that the client has not left.
        let is_watching = has_request && wire.input.is_empty() && !self.has_client_finished;
        if is_watching && wire.poll_fill(cx)? == Poll::Ready(0) {
            self.has_client_finished = true;
            wire.activity.note_half_close();
        }
        if wire.poll_send(cx)?.is_pending() {
            self.hold = Hold::of(turn.held.get());
            return Poll::Pending;
        }
        self.hold = Hold::default();
        if !self.is_drained || turn.room.replace(budget::room()) == 0 {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn poll_read_body(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
        incoming: Incoming,
    ) -> Poll<io::Result<()>> {
        let (wire, room) = (&mut *self.wire, budget::room().min(out.remaining()));
        if wire.input.is_empty() {
            if matches!(incoming, Incoming::Length(left) if left >= out.remaining() as u64) {
                return Pin::new(&mut wire.downstream).poll_read(cx, out);
            }
            ready!(poll_append(&mut wire.downstream, cx, &mut wire.input, room))?;
        }
        let ready = &wire.input[..wire.input.len().min(out.remaining())];
        let count = match incoming {
            Incoming::Length(left) => left.min(ready.len() as u64) as usize,
            _ => through_possible_end(&mut self.tail, ready),
        };
        out.put_slice(&ready[..count]);
        consume(&mut wire.input, count);
        Poll::Ready(Ok(()))
    }

    /// hyper keeps its heads apart from bodies, and they are taken whole.
    fn write_head(&mut self, text: &[u8]) -> usize {
        let length = fields::head_length(text).unwrap_or(text.len());
        let out = &mut self.wire.gathered;
        let start = out.len();
        out.extend_from_slice(&text[..length]);
        self.is_head_written = !text.starts_with(b"HTTP/1.1 100 ");
        if let Some(spelling) = self.is_head_written.then(|| self.turn.spelling.take()).flatten() {
            spelling.restore(&mut out[start..]);
        }
        length
    }
}

/// How much of `next` hyper may have without getting bytes of a later request.
fn through_possible_end(tail: &mut [u8; 3], next: &[u8]) -> usize {
    let seam = [&tail[..], &next[..next.len().min(3)]].concat();
    let at_seam = memchr::memmem::find(&seam, LAST_OF_CHUNKS).map(|start| start + 1);
    let count =
        at_seam.or_else(|| Some(memchr::memmem::find(next, LAST_OF_CHUNKS)? + 4)).unwrap_or(next.len());
    let last = *tail;
    let mut both = Buf::chain(&last[..], &next[..count]);
    both.advance(count);
    both.copy_to_slice(tail);
    count
}

impl AsyncRead for Shared<'_, '_, '_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let gate = &mut *self.0.borrow_mut();
        let (turn, before) = (gate.turn, out.filled().len());
        match turn.incoming.get() {
            Incoming::Head => {
                let count = gate.head_left.min(out.remaining());
                out.put_slice(&gate.wire.input[..count]);
                consume(&mut gate.wire.input, count);
                gate.head_left -= count;
            }
            _ if !turn.may_be_sending.get() => {
                gate.is_asked_for_next_request = turn.is_over.get();
                return Poll::Pending;
            }
            Incoming::Length(0) => return Poll::Pending,
            incoming => {
                ready!(gate.poll_read_body(cx, out, incoming))?;
                if let Incoming::Length(left) = incoming {
                    turn.incoming.set(Incoming::Length(left - (out.filled().len() - before) as u64));
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Shared<'_, '_, '_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let gate = &mut *self.0.borrow_mut();
        gate.is_drained = false;
        match pieces {
            [head, body @ ..] if !gate.is_head_written => {
                // One allocation for all of a short response.
                gate.wire.gathered.reserve(head.len() + body.first().map_or(0, |body| body.len()));
                Poll::Ready(Ok(gate.write_head(head)))
            }
            _ => gate.wire.poll_write(cx, pieces),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().is_drained = true;
        Poll::Ready(Ok(()))
    }

    /// The connection does this, once it knows that the end is a clean one.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn hyper_is_stopped_at_each_possible_end_of_chunks(text in "(\r\n|\r|\n|a){0,30}", read_size in 1..20_usize) {
            let (text, mut tail, mut stops) = (text.as_bytes(), [0; 3], vec![0]);
            while let Some(&given) = stops.last().filter(|given| **given < text.len()) {
                stops.push(given + through_possible_end(&mut tail, &text[given..text.len().min(given + read_size)]));
            }
            for end in (0..=text.len()).filter(|end| text[..*end].ends_with(LAST_OF_CHUNKS)) {
                prop_assert!(stops.contains(&end), "{end} is not in {stops:?}");
            }
        }
    }
}
