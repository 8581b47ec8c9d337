//! Tells a worker's connections that the process is stopping.

use std::cell::Cell;

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Drain {
    started: Cell<bool>,
    waiters: Notify,
}

impl Drain {
    pub(crate) fn start(&self) {
        self.started.set(true);
        self.waiters.notify_waiters();
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started.get()
    }

    pub(crate) async fn started(&self) {
        if !self.started.get() {
            self.waiters.notified().await;
        }
    }
}
