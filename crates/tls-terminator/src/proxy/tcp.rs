//! TCP mode and passthrough: one client connection, one upstream connection.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};

use super::relay::{Outcome, Summary, relay};
use super::{Client, Downstream};
use crate::log;
use crate::near::Near;
use crate::shortage;
use crate::socket::Socket;
use crate::upstream::{Lease, Upstream};

/// What a relayed connection keeps of its listener, so that it holds no old snapshot alive.
pub(crate) struct Route {
    pub(crate) upstream: Near<Upstream>,
    pub(crate) idle_timeout: Duration,
    /// The listener's name and the SNI name, if the listener has an access log.
    pub(crate) access_log: Option<(String, Option<Box<str>>)>,
}

pub(crate) async fn serve(downstream: &mut Downstream, client: &Client, route: Route) {
    let started = Instant::now();
    let Route { upstream, idle_timeout, access_log } = route;
    let connected = Box::pin(connect(upstream, client)).await;
    let is_short = connected.as_ref().is_err_and(shortage::is_ours);
    let (summary, lease) = match connected {
        Ok((socket, lease, preface)) => {
            let mut pair = Pair { downstream: &mut *downstream, socket, closed: false };
            let summary = relay(pair.downstream, &mut pair.socket, preface, idle_timeout).await;
            pair.closed = summary.outcome == Outcome::Closed;
            if summary.outcome == Outcome::ClientFailed {
                Box::pin(pair.socket.abort()).await;
            }
            (summary, Some(lease))
        }
        Err(_) => (Summary { outcome: Outcome::UpstreamFailed, received: 0, sent: 0 }, None),
    };
    if let Some((listener, server_name)) = access_log {
        log_access(&listener, server_name.as_deref(), client, lease.as_ref(), is_short, &summary, started);
    }
    drop(lease);
    if summary.outcome != Outcome::Closed {
        Box::pin(downstream.abort()).await;
    }
}

/// Unless they closed in good order, both sides are reset: also when a drain's deadline drops them.
struct Pair<'a> {
    downstream: &'a mut Downstream,
    socket: Socket,
    closed: bool,
}

impl Drop for Pair<'_> {
    fn drop(&mut self) {
        if !self.closed {
            self.downstream.reset_on_close();
            self.socket.reset_on_close();
        }
    }
}

async fn connect(upstream: Near<Upstream>, client: &Client) -> io::Result<(Socket, Lease, BytesMut)> {
    let preface = upstream.spec.send_proxy.map(|version| client.proxy_header(version)).transpose()?;
    let (socket, lease) = upstream.connect(async |socket| Ok(socket)).await?;
    Ok((socket, lease, Bytes::from(preface.unwrap_or_default()).into()))
}

fn log_access(
    listener: &str,
    sni: Option<&str>,
    client: &Client,
    lease: Option<&Lease>,
    is_short: bool,
    summary: &Summary,
    started: Instant,
) {
    let tls = client.tls.as_ref();
    let identity = tls.and_then(|tls| tls.client.as_deref());
    let outcome = match summary.outcome {
        Outcome::Closed => "closed",
        Outcome::Idle => "idle_timeout",
        Outcome::ClientFailed => "client_error",
        Outcome::UpstreamFailed if is_short => "out_of_resources",
        Outcome::UpstreamFailed if lease.is_none() => "upstream_unreachable",
        Outcome::UpstreamFailed => "upstream_reset",
    };
    tracing::info!(
        target: log::ACCESS,
        listener,
        peer = client.peer(),
        sni,
        version = tls.map(|tls| tls.version),
        cipher = tls.map(|tls| tls.cipher),
        resumed = tls.map(|tls| tls.resumed),
        client = identity.map(|identity| identity.subject.as_str()),
        client_uri = identity.and_then(|identity| identity.uris.first().map(String::as_str)),
        upstream = lease.map(|lease| lease.address().to_string()),
        received_bytes = summary.received,
        sent_bytes = summary.sent,
        duration_ms = started.elapsed().as_millis() as u64,
        outcome,
        "connection"
    );
}
