//! A request's bytes. The `http` crate's types hold no line break, so nothing here needs escaping.

use std::fmt::Write;
use std::io;

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, request};
use hyper::body::Frame;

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
        for text in [request.method.as_str(), " ", request.uri.path(), query[0], query[1], " HTTP/1.1\r\n"] {
            out.extend_from_slice(text.as_bytes());
        }
        let stated_length = push_fields(&request.headers, out);
        let expects_body = || matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
        let _ = match length {
            None => out.write_str("transfer-encoding: chunked\r\n"),
            Some(0) if !stated_length && !expects_body() => Ok(()),
            Some(length) => write!(out, "content-length: {length}\r\n"),
        };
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
                    push_fields(trailers, out);
                }
                out.extend_from_slice(b"\r\n");
                Ok(true)
            }
        }
    }
}

/// All but `Content-Length`. True if that was among them.
fn push_fields(fields: &HeaderMap, out: &mut BytesMut) -> bool {
    let mut has_length = false;
    for (name, value) in fields {
        if name == CONTENT_LENGTH {
            has_length = true;
            continue;
        }
        out.extend_from_slice(name.as_ref());
        out.extend_from_slice(b": ");
        out.extend_from_slice(value.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
    has_length
}
