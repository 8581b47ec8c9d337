//! Stated limits, tried from above under a memory cap.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use test_support::{
    Authority, KeyType, PATIENCE, Request, ReservedPort, Scratch, Terminator, Upstream, eventually, run,
};

use crate::capped::{self, Capped};

const HTTP: [&str; 6] = ["--mode", "http", "--header-timeout", "1h", "--body-timeout", "1h"];
const GET: &str = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
/// More than the cap on memory.
const ENDLESS: usize = 512 << 20;
const LITTLE_KIB: u64 = 8 * 1024;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
const FLOW_CONTROL_ERROR: u8 = 3;
const ENHANCE_YOUR_CALM: u8 = 11;
/// `POST https://localhost/`, in HPACK.
const POST: &[u8] = b"\x83\x87\x84\x01\x09localhost";

#[test]
fn a_client_hello_over_32_kib_is_refused_however_it_is_cut_into_records() {
    let site = Capped::serve(ReservedPort::new(), &[]);
    let record =
        |fragment: &[u8]| [&[22, 3, 1], &(fragment.len() as u16).to_be_bytes()[..], fragment].concat();
    // One byte too long; 16 MiB; and short enough, but in records of one byte.
    for (length, fragment) in [([0, 0x80, 1], 16_384), ([0xff; 3], 16_384), ([0, 0x80, 0], 1)] {
        let head = record(&[&[1], &length[..]].concat());
        assert_cut_off(&site, &mut socket(&site), &head, &record(&vec![0; fragment]));
    }
    eventually("a reason for each", || site.terminator.count_log("over 32 KiB") == 3);
}

