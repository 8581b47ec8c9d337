//! Deferred work that runs on the worker's own core: a queue for each batch class, and one for the rest.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{iter, mem};

use super::classes::{Class, Classes};
use super::costs::BatchCosts;
use super::job::Job;
use super::payoff::Payoff;
use super::policy::Policy;
use crate::stats::Counters;
use crate::{Backend, BackendChoice, Fallback, Settings, software};

/// The room for jobs that an empty queue keeps after a burst: 8 KiB.
const SPARE_ROOM: usize = 64;

pub(crate) struct Lanes {
    classes: Classes,
    /// In the order of the classes.
    queues: Vec<Queue>,
    /// Work of no class, which the device gave back.
    scalar: VecDeque<Job>,
}

struct Queue {
    class: &'static dyn Class,
    jobs: VecDeque<Job>,
    /// Whether a job has come since the last turn, so that more may follow.
    is_filling: bool,
    /// `None` when lanes are to be used whatever they cost.
    costs: Option<BatchCosts>,
    payoff: Option<Payoff>,
}

impl Lanes {
    pub(crate) fn new(policy: &Policy, settings: &Settings) -> Self {
        let (classes, weighs_cost) = (policy.classes, settings.backend != BackendChoice::Multibuffer);
        let queues = classes.0.iter().enumerate().map(|(index, class)| Queue {
            class: &**class,
            jobs: VecDeque::new(),
            is_filling: false,
            costs: weighs_cost.then(|| BatchCosts::new(class.capacity(), class.step())),
            payoff: class.wait().map(|wait| Payoff::new(wait, policy.rests.clone(), index)),
        });
        Self { classes, queues: queues.collect(), scalar: VecDeque::new() }
    }

    /// For a caller whose pauses cost more than the classes expect.
    pub(crate) fn with_wait(mut self, wait: Duration) -> Self {
        self.queues
            .iter_mut()
            .filter_map(|queue| queue.payoff.as_mut())
            .for_each(|payoff| payoff.set_wait(wait));
        self
    }

    /// For a caller that takes no turns, and [`run`](Self::run)s each class itself. Gives the job's class, unless the
    /// job has filled its batch and is over.
    pub(crate) fn join(
        &mut self,
        job: Job,
        clock: &impl Fn() -> Instant,
        counters: &Counters,
    ) -> Option<usize> {
        let Some(class) = self.classes.index_of(&job.work) else {
            run_scalar(job, counters);
            return None;
        };
        self.queues[class].jobs.push_back(job);
        if self.queues[class].is_full() {
            self.run(class, clock, counters);
            return None;
        }
        Some(class)
    }

    pub(crate) fn fill(&self, class: usize) -> usize {
        self.queues[class].jobs.len()
    }

    /// Whether a wait costs nothing beside an operation of this class.
    pub(crate) fn is_patient(&self, class: usize) -> bool {
        self.queues[class].payoff.is_none()
    }

    pub(crate) fn run(&mut self, class: usize, clock: &impl Fn() -> Instant, counters: &Counters) {
        self.queues[class].run_batch(clock, counters);
    }

    pub(super) fn push(&mut self, job: Job) {
        if let Some(queue) = self.enqueue(job) {
            queue.is_filling = true;
        }
    }

    /// Takes jobs that have waited elsewhere, until they fill a batch.
    pub(super) fn take_batch(&mut self, mut next: impl FnMut() -> Option<Job>) {
        while next().and_then(|job| self.enqueue(job)).is_some_and(|queue| !queue.is_full()) {}
    }

    pub(super) fn waiting(&self) -> usize {
        self.scalar.len() + self.queues.iter().map(|queue| queue.jobs.len()).sum::<usize>()
    }

    /// The fewest jobs that can fill a batch.
    pub(super) fn narrowest(&self) -> usize {
        self.queues.iter().map(|queue| queue.class.capacity()).min().unwrap_or(1)
    }

    /// A part-filled batch never waits for a timer, only for as long as each turn adds to it. So a class that
    /// never stops coming holds back no other.
    pub(super) fn run_due(&mut self, clock: &impl Fn() -> Instant, counters: &Counters) {
        for queue in self.queues.iter_mut().filter(|queue| !queue.jobs.is_empty()) {
            if !mem::take(&mut queue.is_filling) || queue.is_full() {
                queue.run_batch(clock, counters);
                shrink(&mut queue.jobs);
            }
        }
        if let Some(job) = wanted(&mut self.scalar).next() {
            run_scalar(job, counters);
        }
        shrink(&mut self.scalar);
    }

    /// Gives the job's queue, unless it is of no class.
    fn enqueue(&mut self, job: Job) -> Option<&mut Queue> {
        let Some(index) = self.classes.index_of(&job.work) else {
            self.scalar.push_back(job);
            return None;
        };
        self.queues[index].jobs.push_back(job);
        Some(&mut self.queues[index])
    }
}

impl Queue {
    fn is_full(&self) -> bool {
        self.jobs.len() >= self.class.capacity()
    }

    fn run_batch(&mut self, clock: &impl Fn() -> Instant, counters: &Counters) {
        let mut batch: Vec<_> = wanted(&mut self.jobs).take(self.class.capacity()).collect();
        let fill = batch.len();
        if fill == 0 {
            return;
        }
        let Some(costs) = &mut self.costs else { return run_lanes(self.class, batch, counters) };
        let (in_lanes, mut start) = (costs.choose(fill), clock());
        let rest = batch.split_off(in_lanes);
        if in_lanes > 0 {
            run_lanes(self.class, batch, counters);
            let end = clock();
            costs.record_lanes(in_lanes, end - mem::replace(&mut start, end));
        }
        if in_lanes < fill {
            rest.into_iter().for_each(|job| run_scalar(job, counters));
            costs.record_scalar(fill - in_lanes, clock() - start);
        }
        if let Some((payoff, saved)) = self.payoff.as_mut().zip(costs.saving(in_lanes)) {
            payoff.record(fill, saved);
        }
    }
}

/// Takes jobs off the front, and drops those whose caller has gone.
fn wanted(jobs: &mut VecDeque<Job>) -> impl Iterator<Item = Job> {
    iter::from_fn(|| jobs.pop_front()).filter(|job| job.reply.is_wanted())
}

fn shrink(jobs: &mut VecDeque<Job>) {
    if jobs.is_empty() {
        jobs.shrink_to(SPARE_ROOM);
    }
}

fn run_lanes(class: &dyn Class, mut batch: Vec<Job>, counters: &Counters) {
    counters.batch(batch.len());
    let mut outcomes = class.run(&mut Vec::from_iter(batch.iter_mut().map(|job| &mut job.work))).into_iter();
    for mut job in batch {
        match outcomes.next().flatten() {
            Some(outcome) => job.reply.send(Backend::Multibuffer, outcome, counters),
            None => {
                job.reply.fallback = Some(Fallback::WrongResult);
                run_scalar(job, counters);
            }
        }
    }
}

fn run_scalar(job: Job, counters: &Counters) {
    job.reply.send(Backend::Software, software::run(job.work), counters);
}
