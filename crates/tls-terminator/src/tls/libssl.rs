//! A connection whose records are libssl's.
//!
//! libssl never touches the socket. It reads and writes two buffers, so a flight or a run of records
//! costs one system call, no write is ever retried, and no waker lives across a paused job.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::ssl::{self, ErrorCode, ShutdownState, Ssl, SslRef, SslStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::error::first_reason;
use super::ffi::{clear_errors, is_inside_record};
use super::record::MAX_EARNED_UPDATES;
use super::tail::Tail;
use crate::socket::{Socket, WRITE_BATCH, consume, poll_append};

const RECORD: usize = 16 * 1024;
/// Header, explicit nonce, padding and tag, generously.
const RECORD_OVERHEAD: usize = 128;
/// How much is read at once.
const READ_BATCH: usize = 4 * RECORD;
/// What a client may send in a row without data, while we send none either: two of the longest records. libssl
/// itself takes KeyUpdates without end, which would keep a worker busy while the connection counted as idle.
const MAX_WITHOUT_DATA: usize = 2 * (RECORD + 2048);
/// A KeyUpdate on the wire.
const KEY_UPDATE: usize = 27;

pub(crate) struct LibsslStream {
    pub(super) ssl: SslStream<Wire>,
    pub(super) socket: Socket,
    /// Set once libssl has met close_notify or an error; reported after the bytes before it.
    ending: Option<Ending>,
    sent_close: bool,
    /// Bytes received since data last moved, less those of KeyUpdates that were earned.
    without_data: usize,
    earned_bytes: usize,
}

enum Ending {
    Clean,
    Failed(&'static str),
}

/// Ciphertext on its way to and from libssl. An empty buffer holds no memory.
#[derive(Default)]
pub(super) struct Wire {
    pub(super) received: BytesMut,
    pub(super) unsent: BytesMut,
    pub(super) tail: Tail,
}

impl LibsslStream {
    pub(super) fn new(ssl: Ssl, socket: Socket, received: BytesMut) -> Result<Self, ErrorStack> {
        let ssl = SslStream::new(ssl, Wire { received, ..Wire::default() })?;
        Ok(Self { ssl, socket, ending: None, sent_close: false, without_data: 0, earned_bytes: 0 })
    }

    pub(super) fn ssl_mut(&mut self) -> &mut SslRef {
        // SAFETY: we own the SSL object, and `&mut self` excludes every other reference to it.
        unsafe { SslRef::from_ptr_mut(self.ssl.ssl().as_ptr()) }
    }

    /// Reads ciphertext from the socket; 0 is its end.
    pub(super) fn poll_receive(&mut self, cx: &mut Context<'_>, room: usize) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_read_ready(cx))?;
        poll_append(&mut self.socket, cx, &mut self.ssl.get_mut().received, room)
    }

    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = &mut self.ssl.get_mut().unsent;
        while !unsent.is_empty() {
            let count = ready!(Pin::new(&mut self.socket).poll_write(cx, unsent))?;
            consume(unsent, count);
        }
        Poll::Ready(Ok(()))
    }

    /// Seals a batch of `plaintext` with `write`, once the batch before it is on its way.
    pub(super) fn poll_seal(
        &mut self,
        cx: &mut Context<'_>,
        plaintext: &[u8],
        write: fn(&mut SslStream<Wire>, &[u8]) -> Result<usize, ssl::Error>,
    ) -> Poll<io::Result<usize>> {
        if self.ssl.get_ref().unsent.len() >= WRITE_BATCH {
            ready!(self.poll_send(cx))?;
        }
        let plaintext = &plaintext[..plaintext.len().min(WRITE_BATCH)];
        let records = plaintext.len() / RECORD + 1;
        self.ssl.get_mut().unsent.reserve(plaintext.len() + records * RECORD_OVERHEAD);
        self.without_data = 0;
        self.earned_bytes = (self.earned_bytes + records * KEY_UPDATE).min(MAX_EARNED_UPDATES * KEY_UPDATE);
        clear_errors();
        Poll::Ready(write(&mut self.ssl, plaintext).map_err(|error| failed(reason(&error))))
    }

