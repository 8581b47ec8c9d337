//! The client's stream. Only the connection's own task touches it, and an empty buffer holds no memory.
//!
//! Writes are gathered, and sent when the task has nothing more to do, so the responses of one turn share their
//! TLS records and one system call.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use crate::proxy::Downstream;
use crate::proxy::http::message::budget::{Hold, PIECE, SMALL_PIECE};
use crate::socket::consume;

pub(super) struct Wire<'a> {
    pub(super) downstream: Downstream,
    pub(super) activity: &'a Activity,
    /// Read, and not yet parsed.
    pub(super) input: BytesMut,
    pub(super) gathered: BytesMut,
    /// Taken by the TLS layer since its last flush, if there is anything to flush.
    unflushed: Option<usize>,
    /// All of that, while the socket takes nothing.
    hold: Hold,
    is_closed: bool,
}

impl<'a> Wire<'a> {
    pub(super) fn new(downstream: Downstream, activity: &'a Activity) -> Self {
        let (input, gathered, hold) = Default::default();
        // The session ticket may be waiting.
        Self { downstream, activity, input, gathered, unflushed: Some(0), hold, is_closed: false }
    }

    /// Adds to the input; 0 is its end. It reads to the stack, so that waiting allocates nothing and a head little.
    pub(super) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut room = [const { MaybeUninit::uninit() }; SMALL_PIECE];
        let mut read = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.downstream).poll_read(cx, &mut read))?;
        self.input.extend_from_slice(read.filled());
        Poll::Ready(Ok(read.filled().len()))
    }

    /// What has been written and not sent.
    pub(super) fn backlog(&self) -> usize {
        self.gathered.len() + self.unflushed.unwrap_or(0)
    }

    /// Ends each of the task's turns.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_gathered(cx))?;
        if self.unflushed.is_some() {
            ready!(self.watch(|downstream| downstream.poll_flush(cx)))?;
            self.unflushed = None;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready only if the client cannot be written to.
    pub(super) fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if matches!(self.poll_send(cx), Poll::Ready(Err(_))) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_gathered(cx))?;
        let closed = ready!(self.watch(|downstream| downstream.poll_shutdown(cx)));
        self.is_closed = true;
        Poll::Ready(closed)
    }

    /// Takes some of `pieces`, unless a whole write's worth is waiting for the socket.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.backlog() >= PIECE {
            ready!(self.poll_send(cx))?;
        }
        let room = PIECE - self.backlog();
        // A full TLS record gains nothing from company.
        if self.gathered.is_empty()
            && let Some(large) = pieces.first().filter(|piece| piece.len() >= SMALL_PIECE)
        {
            return self.poll_pass_on(cx, &large[..large.len().min(room)]);
        }
        let taken = room.min(pieces.iter().map(|piece| piece.len()).sum());
        // Growing by steps would copy a large write several times.
        self.gathered.reserve(if self.gathered.len() + taken >= SMALL_PIECE { room } else { taken });
        let end = self.gathered.len() + taken;
        for piece in pieces {
            self.gathered.extend_from_slice(&piece[..piece.len().min(end - self.gathered.len())]);
        }
        Poll::Ready(Ok(taken))
    }

    fn poll_write_gathered(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.gathered.is_empty() {
            let gathered = std::mem::take(&mut self.gathered);
            let written = self.poll_pass_on(cx, &gathered);
            self.gathered = gathered;
            consume(&mut self.gathered, ready!(written)?);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_pass_on(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = self.watch(|downstream| downstream.poll_write(cx, bytes));
        match written {
            Poll::Ready(Ok(count)) => self.unflushed = Some(self.unflushed.unwrap_or(0) + count),
            Poll::Pending => self.hold = Hold::of(self.backlog() + bytes.len()),
            Poll::Ready(Err(_)) => {}
        }
        written
    }

    fn watch<T>(&mut self, write: impl FnOnce(Pin<&mut Downstream>) -> Poll<T>) -> Poll<T> {
        let result = write(Pin::new(&mut self.downstream));
        match result {
            Poll::Ready(_) => self.activity.note_written(),
            Poll::Pending => self.activity.note_blocked(),
        }
        self.hold = Hold::of(if result.is_ready() { 0 } else { self.backlog() });
        result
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
