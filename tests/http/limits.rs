//! Bad framing, and input past a limit.

use std::io::{self, Read, Write};
use std::time::Duration;

use test_support::{Upstream, eventually, http_response};

use crate::frames::{END_HEADERS, END_STREAM, GOAWAY, HEADERS, Http2, OK, RST_STREAM};
use crate::rig::{Gate, Recorder, Rig, VERSIONS, after_head, hear_out};

pub(crate) fn silent() -> Upstream {
    Upstream::with(|mut stream| hear_out(&mut stream))
}

#[test]
fn ambiguous_requests_are_refused() {
    let recorder = Recorder::new();
    let rig = Rig::to(&recorder.upstream, "");
    for (rest, status) in [
        ("Host: a\nContent-Length: 1\nContent-Length: 2\n\nab", 400),
        ("Host: a\nContent-Length: +1\n\na", 400),
        ("Host: a\nTransfer-Encoding: chunked, gzip\n\n0\n\n", 400),
        ("Host: a\nTransfer-Encoding: gzip, chunked\n\n0\n\n", 501),
        ("Host: a\nTransfer-Encoding: chunked\nTransfer-Encoding: chunked\n\n0\n\n", 501),
        ("Host: a\nTransfer-Encoding : chunked\n\n0\n\n", 400),
        ("Host: a\nX: folded\n Transfer-Encoding: chunked\n\n", 400),
        ("Host: a\nTransfer-Encoding: chunked\n\nzz\n\n", 400),
        ("Host: a\nHost: b\n\n", 400),
        ("Host: a@b\n\n", 400),
        ("\n", 400),
    ] {
        assert_eq!(rig.connect().ask(&format!("POST / HTTP/1.1\n{rest}")).status, status, "{rest}");
    }
    assert_eq!(rig.connect().ask("CONNECT a.test:443 HTTP/1.1\nHost: a.test\n\n").status, 405);
    assert_eq!(recorder.count(), 0);
}

#[test]
fn a_length_beside_chunking_is_dropped_and_ends_the_connection() {
    let recorder = Recorder::new();
    let rig = Rig::to(&recorder.upstream, "");
    let mut client = rig.connect();
    let framing = "Content-Length: 3\nTransfer-Encoding: chunked\n\n2;x=y\nab\n0\n\n";
    client.ask(&format!("POST / HTTP/1.1\nHost: a\n{framing}GET /next HTTP/1.1\nHost: a\n\n"));
    assert!(client.is_closed());
    let request = recorder.last();
    assert_eq!(
        (recorder.count(), request.header("content-length"), &request.body[..]),
        (1, None, &b"ab"[..])
    );
}

#[test]
fn a_length_is_restated_however_it_came() {
    let recorder = Recorder::answering(|_| b"HTTP/1.1 200 OK\r\ncontent-length: 2, 2\r\n\r\nok".to_vec());
    let rig = Rig::to(&recorder.upstream, "");
    for framing in ["Content-Length: 002\nContent-Length: 2", "Content-Length: 2\nConnection: content-length"]
    {
        assert_eq!(rig.connect().ask(&format!("POST / HTTP/1.1\nHost: a\n{framing}\n\nab")).text(), "ok");
        assert_eq!(recorder.last().header("content-length"), Some("2"));
    }
}

#[test]
fn too_many_or_too_large_headers_get_431() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, "max_header_size = 2048\nmax_header_count = 10");
    let fields =
        |count, size| (0..count).map(|n| format!("-Hx-{n}: {}", "x".repeat(size))).collect::<Vec<_>>();
    for version in VERSIONS {
        for (fields, status) in [(fields(5, 100), "200"), (fields(11, 1), "431"), (fields(1, 2100), "431")] {
            let arguments: Vec<_> = fields.iter().map(String::as_str).chain([version]).collect();
            assert_eq!(rig.curl_status("/", &arguments), status, "{version} {}", fields.len());
        }
    }
}

#[test]
fn a_body_over_the_limit_gets_413_with_or_without_a_length() {
    let recorder = Recorder::new();
    let rig = Rig::route(&recorder.upstream, "max_body_size = 1000");
    for (size, status) in [(1001, "413"), (2_000_000, "413"), (1000, "200")] {
        assert_eq!(recorder.count(), 0);
        let file = rig.files.write("body", vec![0; size]);
        for version in VERSIONS {
            for framing in ["Expect:", "Transfer-Encoding: chunked"] {
                assert_eq!(
                    rig.curl_status("/", &[version, "-H", framing, "-T", &file]),
                    status,
                    "{version} {size}"
                );
            }
        }
    }
}

