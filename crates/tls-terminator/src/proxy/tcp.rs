//! TCP mode and passthrough: one client connection, one upstream connection.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::link::{Destination, Link};
use super::postgres::{self, Cancels, Packet, Watched};
use super::relay::{Outcome, Summary, relay};
use super::{Client, Downstream};
use crate::log::{self, Throttle};
use crate::shortage;
use crate::socket::grace_before_reset;
use crate::upstream::Lease;

/// What a relayed connection keeps of its listener, so that it holds no old snapshot alive.
pub(crate) struct Route {
    pub(crate) destination: Destination,
    pub(crate) idle_timeout: Duration,
    /// On a listener for PostgreSQL, with how long its first packet and a cancel request may take.
    pub(crate) postgres: Option<(Arc<Cancels>, Duration)>,
    /// The listener's name and the SNI name, if the listener has an access log.
    pub(crate) access_log: Option<(String, Option<Box<str>>)>,
}

pub(crate) async fn serve(downstream: &mut Downstream, client: &Client, route: Route) {
    let started = Instant::now();
    let Route { destination, idle_timeout, postgres, access_log } = route;
    let mut opening = BytesMut::new();
    let has_a_choice =
        destination.upstream.endpoints.len() > 1 || destination.upstream.spec.max_conns.is_some();
    if let Some((cancels, patience)) = postgres.as_ref().filter(|_| has_a_choice) {
        let sorting = sort_out_cancel(downstream, &mut opening, cancels, &destination, client);
        if Box::pin(timeout(*patience, sorting)).await != Ok(true) {
            return;
        }
    }
    let has_tls = destination.tls.is_some();
    let connected =
        Box::pin(connect(destination, client, opening, postgres.map(|(cancels, _)| cancels))).await;
    let is_short = connected.as_ref().is_err_and(shortage::is_ours);
    let (summary, lease) = match connected {
        Ok((link, lease, preface)) => {
            let mut pair = Pair { downstream: &mut *downstream, link, closed: false };
            let summary = relay(pair.downstream, pair.link.get(), preface, idle_timeout).await;
            pair.closed = summary.outcome == Outcome::Closed;
            if summary.outcome == Outcome::ClientFailed {
                let link = &*pair.link.get();
                Box::pin(grace_before_reset(|| link.has_unsent())).await;
            }
            if let Some(error) = summary.upstream_error.as_ref().filter(|_| has_tls) {
                report_tls_failure(&lease, error);
            }
            (summary, Some(lease))
        }
        Err(_) => {
            (Summary { outcome: Outcome::UpstreamFailed, received: 0, sent: 0, upstream_error: None }, None)
        }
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
    link: Link,
    closed: bool,
}

impl Drop for Pair<'_> {
    fn drop(&mut self) {
        if !self.closed {
            self.downstream.reset_on_close();
            self.link.get().reset_on_close();
        }
    }
}

/// Balancing could give a cancel request to the wrong server, or queue it behind its own query.
/// True if `opening` is the start of something else.
async fn sort_out_cancel(
    downstream: &mut Downstream,
    opening: &mut BytesMut,
    cancels: &Cancels,
    destination: &Destination,
    client: &Client,
) -> bool {
    match postgres::read_packet(downstream, opening).await {
        Ok(Packet::Cancel) => cancels.pass_on(opening, Some(destination), client).await,
        Ok(Packet::Incomplete) | Err(_) => {}
        Ok(_) => return true,
    }
    let _ = downstream.shutdown().await;
    false
}

/// Returns what is to be sent first, which ends with the client's `opening`.
async fn connect(
    destination: Destination,
    client: &Client,
    opening: BytesMut,
    cancels: Option<Arc<Cancels>>,
) -> io::Result<(Link, Lease, BytesMut)> {
    let header = destination.header(client)?;
    let link = async |socket| destination.link(socket, &header).await;
    let ((mut link, mut preface), lease) = destination.upstream.connect(link).await?;
    preface.unsplit(opening);
    if let Some(cancels) = cancels {
        link = Watched::link(link, cancels, (destination, lease.address().clone()));
    }
    Ok((link, lease, preface))
}

/// In TLS 1.3 an upstream refuses our certificate only after our side of the handshake has succeeded.
fn report_tls_failure(lease: &Lease, error: &io::Error) {
    static THROTTLE: Throttle = Throttle::new(10);
    if let Some(suppressed) = THROTTLE.admit() {
        let error = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it closed without close_notify".to_owned(),
            _ => error.to_string(),
        };
        tracing::warn!(address = %lease.address(), error, suppressed, "TLS with the upstream failed");
    }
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
