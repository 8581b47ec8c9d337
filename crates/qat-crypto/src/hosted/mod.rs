//! The scheduler inside a program whose event loop is not ours. For the provider module alone; not part of the
//! crate's interface.
//!
//! Each of the program's threads takes a [`Worker`]. Batches run on that thread, when it asks. A device must be polled
//! while the program sleeps, so once one is up, each worker has a thread beside it that does so.

mod poller;
mod request;
mod signals;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use self::poller::{Poller, Pollers};
pub use self::request::{Request, ecdsa_key, rsa_key};
pub use crate::provider::on_spare_stack;
use crate::qat::{Offered, Status};
use crate::scheduler::{Classes, Job, Lanes, Policy, Route};
use crate::stats::Counters;
use crate::work::Work;
use crate::{DeviceState, Dispatcher, Engine, Error, Pending, Secret, Settings, Stats};

/// What a pause costs in another program: a descriptor to make, poll and close, and one more turn of its loop.
const PAUSE: Duration = Duration::from_micros(8);

/// The backends of this process.
pub struct Host {
    engine: Engine,
    pollers: Arc<Pollers>,
}

impl Host {
    /// Tests the CPU's backends, and starts looking for a device without waiting for it.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        Ok(Self { engine: signals::blocked(|| Engine::start_at_once(settings))?, pollers: Arc::default() })
    }

    /// A worker for the calling thread.
    pub fn worker(&self) -> Worker {
        let (settings, counters) = (self.engine.settings(), self.engine.new_counters());
        let policy = Policy::new(settings, self.engine.classes(), Offered::default());
        let lanes = Lanes::new(&policy, settings).with_wait(PAUSE);
        // Each job is taken out as soon as it has been put in.
        let (queue, inbox) = mpsc::channel(1);
        let device = self.engine.device_status().map(|status| Device {
            policy: Policy::new(settings, Classes::default(), status.offered.clone()),
            status: status.clone(),
            engine: self.engine.clone(),
            pollers: self.pollers.clone(),
            poller: None,
        });
        Worker {
            on_cpu: Dispatcher::new(policy, queue, None, counters.clone()),
            inbox,
            lanes,
            counters,
            device,
        }
    }

    /// The sum of every worker's counters.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Ends our threads and lets go of the device. What was with it fails, and workers go on with the CPU.
    pub fn shutdown(&self) {
        self.pollers.stop();
        self.engine.shutdown();
    }
}

/// One thread's batch queues, and its way to the device.
pub struct Worker {
    on_cpu: Dispatcher,
    inbox: mpsc::Receiver<Job>,
    lanes: Lanes,
    counters: Arc<Counters>,
    device: Option<Device>,
}

/// An operation that has been started. Dropping it cancels the operation.
pub struct Ticket {
    result: Pending<Secret>,
    /// The class of its batch, and how full that was when last seen.
    batch: Option<(usize, usize)>,
}

impl Worker {
    /// Starts an operation. It is over at once if it fills a batch, or if waiting for one does not pay.
    pub fn start(&mut self, request: Request<'_>) -> Ticket {
        let work = request.into_work();
        if let Some(device) =
            self.device.as_mut().zip(work.as_ref().ok()).and_then(|(it, work)| it.taking(work))
        {
            return Ticket { result: device.start(work, Secret::from), batch: None };
        }
        let result = self.on_cpu.start(work, Secret::from);
        let class =
            self.inbox.try_recv().ok().and_then(|job| self.lanes.join(job, &Instant::now, &self.counters));
        Ticket { result, batch: class.map(|class| (class, self.lanes.fill(class))) }
    }

    /// Call this when the program has come back to a ticket that is not ready. It runs the ticket's batch, unless that
    /// is still growing and worth another pause. So no ticket depends on the program ever coming back to another.
    pub fn come_back(&mut self, ticket: &mut Ticket) {
        let Some((class, seen)) = &mut ticket.batch else { return };
        let fill = self.lanes.fill(*class);
        if fill > *seen && self.lanes.is_patient(*class) {
            *seen = fill;
        } else {
            self.lanes.run(*class, &Instant::now, &self.counters);
        }
    }
}

impl Ticket {
    /// Whether the result waits for [`Worker::come_back`], and not for a device.
    pub fn is_in_batch(&self) -> bool {
        self.batch.is_some()
    }

    /// The result, or else `waker` is woken when there is one.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<Secret, Error>> {
        Pin::new(&mut self.result).poll(&mut Context::from_waker(waker))
    }
}

struct Device {
    policy: Policy,
    status: Arc<Status>,
    engine: Engine,
    pollers: Arc<Pollers>,
    /// Started for the first request. It stays empty if no thread can be had.
    poller: Option<Option<Poller>>,
}

impl Device {
    /// While the device is away, its work stays in the worker's own lanes.
    fn taking(&mut self, work: &Work) -> Option<&Dispatcher> {
        if !matches!(self.policy.route(work), Route::Device(_)) || self.status.state() != DeviceState::Up {
            return None;
        }
        Some(&self.poller.get_or_insert_with(|| self.pollers.start(&self.engine)).as_ref()?.dispatcher)
    }
}
