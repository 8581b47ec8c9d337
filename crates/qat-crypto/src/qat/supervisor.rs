//! The thread that looks for devices, starts qatlib, watches for faults, and brings devices back.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::function::Health;
use super::host::{self, Group};
use super::ring::Ring;
use super::running::Running;
use super::status::Status;
use super::watch::{QUOTA, Watch};
use super::{Service, is_promised, lock, report_broken_promise};

/// qatlib reports faults only when asked. This keeps the asking far below 1% of a core.
const EVENT_INTERVAL: Duration = Duration::from_millis(50);
/// How long a session may have no working function: time for three tests, or for a reset to follow a fatal error.
const PATIENCE: Duration = Duration::from_millis(2500);
/// The same at a start, when a busy host must not be taken for a broken device.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// How long a start waits for the other functions, once one has passed its test.
const STRAGGLER_WAIT: Duration = Duration::from_millis(500);
/// For this long after the process starts or a device goes, it is looked for at the first of each pair of intervals.
const EAGER_TIME: Duration = Duration::from_secs(120);
/// Between looks at `/dev/vfio`.
const LOOK_INTERVALS: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(5)];
/// Between starts that fail, each of which opens and resets the functions.
const START_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// A restart resets each function, which may cure one that hangs, but gives all work to the CPU for a moment. While
/// others work, the wait for it doubles from the first of these to the second.
const CURE_INTERVALS: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(600)];

pub(super) struct Supervisor {
    status: Arc<Status>,
    stop_asked: Receiver<Infallible>,
    /// When the process started, or a device last went.
    troubled_at: Instant,
    cure_interval: Duration,
    /// Why the last start failed, so that each reason is logged once.
    failure: Option<String>,
}

struct StopAsked;

impl Supervisor {
    pub(super) fn new(status: Arc<Status>, stop_asked: Receiver<Infallible>) -> Self {
        Self {
            status,
            stop_asked,
            troubled_at: Instant::now(),
            cure_interval: CURE_INTERVALS[0],
            failure: None,
        }
    }

    pub(super) fn run(mut self) {
        // An earlier supervisor may still be stopping the library.
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        while self.attempt().is_ok() {}
        self.status.withdraw();
    }

    /// Runs the library once, or waits until it is worth trying again.
    fn attempt(&mut self) -> Result<(), StopAsked> {
        let groups = host::groups();
        if groups.is_empty() {
            self.fail("qatlib finds no device: no virtual function is bound to vfio-pci", host::has_hardware);
            return self.pause(self.interval(LOOK_INTERVALS));
        }
        self.status.note_function();
        if !groups.values().any(|group| group.is_permitted) {
            self.fail("this user may not open any virtual function's file in /dev/vfio", || true);
            return self.pause(self.interval(LOOK_INTERVALS));
        }
        match self.start(&groups)? {
            Ok(watch) => {
                self.keep(watch)?;
                self.status.withdraw();
                Ok(())
            }
            Err(reason) => {
                self.fail(&reason, || true);
                self.pause(self.interval(START_INTERVALS))
            }
        }
    }

    fn fail(&mut self, reason: &str, is_present: impl FnOnce() -> bool) {
        if self.failure.as_deref() != Some(reason) && QUOTA.admits() {
            if is_promised() {
                report_broken_promise(reason);
            } else if is_present() {
                tracing::warn!(reason, "a QAT device is present but cannot be used; trying again");
            }
        }
        self.failure = Some(reason.into());
        self.status.set_verdict(Err(reason.into()));
    }

