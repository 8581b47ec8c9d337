//! One client must not cost the others.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use test_support::{Client, Terminator, Upstream, eventually, payload};

use crate::frames::{DATA, END_HEADERS, END_STREAM, Http2, SETTINGS};
use crate::rig::{Rig, after_head, route};

/// Sends text for as long as it is taken.
fn endless() -> Upstream {
    let text: Vec<_> = payload(1, 1 << 20).iter().map(|byte| b'a' + byte % 16).collect();
    after_head(move |_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n")?;
        loop {
            stream.get_mut().write_all(&text)?;
        }
    })
}

fn with_budget(size: &str, keys: &str) -> Rig {
    let mut command = Terminator::command();
    command.args(["--max-buffered", size]);
    Rig::started_by(command, &format!("records = 'pipelined'\nheader_timeout = '1h'\n{keys}"))
}

/// With small segments and a small buffer, so that the kernel takes little of its response.
fn reading_nothing(rig: &Rig, request: &str) -> test_support::Connection {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.set_tcp_mss(1000).unwrap();
    socket.connect(&rig.terminator.address().into()).unwrap();
    let mut connection = Client::new(&rig.ca).start(TcpStream::from(socket)).unwrap();
    connection.send(request).unwrap();
    connection.read_line().unwrap();
    connection
}

#[test]
fn a_small_request_waits_for_little_of_anothers_compression() {
    let (large, small) = (endless(), Upstream::http("ok"));
    let rig = Rig::to(&small, &route("/large", &large, "gzip = true"));
    let is_over = Arc::new(AtomicBool::new(false));
    for _ in 0..4 {
        let (mut client, is_over) = (rig.connect(), Arc::clone(&is_over));
        client.send("GET /large HTTP/1.1\nHost: a\nAccept-Encoding: gzip\n\n").head().unwrap();
        std::thread::spawn(move || while !is_over.load(Ordering::Relaxed) && client.chunk().is_ok() {});
    }
    // The route that answers by itself takes one look at the sockets, whatever else the machine is doing.
    rig.reload(&format!("[[listener.route]]\nstatus = 200\n{}", route("/large", &large, "gzip = true")));
    let mut client = rig.connect();
    let chunks = || rig.terminator.metric("crypto_operations_total", &[("operation", "deflate")]);
    let mut waits: Vec<_> = (0..21)
        .map(|_| {
            let before = chunks();
            assert_eq!(client.get("/", "").status, 200);
            chunks() - before
        })
        .collect();
    is_over.store(true, Ordering::Relaxed);
    waits.retain(|chunks| *chunks > 0.0);
    waits.sort_by(f64::total_cmp);
    assert!(waits.len() > 3 && waits[waits.len() / 4] < 16.0, "chunks of 64 KiB: {waits:?}");
}

#[test]
fn a_budget_slows_readers_before_it_drops_any() {
    let upstream = endless();
    let rig = with_budget("2MiB", &format!("upstream = '{upstream}'\nbody_timeout = '1h'"));
    let request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    // At full speed these would hold 5 MiB.
    let mut crowd: Vec<_> = (0..110).map(|_| reading_nothing(&rig, request)).collect();
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(rig.terminator.metric("open_connections", &[]), 110.0);

    let mut reader = rig.connect();
    reader.send("GET / HTTP/1.0\n\n").head().unwrap();
    for _ in 0..120 {
        crowd.push(reading_nothing(&rig, request));
        reader.bytes(1 << 16).unwrap();
    }
    rig.terminator.wait_for_log("max_buffered is spent");
    assert!(rig.terminator.metric("open_connections", &[]) > 100.0);
}

#[test]
fn http2_streams_without_a_window_count_against_the_budget() {
    let upstream = endless();
    let rig = with_budget("1MiB", &format!("upstream = '{upstream}'\nbody_timeout = '1h'"));
    let mut crowd: Vec<_> = (0..2).map(|_| Http2::connect(&rig)).collect();
    for client in &mut crowd {
        (0..100).for_each(|number| client.request(2 * number + 1, "GET", END_HEADERS | END_STREAM).unwrap());
    }
    rig.terminator.wait_for_log("max_buffered is spent");
}

#[test]
fn http2_uploads_stop_at_the_budget_and_go_on_when_their_upstream_does() {
    const STREAMS: u32 = 4;
    const FRAMES: usize = 30;
    let (may_read, awaits_leave) = crate::rig::Gate::pair();
    let files = test_support::Scratch::new();
    // A Unix socket takes little before it is read.
    let listener = std::os::unix::net::UnixListener::bind(files.path("socket")).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let gate = awaits_leave.clone();
            std::thread::spawn(move || {
                gate.wait();
                let body = test_support::Request::read(&mut io::BufReader::new(&stream))?.unwrap().body;
                let length = body.len().to_string();
                (&stream).write_all(&test_support::http_response(
                    200,
                    &[("connection", "close")],
                    length.as_bytes(),
                ))
            });
        }
    });
    let rig = with_budget("1MiB", &format!("upstream = 'unix:{}'", files.path("socket")));
    let received = || rig.terminator.metric("received_bytes_total", &[]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            let mut client = Http2::connect(&rig);
            scope.spawn(move || {
                // Its windows hold once they are acknowledged.
                client.until(SETTINGS).unwrap();
                for stream in (0..STREAMS).map(|number| 2 * number + 1) {
                    client.request(stream, "POST", END_HEADERS).unwrap();
                    (0..FRAMES).for_each(|_| client.send(DATA, 0, stream, &[0; 16_384]).unwrap());
                    client.send(DATA, END_STREAM, stream, &[]).unwrap();
                }
                for _ in 0..STREAMS {
                    assert_eq!(client.until(DATA).unwrap().payload, (FRAMES * 16_384).to_string().as_bytes());
                }
            });
        }
        eventually("the budget to fill", || received() > 1e6);
        std::thread::sleep(std::time::Duration::from_secs(1));
        let taken = received();
        may_read.open();
        assert!(taken < 12e6, "{taken} of 15.7 MB");
    });
}
