//! Crowds of clients, each in a closed loop.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::client::SendRequest;
use test_support::{NamedGroup, PATIENCE};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::bench::Bench;
use crate::callers::Callers;
use crate::client::{Client, Stream, get, request};
use crate::server::Server;
use crate::upstream::{LARGE, SMALL};

const CLIENTS: usize = 64;
/// They come round again, long after any server has forgotten them.
const UNSEEN_CERTIFICATES: usize = 16_000;
const BULK_CLIENTS: usize = 8;
const BULK_READ_AHEAD: usize = 256 * 1024;
const STREAMS_PER_CONNECTION: usize = 8;
/// Few, so that the memory of handshakes in progress is not taken for that of idle connections.
const OPENED_AT_ONCE: usize = 10;

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Handshakes(NamedGroup),
    Resumptions,
    /// Handshakes with a P-256 client certificate.
    Mutual(Caller),
    Bulk,
    Http1,
    Http2,
}

#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// Each client comes back with the same certificate.
    Known,
    Resuming,
    /// Each handshake has a certificate that the server has not seen.
    Unseen,
}

enum Member {
    Connecting(Client),
    KeptAlive { stream: Box<Stream>, request: String, size: usize },
    Multiplexed(SendRequest<Bytes>),
}

pub(crate) struct Crowd(Vec<Member>);

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) exchanges: usize,
    pub(crate) failures: Vec<io::Error>,
}

impl Crowd {
    /// Does what is not to be measured: opening kept-alive connections and fetching first tickets.
    pub(crate) async fn gather(bench: &Bench<'_>, server: &Server, work: Work) -> Self {
        let client = |group, alpn: &[&str]| Client::new(&bench.authority, server.address, group, alpn);
        let plain = client(NamedGroup::X25519, &[]);
        let kept_alive = async |size, read_ahead| {
            let stream = Box::new(plain.connect(read_ahead).await.expect("a connection"));
            Member::KeptAlive { stream, request: request(size, "keep-alive"), size }
        };
        let mut members = Vec::new();
        while members.len() < if matches!(work, Work::Bulk) { BULK_CLIENTS } else { CLIENTS } {
            match work {
                Work::Handshakes(group) => return Self::connecting(&client(group, &[])),
                Work::Resumptions => {
                    members.push(Member::Connecting(plain.with_ticket().await.expect("a ticket")))
                }
                Work::Mutual(Caller::Unseen) => {
                    let unseen = Callers::new(&bench.authority, bench.shrunk(UNSEEN_CERTIFICATES));
                    return Self::connecting(&plain.presenting(unseen));
                }
                Work::Mutual(caller) => {
                    let known = plain.clone().presenting(Callers::new(&bench.authority, 1));
                    members.push(Member::Connecting(match caller {
                        Caller::Resuming => known.with_ticket().await.expect("a ticket"),
                        _ => known,
                    }));
                }
                Work::Bulk => members.push(kept_alive(LARGE, BULK_READ_AHEAD).await),
                Work::Http1 => members.push(kept_alive(SMALL, 0).await),
                Work::Http2 => {
                    let stream = client(NamedGroup::X25519, &["h2"]).connect(0).await.expect("a connection");
                    let (sender, connection) = h2::client::handshake(stream).await.expect("HTTP/2");
                    tokio::spawn(connection);
                    members.extend((0..STREAMS_PER_CONNECTION).map(|_| Member::Multiplexed(sender.clone())));
                }
            }
        }
        Self(members)
    }

    pub(crate) fn connecting(client: &Client) -> Self {
        Self((0..CLIENTS).map(|_| Member::Connecting(client.clone())).collect())
    }

    pub(crate) fn alone(mut self) -> Self {
        self.0.truncate(1);
        self
    }

    /// The number of exchanges made in about `duration`. A failed one spoils the row.
    pub(crate) async fn run(&mut self, duration: Duration) -> usize {
        let Tally { exchanges, failures } = self.run_counting_failures(duration).await;
        assert!(failures.is_empty(), "{} exchanges failed, the first with: {}", failures.len(), failures[0]);
        exchanges
    }

    /// Starts no exchange after `duration`, and finishes every one that it started.
    pub(crate) async fn run_counting_failures(&mut self, duration: Duration) -> Tally {
        let end = Instant::now() + duration;
        let running: JoinSet<_> = self.0.drain(..).map(|member| member.repeat_until(end)).collect();
        let mut total = Tally::default();
        for (member, tally) in
            timeout(duration + PATIENCE, running.join_all()).await.expect("an exchange hangs")
        {
            self.0.push(member);
            total.exchanges += tally.exchanges;
            total.failures.extend(tally.failures);
        }
        total
    }
}

impl Member {
    async fn repeat_until(mut self, end: Instant) -> (Self, Tally) {
        let mut tally = Tally::default();
        loop {
            match self.exchange().await {
                Ok(()) => tally.exchanges += 1,
                Err(error) => tally.failures.push(error),
            }
            if Instant::now() >= end {
                return (self, tally);
            }
        }
    }

    async fn exchange(&mut self) -> io::Result<()> {
        match self {
            Self::Connecting(client) => client.exchange().await.map(drop),
            Self::KeptAlive { stream, request, size } => get(stream, request, *size).await,
            Self::Multiplexed(sender) => get_over_http2(sender).await.map_err(io::Error::other),
        }
    }
}

async fn get_over_http2(sender: &mut SendRequest<Bytes>) -> Result<(), h2::Error> {
    let request = http::Request::get(format!("https://localhost/{SMALL}")).body(()).unwrap();
    std::future::poll_fn(|context| sender.poll_ready(context)).await?;
    let response = sender.send_request(request, true)?.0.await?;
    assert_eq!(response.status(), 200);
    let (mut body, mut received) = (response.into_body(), 0);
    while let Some(data) = body.data().await {
        let length = data?.len();
        received += length;
        body.flow_control().release_capacity(length)?;
    }
    assert_eq!(received, SMALL);
    Ok(())
}

/// Connections that have each carried one 1 KiB response, and are now idle.
pub(crate) async fn open_idle(client: &Client, count: usize) -> Vec<Stream> {
    let open = async |client: Client| {
        let mut stream = client.connect(0).await.expect("a connection");
        get(&mut stream, &request(SMALL, "keep-alive"), SMALL).await.expect("a response");
        stream
    };
    let mut streams = Vec::with_capacity(count);
    while streams.len() < count {
        let opening: JoinSet<_> =
            (streams.len()..count).take(OPENED_AT_ONCE).map(|_| open(client.clone())).collect();
        streams.extend(timeout(PATIENCE, opening.join_all()).await.expect("a connection hangs"));
    }
    streams
}
