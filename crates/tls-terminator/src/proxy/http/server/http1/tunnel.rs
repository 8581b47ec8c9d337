//! What follows a 101: WebSocket, or any other protocol that the two ends agreed on.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::timeout;

use crate::proxy::http::exchange::Download;
use crate::proxy::http::message::Failure;
use crate::proxy::http::server::wire::Wire;
use crate::proxy::relay::{Outcome, relay};

/// False if the client must see a failure.
pub(super) async fn run(mut download: Box<Download>, wire: &mut Wire<'_>, idle_timeout: Duration) -> bool {
    let Some((upstream, from_upstream)) = download.upgraded() else { return false };
    let from_client = std::mem::take(&mut wire.input);
    wire.gathered.extend_from_slice(&from_upstream);
    let (received, sent) = (from_client.len() as u64, from_upstream.len() as u64);
    drop(from_upstream);
    if !matches!(timeout(idle_timeout, poll_fn(|cx| wire.poll_send(cx))).await, Ok(Ok(()))) {
        return false;
    }
    let summary = relay(&mut wire.downstream, upstream, from_client, idle_timeout).await;
    let failure = match summary.outcome {
        Outcome::Closed => None,
        Outcome::Idle => Some(Failure::TunnelIdle),
        Outcome::ClientFailed => Some(Failure::ClientLeft),
        Outcome::UpstreamFailed => Some(Failure::UpstreamBroke),
    };
    if failure.is_some() {
        upstream.reset_on_close();
    }
    download.end_tunnel(received + summary.received, sent + summary.sent, failure);
    failure.is_none()
}
