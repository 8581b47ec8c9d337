//! The client's side of a connection, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, timeout};

use crate::metrics::ListenerMetrics;
use crate::near::Near;
use crate::socket::{Socket, WRITE_BATCH, deliver, grace_before_reset};
use crate::tls;

/// Its bytes are counted in its listener's metrics. Flush after writing.
pub(crate) struct Downstream {
    transport: Transport,
    metrics: Near<ListenerMetrics>,
    sent: usize,
}

pub(crate) enum Transport {
    Tls(tls::Stream),
    /// With what has been read from it already.
    Plain(Socket, BytesMut),
}

macro_rules! either {
    ($downstream:expr, $inner:ident => $call:expr) => {
        match &mut $downstream.transport {
            Transport::Tls($inner) => $call,
            Transport::Plain($inner, _) => $call,
        }
    };
}

impl Downstream {
    pub(crate) fn new(transport: Transport, metrics: Near<ListenerMetrics>) -> Self {
        Self { transport, metrics, sent: 0 }
    }

    /// Makes the client see a failure, not an end of stream, when this is dropped.
    pub(crate) async fn abort(&self) {
        grace_before_reset(|| self.with_socket(Socket::has_unsent)).await;
        self.reset_on_close();
    }

    /// Whether it may yet send something, such as a KeyUpdate, as it reads what we have sent.
    pub(super) fn may_be_reading(&self) -> bool {
        self.sent > WRITE_BATCH
    }

    /// After our half has closed: drops what the client sends, which a closed socket would answer with a reset.
    /// It ends with the client's half, or `grace` after the client has had our last byte, or after `patience`.
    pub(super) async fn linger(&mut self, grace: Duration, patience: Duration) {
        let deadline = Instant::now() + patience;
        loop {
            let is_last_turn = !self.with_socket(Socket::has_unsent) || Instant::now() >= deadline;
            if timeout(grace, tokio::io::copy(self, &mut tokio::io::sink())).await.is_ok() || is_last_turn {
                return;
            }
        }
    }

    pub(super) fn reset_on_close(&self) {
        self.with_socket(Socket::reset_on_close);
    }

    pub(super) fn with_socket<T: Default>(&self, call: fn(&Socket) -> T) -> T {
        match &self.transport {
            Transport::Tls(stream) => stream.with_socket(call),
            Transport::Plain(socket, _) => call(socket),
        }
    }

    fn count_sent(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(count)) = written {
            self.metrics.sent_bytes.inc_by(count as u64);
            self.sent = self.sent.saturating_add(count);
        }
        written
    }
}

impl AsyncRead for Downstream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = out.filled().len();
        match &mut this.transport {
            Transport::Plain(_, read) if !read.is_empty() => deliver(read, out),
            _ => ready!(either!(this, stream => Pin::new(stream).poll_read(cx, out)))?,
        }
        this.metrics.received_bytes.inc_by((out.filled().len() - before) as u64);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Downstream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = either!(self, stream => Pin::new(stream).poll_write(cx, bytes));
        self.count_sent(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = either!(self, stream => Pin::new(stream).poll_write_vectored(cx, pieces));
        self.count_sent(written)
    }

    fn is_write_vectored(&self) -> bool {
        match &self.transport {
            Transport::Tls(stream) => stream.is_write_vectored(),
            Transport::Plain(socket, _) => socket.is_write_vectored(),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, stream => Pin::new(stream).poll_shutdown(cx))
    }
}
