//! The client's stream as hyper sees it.
//!
//! hyper flushes after each HTTP/2 frame of any size. Here its writes are gathered, and sent when it has
//! nothing more to do, so the responses of one turn share their TLS records and one system call.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use super::frames::{Frames, PREFACE};
use crate::proxy::Downstream;
use crate::socket::{WRITE_BATCH, consume, deliver, poll_append};

/// A full TLS record gains nothing from company.
const RECORD: usize = 16 * 1024;

pub(super) struct Wire<'a> {
    pub(super) downstream: Downstream,
    activity: &'a Activity,
    /// Read before hyper was chosen.
    unread: BytesMut,
    /// Holds no memory when empty.
    gathered: BytesMut,
    needs_flush: bool,
    /// hyper asks again within a turn, in which nothing can arrive.
    has_nothing_to_read: bool,
    /// `None` for HTTP/1.
    frames: Option<Frames>,
    pub(super) has_spoken: bool,
    is_closed: bool,
}

/// hyper's handle. The connection keeps the wire, to flush it and to end it.
pub(super) struct Shared<'a, 'b>(pub(super) &'b RefCell<Wire<'a>>);

impl<'a> Wire<'a> {
    pub(super) fn new(downstream: Downstream, activity: &'a Activity) -> Self {
        let (unread, gathered) = Default::default();
        // The session ticket may be waiting.
        Self {
            downstream,
            activity,
            unread,
            gathered,
            needs_flush: true,
            has_nothing_to_read: false,
            frames: None,
            has_spoken: false,
            is_closed: false,
        }
    }

    /// Whether a client without TLS begins with the HTTP/2 preface.
    pub(super) fn poll_is_http2(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        const READ_SIZE: usize = 4096;
        while self.unread.len() < PREFACE.len() && PREFACE.starts_with(&self.unread) {
            if ready!(poll_append(&mut self.downstream, cx, &mut self.unread, READ_SIZE))? == 0 {
                break;
            }
        }
        Poll::Ready(Ok(self.unread.starts_with(PREFACE)))
    }

    pub(super) fn expect_frames(&mut self) {
        self.frames = Some(Frames::new());
    }

    /// What was read and never handed to hyper.
    pub(super) fn take_unread(&mut self) -> BytesMut {
        std::mem::take(&mut self.unread)
    }

    pub(super) fn gather(&mut self, bytes: &[u8]) {
        self.gathered.extend_from_slice(bytes);
    }

    /// Ends each of hyper's turns.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_nothing_to_read = false;
        ready!(self.poll_write_gathered(cx))?;
        if self.needs_flush {
            ready!(self.watch(|downstream| downstream.poll_flush(cx)))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_gathered(cx))?;
        let closed = ready!(self.watch(|downstream| downstream.poll_shutdown(cx)));
        self.is_closed = true;
        Poll::Ready(closed)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.gathered.len() >= WRITE_BATCH {
            ready!(self.poll_write_gathered(cx))?;
        }
        if self.gathered.is_empty()
            && let Some(large) = pieces.first().filter(|piece| piece.len() >= RECORD)
        {
            return self.watch(|downstream| downstream.poll_write(cx, large));
        }
        let offered: usize = pieces.iter().map(|piece| piece.len()).sum();
        let taken = offered.min(WRITE_BATCH - self.gathered.len());
        self.gathered.reserve(taken);
        let end = self.gathered.len() + taken;
        for piece in pieces {
            self.gather(&piece[..piece.len().min(end - self.gathered.len())]);
        }
        Poll::Ready(Ok(taken))
    }

    fn poll_write_gathered(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.gathered.is_empty() {
            let gathered = std::mem::take(&mut self.gathered);
            let written = self.watch(|downstream| downstream.poll_write(cx, &gathered));
            self.gathered = gathered;
            consume(&mut self.gathered, ready!(written)?);
        }
        Poll::Ready(Ok(()))
    }

    fn watch<T>(&mut self, write: impl FnOnce(Pin<&mut Downstream>) -> Poll<T>) -> Poll<T> {
        self.needs_flush = true;
        let result = write(Pin::new(&mut self.downstream));
        match result {
            Poll::Ready(_) => self.activity.note_written(),
            Poll::Pending => self.activity.note_blocked(),
        }
        result
    }

    fn note_read(&mut self, bytes: &[u8]) {
        self.has_spoken = true;
        let in_head = match &mut self.frames {
            Some(frames) => {
                if frames.advance(bytes) {
                    self.activity.end_head();
                }
                frames.is_in_head()
            }
            None => !self.activity.has_requests(),
        };
        if in_head {
            self.activity.begin_head();
        }
    }
}

/// A response that ends with its connection must not look whole when a drain's deadline cuts it.
impl Drop for Wire<'_> {
    fn drop(&mut self) {
        if !self.is_closed {
            self.downstream.reset_on_close();
        }
    }
}

impl AsyncRead for Shared<'_, '_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let wire = &mut *self.0.borrow_mut();
        let before = out.filled().len();
        if wire.unread.is_empty() {
            if wire.has_nothing_to_read {
                return Poll::Pending;
            }
            let read = Pin::new(&mut wire.downstream).poll_read(cx, out);
            wire.has_nothing_to_read = read.is_pending();
            ready!(read)?;
        } else {
            deliver(&mut wire.unread, out);
        }
        if out.filled().len() > before {
            wire.note_read(&out.filled()[before..]);
        } else if wire.frames.is_none() && !wire.activity.is_in_head() {
            // hyper would drop the request. The connection closes itself after the response.
            wire.activity.note_half_close();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Shared<'_, '_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().poll_write(cx, pieces)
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