#[test]
fn a_client_hello_of_exactly_32_kib_is_served() {
    let upstream = Upstream::echo();
    let site = Capped::serve(&upstream, &[]);
    let padded = |last: usize| {
        let protocols = [vec!["a".repeat(249); 130], vec!["b".repeat(last)]].concat();
        site.client().alpn(&protocols.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let [_, _, _, _, _, _, _, high, low] = *padded(1).hello().first_chunk().unwrap();
    let fits = 1 + 32 * 1024 - usize::from(u16::from_be_bytes([high, low]));
    padded(fits).connect(site.terminator.address()).unwrap().echo("hello").unwrap();
    padded(fits + 1).connect(site.terminator.address()).unwrap_err();
    site.terminator.wait_for_log("over 32 KiB");
}

#[test]
fn small_unfinished_hellos_keep_nobody_out() {
    let upstream = Upstream::echo();
    let site = Capped::serve(&upstream, &["--max-handshakes", "10"]);
    let unfinished = [&[22, 3, 1, 0x40, 0, 1, 0, 0x7f, 0][..], &[0; 4000]].concat();
    let sockets: Vec<_> = (0..50).map(|_| socket(&site)).collect();
    sockets.iter().for_each(|mut socket| socket.write_all(&unfinished).unwrap());
    site.terminator.wait_for_metric("open_connections", &[], 50.0);
    site.connect(&[]).echo("hello").unwrap();
    assert_eq!(site.terminator.metric("handshake_failures_total", &[]), 0.0);
}

#[test]
fn large_unfinished_hellos_count_as_handshakes() {
    let site = Capped::serve(ReservedPort::new(), &["--max-handshakes", "10"]);
    let unfinished = [&[22, 3, 1, 0x40, 0, 1, 0, 0x7f, 0][..], &[0; 16_000]].concat();
    let send = |_| {
        let mut socket = socket(&site);
        let _may_be_refused_already = socket.write_all(&unfinished);
        socket
    };
    let _sockets: Vec<_> = (0..200).map(send).collect();
    site.terminator.wait_for_metric("handshake_failures_total", &[("reason", "handshake_limit")], 190.0);
}

#[test]
fn a_proxy_header_over_4_kib_is_refused() {
    let site = Capped::serve(ReservedPort::new(), &["--accept-proxy", "127.0.0.1"]);
    for head in [&b"PROXY TCP4 "[..], b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x10\x01"] {
        assert_cut_off(&site, &mut socket(&site), head, b"1");
    }
    site.terminator.wait_for_metric("handshake_failures_total", &[("reason", "proxy_header")], 2.0);
}

#[test]
fn a_client_chain_deeper_than_allowed_is_refused() {
    let (root, upstream) = (Authority::root(), Upstream::echo());
    let site = Capped::serve(&upstream, &["--client-ca", &root.cert_path, "--client-max-depth", "1"]);
    let echo = |issuer: &Authority| {
        site.client().identity(&issuer.named("client.test")).connect(site.terminator.address())?.echo("hello")
    };
    let intermediate = root.intermediate();
    echo(&intermediate).unwrap();
    echo(&intermediate.intermediate()).unwrap_err();
    site.terminator.wait_for_metric("handshake_failures_total", &[("reason", "client_certificate")], 1.0);
}

#[test]
fn ten_addresses_are_tried_at_most() {
    let ports: Vec<_> = (0..12).map(|_| ReservedPort::new()).collect();
    let addresses = ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    for (flags, expected) in
        [(&[][..], Err(ErrorKind::ConnectionReset)), (&HTTP, Ok("HTTP/1.1 502 Bad Gateway".into()))]
    {
        let site = Capped::serve(&addresses, flags);
        let mut connection = site.connect(&[]);
        if expected.is_ok() {
            connection.send(GET).unwrap();
        }
        assert_eq!(connection.read_line().map_err(|error| error.kind()), expected);
        assert_eq!(site.terminator.metric("upstream_connect_failures_total", &[]), 10.0, "{flags:?}");
    }
}

#[test]
fn an_http1_request_whose_framing_never_ends_is_refused() {
    let upstream = Upstream::http("ok");
    let site = Capped::serve(&upstream, &HTTP);
    let chunked = "POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (head, filler, status) in [
        ("GET /", "a", "431"),
        ("GET / HTTP/1.1\r\nName: ", "a", "431"),
        ("GET / HTTP/1.1\r\n", "a: b\r\n", "431"),
        ("", "\r\n", "431"),
        (&format!("{chunked}1;"), "a", "400"),
        (&format!("{chunked}0\r\n"), "a: b\r\n", "400"),
    ] {
        // After its answer the terminator reads and drops for a while, so the rest is sent in vain.
        let mut connection = site.connect(&[]);
        let _may_be_closed = connection.send(head.to_owned() + &filler.repeat((2 << 20) / filler.len()));
        let answer = connection.read_line().unwrap();
        assert!(answer.contains(status), "{head:?}: {answer}");
    }
    assert!(site.peak_growth_kib() < LITTLE_KIB);
}

#[test]
fn http2_headers_that_never_end_are_cut_off() {
    let site = Capped::serve(ReservedPort::new(), &HTTP);
    let head = http2_opening(frame(HEADERS, 0, 1, POST));
    for fields in [&[][..], &b"\x00\x01a\x01b".repeat(1000)] {
        assert_goes_away(
            &site,
            ENHANCE_YOUR_CALM,
            &[head.clone(), frame(CONTINUATION, 0, 1, fields).repeat(500)].concat(),
        );
    }
}

#[test]
fn an_http2_client_that_keeps_breaking_streams_is_sent_away() {
    let upstream = Upstream::with(hold);
    let site = Capped::serve(&upstream, &HTTP);
    // A window that overflows is an error of its stream alone.
    let broken = |number: u32| {
        [
            frame(HEADERS, END_HEADERS, 2 * number + 1, POST),
            frame(WINDOW_UPDATE, 0, 2 * number + 1, &i32::MAX.to_be_bytes()),
        ]
    };
    assert_goes_away(
        &site,
        ENHANCE_YOUR_CALM,
        &http2_opening((0..2000).flat_map(broken).flatten().collect()),
    );
}

#[test]
fn an_http2_upload_that_ignores_flow_control_is_not_kept() {
    let upstream = Upstream::with(hold);
    let site = Capped::serve(&upstream, &HTTP);
    let streams = || (1..16).step_by(2);
    let head = http2_opening(streams().flat_map(|id| frame(HEADERS, END_HEADERS, id, POST)).collect());
    let filler: Vec<_> = streams().flat_map(|id| frame(DATA, 0, id, &[0; 16_384])).collect();
    assert_goes_away(&site, FLOW_CONTROL_ERROR, &[head, filler.repeat(512)].concat());
}

#[test]
fn a_response_with_too_many_or_too_large_headers_is_502() {
    let respond = |fields: String| {
        let upstream = Upstream::with(move |mut stream| {
            Request::read(&mut BufReader::new(&stream))?;
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{fields}\r\n")?;
            hold(stream)
        });
        let site = Capped::serve(&upstream, &HTTP);
        let mut connection = site.connect(&[]);
        connection.send(GET).unwrap();
        connection.read_line().unwrap()[9..12].to_owned()
    };
    let long = |kib: usize| format!("a: {}\r\n", "b".repeat(kib * 1024));
    assert_eq!([255, 256].map(|count| respond("a: b\r\n".repeat(count))), ["200", "502"]);
    assert_eq!([63, 64, 4096].map(|kib| respond(long(kib))), ["200", "502", "502"]);
}

#[test]
fn the_admin_port_survives_endless_requests_and_idle_connections() {
    let site = Capped::serve(ReservedPort::new(), &[]);
    let connect = || TcpStream::connect(site.terminator.admin()).unwrap();
    let descriptors = site.terminator.descriptors();
    assert_cut_off(&site, &mut connect(), b"GET /", b"a");
    let _idle: Vec<_> = (0..300).map(|_| connect()).collect();
    assert_eq!(site.terminator.admin_get("/healthz").0, 200);
    eventually("64 connections at most", || site.terminator.descriptors() <= descriptors + 64);
}

#[test]
fn a_file_one_byte_over_its_limit_is_refused() {
    let files = Scratch::new();
    for (flag, mib) in [("--cert", 1), ("--ticket-keys", 1), ("--client-ca", 64), ("--config", 16)] {
        let path = files.path("large");
        File::create(&path).unwrap().set_len((mib << 20) + 1).unwrap();
        let error = match flag {
            "--config" => run(capped::command().args(["check", flag, &path])).failure(),
            _ => refusal(&[flag, &path]),
        };
        assert!(error.contains(&path) && error.contains(&format!("{mib} MiB")), "{error}");
    }
}

#[test]
fn a_setting_just_over_its_range_is_refused() {
    for [flag, value] in [
        ["--workers", "1025"],
        ["--idle-timeout", "366days"],
        ["--max-header-size", "1048577"],
        ["--max-header-count", "10001"],
        ["--hsts", "3660days"],
    ] {
        let error = refusal(&["--mode", "http", flag, value]);
        assert!(error.contains(flag) && error.contains(value), "{error}");
    }
}

fn refusal(flags: &[&str]) -> String {
    let identity = Authority::root().localhost(KeyType::P256);
    run(capped::command().arg("check").args(Terminator::flags(&identity, "127.0.0.1:1", flags))).failure()
}

/// Sends `head` and then `filler` without end, which must get the connection closed.
#[track_caller]
fn assert_cut_off(site: &Capped, socket: &mut TcpStream, head: &[u8], filler: &[u8]) {
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(head).unwrap();
    let block = filler.repeat(65_536 / filler.len());
    let error = (0..ENDLESS / block.len()).try_for_each(|_| socket.write_all(&block)).unwrap_err();
    assert_ne!(error.kind(), ErrorKind::WouldBlock);
    assert!(site.peak_growth_kib() < LITTLE_KIB);
}

/// These HTTP/2 frames must end their connection, with a GOAWAY that says why.
#[track_caller]
fn assert_goes_away(site: &Capped, error_code: u8, frames: &[u8]) {
    let mut connection = site.connect(&["h2"]);
    let _may_be_closed = connection.send(frames);
    let mut answer = Vec::new();
    let end = connection.read_to_end(&mut answer);
    assert!(!end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "the connection stays open");
    let (mut rest, mut code) = (&answer[..], None);
    while let Some((&[high, middle, low, kind, ..], after)) = rest.split_first_chunk::<9>() {
        let (payload, next) = after.split_at(u32::from_be_bytes([0, high, middle, low]) as usize);
        (rest, code) = (next, if kind == GOAWAY { Some(payload[7]) } else { code });
    }
    assert_eq!(code, Some(error_code), "the last GOAWAY");
    let growth = site.peak_growth_kib();
    assert!(growth < 2 * LITTLE_KIB, "{growth} KiB");
}

fn http2_opening(frames: Vec<u8>) -> Vec<u8> {
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(SETTINGS, 0, 0, &[]), frames].concat()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn socket(site: &Capped) -> TcpStream {
    TcpStream::connect(site.terminator.address()).unwrap()
}

/// Neither reads nor closes.
fn hold(_stream: TcpStream) -> io::Result<()> {
    std::thread::sleep(PATIENCE);
    Ok(())
}
