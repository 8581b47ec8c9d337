//! Where a response's body ends (RFC 9112, sections 6 and 7), without I/O. A bare line feed may end a line.

use std::io;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use httparse::Status::{Complete, Partial};
use hyper::body::Frame;

use crate::proxy::http::message::fields::{self, MAX_RESPONSE_BYTES, malformed};
use crate::proxy::http::message::headers;
use crate::socket::consume;

pub(super) const MAX_FIELDS: usize = 256;
/// A chunk's size with its extensions. An unfinished line is read again whenever it grows.
const MAX_CHUNK_LINE: usize = 16 * 1024;
/// A shorter piece is copied, so that it does not keep a whole read buffer while the other side is slow.
const MIN_SHARED: usize = 8 * 1024;

/// What comes next. Every body ends in `Length(0)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    UntilClose,
    ChunkSize,
    /// So many bytes, and then a line's end.
    Chunk(u64),
    Trailers,
}

pub(super) enum Piece {
    Frame(Frame<Bytes>),
    End,
    Incomplete,
}

impl Framing {
    pub(super) fn remaining(self) -> Option<u64> {
        if let Self::Length(length) = self { Some(length) } else { None }
    }

    /// Takes the next piece of the body from `input`.
    pub(super) fn next(&mut self, input: &mut BytesMut) -> io::Result<Piece> {
        loop {
            let (length, next) = match self {
                Self::Length(0) => return Ok(Piece::End),
                _ if input.is_empty() => return Ok(Piece::Incomplete),
                Self::UntilClose => return Ok(take_data(input, input.len())),
                Self::Length(left) | Self::Chunk(left @ 1..) => {
                    let count = (*left).min(input.len() as u64);
                    *left -= count;
                    return Ok(take_data(input, count as usize));
                }
                Self::Chunk(0) => match input[..] {
                    [b'\r'] => return Ok(Piece::Incomplete),
                    [b'\r', b'\n', ..] => (2, Self::ChunkSize),
                    [b'\n', ..] => (1, Self::ChunkSize),
                    _ => return Err(malformed("a chunk longer than its size")),
                },
                Self::ChunkSize => match chunk_size(input)? {
                    None => return Ok(Piece::Incomplete),
                    Some((length, 0)) => (length, Self::Trailers),
                    Some((length, size)) => (length, Self::Chunk(size)),
                },
                Self::Trailers if input.starts_with(b"\r\n") => (2, Self::Length(0)),
                Self::Trailers => {
                    let Some(trailers) = take_trailers(input)? else { return Ok(Piece::Incomplete) };
                    *self = Self::Length(0);
                    return Ok(Piece::Frame(Frame::trailers(trailers)));
                }
            };
            consume(input, length);
            *self = next;
        }
    }
}

/// The length of the line, and the size that it gives.
fn chunk_size(input: &[u8]) -> io::Result<Option<(usize, u64)>> {
    let invalid = || malformed("an invalid chunk size");
    let Some(end) = input.iter().take(MAX_CHUNK_LINE).position(|byte| *byte == b'\n') else {
        return if input.len() < MAX_CHUNK_LINE && input[0].is_ascii_hexdigit() {
            Ok(None)
        } else {
            Err(invalid())
        };
    };
    let line = &input[..end];
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let (digits, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let after_blanks = rest.iter().find(|byte| !b" \t".contains(byte));
    if after_blanks.is_some_and(|byte| *byte != b';') || rest.contains(&b'\r') {
        return Err(invalid());
    }
    let size = str::from_utf8(digits).ok().and_then(|digits| u64::from_str_radix(digits, 16).ok());
    Ok(Some((end + 1, size.ok_or_else(invalid)?)))
}

fn take_data(input: &mut BytesMut, count: usize) -> Piece {
    let data = if count < MIN_SHARED {
        let copy = Bytes::copy_from_slice(&input[..count]);
        consume(input, count);
        copy
    } else if count == input.len() {
        std::mem::take(input).freeze()
    } else {
        input.split_to(count).freeze()
    };
    Piece::Frame(Frame::data(data))
}

fn take_trailers(input: &mut BytesMut) -> io::Result<Option<HeaderMap>> {
    let mut room = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let (length, parsed) = match httparse::parse_headers(input, &mut room).map_err(malformed)? {
        Complete(parsed) => parsed,
        Partial => return within_limit(input.len()).map(|_| None),
    };
    let text = &input[..within_limit(length)?];
    let mut trailers = HeaderMap::new();
    fields::read(text, parsed, &mut trailers)?;
    headers::strip(&mut trailers, |name| name == "content-length");
    consume(input, length);
    Ok(Some(trailers))
}

pub(super) fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_RESPONSE_BYTES { Err(malformed("headers that are too large")) } else { Ok(length) }
}
