//! Bodies stream, with back-pressure, and one that is cut short never looks whole.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use test_support::{PATIENCE, Process, Request, Upstream, eventually, http_response, run};

use crate::frames::{self, DATA, END_HEADERS, END_STREAM, HEADERS, Http2, OK, RST_STREAM};
use crate::rig::{Gate, PLAIN, Recorder, Rig, VERSIONS, after_head, assert_cut_short, hear_out};

pub(crate) const CHUNKED: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ntransfer-encoding: chunked\r\n\r\n";

/// Sends `first`, and once the gate is open, `second` and the end.
pub(crate) fn two_part_stream(gate: Gate) -> Upstream {
    after_head(move |_, stream| {
        write!(stream.get_mut(), "{CHUNKED}5\r\nfirst\r\n")?;
        gate.wait();
        stream.get_mut().write_all(b"6\r\nsecond\r\n0\r\n\r\n")
    })
}

#[test]
fn an_event_arrives_before_the_next_is_sent() {
    let (gate, upstream_gate) = Gate::pair();
    let upstream = two_part_stream(upstream_gate);
    let rig = Rig::to(&upstream, "");
    let (mut http1, mut http2) = (rig.connect(), Http2::connect(&rig));
    http1.send("GET / HTTP/1.1\nHost: localhost\n\n").head().unwrap();
    http2.request(1, "GET", END_HEADERS | END_STREAM).unwrap();
    assert_eq!(http1.chunk().unwrap(), b"first");
    assert_eq!(http2.until(DATA).unwrap().payload, b"first");
    gate.open();
    assert_eq!(http1.chunk().unwrap(), b"second");
    assert_eq!(http2.until(DATA).unwrap().payload, b"second");
}

/// `UPLOAD_BYTES` sets the size.
#[test]
fn a_large_upload_takes_constant_memory() {
    let size: u64 = std::env::var("UPLOAD_BYTES").map_or(200_000_000, |size| size.parse().unwrap());
    let upstream = after_head(move |_, stream| {
        let count = io::copy(&mut stream.take(size), &mut io::sink())?;
        stream.get_mut().write_all(&http_response(200, &[], count.to_string().as_bytes()))
    });
    let rig = Rig::to(&upstream, "");
    let sparse = rig.files.path("zeros");
    std::fs::File::create(&sparse).unwrap().set_len(size).unwrap();
    let before = rig.terminator.status_kib("VmHWM");
    for version in VERSIONS {
        // Not `run`, whose patience is too short for the largest sizes.
        let output = rig.curl("/", &[version, "-T", &sparse, "--speed-time", "60"]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), size.to_string(), "{output:?}");
    }
    let growth = rig.terminator.status_kib("VmHWM") - before;
    println!("peak memory grew by {growth} KiB");
    assert!(growth < 40_000, "{growth} KiB");
}

#[test]
fn a_client_that_reads_nothing_stops_the_upstream() {
    let (blocked, upstream_blocked) = Gate::pair();
    let upstream = after_head(move |_, stream| {
        let stream = stream.get_mut();
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        stream.set_write_timeout(Some(Duration::from_secs(1)))?;
        // Far more than the kernel's buffers hold.
        let error = io::copy(&mut io::repeat(0).take(200_000_000), stream).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
        upstream_blocked.open();
        Ok(())
    });
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    client.send("GET / HTTP/1.1\nHost: localhost\n\n");
    blocked.wait();
}

#[test]
fn a_response_cut_short_is_an_error_in_every_version() {
    for cut in
        [format!("{CHUNKED}5\r\nfirst\r\n"), "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nfirst".to_owned()]
    {
        let upstream = after_head(move |_, stream| stream.get_mut().write_all(cut.as_bytes()));
        let rig = Rig::to(&upstream, &format!("{PLAIN}upstream = '{upstream}'"));
        for version in VERSIONS {
            assert_cut_short(&mut rig.curl("/", &[version]));
        }
        assert!(rig.connect().send("GET / HTTP/1.0\n\n").response().is_err());
        assert!(rig.connect_plain().send("GET / HTTP/1.0\n\n").response().is_err());
    }
}