    fn start(&mut self, groups: &BTreeMap<String, Group>) -> Result<Result<Watch, String>, StopAsked> {
        let mut watch =
            match Running::start(&self.status, groups).and_then(|running| Watch::new(running, groups)) {
                Ok(watch) => watch,
                Err(reason) => return Ok(Err(reason)),
            };
        let session = watch.running.session.clone();
        // Handshakes are what a device is for. Compression alone is not taken for a success at first.
        let was_ever_up = self.status.summary().is_ok();
        let has_public_key = session.rings.iter().any(|ring| ring.service == Service::Asymmetric);
        let counts = |ring: &Ring| was_ever_up || !has_public_key || ring.service == Service::Asymmetric;
        while !session
            .rings
            .iter()
            .any(|it| counts(it) && session.function_of(it.index).health() == Health::Up)
        {
            if watch.any_up_at.elapsed() > START_PATIENCE || watch.checkup.is_hopeless() {
                return Ok(Err(format!(
                    "the device failed its known-answer test: {}",
                    watch.checkup.failure()
                )));
            }
            self.tick(&mut watch)?;
        }
        self.failure = None;
        self.status.publish(&session, &watch.running.instances);
        let first_up_at = Instant::now();
        while session.count(Health::Aside) > 0 && first_up_at.elapsed() < STRAGGLER_WAIT {
            self.tick(&mut watch)?;
        }
        self.status.set_verdict(Ok(()));
        let instances = watch.running.instances.len();
        if !was_ever_up {
            tracing::info!(instances, "QAT offload has begun");
        } else if QUOTA.admits() {
            tracing::info!(instances, "QAT offload has resumed");
        }
        Ok(Ok(watch))
    }

    /// Returns when the session has to be replaced. No version of qatlib gives back the ring places of lost requests
    /// or takes up a new function, and 26.08 without qatmgr does not come back from a reset. A restart cures them all.
    fn keep(&mut self, mut watch: Watch) -> Result<(), StopAsked> {
        let session = watch.running.session.clone();
        loop {
            watch.log_changes();
            let (now, up) = (Instant::now(), session.count(Health::Up));
            if up == session.functions.len() {
                watch.all_up_at = now;
            } else if watch.all_up_at > self.troubled_at {
                self.troubled_at = now;
            }
            let is_resetting = session.count(Health::Resetting) > 0;
            if up == 0 {
                let is_awaited = session.count(Health::Aside) + session.count(Health::Failed) > 0;
                if !is_awaited || now > watch.any_up_at + PATIENCE {
                    return Ok(());
                }
            } else {
                watch.any_up_at = now;
                let has_arrivals = watch.look(self.interval(LOOK_INTERVALS));
                // qatmgr assigns functions as a set, and a start fails for all of them while one is missing.
                let may_restart = !is_resetting || watch.has_all_back() || !host::has_qatmgr();
                if may_restart && (has_arrivals || session.count(Health::Returned) > 0 || watch.is_clogged())
                {
                    self.cure_interval = CURE_INTERVALS[0];
                    return Ok(());
                }
                // A run that hears no events may be what the kernel is waiting for, to reset a device.
                let wait =
                    if watch.running.hears_events() { self.cure_interval } else { self.cure_interval / 8 };
                let is_sick = session.count(Health::Aside) + session.count(Health::Failed) > 0;
                if may_restart && is_sick && now > watch.all_up_at + wait {
                    self.cure_interval = (self.cure_interval * 2).min(CURE_INTERVALS[1]);
                    return Ok(());
                }
            }
            self.tick(&mut watch)?;
        }
    }

    /// Ticks come quickly while the answer to a test is expected.
    fn tick(&self, watch: &mut Watch) -> Result<(), StopAsked> {
        let soon = |age: Duration| (age / 8).clamp(Duration::from_micros(100), EVENT_INTERVAL);
        self.pause(watch.checkup.youngest().map_or(EVENT_INTERVAL, soon))?;
        if watch.polled_at.elapsed() >= EVENT_INTERVAL {
            watch.running.poll_events();
            watch.polled_at = Instant::now();
        }
        watch.checkup.step();
        Ok(())
    }

    fn interval(&self, [eager, patient]: [Duration; 2]) -> Duration {
        if self.troubled_at.elapsed() < EAGER_TIME { eager } else { patient }
    }

    fn pause(&self, time: Duration) -> Result<(), StopAsked> {
        if self.stop_asked.recv_timeout(time) == Err(RecvTimeoutError::Timeout) {
            Ok(())
        } else {
            Err(StopAsked)
        }
    }
}
