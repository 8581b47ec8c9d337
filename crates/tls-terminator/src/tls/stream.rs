//! An established TLS connection, whoever handles its records.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::early::EarlyStream;
use super::libssl::LibsslStream;
use super::record::RecordStream;
use crate::socket::Socket;

/// Writes are buffered until a flush. So is the session ticket, which can then share a packet with
/// the first reply. Shutdown sends close_notify and closes our half.
pub(crate) enum Stream {
    Libssl(LibsslStream),
    Pipelined(Box<RecordStream<Socket>>),
    Early(EarlyStream<Stream>),
}

macro_rules! each {
    ($stream:expr, $inner:ident => $call:expr) => {
        match $stream {
            Stream::Libssl($inner) => $call,
            Stream::Pipelined($inner) => $call,
            Stream::Early($inner) => $call,
        }
    };
}

impl Stream {
    /// Only lent for a call, since the socket of an early stream is shared with the task that ends its handshake.
    pub(crate) fn with_socket<T: Default>(&self, call: fn(&Socket) -> T) -> T {
        match self {
            Self::Libssl(stream) => call(&stream.socket),
            Self::Pipelined(stream) => call(stream.socket()),
            Self::Early(stream) => stream.with_socket(call, Self::with_socket),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        each!(self.get_mut(), stream => Pin::new(stream).poll_read(cx, out))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, plaintext: &[u8]) -> Poll<io::Result<usize>> {
        each!(self.get_mut(), stream => Pin::new(stream).poll_write(cx, plaintext))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        each!(self.get_mut(), stream => Pin::new(stream).poll_write_vectored(cx, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        each!(self, stream => stream.is_write_vectored())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        each!(self.get_mut(), stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        each!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(cx))
    }
}
