//! What follows a 101: WebSocket, or any other protocol that the two ends agreed on.

use std::cell::RefCell;
use std::future::poll_fn;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::time::timeout;

use super::failure::Failure;
use super::link::{Connection, Link};
use super::record::Record;
use super::wire::Wire;
use crate::proxy::relay::{Outcome, relay};

pub(super) struct Tunnel {
    pub(super) link: Link,
    pub(super) record: Record,
    pub(super) idle_timeout: Duration,
}

impl Tunnel {
    /// `from_client` came behind the request. False if the client must see a failure.
    #[expect(clippy::await_holding_refcell_ref, reason = "hyper has let go of the wire")]
    pub(super) async fn run(mut self: Box<Self>, wire: &RefCell<Wire<'_>>, from_client: Bytes) -> bool {
        let Connection::Http1(connection, _) = &mut self.link.connection else { return false };
        let (upstream, from_upstream) = (&mut connection.stream, std::mem::take(&mut connection.input));
        let wire = &mut *wire.borrow_mut();
        wire.gather(&from_upstream);
        if !matches!(timeout(self.idle_timeout, poll_fn(|cx| wire.poll_send(cx))).await, Ok(Ok(()))) {
            return false;
        }
        let early = from_client.len() as u64;
        self.record.sent = from_upstream.len() as u64;
        let mut preface = BytesMut::from(from_client);
        preface.unsplit(wire.take_unread());
        drop(from_upstream);
        let summary = relay(&mut wire.downstream, &mut **upstream, preface, self.idle_timeout).await;
        self.record.received = early + summary.received;
        self.record.sent += summary.sent;
        self.record.failure = match summary.outcome {
            Outcome::Closed => None,
            Outcome::Idle => Some(Failure::TunnelIdle),
            Outcome::ClientFailed => Some(Failure::ClientLeft),
            Outcome::UpstreamFailed => Some(Failure::UpstreamBroke),
        };
        if self.record.failure.is_some() {
            upstream.reset_on_close();
        }
        self.record.failure.is_none()
    }
}