    /// Opens received records into `out` until one of them runs out.
    fn open_records(&mut self, out: &mut ReadBuf<'_>) {
        while self.ending.is_none()
            && out.remaining() > 0
            && (!self.ssl.get_ref().received.is_empty() || self.ssl.ssl().pending() > 0)
        {
            let received = self.ssl.get_ref().received.len();
            clear_errors();
            // SAFETY: libssl writes only initialised bytes into the buffer.
            match self.ssl.ssl_read_uninit(unsafe { out.unfilled_mut() }) {
                Ok(count) => {
                    // SAFETY: it has just written that many.
                    unsafe { out.assume_init(count) };
                    out.advance(count);
                    self.without_data = 0;
                }
                Err(error) if error.code() == ErrorCode::WANT_READ => self.count_without_data(received),
                Err(error) if is_close_notify(&mut self.ssl, &error) => self.ending = Some(Ending::Clean),
                Err(error) => self.ending = Some(Ending::Failed(reason(&error))),
            }
        }
    }

    fn count_without_data(&mut self, length: usize) {
        let earned = length.min(self.earned_bytes);
        self.earned_bytes -= earned;
        self.without_data += length - earned;
        if self.without_data > MAX_WITHOUT_DATA && self.ssl.ssl().is_server() {
            self.ending = Some(Ending::Failed("unexpected run of records without data"));
        }
    }
}

impl AsyncRead for LibsslStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = out.filled().len();
        loop {
            this.open_records(out);
            if out.filled().len() > before || out.remaining() == 0 {
                return Poll::Ready(Ok(()));
            }
            // A peer that makes us answer, and never reads, must not grow the buffer without bound.
            if this.ssl.get_ref().unsent.len() > 4 * WRITE_BATCH {
                this.ending = Some(Ending::Failed("the peer does not read our replies"));
            }
            match this.ending {
                Some(Ending::Clean) => return Poll::Ready(Ok(())),
                Some(Ending::Failed(reason)) => {
                    let _alert = this.poll_send(cx);
                    return Poll::Ready(Err(failed(reason)));
                }
                None => {}
            }
            match ready!(this.poll_receive(cx, READ_BATCH)) {
                Ok(1..) => {}
                // Many clients close without close_notify; from a server, it may hide a cut.
                ended if this.ssl.ssl().is_server() && !is_inside_record(this.ssl.ssl()) => {
                    return Poll::Ready(ended.map(drop));
                }
                // HTTP lets an upstream leave out close_notify, so this must be told apart from that.
                ended
                    if !this.ssl.ssl().is_server()
                        && (ended.is_err() || is_inside_record(this.ssl.ssl())) =>
                {
                    return Poll::Ready(Err(failed("the connection was broken off")));
                }
                _ => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            }
        }
    }
}

impl AsyncWrite for LibsslStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, plaintext: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().poll_seal(cx, plaintext, SslStream::ssl_write)
    }

    /// Small pieces share a record.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total: usize = pieces.iter().map(|piece| piece.len()).sum();
        let first = pieces.iter().find(|piece| !piece.is_empty()).map_or(&[][..], |piece| piece);
        if first.len() >= total.min(RECORD) {
            return self.poll_write(cx, first);
        }
        let size = total.min(WRITE_BATCH);
        let mut joined = Vec::with_capacity(size);
        pieces.iter().for_each(|piece| joined.extend(&piece[..piece.len().min(size - joined.len())]));
        self.poll_write(cx, &joined)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_send(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.sent_close {
            this.sent_close = true;
            clear_errors();
            this.ssl.shutdown().map_err(|error| failed(reason(&error)))?;
        }
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.socket).poll_shutdown(cx)
    }
}

impl io::Read for Wire {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.received.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let count = (&self.received[..]).read(out)?;
        consume(&mut self.received, count);
        Ok(count)
    }
}

impl io::Write for Wire {
    fn write(&mut self, ciphertext: &[u8]) -> io::Result<usize> {
        self.unsent.extend_from_slice(ciphertext);
        self.tail.push(ciphertext);
        Ok(ciphertext.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// After `user_canceled`, which Java sends first, libssl reports TLS 1.3's close_notify as a failed system call.
/// A fatal alert also counts as a shutdown, but is reported as an error of the protocol.
pub(super) fn is_close_notify(ssl: &mut SslStream<Wire>, error: &ssl::Error) -> bool {
    error.code() == ErrorCode::ZERO_RETURN
        || (error.code() == ErrorCode::SYSCALL
            && error.ssl_error().is_none()
            && ssl.get_shutdown().contains(ShutdownState::RECEIVED))
}

fn reason(error: &ssl::Error) -> &'static str {
    error.ssl_error().map_or("the TLS connection has ended", first_reason)
}

fn failed(reason: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
