//! A response's head and the framing of its body (RFC 9112, section 6.3), without I/O. httparse reads the text.

use std::io;
use std::mem::MaybeUninit;

use bytes::{Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, response};
use httparse::Status::{Complete, Partial};
use hyper::body::Frame;
use hyper::ext::ReasonPhrase;

use crate::proxy::http::client::limits::RESPONSE_HEADER_BYTES;
use crate::proxy::http::message::headers;
use crate::socket::consume;

const MAX_FIELDS: usize = 256;
/// A shorter piece is copied, so that it does not keep a whole read buffer while the client is slow.
const MIN_SHARED: usize = 8 * 1024;

pub(super) struct Head {
    pub(super) parts: response::Parts,
    pub(super) framing: Framing,
    pub(super) is_persistent: bool,
}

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

/// Takes the final head from `input`, once it is all there, passing over any 1xx but 101.
pub(super) fn head(
    input: &mut BytesMut,
    is_head: bool,
    spare: &mut Option<&mut HeaderMap>,
) -> io::Result<Option<Head>> {
    while !input.is_empty() {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let parser = httparse::ParserConfig::default();
        let length = match parser.parse_response_with_uninit_headers(&mut parsed, input, &mut fields) {
            Ok(Complete(length)) => within_limit(length)?,
            Ok(Partial) => return within_limit(input.len()).map(|_| None),
            Err(error) => return Err(malformed(error)),
        };
        let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(malformed)?;
        if status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS {
            consume(input, length);
            continue;
        }
        let (mut parts, ()) = Response::new(()).into_parts();
        parts.status = status;
        parts.headers = spare.take().map(std::mem::take).unwrap_or_default();
        parts.headers.clear();
        copy_fields(&input[..length], parsed.headers, &mut parts.headers)?;
        if let Some(reason) = parsed.reason.filter(|reason| Some(*reason) != status.canonical_reason()) {
            parts.extensions.insert(ReasonPhrase::try_from(reason.as_bytes()).map_err(malformed)?);
        }
        let is_http11 = parsed.version == Some(1);
        consume(input, length);
        return frame(parts, is_http11, is_head).map(Some);
    }
    Ok(None)
}

fn frame(mut parts: response::Parts, is_http11: bool, is_head: bool) -> io::Result<Head> {
    let fields = &mut parts.headers;
    let mut is_persistent = !headers::lists(fields, &CONNECTION, "close")
        && (is_http11 || headers::lists(fields, &CONNECTION, "keep-alive"));
    let is_chunked = fields.contains_key(TRANSFER_ENCODING);
    if is_chunked && (!is_http11 || headers::has_unknown_coding(fields)) {
        return Err(malformed("a transfer coding that we cannot undo"));
    }
    // With both, what follows may be meant as part of this response.
    is_persistent &= !(is_chunked && fields.remove(CONTENT_LENGTH).is_some());
    let framing = match parts.status.as_u16() {
        101 | 204 => {
            // A body that it should not have sent would be read as the next response.
            is_persistent &= !is_chunked && matches!(stated_length(fields), Ok(None | Some(0)));
            Framing::Length(0)
        }
        status if is_head || status == 304 => {
            let length = stated_length(fields)?;
            headers::restate_length(fields, length);
            Framing::Length(0)
        }
        _ if is_chunked => Framing::ChunkSize,
        _ => stated_length(fields)?.map_or(Framing::UntilClose, Framing::Length),
    };
    is_persistent &= framing != Framing::UntilClose && parts.status != StatusCode::SWITCHING_PROTOCOLS;
    Ok(Head { parts, framing, is_persistent })
}

fn stated_length(fields: &HeaderMap) -> io::Result<Option<u64>> {
    let lines = fields.get_all(CONTENT_LENGTH).into_iter();
    let mut lengths = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(|text| {
        let text = str::from_utf8(text.trim_ascii()).ok().filter(|text| !text.starts_with('+'))?;
        text.parse().ok().filter(|length| i64::try_from(*length).is_ok())
    });
    match lengths.next() {
        None => Ok(None),
        Some(first @ Some(_)) if lengths.all(|other| other == first) => Ok(first),
        Some(_) => Err(malformed("an invalid Content-Length")),
    }
}

impl Framing {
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
                    _ => return Err(malformed("a chunk longer than its size")),
                },
                Self::ChunkSize => match httparse::parse_chunk_size(input) {
                    Ok(Partial) => return within_limit(input.len()).map(|_| Piece::Incomplete),
                    Ok(Complete((length, size)))
                        if input[0].is_ascii_hexdigit() && !input[..length - 1].contains(&b'\n') =>
                    {
                        (within_limit(length)?, if size == 0 { Self::Trailers } else { Self::Chunk(size) })
                    }
                    _ => return Err(malformed("an invalid chunk size")),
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
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let Complete((length, fields)) = httparse::parse_headers(input, &mut fields).map_err(malformed)? else {
        return within_limit(input.len()).map(|_| None);
    };
    let mut trailers = HeaderMap::new();
    copy_fields(&input[..within_limit(length)?], fields, &mut trailers)?;
    headers::strip(&mut trailers, |name| name == "content-length");
    consume(input, length);
    Ok(Some(trailers))
}

