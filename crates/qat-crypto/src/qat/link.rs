//! One thread's requests in one session.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::callback::{Completion, Tag};
use super::function::Health;
use super::request::{self, Request};
use super::session::Session;
use crate::software::reference::{self, Variant};
use crate::work::Work;
use crate::{Fallback, Secret};

/// One result in about this many is compared with software, so a device that goes wrong later is found out too.
const SPOT_CHECK: u32 = 1024;

/// Names a request. Later requests have greater tickets.
pub(crate) type Ticket = u64;

/// The end of a request, and the ring that it came from.
pub(crate) struct Answer(Result<(Request, usize), Fallback>);

/// Keeps each request's memory until the device is done with it, whether or not anybody still wants the result.
pub(super) struct Link {
    pub(super) session: Arc<Session>,
    mailbox: usize,
    /// What is added to a ticket to make its tag's serial number.
    first_serial: u64,
    last_ticket: Ticket,
    unanswered: BTreeMap<Ticket, Unanswered>,
    /// How many of them each ring holds.
    in_flight: Vec<usize>,
    seen_changes: u32,
    completions: Vec<Completion>,
    /// For each function.
    proven: Vec<Proven>,
    until_spot_check: u32,
}

/// The algorithms for which a function has given a result that software agreed with, since it was last doubted.
#[derive(Clone, Default)]
struct Proven {
    doubts: u32,
    variants: Vec<Variant>,
}

struct Unanswered {
    request: Request,
    ring: usize,
    /// The ring's count of answers when it was sent.
    answers_before: u64,
}

impl Link {
    /// The bell, an eventfd, is written when there is something to collect that the link's own poll would not find.
    pub(super) fn new(session: Arc<Session>, bell: Option<Arc<OwnedFd>>) -> Option<Self> {
        let (mailbox, first_serial) = session.mailboxes.rent(bell)?;
        Some(Self {
            mailbox,
            first_serial,
            last_ticket: 0,
            unanswered: BTreeMap::new(),
            in_flight: vec![0; session.rings.len()],
            seen_changes: session.changes(),
            completions: Vec::new(),
            proven: vec![Proven::default(); session.functions.len()],
            until_spot_check: spot_check_gap(),
            session,
        })
    }

    /// Sends a copy of the work. The ticket must be greater than every earlier one.
    pub(super) fn send(&mut self, ring: usize, work: &Work, ticket: Ticket) -> Result<(), Fallback> {
        let (target, pool) = (&self.session.rings[ring], &self.session.function_of(ring).pool);
        let answers_before = target.answers();
        // SAFETY: the request stays in `unanswered`, or with its ring, until it is called back. The rings are the
        // session's, which outlives the library's run.
        let request = unsafe { target.send(pool, work, self.tag(ticket)) }?;
        self.unanswered.insert(ticket, Unanswered { request, ring, answers_before });
        self.in_flight[ring] += 1;
        self.last_ticket = ticket;
        Ok(())
    }

    /// The rings that hold a request of this link's.
    pub(super) fn busy_rings(&self) -> impl Iterator<Item = usize> {
        self.in_flight.iter().enumerate().filter_map(|(ring, &count)| (count > 0).then_some(ring))
    }

    /// Polls, and appends an answer for each request that has ended. When a function closes, all of its own have.
    pub(super) fn collect(&mut self, answers: &mut Vec<(Ticket, Answer)>) {
        let mut completions = std::mem::take(&mut self.completions);
        if !self.unanswered.is_empty() {
            self.busy_rings().for_each(|ring| self.session.rings[ring].poll(&mut completions));
        }
        self.session.mailboxes.get(self.mailbox).read(&mut completions);
        for completion in completions.drain(..) {
            if completion.tag.mailbox() == self.mailbox {
                answers.extend(self.complete(completion));
            } else {
                self.session.deliver(completion);
            }
        }
        self.completions = completions;

        let (changes, is_closed) = (self.session.changes(), self.session.is_closed());
        if std::mem::replace(&mut self.seen_changes, changes) != changes || is_closed {
            let is_dead = |ring| is_closed || self.session.function_of(ring).health() >= Health::Failed;
            let dead: Vec<_> =
                self.unanswered.iter().filter(|(_, it)| is_dead(it.ring)).map(|it| *it.0).collect();
            for ticket in dead {
                self.abandon(ticket);
                answers.push((ticket, Answer(Err(Fallback::DeviceDown))));
            }
        }
    }

