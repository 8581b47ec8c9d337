//! What a client connection is doing, and so how long it may go on doing it.
//!
//! Requests only note the time here. The connection's one timer is moved when it fires, or for an earlier
//! deadline, so a kept-alive request costs no timer work.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use crate::route::Limits;

/// Ending a connection or a stream that has unread input resets it, and a client may then lose our response.
/// So one that may still be sending is heard out, for this long at most.
pub(super) const LINGER: Duration = Duration::from_secs(3);
/// How long a client may take nothing while the budget is spent.
pub(super) const BUDGET_PATIENCE: Duration = Duration::from_secs(2);
/// How long a closing connection may be silent, if it has no request under way or its client has closed.
const CLOSING_GRACE: Duration = Duration::from_secs(3);

pub(super) struct Activity {
    pub(super) limits: Limits,
    requests: Cell<u32>,
    idle_since: Cell<Instant>,
    /// Set while a request's headers are arriving, and on a new connection.
    head_since: Cell<Option<Instant>>,
    /// Set while the socket takes nothing.
    blocked_since: Cell<Option<Instant>>,
    /// Responses with a piece that the client has yet to take, and when it last took one.
    offers: Cell<(u32, Instant)>,
    /// Abandoned requests, less the answered ones since.
    resets: Cell<u32>,
    closing_since: Cell<Option<Instant>>,
    is_half_closed: Cell<bool>,
    /// Kept only while closing.
    last_write: Cell<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expiry {
    /// The client takes nothing.
    Stalled,
    /// It has taken nothing for a moment, which is too long if the budget is spent.
    OverBudget,
    Head,
    KeepAlive,
    Closing,
}

impl Activity {
    pub(super) fn new(limits: Limits) -> Self {
        let now = Instant::now();
        Self {
            limits,
            requests: 0.into(),
            idle_since: now.into(),
            head_since: Some(now).into(),
            blocked_since: None.into(),
            offers: (0, now).into(),
            resets: 0.into(),
            closing_since: None.into(),
            is_half_closed: false.into(),
            last_write: now.into(),
        }
    }

    pub(super) fn deadline(&self) -> Option<(Instant, Expiry)> {
        let Limits { header_timeout, body_timeout, keep_alive_timeout, .. } = self.limits;
        let (offers, last_taken) = self.offers.get();
        // One paused stream must not cost the others their connection.
        let all_are_stalled = offers > 0 && offers == self.requests.get();
        let stalled_since = self.blocked_since.get().or(all_are_stalled.then_some(last_taken));
        let stalled = stalled_since.map(|since| (since + body_timeout, Expiry::Stalled));
        let head = self.head_since.get().map(|since| (since + header_timeout, Expiry::Head));
        let idle = match self.closing_since.get() {
            _ if self.has_requests() => {
                let may_have_left = self.is_half_closed.get() && stalled.is_none();
                may_have_left.then(|| (self.last_write.get() + CLOSING_GRACE, Expiry::Stalled))
            }
            None => Some((self.idle_since.get() + keep_alive_timeout, Expiry::KeepAlive)),
            Some(_) if stalled.is_some() => None,
            Some(since) => {
                // The end of a response may still be going out; but so may answers to endless pings.
                let since = since.max(self.idle_since.get());
                let busy_until = self.last_write.get().clamp(since, since + body_timeout);
                Some((busy_until + CLOSING_GRACE, Expiry::Closing))
            }
        };
        [stalled, head, idle].into_iter().flatten().min()
    }

    /// Set while any response waits for the client, with when it last took something.
    pub(super) fn unread_since(&self) -> Option<Instant> {
        let (offers, last_taken) = self.offers.get();
        self.blocked_since.get().or((offers > 0).then_some(last_taken))
    }

    pub(super) fn offers(&self) -> u32 {
        self.offers.get().0
    }

    fn has_requests(&self) -> bool {
        self.requests.get() > 0
    }

    pub(super) fn is_in_head(&self) -> bool {
        self.head_since.get().is_some()
    }

    pub(super) fn begin_head(&self) {
        if !self.is_in_head() {
            self.head_since.set(Some(Instant::now()));
        }
    }

    pub(super) fn end_head(&self) {
        self.head_since.set(None);
    }

    pub(super) fn begin_request(&self) {
        self.requests.update(|count| count + 1);
    }

    pub(super) fn end_request(&self) {
        self.requests.update(|count| count - 1);
        if !self.has_requests() {
            self.idle_since.set(Instant::now());
        }
    }

    pub(super) fn note_answer(&self) {
        self.resets.update(|count| count.saturating_sub(1));
    }

    pub(super) fn note_reset(&self) {
        self.resets.update(|count| count.saturating_add(1));
    }

    pub(super) fn has_too_many_resets(&self) -> bool {
        self.resets.get() > self.limits.stream_resets
    }

    pub(super) fn note_offer(&self) {
        self.offers.update(|(count, since)| (count + 1, if count == 0 { Instant::now() } else { since }));
    }

    pub(super) fn note_taken(&self) {
        self.offers.update(|(count, since)| (count - 1, if count > 1 { Instant::now() } else { since }));
    }

    pub(super) fn note_progress(&self) {
        self.offers.update(|(count, _)| (count, Instant::now()));
    }

    pub(super) fn note_blocked(&self) {
        if self.blocked_since.get().is_none() {
            self.blocked_since.set(Some(Instant::now()));
        }
    }

    pub(super) fn note_written(&self) {
        self.blocked_since.set(None);
        if self.is_closing() {
            self.last_write.set(Instant::now());
        }
    }

    /// Requests under way are finished first.
    pub(super) fn close(&self) {
        if !self.is_closing() {
            self.closing_since.set(Some(Instant::now()));
        }
    }

    /// A client that has finished sending looks like one that has left, until we write to it. So its response
    /// goes on, but only while it keeps coming.
    pub(super) fn note_half_close(&self) {
        if !self.is_half_closed.replace(true) {
            self.close();
            self.last_write.set(Instant::now());
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing_since.get().is_some()
    }
}
