//! A request's bytes.

use std::fmt::Write;
use std::io;

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, request};
use hyper::body::Frame;

use crate::proxy::http::message::{Target, fields};

/// Fits most heads.
const HEAD_ROOM: usize = 512;

/// It writes the framing header itself, so that always agrees with the body.
pub(super) struct Encoder {
    /// `None` for a chunked body.
    remaining: Option<u64>,
}

impl Encoder {
    pub(super) fn begin(request: &request::Parts, length: Option<u64>, out: &mut BytesMut) -> Self {
        out.reserve(HEAD_ROOM);
        let query = request.uri.query().map_or(["", ""], |query| ["?", query]);
        let usual = [request.uri.path(), query[0], query[1]].map(str::as_bytes);
        let [path, mark, query] = Target::as_sent(request).map_or(usual, |target| [target, b"", b""]);
        for text in [request.method.as_str().as_bytes(), b" ", path, mark, query, b" HTTP/1.1\r\n"] {
            out.extend_from_slice(text);
        }
        let spelling = request.extensions.get();
        let stated_length = fields::write(&request.headers, spelling, out);
        let expects_body = || matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
        match length {
            None => fields::write_one(&TRANSFER_ENCODING, "chunked", spelling, out),
            Some(0) if !stated_length && !expects_body() => {}
            Some(length) => {
                fields::write_one(&CONTENT_LENGTH, itoa::Buffer::new().format(length), spelling, out)
            }
        }
        out.extend_from_slice(b"\r\n");
        Self { remaining: length }
    }

    /// True once the body is complete. `None` is its end.
    pub(super) fn push(&mut self, frame: Option<Frame<Bytes>>, out: &mut BytesMut) -> io::Result<bool> {
        let wrong_length = || io::Error::other("the request's body is not of its stated length");
        match (frame.as_ref().and_then(Frame::data_ref), &mut self.remaining) {
            (Some(data), Some(remaining)) => {
                *remaining = remaining.checked_sub(data.len() as u64).ok_or_else(wrong_length)?;
                out.extend_from_slice(data);
                Ok(*remaining == 0)
            }
            (None, Some(remaining)) => (*remaining == 0).then_some(true).ok_or_else(wrong_length),
            (Some(data), None) => {
                // An empty chunk would end the body.
                if !data.is_empty() {
                    out.reserve(data.len() + "ffffffff\r\n\r\n".len());
                    let _ = write!(out, "{:x}\r\n", data.len());
                    out.extend_from_slice(data);
                    out.extend_from_slice(b"\r\n");
                }
                Ok(false)
            }
            (None, None) => {
                out.extend_from_slice(b"0\r\n");
                if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
                    fields::write(trailers, None, out);
                }
                out.extend_from_slice(b"\r\n");
                Ok(true)
            }
        }
    }
}
