//! A body as a gzip stream.

use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::Crc;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::body::Frame;
use qat_crypto::{Dispatcher, Operation};
use tokio::sync::Semaphore;
use tokio::task::{spawn_local, yield_now};
use tokio::time::{Sleep, sleep};

use super::response::Payload;
use crate::proxy::http::message::budget::{self, Hold, PIECE, SMALL_PIECE};
use crate::proxy::http::message::{Body, Failure, NextFrame};

/// The most that a device takes at once.
const CHUNK: usize = 64 * 1024;
/// Enough to hide a device's latency. The CPU has one at a time.
const CHUNKS_IN_FLIGHT: usize = 4;
/// Chunks are compressed apart, so short ones compress badly. Bytes wait this long for others to follow.
const GATHER: Duration = Duration::from_millis(2);
/// Deflate, no name, no time, Unix.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];

thread_local! {
    /// The bytes that a worker compresses between two looks at its sockets, for all responses together.
    static ALLOWANCE: Rc<Semaphore> = Rc::new(Semaphore::new(CHUNK));
}

pub(super) struct Compressor {
    source: Payload,
    dispatcher: Dispatcher,
    /// Read from the source, and not yet in a chunk.
    input: Bytes,
    chunk: Vec<u8>,
    /// Runs from the first wait with a part-filled chunk.
    gathering: Option<Pin<Box<Sleep>>>,
    in_flight: VecDeque<(LocalBoxFuture<'static, Option<Vec<u8>>>, Hold)>,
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

    /// Ready once another chunk, of up to `size`, is in flight.
    fn poll_submit(&mut self, cx: &mut Context<'_>, size: usize) -> Poll<()> {
        while self.ending.is_none() && self.chunk.len() < size {
            let room = size - self.chunk.len();
            if !self.input.is_empty() {
                let count = self.input.len().min(room);
                self.chunk.reserve_exact(if self.chunk.is_empty() && count < SMALL_PIECE {
                    count
                } else {
                    room
                });
                self.chunk.extend_from_slice(&self.input[..count]);
                self.input.advance(count);
                if self.input.is_empty() {
                    self.input = Bytes::new();
                }
                continue;
            }
            match self.source.get_mut().poll_frame(cx, room) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    self.input = frame.into_data().unwrap_or_default()
                }
                Poll::Ready(ending) => self.ending = Some(ending),
                Poll::Pending if self.chunk.is_empty() => return Poll::Pending,
                Poll::Pending => {
                    ready!(self.gathering.get_or_insert_with(|| Box::pin(sleep(GATHER))).as_mut().poll(cx));
                    break;
                }
            }
        }
        self.gathering = None;
        let (chunk, is_last) = (std::mem::take(&mut self.chunk), self.has_whole_input());
        let hold = Hold::of(chunk.capacity());
        // A short response does not queue behind long ones.
        let is_short = !self.has_header && self.in_flight.is_empty() && chunk.len() <= SMALL_PIECE;
        self.crc.update(&chunk);
        let blocks = if is_short {
            self.dispatcher.deflate(chunk, is_last).map(Result::ok).boxed_local()
        } else {
            spawn_local(in_turn(self.dispatcher.clone(), chunk, is_last)).map(|done| done.ok()?).boxed_local()
        };
        self.in_flight.push_back((blocks, hold));
        Poll::Ready(())
    }

    /// A body that was cut short gets no last block and no checksum.
    fn has_whole_input(&self) -> bool {
        matches!(self.ending, Some(None | Some(Ok(_))))
    }

    fn frame(&mut self, mut blocks: Vec<u8>) -> Frame<Bytes> {
        if !std::mem::replace(&mut self.has_header, true) {
            blocks.splice(..0, HEADER);
        }
        if self.in_flight.is_empty() && self.has_whole_input() {
            blocks.extend(self.crc.sum().to_le_bytes());
            blocks.extend(self.crc.amount().to_le_bytes());
        }
        // It has room for input that does not compress, and a slow client may keep it for long.
        Frame::data(Bytes::copy_from_slice(&blocks))
    }
}

/// A task of its own, so that the allowance comes back whether or not the client is reading.
async fn in_turn(dispatcher: Dispatcher, chunk: Vec<u8>, is_last: bool) -> Option<Vec<u8>> {
    let allowance = ALLOWANCE.with(Rc::clone);
    let turn = allowance.acquire_many(chunk.len() as u32).await;
    let blocks = dispatcher.deflate(chunk, is_last);
    yield_now().await;
    drop(turn);
    blocks.await.ok()
}

impl Body for Compressor {
    fn poll_frame(&mut self, cx: &mut Context<'_>, _: usize) -> NextFrame {
        let (size, most) = match budget::room() {
            PIECE if self.dispatcher.offloads_bulk(Operation::Deflate, CHUNK) => (CHUNK, CHUNKS_IN_FLIGHT),
            PIECE => (CHUNK, 1),
            less => (less, 1),
        };
        while self.ending.is_none() && self.in_flight.len() < most && self.poll_submit(cx, size).is_ready() {}
        let Some((oldest, _)) = self.in_flight.front_mut() else {
            return self.ending.as_mut().map_or(Poll::Pending, |ending| Poll::Ready(ending.take()));
        };
        let blocks = ready!(oldest.as_mut().poll(cx));
        self.in_flight.pop_front();
        Poll::Ready(Some(blocks.map(|blocks| self.frame(blocks)).ok_or(Failure::Compression)))
    }

    fn remaining(&self) -> Option<u64> {
        None
    }

    fn is_end_stream(&self) -> bool {
        false
    }

    fn held(&self) -> usize {
        self.source.get().held() + self.input.len() + self.chunk.capacity()
    }
}
