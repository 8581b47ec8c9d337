//! A response's head, and how its body is framed (RFC 9112, section 6.3), without I/O. httparse reads the text.

use std::io;
use std::mem::MaybeUninit;

use bytes::BytesMut;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Response, StatusCode, response};
use httparse::Status::{Complete, Partial};
use hyper::ext::ReasonPhrase;

use super::framing::{Framing, MAX_FIELDS, within_limit};
use crate::proxy::http::message::fields::{self, malformed};
use crate::proxy::http::message::headers::{self, stated_length};
use crate::proxy::http::message::{Interim, Spelling};
use crate::socket::consume;

pub(super) struct Head {
    pub(super) parts: response::Parts,
    pub(super) framing: Framing,
    pub(super) is_persistent: bool,
}

/// What a request says about its response.
#[derive(Clone, Copy, Default)]
pub(super) struct Asked {
    pub(super) is_head: bool,
    pub(super) keeps_spelling: bool,
}

/// Takes the final head from `input`, once it is all there. Any 1xx but 101 goes to `interim`.
pub(super) fn head(
    input: &mut BytesMut,
    asked: Asked,
    spare: &mut Option<&mut HeaderMap>,
    interim: Interim<'_>,
) -> io::Result<Option<Head>> {
    while is_ready_to_parse(input) {
        let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let mut parser = httparse::ParserConfig::default();
        parser.allow_multiple_spaces_in_response_status_delimiters(true);
        let length = match parser.parse_response_with_uninit_headers(&mut parsed, input, &mut room) {
            Ok(Complete(length)) => within_limit(length)?,
            Ok(Partial) => return within_limit(input.len()).map(|_| None),
            Err(httparse::Error::HeaderValue) if fields::mask_controls(input) => continue,
            Err(httparse::Error::Status) if mask_reason(input) => continue,
            Err(error) => return Err(malformed(error)),
        };
        let (mut parts, ()) = Response::new(()).into_parts();
        let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(malformed)?;
        let is_interim = status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS;
        parts.status = status;
        parts.headers = spare.take_if(|_| !is_interim).map(std::mem::take).unwrap_or_default();
        parts.headers.clear();
        fields::read(&input[..length], parsed.headers, &mut parts.headers)?;
        if asked.keeps_spelling {
            parts.extensions.insert(Spelling::of(&input[..length]));
        }
        if let Some(reason) = parsed.reason.filter(|reason| Some(*reason) != status.canonical_reason()) {
            parts.extensions.insert(ReasonPhrase::try_from(reason.as_bytes()).map_err(malformed)?);
        }
        let is_http11 = parsed.version == Some(1);
        consume(input, length);
        if !is_interim {
            return frame(parts, is_http11, asked.is_head).map(Some);
        }
        interim(parts);
    }
    Ok(None)
}

/// Drops empty lines, and takes a later version for 1.1. False until the version has come.
fn is_ready_to_parse(input: &mut BytesMut) -> bool {
    let blank = input.iter().take_while(|byte| b"\r\n".contains(byte)).count();
    consume(input, blank);
    if let [b'H', b'T', b'T', b'P', b'/', version @ ..] = &mut input[..]
        && matches!(version, [b'1', b'.', b'2'..=b'9', ..] | [b'2', b'.', b'0', ..])
    {
        version[..3].copy_from_slice(b"1.1");
    }
    input.len() >= "HTTP/1.1".len()
}

/// True if the status line had a control character.
fn mask_reason(input: &mut [u8]) -> bool {
    let line = input.iter_mut().take_while(|byte| !b"\r\n".contains(byte));
    let mut has_masked = false;
    for byte in line.filter(|byte| byte.is_ascii_control()) {
        (*byte, has_masked) = (b'?', true);
    }
    has_masked
}

fn frame(mut parts: response::Parts, is_http11: bool, is_head: bool) -> io::Result<Head> {
    let fields = &mut parts.headers;
    let mut is_persistent = !headers::lists(fields, &CONNECTION, "close")
        && (is_http11 || headers::lists(fields, &CONNECTION, "keep-alive"));
    let is_chunked = fields.contains_key(TRANSFER_ENCODING);
    if is_chunked && headers::has_unknown_coding(fields) {
        return Err(malformed("a transfer coding that we cannot undo"));
    }
    // With both, or in HTTP/1.0, what follows may be meant as part of this response.
    is_persistent &= !(is_chunked && (fields.remove(CONTENT_LENGTH).is_some() || !is_http11));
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::proxy::http::client::http1::framing::Piece;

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
                found = head(&mut input, Asked::default(), &mut None, &drop)?;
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
                "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
                false,
            ),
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
            "1;a\rb\r\n",
            "-1\r\n",
            "1\rx\r\n",
            "1\r\nxy\r\n",
            "10000000000000000\r\n",
            "0\r\nbad\r\n\r\n",
        ];
        let endless = ["HTTP/1.1 200 OK\r\nA: ", &format!("{CHUNKED}1;"), &format!("{CHUNKED}0\r\nA: ")];
        let responses = (fields.iter().map(|field| format!("HTTP/1.1 200 OK\r\n{field}\r\n\r\n")))
            .chain(chunks.map(|chunk| format!("{CHUNKED}{chunk}")))
            .chain(endless.map(|start| format!("{start}{}", "a".repeat(70_000))));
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