#[test]
fn an_upstreams_reset_without_error_is_not_a_clean_end() {
    for version in VERSIONS {
        let (has_begun, awaits_beginning) = Gate::pair();
        let upstream = frames::server(move |server| {
            let stream = server.until(HEADERS)?.stream;
            server.send(HEADERS, END_HEADERS, stream, OK)?;
            server.send(DATA, 0, stream, b"first\n")?;
            awaits_beginning.wait();
            server.send(RST_STREAM, 0, stream, &[0; 4])
        });
        let rig = Rig::route(&upstream, "upstream_protocol = 'http2'");
        let mut curl = Process::spawn(&mut rig.curl("/", &[version, "--no-buffer"]));
        curl.wait_for_stdout("first");
        has_begun.open();
        assert!(matches!(curl.wait().code(), Some(18 | 56 | 92)), "{}", curl.log());
    }
}

#[test]
fn a_request_cut_short_is_an_error_at_the_upstream() {
    let (report, reports) = std::sync::mpsc::channel();
    let upstream = after_head(move |_, stream| {
        stream.read_exact(&mut [0; b"5\r\nfirst\r\n".len()])?;
        let _ = report.send(None);
        let mut rest = String::new();
        let _ = stream.read_to_string(&mut rest);
        let _ = report.send(Some(rest));
        Ok(())
    });
    let rig = Rig::to(&upstream, "");
    let next_report = || reports.recv_timeout(PATIENCE).unwrap();

    let mut client = rig.connect();
    client.send("POST / HTTP/1.1\nHost: localhost\nTransfer-Encoding: chunked\n\n5\nfirst\n");
    assert_eq!(next_report(), None);
    client.0.get_mut().close_write().unwrap();
    assert_eq!(next_report().as_deref(), Some(""), "no last chunk");

    let mut client = Http2::connect(&rig);
    client.request(1, "POST", END_HEADERS).unwrap();
    client.send(DATA, 0, 1, b"first").unwrap();
    assert_eq!(next_report(), None);
    client.send(RST_STREAM, 0, 1, &[0; 4]).unwrap();
    assert_eq!(next_report().as_deref(), Some(""), "no last chunk");
}

#[test]
fn a_client_that_leaves_frees_its_upstream_connection() {
    let closed = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&closed);
    let upstream = after_head(move |_, stream| {
        stream.get_mut().write_all(CHUNKED.as_bytes())?;
        hear_out(stream)?;
        count.fetch_add(1, Ordering::SeqCst);
        Ok(())
    });
    let rig = Rig::to(&upstream, "");
    rig.connect().send("GET / HTTP/1.1\nHost: localhost\n\n").head().unwrap();
    let mut client = Http2::connect(&rig);
    client.request(1, "GET", END_HEADERS | END_STREAM).unwrap();
    client.until(HEADERS).unwrap();
    client.send(RST_STREAM, 0, 1, &[0, 0, 0, 8]).unwrap();
    eventually("both to close", || closed.load(Ordering::SeqCst) == 2);
}

#[test]
fn a_client_that_leaves_frees_an_http2_upstream_that_takes_no_more_of_its_upload() {
    let ((is_full, fills), (is_closed, closes)) = (Gate::pair(), Gate::pair());
    let upstream = frames::server(move |server| {
        let stream = server.until(HEADERS)?.stream;
        server.send(HEADERS, END_HEADERS, stream, OK)?;
        let mut window = 65_535;
        while window > 0 {
            window -= server.until(DATA)?.payload.len();
        }
        fills.open();
        assert_eq!(server.until(RST_STREAM)?.stream, stream);
        closes.open();
        Ok(())
    });
    let rig = Rig::route(&upstream, "upstream_protocol = 'http2'");
    let mut client = Http2::connect(&rig);
    client.request(1, "POST", END_HEADERS).unwrap();
    client.until(HEADERS).unwrap();
    (0..20).for_each(|_| client.send(DATA, 0, 1, &[0; 16_384]).unwrap());
    is_full.wait();
    drop(client);
    is_closed.wait();
}

#[test]
fn a_client_that_half_closes_after_its_requests_gets_the_responses() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    client.send("GET / HTTP/1.1\nHost: a\n\nPOST / HTTP/1.1\nHost: a\nContent-Length: 1\n\nx");
    client.0.get_mut().close_write().unwrap();
    assert_eq!([(); 2].map(|()| client.response().unwrap().status), [200, 200]);
    assert!(client.is_closed());
}

#[test]
fn continue_is_sent_only_for_a_request_that_will_be_forwarded() {
    let recorder = Recorder::new();
    let rig = Rig::route(&recorder.upstream, "max_body_size = 10");
    let head = |length| {
        format!("POST / HTTP/1.1\nHost: localhost\nExpect: 100-continue\nContent-Length: {length}\n\n")
    };
    let mut client = rig.connect();
    assert_eq!(client.ask(&head(5)).status, 100);
    assert_eq!(client.ask("hello").status, 200);
    assert_eq!((recorder.last().header("expect"), &recorder.last().body[..]), (None, &b"hello"[..]));
    assert_eq!(client.ask(&head(11)).status, 413);
}

