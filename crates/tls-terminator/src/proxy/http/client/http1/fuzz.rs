//! The fuzz target for an upstream's HTTP/1.1 response.

use std::io;
use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures_util::future::{Either, select};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;

use super::decode::{self, Asked};
use super::framing::{Framing, Piece};
use crate::fuzz_input::{Input, Playback, spin};
use crate::proxy::http::message::fields::MAX_RESPONSE_BYTES;
use crate::proxy::http::message::headers;

#[derive(Debug, Default, PartialEq)]
struct Decoded {
    head: Option<(StatusCode, HeaderMap)>,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
    is_persistent: bool,
    end: End,
}

#[derive(Debug, Default, PartialEq)]
enum End {
    #[default]
    Incomplete,
    Malformed,
    AtClose,
    /// After this many bytes.
    Complete(usize),
}

/// No split matters, a response ends at one exact byte, and hyper's client reads the same one.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let method = if input.pick(&[false, true]) { Method::HEAD } else { Method::GET };
    let (step, stretch, place) = (usize::from(input.byte()), input.byte(), input.number());
    let mut wire = input.0.to_vec();
    // One byte is repeated, so that short inputs reach the limits.
    if let (Some(&byte), 0xfe..) = (wire.get(place), stretch) {
        let count = if stretch == 0xff { MAX_RESPONSE_BYTES - 16 } else { 8192 };
        wire.splice(place..place, vec![byte; count]);
    }

    let whole = read(&method, &wire, usize::MAX);
    assert_eq!(read(&method, &wire, 1 + step + wire.len() / 512 * 32), whole);
    match whole.end {
        End::Complete(length) => {
            assert_eq!(read(&method, &wire[..length], usize::MAX), whole);
            assert_eq!(read(&method, &wire[..length - 1], usize::MAX).end, End::Incomplete);
        }
        End::AtClose => assert!(!whole.is_persistent),
        End::Incomplete | End::Malformed => return,
    }
    let (status, fields) = whole.head.unwrap();
    if method == Method::GET && !matches!(status.as_u16(), 101 | 204 | 304) {
        for stated in headers::list(&fields, &CONTENT_LENGTH) {
            assert_eq!(str::from_utf8(stated).unwrap().parse(), Ok(whole.body.len()));
        }
    }
    if let Some(theirs) = spin(read_by_hyper(method, &wire)) {
        assert_eq!((status, whole.body.into()), theirs);
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let responses = [
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok",
        "HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 200 Fine\r\nContent-Length: 2, 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nok\r\n0\r\nA: b\r\nTE: c\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\nA\r\n0123456789\r\n0\r\n\r\n",
        "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n\r\nok",
        "HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 304 Not Modified\r\nContent-Length: 05\r\n\r\n",
    ];
    for response in responses {
        assert!(spin(read_by_hyper(Method::GET, response.as_bytes())).is_some(), "the reference is mute");
    }
    let choices = [[0, 0, 0, 0, 0], [1, 2, 0, 0, 0], [0, 0, 0xff, 0, 13]];
    responses
        .iter()
        .flat_map(|response| choices.map(|first| [&first, response.as_bytes()].concat()))
        .collect()
}

fn read(method: &Method, wire: &[u8], step: usize) -> Decoded {
    let mut out = Decoded::default();
    out.end = read_into(&mut out, method, wire, step).unwrap_or(End::Malformed);
    out
}

fn read_into(out: &mut Decoded, method: &Method, wire: &[u8], step: usize) -> io::Result<End> {
    let (mut input, mut framing, mut received) = (BytesMut::new(), None, 0);
    for piece in wire.chunks(step) {
        input.extend_from_slice(piece);
        received += piece.len();
        if framing.is_none()
            && let Some(head) = decode::head(
                &mut input,
                Asked { is_head: method == Method::HEAD, keeps_spelling: true },
                &mut None,
                &drop,
            )?
        {
            out.head = Some((head.parts.status, head.parts.headers));
            (framing, out.is_persistent) = (Some(head.framing), head.is_persistent);
        }
        while let Some(framing) = &mut framing {
            match framing.next(&mut input)? {
                Piece::Frame(frame) => match frame.into_data() {
                    Ok(data) => out.body.extend_from_slice(&data),
                    Err(frame) => out.trailers = frame.into_trailers().ok(),
                },
                Piece::End => return Ok(End::Complete(received - input.len())),
                Piece::Incomplete => break,
            }
        }
        assert!(input.len() <= MAX_RESPONSE_BYTES, "it waits without bound");
    }
    Ok(if framing == Some(Framing::UntilClose) { End::AtClose } else { End::Incomplete })
}

/// `None` if hyper refuses it.
async fn read_by_hyper(method: Method, wire: &[u8]) -> Option<(StatusCode, Bytes)> {
    let socket = TokioIo::new(Playback::new(wire, usize::MAX));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
    let response =
        sender.send_request(Request::builder().method(method).body(Empty::<Bytes>::new()).unwrap());
    let exchange = pin!(async {
        let response = response.await.ok()?;
        Some((response.status(), response.into_body().collect().await.ok()?.to_bytes()))
    });
    let ended = select(exchange, connection).await;
    match ended {
        Either::Left((answer, _)) => answer,
        Either::Right((_, exchange)) => exchange.await,
    }
}
