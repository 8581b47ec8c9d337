//! One direction of a relay.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::socket::{WRITE_BATCH, consume, poll_append};

/// Read at once, and held only until the other side has taken it.
const CHUNK: usize = 2 * WRITE_BATCH;
/// Then the other direction, and other connections, get a turn.
const READS_PER_TURN: usize = 8;

#[derive(Default)]
pub(super) struct Flow {
    buffer: BytesMut,
    source: Source,
    /// Once the sink has failed, the source is read and dropped.
    pub(super) sink_error: Option<ErrorKind>,
    pub(super) source_error: Option<io::Error>,
    /// The source's end of stream is really a failure.
    pub(super) distrusts_end: bool,
    pub(super) read: u64,
    /// Grows with every byte read or written.
    pub(super) moved: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Source {
    #[default]
    Open,
    Ended,
    /// Ended, and the sink has been told.
    Done,
    Failed,
}

pub(super) struct SourceFailed;

impl Flow {
    /// `preface` is written before anything that is read.
    pub(super) fn new(preface: BytesMut) -> Self {
        Self { buffer: preface, ..Self::default() }
    }

    pub(super) fn is_blocked(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub(super) fn delivers_no_more(&self) -> bool {
        self.is_done() || self.sink_error.is_some()
    }

    pub(super) fn is_done(&self) -> bool {
        self.source == Source::Done
    }

    /// Moves all that it can without waiting. With `flush`, also what the sink held from before.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut (impl AsyncRead + Unpin),
        sink: &mut (impl AsyncWrite + Unpin),
        mut flush: bool,
        is_an_end: fn(ErrorKind) -> bool,
    ) -> Result<(), SourceFailed> {
        let mut sink = Pin::new(sink);
        let mut reads = 0;
        loop {
            while !self.buffer.is_empty() {
                let buffer = std::mem::take(&mut self.buffer);
                let written = self.on_sink(|| sink.as_mut().poll_write(cx, &buffer));
                self.buffer = buffer;
                let Poll::Ready(count) = written else { return Ok(()) };
                let count = count.unwrap_or(self.buffer.len());
                consume(&mut self.buffer, count);
                self.moved += count as u64;
                flush = true;
            }
            match self.source {
                Source::Open if reads == READS_PER_TURN => {
                    cx.waker().wake_by_ref();
                    let _ = self.on_sink(|| sink.as_mut().poll_flush(cx));
                    return Ok(());
                }
                // Reading again before the flush lets an end of stream share the last packet.
                Source::Open => match poll_append(source, cx, &mut self.buffer, CHUNK) {
                    Poll::Ready(Ok(0)) if self.distrusts_end => self.source = Source::Failed,
                    Poll::Ready(Ok(0)) => self.source = Source::Ended,
                    Poll::Ready(Ok(count)) => {
                        reads += 1;
                        self.read += count as u64;
                        self.moved += count as u64;
                    }
                    Poll::Ready(Err(error)) if is_an_end(error.kind()) => self.source = Source::Ended,
                    Poll::Ready(Err(error)) => {
                        (self.source, self.source_error) = (Source::Failed, Some(error))
                    }
                    Poll::Pending => {
                        if flush {
                            let _ = self.on_sink(|| sink.as_mut().poll_flush(cx));
                        }
                        return Ok(());
                    }
                },
                Source::Ended => {
                    if self.on_sink(|| sink.as_mut().poll_shutdown(cx)).is_ready() {
                        self.source = Source::Done;
                    }
                    return Ok(());
                }
                Source::Failed => {
                    let flushed = self.on_sink(|| sink.as_mut().poll_flush(cx)).is_ready();
                    return if flushed { Err(SourceFailed) } else { Ok(()) };
                }
                Source::Done => return Ok(()),
            }
        }
    }

    /// `None` if the sink fails now, or has before.
    fn on_sink<T>(&mut self, call: impl FnOnce() -> Poll<io::Result<T>>) -> Poll<Option<T>> {
        if self.sink_error.is_some() {
            return Poll::Ready(None);
        }
        call().map(|result| result.map_err(|error| self.sink_error = Some(error.kind())).ok())
    }
}
