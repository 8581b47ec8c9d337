//! What the soaks share: several kinds of work at once, for as long as `SOAK_SECONDS` says.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs};

use crate::{PATIENCE, Process, Terminator, eventually};

/// Each of two workers keeps up to 64.
const SPARE_WAIT_FDS: usize = 128;

/// `SOAK_SECONDS`, or else the short form's length.
pub fn length(short_form_seconds: u64) -> Duration {
    Duration::from_secs(env::var("SOAK_SECONDS").map_or(short_form_seconds, |text| text.parse().unwrap()))
}

/// One kind of work on a site.
pub struct Kind<S> {
    /// For its thread and the report.
    pub name: &'static str,
    /// Is given the round's number, and panics if it is not served as it should be.
    pub round: fn(&S, usize),
    /// Between rounds, on average.
    pub pause_ms: u64,
}

/// Kinds of work, and how many rounds each has done.
pub struct Load<'a, S>(Vec<(&'a Kind<S>, AtomicUsize)>);

impl<'a, S: Sync> Load<'a, S> {
    /// Starts nothing yet.
    pub fn new(kinds: &'a [Kind<S>]) -> Self {
        Self(kinds.iter().map(|kind| (kind, AtomicUsize::new(0))).collect())
    }

    /// Runs each kind in a thread for `length`, and on a slow machine until it `is_enough`.
    pub fn run(&self, site: &S, length: Duration, is_enough: impl Fn() -> bool + Sync) {
        let (start, stop) = (Instant::now(), AtomicBool::new(false));
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (kind, count) in &self.0 {
                let work = || {
                    while !stop.load(Relaxed) {
                        (kind.round)(site, count.load(Relaxed));
                        count.fetch_add(1, Relaxed);
                        sleep(Duration::from_millis(fastrand::u64(..=2 * kind.pause_ms)));
                    }
                };
                threads
                    .push(thread::Builder::new().name(kind.name.into()).spawn_scoped(scope, work).unwrap());
            }
            // In a thread, so that the work stops even if this panics.
            threads.push(scope.spawn(|| {
                while !stop.load(Relaxed) && (start.elapsed() < length || !is_enough()) {
                    assert!(start.elapsed() < length + 3 * PATIENCE, "some traffic or fault never came");
                    sleep(Duration::from_millis(250));
                }
            }));
            while !threads.iter().any(|thread| thread.is_finished()) {
                sleep(Duration::from_millis(100));
            }
            stop.store(true, Relaxed);
        });
    }

    /// Whether every kind has done so many rounds.
    pub fn has_done(&self, rounds: usize) -> bool {
        self.0.iter().all(|(_, count)| count.load(Relaxed) >= rounds)
    }

    /// Prints the rounds of each kind.
    pub fn report(&self) {
        for (kind, count) in &self.0 {
            println!("{:>8} rounds of {}", count.load(Relaxed), kind.name);
        }
    }
}

/// What a terminator with two workers has open.
#[derive(Clone, Copy, Debug)]
pub struct Descriptors {
    eventfds: usize,
    others: usize,
}

impl Descriptors {
    /// At this moment.
    pub fn of(process: &Process) -> Self {
        let entries = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
        let targets: Vec<_> =
            entries.flatten().filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let eventfds = targets.iter().filter(|target| target.ends_with("anon_inode:[eventfd]")).count();
        Self { eventfds, others: targets.len() - eventfds }
    }

    /// Once its file watcher has its own.
    pub fn with_watcher(terminator: &Terminator) -> Self {
        terminator.descriptors();
        Self::of(terminator)
    }

    /// Waits until it has no more than these again, apart from spare wait fds and `pooled` connections.
    #[track_caller]
    pub fn wait_for_return(self, process: &Process, pooled: usize) -> Self {
        let mut now = self;
        eventually(&format!("{self:?} again"), || {
            now = Self::of(process);
            now.others <= self.others + pooled && now.eventfds <= self.eventfds + SPARE_WAIT_FDS
        });
        now
    }
}

/// Its resident memory in KiB, without the binary's own pages, which come in as their code first runs.
pub fn heap_kib(process: &Process) -> u64 {
    process.status_kib("RssAnon")
}

/// Waits until [`heap_kib`] is at most `most`, since freed memory is given back with a delay, and returns it.
#[track_caller]
pub fn wait_for_heap(process: &Process, most: u64) -> u64 {
    let mut now = heap_kib(process);
    eventually(&format!("{now} KiB to fall to {most}"), || {
        now = heap_kib(process);
        now <= most
    });
    now
}