#[test]
fn headers_that_never_end_time_out() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, "header_timeout = '2s'\nkeep_alive_timeout = '1h'");
    let (mut silent, mut slow, mut http2) = (rig.connect(), rig.connect(), Http2::connect(&rig));
    http2.request(1, "GET", END_STREAM).unwrap();
    assert_eq!(slow.get("/", "").status, 200);
    assert_eq!(slow.ask("GET / HTTP/1.1\nHost").status, 408);
    assert!(silent.is_closed() && slow.is_closed() && http2.ends());
}

#[test]
fn an_idle_connection_is_closed_in_good_order() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, "keep_alive_timeout = '200ms'");
    let mut client = rig.connect();
    client.get("/", "");
    assert!(client.is_closed());
    assert_eq!(Http2::connect(&rig).until(GOAWAY).unwrap().payload[4..], [0; 4]);
}

#[test]
fn a_body_that_stops_coming_gets_408() {
    let upstream = silent();
    let rig = Rig::to(&upstream, "body_timeout = '200ms'");
    assert_eq!(rig.connect().ask("POST / HTTP/1.1\nHost: a\nContent-Length: 2\n\na").status, 408);
}

#[test]
fn a_client_that_takes_none_of_a_response_is_dropped() {
    let upstream = after_head(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        io::copy(&mut io::repeat(0).take(1 << 30), stream.get_mut()).map(drop)
    });
    let rig = Rig::to(&upstream, "body_timeout = '200ms'");
    let (mut http1, mut http2) = (rig.connect(), Http2::connect(&rig));
    http1.send("GET / HTTP/1.1\nHost: a\n\n");
    // It reads, but never opens its window.
    http2.request(1, "GET", END_HEADERS | END_STREAM).unwrap();
    assert!(http2.until(HEADERS).unwrap().payload.starts_with(OK));
    assert!(http2.ends());
    rig.terminator.wait_for_metric("http_requests_total", &[], 2.0);
    rig.terminator.wait_for_metric("open_connections", &[], 0.0);
}

#[test]
fn a_paused_stream_does_not_end_the_others() {
    let upstream = Upstream::http_with(|request| {
        if request.method == "DELETE" {
            std::thread::sleep(Duration::from_millis(1500));
        }
        http_response(200, &[], &vec![0; 1_000_000])
    });
    let rig = Rig::to(&upstream, "body_timeout = '500ms'");
    let mut client = Http2::connect(&rig);
    client.request(1, "DELETE", END_HEADERS | END_STREAM).unwrap();
    client.request(3, "GET", END_HEADERS | END_STREAM).unwrap();
    let answers = [(); 2].map(|()| client.until(HEADERS).unwrap());
    assert!(answers.iter().any(|answer| answer.stream == 1 && answer.payload.starts_with(OK)), "{answers:?}");
}

#[test]
fn a_stream_past_the_limit_is_refused() {
    let upstream = silent();
    let rig = Rig::to(&upstream, "max_streams = 2");
    let mut client = Http2::connect(&rig);
    for stream in [1, 3, 5] {
        client.request(stream, "GET", END_HEADERS | END_STREAM).unwrap();
    }
    let refusal = client.until(RST_STREAM).unwrap();
    assert_eq!((refusal.stream, &refusal.payload[..]), (5, &[0, 0, 0, 7][..]));
}

#[test]
fn a_client_that_keeps_resetting_streams_is_sent_away() {
    let upstream = silent();
    let rig = Rig::to(&upstream, "max_stream_resets = 3");
    let mut client = Http2::connect(&rig);
    for count in 1..=4 {
        let stream = 2 * count as u32 - 1;
        client.request(stream, "GET", END_HEADERS | END_STREAM).unwrap();
        eventually("the request to arrive", || upstream.accepted() == count);
        client.send(RST_STREAM, 0, stream, &[0, 0, 0, 8]).unwrap();
    }
    rig.terminator.wait_for_metric("http_requests_total", &[("status", "499")], 4.0);
    let _ = client.request(9, "GET", END_HEADERS | END_STREAM);
    client.until(GOAWAY).unwrap();
    assert!(client.ends());
}

#[test]
fn cancelling_answered_streams_is_no_offence() {
    let upstream = crate::bodies::two_part_stream(Gate::default());
    let rig = Rig::to(&upstream, "max_stream_resets = 3");
    let mut client = Http2::connect(&rig);
    for stream in (1..20).step_by(2) {
        client.request(stream, "GET", END_HEADERS | END_STREAM).unwrap();
        assert_eq!(client.until(HEADERS).unwrap().stream, stream);
        client.send(RST_STREAM, 0, stream, &[0, 0, 0, 8]).unwrap();
    }
}
