//! A connected stream socket, TCP or Unix.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

/// The most plaintext to seal for one write: three full records. The kernel makes packets of up to 64 KiB, and a
/// write that is a little longer than that costs nearly as much as two.
pub(crate) const WRITE_BATCH: usize = 48 * 1024;
/// A reset discards what the kernel has not sent, so a peer gets this long to take it first.
const ABORT_GRACE: Duration = Duration::from_secs(2);
const ABORT_POLL: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

macro_rules! either {
    ($socket:expr, $inner:ident => $call:expr) => {
        match $socket {
            Socket::Tcp($inner) => $call,
            Socket::Unix($inner) => $call,
        }
    };
}

impl Socket {
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(stream) => stream.local_addr().ok().map(canonical),
            Self::Unix(_) => None,
        }
    }

    pub(crate) fn peer_address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(stream) => stream.peer_addr().ok().map(canonical),
            Self::Unix(_) => None,
        }
    }

    /// Whether the peer is known to have sent its last byte. It costs no system call.
    pub(crate) fn has_peer_finished(&self) -> bool {
        let ready = either!(self, stream => stream.ready(Interest::READABLE).now_or_never());
        matches!(ready, Some(Ok(ready)) if ready.is_read_closed())
    }

    /// Lets a reader wait without first making room for what it will read.
    pub(crate) fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, stream => stream.poll_read_ready(cx))
    }

    pub(crate) fn reset_on_close(&self) {
        let _ = SockRef::from(self).set_linger(Some(Duration::ZERO));
    }

    /// Whether the kernel holds bytes that a reset would discard.
    pub(crate) fn has_unsent(&self) -> bool {
        // The count outlives a reset; the peer's address does not.
        matches!(self, Self::Tcp(_))
            && unacknowledged_bytes(self.as_fd()) > 0
            && SockRef::from(self).peer_addr().is_ok()
    }

    /// Sends a delayed acknowledgement, if one is waiting.
    pub(crate) fn acknowledge_now(&self) {
        if let Self::Tcp(stream) = self {
            let _ = SockRef::from(stream).set_tcp_quickack(true);
        }
    }
}

pub(crate) async fn grace_before_reset(has_unsent: impl Fn() -> bool) {
    let deadline = tokio::time::Instant::now() + ABORT_GRACE;
    while has_unsent() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(ABORT_POLL).await;
    }
}

#[allow(unsafe_code)]
fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> libc::c_int {
    let mut count = 0;
    // SAFETY: the descriptor is open, and this request writes one `int`, or nothing if it fails.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    count
}

/// An IPv4 client of a dual-stack socket, as IPv4.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Appends to `buffer`, which holds no memory if it is still empty afterwards.
pub(crate) fn poll_append(
    source: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    buffer: &mut BytesMut,
    room: usize,
) -> Poll<io::Result<usize>> {
    buffer.reserve(room);
    let result = pin!(source.read_buf(buffer)).poll(cx);
    if buffer.is_empty() {
        *buffer = BytesMut::new();
    }
    result
}

/// Drops `count` bytes from the front of `buffer`, and its memory with the last of them.
pub(crate) fn consume(buffer: &mut BytesMut, count: usize) {
    if count < buffer.len() {
        buffer.advance(count);
    } else {
        *buffer = BytesMut::new();
    }
}

/// Moves as much of `buffer` as fits to `out`.
pub(crate) fn deliver(buffer: &mut BytesMut, out: &mut ReadBuf<'_>) {
    let count = buffer.len().min(out.remaining());
    out.put_slice(&buffer[..count]);
    consume(buffer, count);
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        either!(self, stream => stream.as_fd())
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_read(cx, buf))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(cx))
    }
}
