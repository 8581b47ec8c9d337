//! Known-answer requests, by which a virtual function earns its work: at the start, and after it was set aside.
//!
//! One request shows that it answers, and rightly. Every other algorithm is compared with software on its first use.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Feature;
use super::function::Health;
use super::link::{Link, Ticket};
use super::session::Session;
use crate::Fallback;
use crate::software::reference;
use crate::work::Work;

/// The waits before a request is sent again, so that a lost answer is forgiven. The last one repeats.
const WAITS: [Duration; 6] = [ms(100), ms(400), ms(1000), ms(2000), ms(2000), ms(5000)];
/// Wrong or refused requests that are repeated at once.
const QUICK_TRIES: usize = 3;

pub(super) struct Checkup {
    link: Link,
    samples: [Work; 3],
    /// For each function, the test that it is under.
    tests: Vec<Option<Test>>,
    last_ticket: Ticket,
}

struct Test {
    /// A request for each try so far that the ring took, and which sample it was. The ring bounds them.
    tickets: Vec<(Ticket, usize)>,
    tries: usize,
    tried_at: Instant,
    /// Why the last try failed, if it was not for want of an answer.
    failure: Option<Fallback>,
}

impl Checkup {
    pub(super) fn new(session: Arc<Session>) -> Result<Self, String> {
        Ok(Self {
            samples: reference::samples().map_err(|error| error.to_string())?,
            tests: session.functions.iter().map(|_| None).collect(),
            link: Link::new(session, None).ok_or("there are too many workers")?,
            last_ticket: 0,
        })
    }

    /// Reads the answers that have come, and sends the requests that are due.
    pub(super) fn step(&mut self) {
        let (session, mut answers) = (self.link.session.clone(), Vec::new());
        self.link.collect(&mut answers);
        for (ticket, answer) in answers {
            let sent = self.tests.iter_mut().enumerate().find_map(|(function, test)| {
                let test = test.as_mut()?;
                let &(_, sample) = test.tickets.iter().find(|sent| sent.0 == ticket)?;
                Some((function, test, sample))
            });
            let Some((function, test, sample)) = sent else { continue };
            match self.link.result(answer, &mut self.samples[sample].clone()) {
                Ok(_) => self.pass(function),
                Err(reason) => test.failure = Some(reason),
            }
        }
        for function in 0..self.tests.len() {
            let is_due = self.tests[function].as_ref().is_none_or(Test::is_due);
            if is_due && session.functions[function].health() == Health::Aside {
                self.try_again(function);
            }
        }
    }

    /// How long ago the latest request that is still of interest was sent.
    pub(super) fn youngest(&self) -> Option<Duration> {
        self.tests.iter().flatten().map(|test| test.tried_at.elapsed()).min()
    }

    /// Whether every function under test has been wrong, or has refused, too often for waiting to help.
    pub(super) fn is_hopeless(&self) -> bool {
        self.tests.iter().flatten().all(|test| test.tries >= QUICK_TRIES && test.failure.is_some())
    }

    pub(super) fn failure(&self) -> Fallback {
        self.tests.iter().flatten().find_map(|test| test.failure).unwrap_or(Fallback::Timeout)
    }

    fn try_again(&mut self, function: usize) {
        let session = self.link.session.clone();
        let ring = &session.rings[session.functions[function].suspect.load(Relaxed)];
        let is_offered = |work| Feature::of(work).is_some_and(|feature| ring.features.has(feature));
        self.last_ticket += 1;
        let sent = self.samples.iter().position(is_offered).ok_or(Fallback::Unsupported).and_then(|sample| {
            self.link
                .send(ring.index, &self.samples[sample], self.last_ticket)
                .map(|()| (self.last_ticket, sample))
        });
        let new = || Test { tickets: Vec::new(), tries: 0, tried_at: Instant::now(), failure: None };
        let test = self.tests[function].get_or_insert_with(new);
        (test.tries, test.tried_at, test.failure) = (test.tries + 1, Instant::now(), sent.err());
        test.tickets.extend(sent);
        // Memory may be had later, and then the first result is compared with software like any other.
        if sent == Err(Fallback::NoMemory) && test.tickets.is_empty() {
            self.pass(function);
        }
    }

    fn pass(&mut self, function: usize) {
        for (ticket, _) in self.tests[function].take().into_iter().flat_map(|test| test.tickets) {
            self.link.abandon(ticket);
        }
        self.link.session.set_health(function, Health::Up);
    }
}

impl Test {
    fn is_due(&self) -> bool {
        self.failure.is_some() && self.tries < QUICK_TRIES
            || self.tried_at.elapsed() >= WAITS[self.tries.min(WAITS.len()) - 1]
    }
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
