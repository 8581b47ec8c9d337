//! One worker's way to the device.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use rustix::event::{EventfdFlags, eventfd};

use super::link::{Answer, Link, Ticket};
use super::seat::Seat;
use super::status::Status;
use super::waiter::{Edge, Waiter};
use super::{Feature, Service};
use crate::software::reference::Variant;
use crate::work::Work;
use crate::{Fallback, Secret};

/// Submits requests and collects their answers, in whichever session is current.
pub(crate) struct Port {
    status: Arc<Status>,
    /// The one virtual function that may be used, if the choice is not free.
    only: Option<Arc<str>>,
    joined: Option<Joined>,
    last_ticket: Ticket,
    bell: Arc<OwnedFd>,
    waiter: Waiter,
}

/// A port's share in one session.
struct Joined {
    link: Link,
    seat: Seat,
    /// The signals that this port listens to, with their functions.
    signals: Vec<(usize, Edge)>,
    /// The algorithms that qatlib claimed and then refused. It would print a complaint for each request.
    refused: Vec<Variant>,
}

impl Port {
    pub(super) fn new(status: Arc<Status>, only: Option<Arc<str>>) -> io::Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let waiter = Waiter::new(bell.try_clone()?)?;
        Ok(Self { status, only, joined: None, last_ticket: 0, bell, waiter })
    }

    /// Sends a copy of the work to the first healthy ring that has room for it.
    pub(crate) fn submit(&mut self, feature: Feature, work: &Work) -> Result<Ticket, Fallback> {
        if self.joined.is_none() {
            self.joined = self.join();
        }
        let ticket = self.last_ticket + 1;
        self.joined.as_mut().ok_or(Fallback::DeviceDown)?.submit(feature, work, ticket)?;
        self.last_ticket = ticket;
        Ok(ticket)
    }

    /// Polls, and appends an answer for each request that has ended. When a session closes, all of them have.
    pub(crate) fn collect(&mut self, answers: &mut Vec<(Ticket, Answer)>) {
        if let Some(Joined { link, seat, signals, .. }) = &mut self.joined {
            signals.retain(|&(function, _)| seat.is_alone_on(function));
            let is_closed = link.session.is_closed();
            link.collect(answers);
            self.joined.take_if(|_| is_closed);
        }
    }

    /// Checks an answer of the last collection, and takes its result. After a failure the work is as it was.
    pub(crate) fn result(&mut self, answer: Answer, work: &mut Work) -> Result<Secret, Fallback> {
        self.joined.as_mut().ok_or(Fallback::DeviceDown)?.link.result(answer, work)
    }

    /// Stops waiting for a request that has missed its deadline. It will have no answer.
    pub(crate) fn time_out(&mut self, ticket: Ticket) {
        if let Some(joined) = &mut self.joined {
            joined.link.time_out(ticket);
        }
    }

    /// Whether the device will signal each answer that is still to come.
    pub(crate) fn is_signalled(&self) -> bool {
        self.joined.iter().all(|joined| {
            let is_heard = |function| joined.signals.iter().any(|signal| signal.0 == function);
            joined.link.busy_rings().all(|ring| is_heard(joined.link.session.rings[ring].function))
        })
    }

    /// Ready when there may be something to collect, or at `until`. The device's signals count only if
    /// the caller `listens`. Needs a tokio runtime with I/O enabled.
    pub(crate) fn poll_wake(
        &mut self,
        context: &mut Context<'_>,
        until: Option<Instant>,
        listens: bool,
    ) -> Poll<()> {
        let mut is_due = self.waiter.is_due(context, until);
        if let Some(joined) = self.joined.as_mut().filter(|_| listens) {
            joined.signals.iter_mut().for_each(|(_, signal)| is_due |= signal.has_fired(context));
        }
        if is_due { Poll::Ready(()) } else { Poll::Pending }
    }

    fn join(&self) -> Option<Joined> {
        let session = self.status.open_session()?;
        let seat = Seat::new(session.clone(), self.only.clone());
        let link = Link::new(session, Some(self.bell.clone()))?;
        Some(Joined { link, seat, signals: Vec::new(), refused: Vec::new() })
    }
}

impl Joined {
    fn submit(&mut self, feature: Feature, work: &Work, ticket: Ticket) -> Result<(), Fallback> {
        if self.link.session.is_closed() || self.link.session.is_paused() {
            return Err(Fallback::DeviceDown);
        }
        if self.refused.contains(&Variant::of(work)) {
            return Err(Fallback::Unsupported);
        }
        let mut refusal = Fallback::DeviceDown;
        for &ring in self.seat.rings(feature.service()) {
            let target = &self.link.session.rings[ring];
            if !target.features.has(feature) {
                continue;
            }
            let sent = if target.has_room_for(feature) {
                self.link.send(ring, work, ticket)
            } else {
                Err(Fallback::RingFull)
            };
            match sent {
                Ok(()) => {
                    self.tune_in(self.link.session.rings[ring].function);
                    return Ok(());
                }
                Err(Fallback::DeviceDown) => {}
                Err(reason @ (Fallback::RingFull | Fallback::NoMemory)) => refusal = reason,
                Err(reason) => {
                    // A public-key request may be refused for its key or point, which says nothing of the next one.
                    let is_general =
                        feature.service() != Service::Asymmetric && reason == Fallback::Unsupported;
                    if is_general && !self.link.has_proven(Variant::of(work)) {
                        self.refused.push(Variant::of(work));
                    }
                    return Err(reason);
                }
            }
        }
        Err(refusal)
    }

    /// A function's rings share one eventfd, which does not say whose answer has come. So only a worker that has the
    /// function to itself listens to it. The others poll when their own answers are due.
    fn tune_in(&mut self, function: usize) {
        let Some(signal) = &self.link.session.functions[function].signal else { return };
        if self.seat.is_alone_on(function) && self.signals.iter().all(|signal| signal.0 != function) {
            self.signals.extend(signal.try_clone().map(|signal| (function, Edge::new(signal))));
        }
    }
}
