//! Copies bytes both ways, with back-pressure and half-closes, and says how it ended.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::Downstream;
use super::duplex::Duplex;
use super::flow::Flow;
use crate::socket::Socket;

/// Closing a socket with unread input resets it, which destroys what we have yet to send. So once one
/// side is gone, what the other still sends is read and dropped: for this long after our last byte left.
const LINGER: Duration = Duration::from_secs(5);
/// Our alert may stand behind records that are still at a device.
const ALERT_WAIT: Duration = Duration::from_secs(2);

// A client that only writes, and closes with our session ticket unread, has its own kernel discard the
// end of its upload. So the ticket waits for the first reply, whose packet it then shares, unless the
// client falls quiet: it may be waiting for the ticket.
const TICKET_WAIT_FOR_FIRST_BYTE: Duration = Duration::from_millis(10);
const TICKET_WAIT_FOR_MORE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Each side has had all of the other's bytes that it would take.
    Closed,
    Idle,
    /// The client broke the TLS protocol, or was cut off in mid-record. What came before has been passed on.
    ClientFailed,
    /// The upstream reset. Whatever it sent before has been passed on.
    UpstreamFailed,
}

#[derive(Debug)]
pub(super) struct Summary {
    pub(super) outcome: Outcome,
    pub(super) received: u64,
    pub(super) sent: u64,
    pub(super) upstream_error: Option<io::Error>,
}

/// `preface` goes to the upstream first. Unless the outcome is `Closed`, the caller must abort.
pub(super) async fn relay(
    client: &mut Downstream,
    upstream: &mut dyn Duplex,
    preface: BytesMut,
    idle: Duration,
) -> Summary {
    let mut relay = Relay {
        client,
        upstream,
        up: Flow::new(preface),
        down: Flow::default(),
        idle,
        last_progress: Instant::now(),
        phase: Phase::Starting,
    };
    let mut timer = pin!(sleep_until(relay.last_progress + idle));
    let outcome = poll_fn(|cx| {
        loop {
            if let Poll::Ready(outcome) = relay.poll(cx) {
                return Poll::Ready(outcome);
            }
            // A later deadline is picked up when the timer fires: moving it for each read costs more.
            if relay.deadline() < timer.deadline() {
                timer.as_mut().reset(relay.deadline());
            }
            ready!(timer.as_mut().poll(cx));
            if Instant::now() >= relay.deadline()
                && let Some(outcome) = relay.at_deadline()
            {
                return Poll::Ready(outcome);
            }
            timer.as_mut().reset(relay.deadline());
        }
    })
    .await;
    if outcome == Outcome::ClientFailed {
        let _ = Box::pin(timeout(ALERT_WAIT, relay.client.flush())).await;
    }
    Summary {
        outcome,
        received: relay.up.read,
        sent: relay.down.read,
        upstream_error: relay.down.source_error,
    }
}

struct Relay<'a> {
    client: &'a mut Downstream,
    upstream: &'a mut dyn Duplex,
    up: Flow,
    down: Flow,
    idle: Duration,
    last_progress: Instant,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    HoldingTicket,
    Relaying,
    /// Nothing more can be delivered, but one side is still sending.
    Lingering {
        since: Instant,
        until: Instant,
    },
}

impl Relay<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let moved = self.up.moved + self.down.moved;
        // A client that closes with our bytes unread causes a reset. What it sent still counts.
        let client_left = |error| error == ErrorKind::ConnectionReset;
        if self.up.poll(cx, self.client, &mut self.upstream, true, client_left).is_err() {
            return Poll::Ready(Outcome::ClientFailed);
        }
        // The kernel reports a reset once: if a write got the report, the next read looks clean.
        // The other errors mean an orderly close, or leave the report for the read.
        let orderly = |error| matches!(error, ErrorKind::BrokenPipe | ErrorKind::NotConnected);
        self.down.distrusts_end = self.up.sink_error.is_some_and(|error| !orderly(error));
        let flush = !matches!(self.phase, Phase::Starting | Phase::HoldingTicket);
        if self
            .down
            .poll(cx, &mut self.upstream, self.client, flush || self.down.read > 0, |_| false)
            .is_err()
        {
            return Poll::Ready(Outcome::UpstreamFailed);
        }
        if self.up.is_done() && self.down.is_done() {
            return Poll::Ready(Outcome::Closed);
        }
        if self.up.moved + self.down.moved != moved {
            self.last_progress = Instant::now();
        }
        self.advance_phase();
        Poll::Pending
    }

    fn advance_phase(&mut self) {
        self.phase = match self.phase {
            Phase::Lingering { .. } => return,
            _ if self.up.delivers_no_more() && self.down.delivers_no_more() => {
                let since = Instant::now();
                Phase::Lingering { since, until: since + LINGER }
            }
            _ if self.down.read > 0 => Phase::Relaying,
            Phase::Starting => {
                // The ticket would have carried this. Without it, Nagle's algorithm holds the request back.
                if self.up.read == 0 {
                    self.client.with_socket(Socket::acknowledge_now);
                }
                Phase::HoldingTicket
            }
            phase => phase,
        };
    }

    fn deadline(&self) -> Instant {
        match self.phase {
            Phase::Lingering { until, .. } => until,
            Phase::HoldingTicket if !self.up.is_blocked() => {
                self.last_progress
                    + if self.up.read == 0 { TICKET_WAIT_FOR_FIRST_BYTE } else { TICKET_WAIT_FOR_MORE }
            }
            _ => self.last_progress + self.idle,
        }
    }

    fn at_deadline(&mut self) -> Option<Outcome> {
        let now = Instant::now();
        self.phase = match self.phase {
            Phase::HoldingTicket if !self.up.is_blocked() => Phase::Relaying,
            Phase::Lingering { .. } if !self.has_unsent() => return Some(Outcome::Closed),
            Phase::Lingering { since, .. } if now < since + self.idle => {
                Phase::Lingering { since, until: now + LINGER }
            }
            _ => return Some(Outcome::Idle),
        };
        None
    }

    fn has_unsent(&self) -> bool {
        self.client.with_socket(Socket::has_unsent) || self.upstream.has_unsent()
    }
}
