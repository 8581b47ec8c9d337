//! Tells a worker's connections that the process is stopping.

use std::cell::Cell;

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Drain {
    announced: Cell<bool>,
    started: Cell<bool>,
    waiters: Notify,
}

impl Drain {
    /// Closing an idle HTTP/1 connection can cross its next request. So, until the drain starts, each response sends
    /// its client away, and only the connections that stay quiet are left to close.
    pub(crate) fn announce(&self) {
        self.announced.set(true);
    }

    pub(crate) fn is_announced(&self) -> bool {
        self.announced.get()
    }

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
