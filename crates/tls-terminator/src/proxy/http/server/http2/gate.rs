//! The wire as h2 sees it. h2 flushes after each frame of any size, so its flushes are left to the end of the turn.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::Frames;
use super::upload::Uploads;
use crate::proxy::http::server::wire::Wire;
use crate::socket::deliver;

pub(super) struct Gate<'a, 'b> {
    wire: &'a mut Wire<'b>,
    frames: Frames,
    pub(super) uploads: Rc<Uploads>,
    /// h2 asks again within a turn, in which nothing can arrive.
    has_nothing_to_read: bool,
}

pub(super) struct Shared<'a, 'b, 'c>(pub(super) &'c RefCell<Gate<'a, 'b>>);

impl<'a, 'b> Gate<'a, 'b> {
    pub(super) fn new(wire: &'a mut Wire<'b>) -> Self {
        Self { wire, frames: Frames::new(), uploads: Rc::default(), has_nothing_to_read: false }
    }

    /// Ready only if the client cannot be written to.
    pub(super) fn poll_end_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.has_nothing_to_read = false;
        self.uploads.count();
        self.wire.poll_broken(cx)
    }
}

impl AsyncRead for Shared<'_, '_, '_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Gate { wire, frames, uploads, has_nothing_to_read } = &mut *self.0.borrow_mut();
        let before = out.filled().len();
        if wire.input.is_empty() {
            if *has_nothing_to_read || uploads.poll_room(cx).is_pending() {
                return Poll::Pending;
            }
            let read = Pin::new(&mut wire.downstream).poll_read(cx, out);
            *has_nothing_to_read = read.is_pending();
            ready!(read)?;
        } else {
            deliver(&mut wire.input, out);
        }
        let bytes = &out.filled()[before..];
        uploads.note_read(bytes.len());
        if frames.advance(bytes) {
            wire.activity.end_head();
        }
        if frames.is_in_head() {
            wire.activity.begin_head();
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
        self.0.borrow_mut().wire.poll_write(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The connection does this, once it knows that the end is a clean one.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
