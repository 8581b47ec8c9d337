//! What an HTTP connection holds while it is idle, and while its client reads nothing.
//!
//! nginx is left out of the second, since it writes such a response to disk.

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use rustls::pki_types::ServerName;
use test_support::{KeyType, Upstream, http_response, payload};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{DEFAULTS, lines, site};
use crate::bench::Bench;
use crate::report::Figure;
use crate::server::{Contender, Server, Site, Variant};
use crate::upstream::SMALL;

const IDLE_CONNECTIONS: usize = 3_000;
/// The kernel holds megabytes for each.
const UNREAD_RESPONSES: usize = 300;
/// Time for memory that was freed to be given back, so that it hides no growth.
const SETTLING: Duration = Duration::from_secs(3);
const GZIP: Variant = Variant { flags: &["--gzip"], model: None };

/// Hex digits, which gzip halves. It is sent over and over.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    payload(0, 1 << 20).iter().map(|byte| b"0123456789abcdef"[usize::from(byte % 16)]).collect()
});

#[derive(Clone, Copy)]
enum Asking {
    Http1,
    /// With this window, for the stream and for the connection.
    Http2(u32),
}

pub(super) async fn idle(bench: &Bench<'_>) -> Vec<Figure> {
    let site = Site { http: true, ..site(bench, KeyType::P256) };
    let mut figures = Vec::new();
    for (title, asking) in
        [("Idle HTTP/1.1 connection", Asking::Http1), ("Idle HTTP/2 connection", Asking::Http2(65_535))]
    {
        let servers = Server::field(bench, &site, &[DEFAULTS], Contender::PROXIES);
        figures.extend(measure(bench, title, &servers, asking, IDLE_CONNECTIONS).await);
    }
    figures
}

pub(super) async fn unread(bench: &Bench<'_>) -> Vec<Figure> {
    let upstream = Upstream::with(|mut stream| {
        test_support::Request::read(&mut std::io::BufReader::new(&stream))?;
        let head = http_response(200, &[("content-type", "text/plain")], b"");
        stream.write_all(
            String::from_utf8_lossy(&head).replace("Length: 0", "Length: 1000000000").as_bytes(),
        )?;
        loop {
            stream.write_all(&TEXT)?;
        }
    });
    let site = Site { http: true, upstream: upstream.address(), ..site(bench, KeyType::P256) };
    let mut figures = Vec::new();
    for (title, asking, gzip) in [
        ("Unread HTTP/1.1 response", Asking::Http1, false),
        ("Unread HTTP/1.1 response, gzip", Asking::Http1, true),
        ("Unread HTTP/2 response, window closed", Asking::Http2(65_535), false),
        ("Unread HTTP/2 response, socket full", Asking::Http2(1 << 30), false),
    ] {
        let variant = if gzip { GZIP } else { DEFAULTS };
        let servers = Server::field(bench, &Site { gzip, ..site.clone() }, &[variant], &[Contender::Haproxy]);
        figures.extend(measure(bench, title, &servers, asking, UNREAD_RESPONSES).await);
    }
    figures
}

/// The growth of resident memory over new connections, once the first few have filled the pools.
async fn measure(
    bench: &Bench<'_>,
    title: &str,
    servers: &[Server],
    asking: Asking,
    count: usize,
) -> Vec<Figure> {
    let count = bench.shrunk(count);
    let mut sizes = Vec::new();
    for server in servers {
        let mut open = Vec::new();
        let mut resident_with = async |more| {
            for _ in 0..more {
                open.push(ask(bench, server, asking).await);
            }
            tokio::time::sleep(SETTLING).await;
            server.cpu_time_once_quiet().await;
            server.process().resident_kib() as f64
        };
        let before = resident_with(count / 10).await;
        sizes.push((resident_with(count).await - before) / count as f64);
    }
    lines(bench, &[title], "KiB resident", servers, &sizes)
}

/// Asks for the small response, and reads the start of whatever comes. What is returned keeps the connection open.
async fn ask(bench: &Bench<'_>, server: &Server, asking: Asking) -> Box<dyn std::any::Any> {
    let Asking::Http2(window) = asking else {
        let mut stream = connect(bench, server, "http/1.1").await;
        let request = format!("GET /{SMALL} HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: gzip\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut start = [0; SMALL];
        stream.read_exact(&mut start).await.unwrap();
        assert!(start.starts_with(b"HTTP/1.1 200"));
        return Box::new(stream);
    };
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(window).initial_connection_window_size(window);
    let (mut sender, mut connection) =
        builder.handshake::<_, Bytes>(connect(bench, server, "h2").await).await.unwrap();
    let request = http::Request::get(format!("https://localhost/{SMALL}")).body(()).unwrap();
    let response = tokio::select! {
        biased;
        response = sender.send_request(request, true).unwrap().0 => response.unwrap(),
        ended = &mut connection => panic!("{ended:?}"),
    };
    assert_eq!(response.status(), 200);
    Box::new((sender, connection, response))
}

async fn connect(bench: &Bench<'_>, server: &Server, protocol: &str) -> TlsStream<TcpStream> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_nodelay(true).unwrap();
    let stream = socket.connect(server.address).await.unwrap();
    let config = test_support::Client::new(&bench.authority).alpn(&[protocol]).config();
    TlsConnector::from(config).connect(ServerName::try_from("localhost").unwrap(), stream).await.unwrap()
}
