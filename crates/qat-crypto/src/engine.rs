//! The process-wide owner of the backends.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::mpsc;

use crate::dispatcher::task::{QUEUE_LIMIT, drive};
use crate::multibuffer::Kernel;
use crate::qat::{Device, Features, lock};
use crate::scheduler::{Classes, Lanes, Offload, Policy, Scheduler};
use crate::software::reference;
use crate::stats::Counters;
use crate::{Backend, BackendChoice, DeviceState, Dispatcher, Error, Instance, Operation, Settings, Stats};

/// The backends of this host. Start one for the process, and take a [`Dispatcher`] on each worker thread.
///
/// Keep it for as long as its dispatchers are used: dropping the last clone is a [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    settings: Settings,
    classes: Result<Classes, String>,
    /// A description of the device, or why there is none.
    device_status: Result<String, String>,
    device: Mutex<Option<Arc<Device>>>,
    counters: Mutex<Vec<Arc<Counters>>>,
    /// The counts of dispatchers that are gone.
    retired: Counters,
}

impl Engine {
    /// Finds the backends that the settings allow, and gives each a known-answer test.
    ///
    /// One that is missing or fails is left out, and the reason logged. With [`BackendChoice::Qat`], a missing
    /// device is an error.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        reference::known_answer_test()?;
        // aws-lc seeds itself on first use, for tens of milliseconds: now, rather than in a handshake.
        let _ = aws_lc_rs::rand::fill(&mut [0]);
        let choice = settings.backend;
        let ruled_out = || format!("the backend setting is {choice}");
        let classes = if choice == BackendChoice::Software { Err(ruled_out()) } else { find_classes() };
        let device = match choice {
            BackendChoice::Qat => Ok(Device::open()
                .map_err(|reason| Error::Unavailable { backend: Backend::Qat.name(), reason })?),
            BackendChoice::Auto if settings.offload.is_empty() => Err("no operation may be offloaded".into()),
            BackendChoice::Auto => Device::open(),
            _ => Err(ruled_out()),
        };
        let engine = Self(Arc::new(Shared {
            settings,
            classes,
            device_status: device.as_deref().map(describe).map_err(String::clone),
            device: Mutex::new(device.ok()),
            counters: Mutex::default(),
            retired: Counters::default(),
        }));
        engine.log_backends();
        Ok(engine)
    }

    /// Makes a dispatcher, and spawns its task on the current tokio runtime.
    ///
    /// It prefers the devices of the NUMA node that the calling thread is on, so pin the thread first.
    ///
    /// # Panics
    /// Outside a tokio runtime. With a device, the runtime must also have I/O enabled.
    pub fn dispatcher(&self) -> Dispatcher {
        let (settings, runtime) = (&self.0.settings, Handle::current());
        let counters = self.new_counters();
        let port = self.device().and_then(|device| match device.port() {
            Ok(port) => Some((port, device.features())),
            Err(error) => {
                tracing::warn!(%error, "this worker cannot use the QAT device");
                None
            }
        });
        let classes = self.0.classes.as_ref().copied().unwrap_or_default();
        let policy = Policy::new(settings, classes, port.as_ref().map_or(Features::default(), |port| port.1));
        let (queue, inbox) = mpsc::channel(QUEUE_LIMIT);
        if Operation::ALL.iter().any(|&operation| policy.defers(operation)) {
            let lanes = Lanes::new(&policy, settings.backend != BackendChoice::Multibuffer);
            let offload = port.map(|(port, _)| Offload::new(port, settings, Instant::now()));
            runtime.spawn(drive(Scheduler::new(lanes, offload, counters.clone()), inbox));
        }
        let stays_here = runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        Dispatcher::new(policy, queue, stays_here.then(|| thread::current().id()), counters)
    }

    /// The sum of every dispatcher's counters.
    pub fn stats(&self) -> Stats {
        let (total, counters) = (Counters::default(), lock(&self.0.counters));
        total.absorb(&self.0.retired);
        counters.iter().for_each(|part| total.absorb(part));
        total.snapshot(self.device().map_or(DeviceState::Absent, |device| device.state()))
    }

    /// A few words on what serves as this backend, such as the kernel's name, or else why it was left out.
    pub fn status(&self, backend: Backend) -> Result<&str, &str> {
        match backend {
            Backend::Qat => self.0.device_status.as_deref().map_err(String::as_str),
            Backend::Multibuffer => self
                .0
                .classes
                .as_ref()
                .map(|classes| classes.kernel().unwrap_or_default())
                .map_err(String::as_str),
            Backend::Software => Ok(openssl::version::version()),
        }
    }

    /// The QuickAssist instances in use; none without a device.
    pub fn instances(&self) -> Vec<Instance> {
        self.device().map_or_else(Vec::new, |device| device.instances().to_vec())
    }

    /// Lets go of the device, waiting at most half a second for it. Dispatchers go on working, on the CPU.
    pub fn shutdown(&self) {
        let device = lock(&self.0.device).take();
        drop(device);
    }

    fn device(&self) -> Option<Arc<Device>> {
        lock(&self.0.device).clone()
    }

    fn new_counters(&self) -> Arc<Counters> {
        let mut all = lock(&self.0.counters);
        all.extract_if(.., |counters| Arc::get_mut(counters).is_some())
            .for_each(|gone| self.0.retired.absorb(&gone));
        all.push_mut(Arc::default()).clone()
    }

    fn log_backends(&self) {
        for backend in [Backend::Qat, Backend::Multibuffer] {
            let was_asked_for = self.0.settings.backend.name() == backend.name();
            match self.status(backend) {
                Ok(using) => tracing::info!(%backend, using, "crypto backend ready"),
                Err(reason) if was_asked_for => tracing::warn!(%backend, reason, "crypto backend left out"),
                Err(reason) => tracing::info!(%backend, reason, "crypto backend left out"),
            }
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("settings", &self.0.settings).finish_non_exhaustive()
    }
}

fn find_classes() -> Result<Classes, String> {
    let classes = Classes::of_this_cpu();
    match classes.kernel() {
        Some(_) => Ok(classes),
        None if Kernel::available().is_empty() => Err("no kernel suits this CPU".into()),
        None => Err("every kernel failed its known-answer test".into()),
    }
}

fn describe(device: &Device) -> String {
    let instances = device.instances();
    let completion =
        if instances.iter().all(|instance| instance.event_mode) { "event mode" } else { "polled" };
    let version = instances.first().map_or("", |instance| &instance.library_version);
    format!("qatlib {version}, instances: {}, {completion}", instances.len())
}
