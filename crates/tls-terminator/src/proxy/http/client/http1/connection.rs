//! The connection's buffers, and its two directions.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, request, response};
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::task::coop::unconstrained;

use super::decode::{self, Asked, Head};
use super::encode::Encoder;
use super::framing::{Framing, Piece};
use crate::proxy::duplex::Duplex;
use crate::proxy::http::client::upload::UploadBody;
use crate::proxy::http::message::budget::PIECE;
use crate::proxy::http::message::{Body, Interim, Spelling};
use crate::socket::{consume, poll_append};
use crate::upstream::Lease;

/// Enough for most responses to come in one read.
const HEAD_READ: usize = 8 * 1024;

/// Dropping it closes the connection. Its buffers hold no memory when they are empty.
pub(crate) struct Http1 {
    pub(crate) stream: Box<dyn Duplex>,
    pub(crate) input: BytesMut,
    output: BytesMut,
    needs_flush: bool,
    /// What is left of the request's body.
    body: Option<(UploadBody, Encoder)>,
    framing: Framing,
    asked: Asked,
    pub(crate) is_persistent: bool,
    has_write_failed: bool,
    _lease: Option<Lease>,
}

impl Http1 {
    pub(crate) fn new(stream: Box<dyn Duplex>, _lease: Option<Lease>) -> Box<Self> {
        let (input, output, framing) = (BytesMut::new(), BytesMut::new(), Framing::Length(0));
        Box::new(Self {
            stream,
            input,
            output,
            needs_flush: false,
            body: None,
            framing,
            asked: Asked::default(),
            is_persistent: true,
            has_write_failed: false,
            _lease,
        })
    }

    /// Between requests: false if the upstream has closed, or spoken out of turn. A quiet socket costs no
    /// system call.
    pub(crate) fn is_alive(&mut self) -> bool {
        let read = poll_fn(|cx| Pin::new(&mut self.stream).poll_read(cx, &mut ReadBuf::new(&mut [0])));
        pin!(unconstrained(read)).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Whether the request and its response are both complete, with nothing after them.
    pub(crate) fn is_reusable(&self) -> bool {
        let is_sent = !self.is_sending() && !self.has_write_failed;
        self.is_persistent && is_sent && self.remaining() == Some(0) && self.input.is_empty()
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.body.is_some() || !self.output.is_empty() || self.needs_flush
    }

    pub(crate) fn start(&mut self, request: &request::Parts, body: UploadBody) {
        let keeps_spelling = request.extensions.get::<Spelling>().is_some();
        self.asked = Asked { is_head: request.method == Method::HEAD, keeps_spelling };
        let encoder = Encoder::begin(request, body.remaining(), &mut self.output);
        self.body = (!body.is_end_stream()).then_some((body, encoder));
    }

    /// The response takes over the memory of `spare`. `InvalidData` is a malformed response.
    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        spare: &mut Option<&mut HeaderMap>,
        interim: Interim<'_>,
    ) -> Poll<io::Result<response::Parts>> {
        self.send(cx)?;
        loop {
            if let Some(Head { parts, framing, is_persistent }) =
                decode::head(&mut self.input, self.asked, spare, interim)?
            {
                self.framing = framing;
                self.is_persistent &= is_persistent;
                return Poll::Ready(Ok(parts));
            }
            // On the stack, which is warm, so that waiting allocates nothing and a short response little.
            let mut room = [const { MaybeUninit::uninit() }; HEAD_READ];
            let mut read = ReadBuf::uninit(&mut room);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Err(cut_short()));
            }
            self.input.extend_from_slice(read.filled());
        }
    }

    /// Of the response's body, if that is known.
    pub(crate) fn remaining(&self) -> Option<u64> {
        self.framing.remaining()
    }

    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        room: usize,
    ) -> Poll<io::Result<Option<Frame<Bytes>>>> {
        loop {
            match self.framing.next(&mut self.input)? {
                Piece::Frame(frame) => return Poll::Ready(Ok(Some(frame))),
                Piece::End => return Poll::Ready(Ok(None)),
                Piece::Incomplete => {}
            }
            let mut source = (&mut self.stream).take(room as u64);
            match ready!(poll_append(&mut source, cx, &mut self.input, room)) {
                Ok(1..) => {}
                // Many servers close without close_notify, and this framing never could show a cut.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Poll::Ready(Err(error)),
                _ if self.framing != Framing::UntilClose || self.has_write_failed => {
                    return Poll::Ready(Err(cut_short()));
                }
                _ => self.framing = Framing::Length(0),
            }
        }
    }

    /// Sends as much of the request as it can without waiting. Only the client's body can make this fail.
    pub(super) fn send(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        loop {
            let mut has_more = false;
            while let Some((body, encoder)) = &mut self.body {
                has_more = self.output.len() >= PIECE / 2;
                let next = if has_more { Poll::Pending } else { body.poll_frame(cx, PIECE) };
                let Poll::Ready(frame) = next else { break };
                if encoder.push(frame.transpose().map_err(io::Error::other)?, &mut self.output)? {
                    self.body = None;
                }
            }
            match self.poll_write(cx) {
                Poll::Ready(Ok(())) if has_more => continue,
                // The upstream may have answered before it closed, so reading goes on. But this write has
                // taken the report of a reset, after which an end of stream proves nothing.
                Poll::Ready(Err(_)) => {
                    (self.body, self.output, self.needs_flush) = (None, BytesMut::new(), false);
                    self.has_write_failed = true;
                }
                _ => {}
            }
            return Ok(());
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let count = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output))?;
            consume(&mut self.output, count);
            self.needs_flush = true;
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed before the end of its response")
}
