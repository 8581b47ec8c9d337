//! The handle that keeps the supervisor running.

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use super::status::Status;
use super::supervisor::Supervisor;
use super::{Port, loader, lock};

const STOP_WAIT: Duration = Duration::from_millis(500);

/// The process's QuickAssist hardware, present or still to come. Dropping the last reference stops the library.
pub(crate) struct Device {
    status: Arc<Status>,
    /// Nothing is ever sent: each side hears the other hang up.
    supervisor: Mutex<Option<(Sender<Infallible>, Receiver<Infallible>)>>,
}

impl Device {
    /// Starts looking for a device, or joins the engine that has: there is one library to a process.
    pub(crate) fn watch() -> Result<Arc<Self>, String> {
        static OPEN: Mutex<Weak<Device>> = Mutex::new(Weak::new());
        let mut open = lock(&OPEN);
        let device = open.upgrade().map_or_else(|| Self::start().map(Arc::new), Ok)?;
        *open = Arc::downgrade(&device);
        Ok(device)
    }

    fn start() -> Result<Self, String> {
        loader::check()?;
        let status = Arc::<Status>::default();
        let ((stop, stop_asked), (stopped, has_stopped)) = (mpsc::channel(), mpsc::channel());
        let supervisor = Supervisor::new(status.clone(), stop_asked);
        let run = move || {
            supervisor.run();
            drop(stopped);
        };
        let thread = thread::Builder::new().name("qat-supervisor".into()).spawn(run);
        thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self { status, supervisor: Mutex::new(Some((stop, has_stopped))) })
    }

    pub(crate) fn status(&self) -> &Arc<Status> {
        &self.status
    }

    /// A way in for one thread: to every virtual function, or `only` to the one at this address.
    pub(crate) fn port(&self, only: Option<&str>) -> std::io::Result<Port> {
        Port::new(self.status.clone(), only.map(Arc::from))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some((stop, has_stopped)) = lock(&self.supervisor).take() {
            drop(stop);
            // A library that is stuck is left to its thread.
            let _ = has_stopped.recv_timeout(STOP_WAIT);
        }
    }
}