/// `fields` were parsed from `text`, and their values share one copy of it.
fn copy_fields(text: &[u8], fields: &[httparse::Header<'_>], out: &mut HeaderMap) -> io::Result<()> {
    let copy = Bytes::copy_from_slice(text);
    out.reserve(fields.len());
    for field in fields {
        let start = field.value.first().and_then(|first| text.element_offset(first)).unwrap_or_default();
        let value = HeaderValue::from_maybe_shared(copy.slice(start..start + field.value.len()));
        out.append(
            HeaderName::from_bytes(field.name.as_bytes()).map_err(malformed)?,
            value.map_err(malformed)?,
        );
    }
    Ok(())
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > RESPONSE_HEADER_BYTES as usize {
        Err(malformed("headers that are too large"))
    } else {
        Ok(length)
    }
}

fn malformed(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its response is malformed: {cause}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

    #[derive(Debug, Default, PartialEq)]
    struct Decoded {
        body: Vec<u8>,
        trailers: usize,
        is_complete: bool,
        is_reusable: bool,
    }

    fn decode(bytes: &[u8], read_size: usize) -> io::Result<Decoded> {
        let (mut input, mut found, mut out) = (BytesMut::new(), None, Decoded::default());
        for read in bytes.chunks(read_size) {
            input.extend_from_slice(read);
            if found.is_none() {
                found = head(&mut input, false, &mut None)?;
            }
            let Some(head) = &mut found else { continue };
            while let Piece::Frame(frame) = head.framing.next(&mut input)? {
                out.body.extend(frame.data_ref().into_iter().flatten());
                out.trailers += frame.trailers_ref().map_or(0, HeaderMap::len);
            }
            out.is_complete = head.framing == Framing::Length(0);
            out.is_reusable = out.is_complete && head.is_persistent && input.is_empty();
        }
        Ok(out)
    }

    #[test]
    fn only_a_plainly_framed_response_leaves_the_connection_reusable() {
        for (response, is_reusable) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nEmpty:\r\n\r\nok", true),
            ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200\r\nContent-Length: 2, 2\r\n\r\nok", true),
            ("HTTP/1.0 200 OK\r\nContent-Length: 2\r\nConnection: Keep-Alive\r\n\r\nok", true),
            ("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", false),
            ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: x, close\r\n\r\nok", false),
            ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\n\r\n", false),
            ("HTTP/1.1 200 OK\r\n\r\nok", false),
            (
                "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
                false,
            ),
        ] {
            let decoded = decode(response.as_bytes(), 1).unwrap();
            assert_eq!((&decoded.body[..], decoded.is_reusable), (&b"ok"[..], is_reusable), "{response}");
        }
    }

    #[test]
    fn a_response_that_has_no_body_is_checked_for_its_length_too() {
        let decoded = |status, length| {
            decode(format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n").as_bytes(), 64)
                .ok()
                .map(|decoded| decoded.is_reusable)
        };
        assert_eq!([decoded(204, "0"), decoded(204, "5")], [Some(true), Some(false)]);
        assert_eq!([decoded(304, "5, 5"), decoded(304, "x")], [Some(true), None]);
    }

    #[test]
    fn doubtful_framing_is_an_error() {
        let fields = [
            "Content-Length: +2",
            "Content-Length:",
            "Content-Length: 1, 2",
            "Content-Length: 18446744073709551615",
            "Transfer-Encoding: gzip",
            "Transfer-Encoding: chunked, chunked",
            "A: b\r\n folded",
            "Content-Length : 2",
        ];
        let chunks = [
            "\r\n\r\n",
            "x\r\n",
            "1;a\nb\r\n",
            "-1\r\n",
            "1\nx\r\n",
            "1\r\nxy\r\n",
            "10000000000000000\r\n",
            "0\r\nbad\r\n\r\n",
        ];
        let endless = ["HTTP/1.1 200 OK\r\nA: ", &format!("{CHUNKED}1;"), &format!("{CHUNKED}0\r\nA: ")];
        let responses = (fields.iter().map(|field| format!("HTTP/1.1 200 OK\r\n{field}\r\n\r\n")))
            .chain(chunks.map(|chunk| format!("{CHUNKED}{chunk}")))
            .chain(endless.map(|start| format!("{start}{}", "a".repeat(70_000))))
            .chain([CHUNKED.replace("1.1", "1.0")]);
        for response in responses {
            assert!(decode(response.as_bytes(), 4096).is_err(), "{response:.80}");
        }
    }

    #[test]
    fn an_overlong_line_is_refused_even_if_it_comes_in_one_read() {
        let long = "a".repeat(70_000);
        for response in [
            format!("HTTP/1.1 200 OK\r\nA: {long}\r\n\r\n"),
            format!("{CHUNKED}1;{long}\r\n"),
            format!("{CHUNKED}0\r\nA: {long}\r\n\r\n"),
        ] {
            assert!(decode(response.as_bytes(), usize::MAX).is_err(), "{response:.80}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn chunks_survive_any_split_and_no_cut_looks_complete(
            sizes in prop::collection::vec(prop_oneof![1..20_usize, 8000..9000_usize], 0..5),
            trailers in 0..3_usize,
            read_size in prop_oneof![1..40_usize, 1000..30_000_usize],
            damage: (prop::sample::Index, u8),
        ) {
            let chunks = sizes.iter().map(|size| "0\r\n\r\n".chars().cycle().take(*size).collect::<String>());
            let framed: String = chunks.clone().map(|chunk| format!("{:X};a=b\r\n{chunk}\r\n", chunk.len())).collect();
            let mut response = format!("{CHUNKED}{framed}0\r\n{}\r\n", "A: b\r\n".repeat(trailers)).into_bytes();
            let body = chunks.collect::<String>().into_bytes();
            prop_assert_eq!(decode(&response, read_size)?, Decoded { body, trailers, is_complete: true, is_reusable: true });
            let place = damage.0.index(response.len());
            prop_assert!(!decode(&response[..place], read_size)?.is_complete);
            response[place] = damage.1;
            let _no_panic = decode(&response, read_size);
        }
    }
}
