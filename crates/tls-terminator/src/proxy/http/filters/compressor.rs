//! A body as a gzip stream.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::Crc;
use hyper::body::Frame;
use qat_crypto::{Dispatcher, Pending};
use tokio::time::{Sleep, sleep};

use super::response::Payload;
use crate::proxy::http::message::{Body, Failure, NextFrame, PIECE};

/// The most that a device takes at once.
const CHUNK: usize = 64 * 1024;
/// Enough to hide a device's latency, at 256 KiB for each response.
const CHUNKS_IN_FLIGHT: usize = 4;
/// Chunks are compressed apart, so short ones compress badly. Bytes wait this long for others to follow.
const GATHER: Duration = Duration::from_millis(2);
/// Deflate, no name, no time, Unix.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];

pub(super) struct Compressor {
    source: Payload,
    dispatcher: Dispatcher,
    /// Read from the upstream, and not yet in a chunk.
    input: Bytes,
    chunk: Vec<u8>,
    /// Runs from the first wait with a part-filled chunk.
    gathering: Option<Pin<Box<Sleep>>>,
    in_flight: VecDeque<Pending<Vec<u8>>>,
    crc: Crc,
    has_header: bool,
    /// Set with the last chunk: what follows the compressed data, which is nothing, trailers or an error.
    ending: Option<Option<Result<Frame<Bytes>, Failure>>>,
}

impl Compressor {
    pub(super) fn new(source: Payload, dispatcher: Dispatcher) -> Box<Self> {
        let (input, chunk, gathering, in_flight, crc) = Default::default();
        Box::new(Self {
            source,
            dispatcher,
            input,
            chunk,
            gathering,
            in_flight,
            crc,
            has_header: false,
            ending: None,
        })
    }

    /// Ready once another chunk is in flight.
    fn poll_submit(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.ending.is_none() && self.chunk.len() < CHUNK {
            if !self.input.is_empty() {
                let count = self.input.len().min(CHUNK - self.chunk.len());
                self.chunk.extend_from_slice(&self.input[..count]);
                self.input.advance(count);
                continue;
            }
            match self.source.get_mut().poll_frame(cx, PIECE) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    self.input = frame.into_data().unwrap_or_default()
                }
                Poll::Ready(ending) => self.ending = Some(ending),
                Poll::Pending if self.chunk.is_empty() => return Poll::Pending,
                Poll::Pending => {
                    std::task::ready!(
                        self.gathering.get_or_insert_with(|| Box::pin(sleep(GATHER))).as_mut().poll(cx)
                    );
                    break;
                }
            }
        }
        self.gathering = None;
        self.crc.update(&self.chunk);
        let is_last = self.has_whole_input();
        self.in_flight.push_back(self.dispatcher.deflate(std::mem::take(&mut self.chunk), is_last));
        Poll::Ready(())
    }

    /// A body that was cut short gets no last block and no checksum.
    fn has_whole_input(&self) -> bool {
        matches!(self.ending, Some(None | Some(Ok(_))))
    }

    fn frame(&mut self, mut blocks: Vec<u8>) -> Bytes {
        if !std::mem::replace(&mut self.has_header, true) {
            blocks.splice(..0, HEADER);
        }
        if self.in_flight.is_empty() && self.has_whole_input() {
            blocks.extend(self.crc.sum().to_le_bytes());
            blocks.extend(self.crc.amount().to_le_bytes());
        }
        blocks.into()
    }
}

impl Body for Compressor {
    fn poll_frame(&mut self, cx: &mut Context<'_>, _: usize) -> NextFrame {
        while self.ending.is_none()
            && self.in_flight.len() < CHUNKS_IN_FLIGHT
            && self.poll_submit(cx).is_ready()
        {}
        let Some(oldest) = self.in_flight.front_mut() else {
            return self.ending.as_mut().map_or(Poll::Pending, |ending| Poll::Ready(ending.take()));
        };
        Pin::new(oldest).poll(cx).map(|result| {
            self.in_flight.pop_front();
            Some(result.map(|blocks| Frame::data(self.frame(blocks))).map_err(|_| Failure::Compression))
        })
    }

    fn remaining(&self) -> Option<u64> {
        None
    }

    fn is_end_stream(&self) -> bool {
        false
    }
}
