//! The jobs that are with the device or waiting for it, and their deadlines.

mod admission;
mod pacing;

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use self::admission::{Admission, Trip};
use self::pacing::Pacer;
use super::job::Job;
use crate::qat::{Answer, Feature, Port, Service, Ticket};
use crate::stats::Counters;
use crate::{Backend, BackendChoice, Fallback, Settings};

/// A queue that has emptied keeps room for this many jobs, and gives back the rest.
const KEPT_JOBS: usize = 64;
/// Keeps arithmetic on times far from overflow, whatever the settings say.
const MAX_DEADLINE: Duration = Duration::from_secs(3600);

pub(crate) struct Offload {
    port: Port,
    deadline: Duration,
    /// One for each [`Service`].
    queues: [Queue; Service::ALL.len()],
    /// Oldest first, which is also the order of their deadlines.
    flights: BTreeMap<Ticket, Flight>,
    pacer: Pacer,
    polled_at: Instant,
    answers: Vec<(Ticket, Answer)>,
}

struct Queue {
    jobs: VecDeque<(Feature, Job)>,
    admission: Admission,
    /// Why the first job is still here.
    held_by: Fallback,
}

struct Flight {
    job: Job,
    service: Service,
    sent_at: Instant,
    depth: usize,
}

impl Offload {
    pub(crate) fn new(port: Port, settings: &Settings, now: Instant) -> Self {
        let budget = (settings.backend == BackendChoice::Auto).then_some(settings.latency_budget);
        let queue = |_| Queue {
            jobs: VecDeque::new(),
            admission: Admission::new(budget),
            held_by: Fallback::RingFull,
        };
        Self {
            port,
            deadline: settings.deadline.min(MAX_DEADLINE),
            queues: Service::ALL.map(queue),
            flights: BTreeMap::new(),
            pacer: Pacer::new(),
            polled_at: now,
            answers: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, feature: Feature, job: Job) {
        self.queues[feature.service() as usize].jobs.push_back((feature, job));
    }

    pub(super) fn waiting(&self) -> usize {
        self.queues.iter().map(|queue| queue.jobs.len()).sum()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// Gives up a job from the longest queue, for the CPU to do.
    pub(super) fn spill(&mut self) -> Option<Job> {
        let queue = self.queues.iter_mut().max_by_key(|queue| queue.jobs.len())?;
        queue.jobs.pop_front().map(|(_, job)| because(queue.held_by, job))
    }

    /// Collects answers, then submits what there is room for. Whatever fails is passed to `redo`.
    pub(super) fn exchange(
        &mut self,
        clock: &impl Fn() -> Instant,
        counters: &Counters,
        redo: &mut impl FnMut(Job),
    ) {
        // Read before the poll, so that a request is never timed out for a pause of the worker's own.
        let now = clock();
        self.port.collect(&mut self.answers);
        let mut answers = std::mem::take(&mut self.answers);
        for (ticket, answer) in answers.drain(..) {
            self.finish(ticket, answer, now, counters, redo);
        }
        self.answers = answers;
        self.polled_at = now;
        self.expire(now, redo);
        Service::ALL.into_iter().for_each(|service| self.submit(service, now, clock, redo));
        counters.set_in_flight(self.flights.len());
    }

    pub(super) fn poll_wake(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let listens = Pacer::listens(self.flights.len()) && self.port.is_signalled();
        let oldest = self.flights.values().next();
        let until =
            oldest.map(|it| self.pacer.next_poll(self.polled_at, it.sent_at, self.flights.len(), listens));
        self.port.poll_wake(context, until, listens)
    }

    fn finish(
        &mut self,
        ticket: Ticket,
        answer: Answer,
        now: Instant,
        counters: &Counters,
        redo: &mut impl FnMut(Job),
    ) {
        let Some(Flight { mut job, service, sent_at, depth }) = self.flights.remove(&ticket) else { return };
        let trip =
            Trip { at_least: self.polled_at.saturating_duration_since(sent_at), at_most: now - sent_at };
        self.queues[service as usize].admission.answered(depth, trip, now);
        if !job.reply.is_wanted() {
            return;
        }
        match self.port.result(answer, &mut job.work) {
            Ok(result) => {
                self.pacer.answered(trip);
                counters.latency(trip.at_most);
                counters.set_in_flight(self.flights.len());
                job.reply.send(Backend::Qat, Ok(result), counters);
            }
            Err(reason) => redo(because(reason, job)),
        }
    }

    fn expire(&mut self, now: Instant, redo: &mut impl FnMut(Job)) {
        while let Some(oldest) =
            self.flights.first_entry().filter(|entry| now >= entry.get().sent_at + self.deadline)
        {
            let (ticket, flight) = oldest.remove_entry();
            self.queues[flight.service as usize].admission.timed_out(now);
            self.port.time_out(ticket);
            redo(because(Fallback::Timeout, flight.job));
        }
    }

    fn submit(
        &mut self,
        service: Service,
        now: Instant,
        clock: &impl Fn() -> Instant,
        redo: &mut impl FnMut(Job),
    ) {
        let queue = &mut self.queues[service as usize];
        while let Some((feature, job)) = queue.jobs.pop_front() {
            if !job.reply.is_wanted() {
                continue;
            }
            match queue.admission.admits(now).and_then(|()| self.port.submit(feature, &job.work)) {
                Ok(ticket) => {
                    let flight = Flight { job, service, sent_at: clock(), depth: queue.admission.sent() };
                    self.flights.insert(ticket, flight);
                }
                // Room may come before the CPU gets to this job.
                Err(reason @ (Fallback::RingFull | Fallback::Saturated)) => {
                    queue.held_by = reason;
                    queue.jobs.push_front((feature, job));
                    return;
                }
                Err(reason) => redo(because(reason, job)),
            }
        }
        queue.jobs.shrink_to(KEPT_JOBS);
    }
}

fn because(reason: Fallback, mut job: Job) -> Job {
    job.reply.fallback = Some(reason);
    job
}