    /// Checks an answer and takes its result. After a failure the work is as it was, ready to be redone.
    pub(super) fn result(&mut self, answer: Answer, work: &mut Work) -> Result<Secret, Fallback> {
        let (request, ring) = answer.0?;
        let (function, variant) = (self.session.function_of(ring), Variant::of(work));
        let (proven, doubts) = (&mut self.proven[self.session.rings[ring].function], function.doubts());
        if std::mem::replace(&mut proven.doubts, doubts) != doubts {
            proven.variants.clear();
        }
        self.until_spot_check = self.until_spot_check.checked_sub(1).unwrap_or_else(spot_check_gap);
        let is_proven = proven.variants.contains(&variant);
        let is_compared = !is_proven || self.until_spot_check == 0;
        // SAFETY: a request gets into an answer only once it has been called back.
        let read = |work: &mut Work| unsafe { request.result(work) };
        let mut result = if is_compared { read(&mut work.clone()) } else { read(work) };
        // A peer can choose a point whose product is refused.
        let is_refused = matches!(result, Err(Fallback::WrongResult)) && !matches!(work, Work::Derive { .. });
        if is_refused || is_compared && result.as_ref().is_ok_and(|result| !reference::agrees(work, result)) {
            result = Err(Fallback::WrongResult);
            if function.was_wrong() {
                self.session.suspect(ring);
            }
        } else if result.is_ok() && (is_compared || matches!(work, Work::Rsa { .. })) {
            function.was_right();
            proven.variants.extend((!is_proven).then_some(variant));
        }
        result
    }

    pub(super) fn has_proven(&self, variant: Variant) -> bool {
        self.proven.iter().any(|proven| proven.variants.contains(&variant))
    }

    /// Stops waiting for a request that has missed its deadline, and holds that against its ring.
    pub(super) fn time_out(&mut self, ticket: Ticket) {
        let Some((ring, answers_before)) = self.abandon(ticket) else { return };
        if !self.session.is_paused() {
            self.session.function_of(ring).tally.timeouts.fetch_add(1, Relaxed);
            if self.session.rings[ring].missed_deadline(answers_before) {
                self.session.suspect(ring);
            }
        }
    }

    /// Leaves a request to its ring. Returns the ring, and its count of answers when the request was sent.
    pub(super) fn abandon(&mut self, ticket: Ticket) -> Option<(usize, u64)> {
        let Unanswered { request, ring, answers_before } = self.unanswered.remove(&ticket)?;
        self.in_flight[ring] -= 1;
        self.session.rings[ring].abandon(self.tag(ticket), request);
        Some((ring, answers_before))
    }

    fn complete(&mut self, completion: Completion) -> Option<(Ticket, Answer)> {
        let ring = &self.session.rings[completion.ring];
        // No ticket is 0, so an earlier tenant's request is not found.
        let ticket = completion.tag.serial().saturating_sub(self.first_serial);
        let Some(Unanswered { request, .. }) = self.unanswered.remove(&ticket) else {
            ring.release(completion);
            return None;
        };
        self.in_flight[ring.index] -= 1;
        self.session.functions[ring.function].tally.answers.fetch_add(1, Relaxed);
        // SAFETY: the completion is this request's.
        unsafe { ring.settle(&request) };
        let verdict = request::verdict(completion.status)
            .and_then(|()| completion.passed.then_some((request, ring.index)).ok_or(Fallback::DeviceError));
        Some((ticket, Answer(verdict)))
    }

    fn tag(&self, ticket: Ticket) -> Tag {
        Tag::new(self.mailbox, self.first_serial + ticket)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        while let Some(&ticket) = self.unanswered.keys().next() {
            self.abandon(ticket);
        }
        let unread = self.session.mailboxes.get(self.mailbox).vacate(self.first_serial + self.last_ticket);
        unread.into_iter().for_each(|completion| self.session.rings[completion.ring].release(completion));
    }
}

/// Random, since a fixed gap could fall on the same step of every handshake. Without randomness, the next is checked.
fn spot_check_gap() -> u32 {
    let mut bytes = [0; 4];
    let _ = crate::software::fill_random(&mut bytes);
    u32::from_ne_bytes(bytes) % (2 * SPOT_CHECK)
}
