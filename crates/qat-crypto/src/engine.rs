//! The process-wide owner of the backends.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::mpsc;

use crate::dispatcher::task::{QUEUE_LIMIT, drive};
use crate::multibuffer::Kernel;
use crate::qat::{self, Device, Status, lock};
use crate::scheduler::{Classes, Lanes, Offload, Policy, Scheduler};
use crate::software::reference;
use crate::stats::Counters;
use crate::{
    Backend, BackendChoice, DeviceState, DeviceStats, Dispatcher, Error, Instance, Operation, Settings, Stats,
};

/// The longest that a caller who needs a device is kept waiting by a library that does not return.
const START_WAIT: Duration = Duration::from_secs(30);

/// The backends of this host. Start one for the process, and take a [`Dispatcher`] on each worker thread.
///
/// Keep it for as long as its dispatchers are used: dropping the last clone is a [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    settings: Settings,
    classes: Result<Classes, String>,
    /// What is known of the device, or why there will never be one.
    device_status: Result<Arc<Status>, String>,
    device: Mutex<Option<Arc<Device>>>,
    counters: Mutex<Vec<Arc<Counters>>>,
    /// The counts of dispatchers that are gone.
    retired: Counters,
}

impl Engine {
    /// Finds the backends that the settings allow, and gives each a known-answer test.
    ///
    /// One that is missing or fails is left out, and the reason logged. With [`BackendChoice::Qat`], a missing
    /// device is an error; with [`BackendChoice::Auto`] it is looked for until the shutdown.
    ///
    /// When qatlib fails, the engine closes the VFIO files that were opened since it started the library. So a program
    /// with VFIO devices of its own must open them first.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        Self::start_with(settings, |settings| match settings.backend {
            BackendChoice::Qat => working_device()
                .map(Ok)
                .map_err(|reason| Error::Unavailable { backend: Backend::Qat.name(), reason }),
            _ => Ok(Device::watch().inspect(|device| _ = device.status().verdict(settings.device_wait))),
        })
        .inspect(Self::log_backends)
    }

    /// For a caller that can neither wait for a device nor refuse to run without one.
    pub(crate) fn start_at_once(settings: Settings) -> Result<Self, Error> {
        let engine = Self::start_with(settings, |_| Ok(Device::watch()))?;
        engine.log_backend(Backend::Multibuffer);
        if engine.device_status().is_none() {
            engine.log_backend(Backend::Qat);
        }
        Ok(engine)
    }

    fn start_with(
        settings: Settings,
        find_device: impl FnOnce(&Settings) -> Result<Result<Arc<Device>, String>, Error>,
    ) -> Result<Self, Error> {
        reference::known_answer_test()?;
        // aws-lc seeds itself on first use, for tens of milliseconds: now, rather than in a handshake.
        let _ = aws_lc_rs::rand::fill(&mut [0]);
        let choice = settings.backend;
        let ruled_out = || format!("the backend setting is {choice}");
        let classes = if choice == BackendChoice::Software { Err(ruled_out()) } else { find_classes() };
        let device = match choice {
            BackendChoice::Auto if settings.offload.is_empty() => Err("no operation may be offloaded".into()),
            BackendChoice::Auto | BackendChoice::Qat => find_device(&settings)?,
            _ => Err(ruled_out()),
        };
        Ok(Self(Arc::new(Shared {
            settings,
            classes,
            device_status: device.as_ref().map(|device| device.status().clone()).map_err(String::clone),
            device: Mutex::new(device.ok()),
            counters: Mutex::default(),
            retired: Counters::default(),
        })))
    }

    /// Makes a dispatcher, and spawns its task on the current tokio runtime.
    ///
    /// It prefers the devices of the NUMA node that the calling thread is on, so pin the thread first.
    ///
    /// # Panics
    /// Outside a tokio runtime. With a device, the runtime must also have I/O enabled.
    pub fn dispatcher(&self) -> Dispatcher {
        self.new_dispatcher(None)
    }

    /// Like [`dispatcher`](Self::dispatcher), but it uses no virtual function except this [`Instance::device`].
    pub fn dispatcher_on(&self, device: &str) -> Dispatcher {
        self.new_dispatcher(Some(device))
    }

    fn new_dispatcher(&self, only: Option<&str>) -> Dispatcher {
        let (settings, runtime) = (&self.0.settings, Handle::current());
        let counters = self.new_counters();
        let port = self.device().and_then(|device| match device.port(only) {
            Ok(port) => Some((port, device.status().offered.clone())),
            Err(error) => {
                tracing::warn!(%error, "this worker cannot use the QAT device");
                None
            }
        });
        let policy = Policy::new(
            settings,
            self.classes(),
            port.as_ref().map(|port| port.1.clone()).unwrap_or_default(),
        );
        let (queue, inbox) = mpsc::channel(QUEUE_LIMIT);
        if port.is_some() || Operation::ALL.iter().any(|&operation| policy.defers(operation)) {
            let lanes = Lanes::new(&policy, settings);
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
        total.snapshot(self.device().map_or(DeviceState::Absent, |device| device.status().state()))
    }

    /// A few words on what serves as this backend, such as the kernel's name, or else why it was left out.
    pub fn status(&self, backend: Backend) -> Result<&str, &str> {
        match backend {
            Backend::Qat => self.0.device_status.as_ref().map_err(String::as_str)?.summary(),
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
        self.device().map_or_else(Vec::new, |device| device.status().instances())
    }

    /// Each virtual function that has been in use, by address.
    pub fn devices(&self) -> Vec<DeviceStats> {
        self.0.device_status.as_ref().map_or_else(|_| Vec::new(), |status| status.devices())
    }

    /// Whether work should be going to a device: one has been seen, or `QAT_POLICY` promises one.
    pub fn expects_device(&self) -> bool {
        self.wants_device()
            && (qat::is_promised() || self.0.device_status.as_ref().is_ok_and(|it| it.has_seen_function()))
    }

    /// The memory that is pinned for requests, at most 256 MiB. qatlib's own rings come on top.
    pub fn pinned_bytes(&self) -> u64 {
        self.0.device_status.as_ref().map_or(0, |status| status.pinned_bytes())
    }

    /// Lets go of the device, waiting at most half a second for it. Dispatchers go on working, on the CPU.
    pub fn shutdown(&self) {
        let device = lock(&self.0.device).take();
        drop(device);
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn classes(&self) -> Classes {
        self.0.classes.as_ref().copied().unwrap_or_default()
    }

    pub(crate) fn device_status(&self) -> Option<&Arc<Status>> {
        self.0.device_status.as_ref().ok()
    }

    fn device(&self) -> Option<Arc<Device>> {
        lock(&self.0.device).clone()
    }

    fn wants_device(&self) -> bool {
        let settings = &self.0.settings;
        matches!(settings.backend, BackendChoice::Auto | BackendChoice::Qat) && !settings.offload.is_empty()
    }

    pub(crate) fn new_counters(&self) -> Arc<Counters> {
        let mut all = lock(&self.0.counters);
        all.extract_if(.., |counters| Arc::get_mut(counters).is_some())
            .for_each(|gone| self.0.retired.absorb(&gone));
        all.push_mut(Arc::default()).clone()
    }

    fn log_backends(&self) {
        if let Some(reason) = self.0.device_status.as_ref().err().filter(|_| self.expects_device()) {
            qat::report_broken_promise(reason);
        }
        self.log_backend(Backend::Qat);
        self.log_backend(Backend::Multibuffer);
    }

    fn log_backend(&self, backend: Backend) {
        let was_asked_for = self.0.settings.backend.name() == backend.name();
        match self.status(backend) {
            Ok(using) => tracing::info!(%backend, using, "crypto backend ready"),
            Err(reason) if was_asked_for => tracing::warn!(%backend, reason, "crypto backend left out"),
            Err(reason) => tracing::info!(%backend, reason, "crypto backend left out"),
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

fn working_device() -> Result<Arc<Device>, String> {
    let device = Device::watch()?;
    device.status().verdict(START_WAIT).ok_or("qatlib hangs at start")??;
    Ok(device)
}
