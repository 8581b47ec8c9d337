//! The hand-over of a connection that began with early data.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Barrier};

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use test_support::{Client, Connection, PATIENCE, Upstream, http_response, reset};

use crate::site::{LAYERS, REQUEST, Site, numbered_lines};

/// Opens connections that share their tickets, and offer early data once they have one.
fn with_early_data(site: &Site) -> impl Fn() -> Connection {
    let mut config = ClientConfig::clone(&Client::new(&site.root).resuming().config());
    config.enable_early_data = true;
    let config = Arc::new(config);
    move || {
        let socket = TcpStream::connect(site.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let session = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        Connection { tls: StreamOwned::new(session, socket) }
    }
}

fn flush(session: &mut ClientConnection, socket: &mut TcpStream) {
    while session.wants_write() {
        session.write_tls(socket).unwrap();
    }
}

fn read_without_finishing(session: &mut ClientConnection, socket: &mut TcpStream, end: &[u8]) {
    let mut reply = Vec::new();
    while !reply.ends_with(end) {
        assert!(session.read_tls(socket).unwrap() > 0);
        session.process_new_packets().unwrap();
        session.reader().read_to_end(&mut reply).expect_err("the connection is kept alive");
    }
    assert!(session.is_early_data_accepted());
}

#[test]
fn records_are_pipelined_after_early_data_and_an_early_reply() {
    let body = numbered_lines(5_000);
    let site = Site::start(Upstream::http(body.clone()), &["--mode", "http", "--early-data"]);
    let start = with_early_data(&site);
    let last_exchange = |mut connection: Connection| {
        connection.send(REQUEST).unwrap();
        assert!(connection.read_all().unwrap().ends_with(body.as_bytes()));
    };
    last_exchange(start());

    let mut connection = start();
    let StreamOwned { conn: session, sock: socket } = &mut connection.tls;
    session.early_data().unwrap().write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    flush(session, socket);
    // Finished is held back until the whole reply has come, so all its records are libssl's.
    read_without_finishing(session, socket, body.as_bytes());
    site.assert_pipelined(1);
    last_exchange(connection);
    site.assert_pipelined(2);
}

#[test]
fn a_connection_that_began_with_early_data_is_reset_when_its_response_is_cut() {
    for (layer, finishes) in LAYERS.into_iter().flat_map(|layer| [(layer, false), (layer, true)]) {
        let has_read = Arc::new(Barrier::new(2));
        let cut = Arc::clone(&has_read);
        let upstream = Upstream::with(move |mut stream| {
            let mut start = [0; 8];
            stream.read_exact(&mut start)?;
            if &start != b"GET /cut" {
                stream.write_all(&http_response(200, &[("Connection", "close")], b""))?;
                return stream.read_to_end(&mut Vec::new()).map(drop);
            }
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nhalf")?;
            cut.wait();
            reset(stream)
        });
        let site = Site::start(upstream, &[&layer[..], &["--mode", "http", "--early-data"]].concat());
        let start = with_early_data(&site);
        let mut first = start();
        first.send(REQUEST).and_then(|()| first.read_all()).unwrap();

        let StreamOwned { conn: session, sock: socket } = &mut start().tls;
        session.early_data().unwrap().write_all(b"GET /cut HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        flush(session, socket);
        read_without_finishing(session, socket, b"half");
        if finishes {
            flush(session, socket);
        }
        has_read.wait();
        let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset), "{layer:?}, {finishes}");
    }
}

#[test]
fn early_data_that_is_offered_and_not_sent_survives_offloaded_key_derivation() {
    let flags = ["--mode", "http", "--early-data", "--offload", "all"];
    let site = Site::on_model("latency_us=2000", Upstream::http("body"), &flags);
    let start = with_early_data(&site);
    for is_resumed in [false, true] {
        let mut connection = start();
        let StreamOwned { conn: session, sock: socket } = &mut connection.tls;
        while session.is_handshaking() {
            session.complete_io(socket).unwrap();
        }
        assert_eq!(session.is_early_data_accepted(), is_resumed);
        connection.send(REQUEST).unwrap();
        assert!(connection.read_all().unwrap().ends_with(b"body"));
    }
    assert!(site.operations("qat", "hkdf") > 0.0);
}
