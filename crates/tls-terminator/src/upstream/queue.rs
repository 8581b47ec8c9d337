//! The line of those who wait for an upstream whose addresses are all at their cap. It outlives reloads.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

/// The first in line looks this often for room that no lease has made, as when an address comes back.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

static KNOWN: LazyLock<Mutex<HashMap<String, Weak<Queue>>>> = LazyLock::new(Mutex::default);

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Held by the first in line, and given in the order of arrival.
    front: tokio::sync::Mutex<()>,
    vacancy: Notify,
}

impl Queue {
    pub(super) fn shared(upstream: &str) -> Arc<Self> {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(upstream).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::<Self>::default();
            known.retain(|_, queue| queue.strong_count() > 0);
            known.insert(upstream.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }

    pub(super) async fn wait_until(&self, has_room: impl Fn() -> bool) {
        let _front = self.front.lock().await;
        while !has_room() {
            let _elapsed = timeout(LOOK_AGAIN, self.vacancy.notified()).await;
        }
    }

    pub(super) fn call_next(&self) {
        self.vacancy.notify_one();
    }
}