#[test]
fn http1_bodies_flow_both_ways_at_once_with_their_trailers() {
    let upstream = after_head(|_, stream| {
        let mut writer = stream.get_ref().try_clone()?;
        writer.write_all(
            b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ntrailer: x-sum, x-real-ip, x-user, cookie\r\n\r\n",
        )?;
        io::copy(stream, &mut writer).map(drop)
    });
    let rig = Rig::to(&upstream, "request_headers_remove = 'x-user'");
    let mut client = rig.connect();
    client.send("POST / HTTP/1.1\nHost: a\nTE: trailers\nTransfer-Encoding: chunked\n\n").head().unwrap();
    for word in ["one", "two"] {
        assert_eq!(client.send(&format!("3\n{word}\n")).chunk().unwrap(), word.as_bytes());
    }
    let mut rest = String::new();
    client
        .send("0\nX-Sum: 6\nX-Real-IP: 192.0.2.1\nX-User: admin\nCookie: a=1\n\n")
        .0
        .read_to_string(&mut rest)
        .unwrap();
    assert_eq!(rest, "0\r\nx-sum: 6\r\n\r\n");
}

#[test]
fn an_upload_goes_on_while_the_client_reads_nothing_of_the_response() {
    // More than the kernel's buffers hold.
    const SIZE: u64 = 40_000_000;
    let (uploaded, upstream_uploaded) = Gate::pair();
    let upstream = after_head(move |_, stream| {
        let mut writer = stream.get_ref().try_clone()?;
        writer.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        std::thread::spawn(move || io::copy(&mut io::repeat(0), &mut writer));
        assert_eq!(io::copy(&mut stream.take(SIZE), &mut io::sink())?, SIZE);
        upstream_uploaded.open();
        Ok(())
    });
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    client.send(&format!("POST / HTTP/1.1\nHost: a\nContent-Length: {SIZE}\n\n")).head().unwrap();
    io::copy(&mut io::repeat(0).take(SIZE), client.0.get_mut()).unwrap();
    client.0.get_mut().flush().unwrap();
    uploaded.wait();
}

#[test]
fn a_get_keeps_its_body_of_unknown_length() {
    let recorder = Recorder::new();
    let rig = Rig::to(&recorder.upstream, "");
    let mut client = Http2::connect(&rig);
    client.request(1, "GET", END_HEADERS).unwrap();
    client.send(DATA, END_STREAM, 1, b"query").unwrap();
    client.until(HEADERS).unwrap();
    assert_eq!(recorder.last().body, b"query");
}

#[test]
fn responses_without_a_body_keep_the_connection_in_step() {
    let upstream = Upstream::http_with(|request: &Request| match (&*request.method, &*request.target) {
        ("HEAD", _) => b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n".to_vec(),
        (_, "/204") => b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n".to_vec(),
        (_, "/304") => b"HTTP/1.1 304 Not Modified\r\ncontent-length: 7\r\n\r\n".to_vec(),
        _ => http_response(200, &[], b"ok"),
    });
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    for request in ["HEAD /", "GET /204", "GET /304", "GET /"] {
        client.send(&format!("{request} HTTP/1.1\nHost: localhost\n\n"));
    }
    assert_eq!(client.head().unwrap().header("content-length").as_deref(), Some("7"));
    assert_eq!([(); 3].map(|()| client.head().unwrap().status), [103, 204, 304]);
    assert_eq!(client.response().unwrap().text(), "ok");
    assert_eq!(upstream.accepted(), 1);
    assert!(run(&mut rig.curl("/", &["--http2", "--head"])).success().contains("content-length: 7"));
    for status in ["204", "304"] {
        run(&mut rig.curl(&format!("/{status}"), &["--http2"])).success();
    }
}

#[test]
fn a_slow_reader_gets_all_of_a_response_that_ends_the_connection() {
    let body = test_support::payload(2, 8_000_000);
    let upstream = Upstream::http(body.clone());
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    client.send("GET / HTTP/1.1\nHost: localhost\nConnection: close\n\n").head().unwrap();
    for expected in body.chunks(50_000) {
        std::thread::sleep(Duration::from_millis(2));
        assert!(client.bytes(expected.len()).unwrap() == expected);
    }
    assert!(client.is_closed());
}
