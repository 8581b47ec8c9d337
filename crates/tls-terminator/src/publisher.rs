//! The way from a source of snapshots to the running server.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use tokio::sync::Notify;

use crate::metrics::METRICS;
use crate::snapshot::Snapshot;
use crate::tls::unix_now;

pub(crate) static LAST_RELOAD: ArcSwapOption<Reload> = ArcSwapOption::const_empty();

pub(crate) struct Reload {
    /// Seconds since 1970.
    pub(crate) time: i64,
    /// Why it was refused, if it was.
    pub(crate) error: Option<String>,
}

/// The source has a thread to itself, and may block.
pub(crate) struct Publisher {
    apply: Box<dyn FnMut(Snapshot) -> Result<(), String> + Send>,
    hangup: Arc<Notify>,
    serving: bool,
    serves_latest: bool,
}

impl Publisher {
    pub(crate) fn new(
        apply: impl FnMut(Snapshot) -> Result<(), String> + Send + 'static,
        hangup: Arc<Notify>,
        serving: bool,
    ) -> Self {
        Self { apply: Box::new(apply), hangup, serving, serves_latest: serving }
    }

    /// Serves `loaded`, or logs and counts why not and leaves the old snapshot serving.
    ///
    /// # Errors
    /// Only if there is no old snapshot: the process cannot start, and the source returns this.
    pub(crate) fn publish(&mut self, loaded: Result<Snapshot, String>) -> Result<(), String> {
        let applied = loaded.and_then(&mut self.apply);
        self.serves_latest = applied.is_ok();
        if !self.serving {
            self.serving = applied.is_ok();
            return applied;
        }
        record(&applied);
        match applied {
            Ok(()) => tracing::info!("reloaded"),
            Err(error) => tracing::error!("reload failed, the previous configuration keeps serving: {error}"),
        }
        Ok(())
    }

    /// Serves the same configuration with newer identities. Only a failure counts as a reload.
    pub(crate) fn refresh(&mut self, loaded: Result<Snapshot, String>) {
        if let Err(error) = loaded.and_then(&mut self.apply) {
            report(format!("a new identity cannot be served: {error}"));
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.serving
    }

    /// Whether what was last published is being served.
    pub(crate) fn serves_latest(&self) -> bool {
        self.serves_latest
    }

    /// Waits for SIGHUP.
    pub(crate) async fn hangup(&self) {
        self.hangup.notified().await;
    }
}

/// Logs it, and counts it as a failed reload.
pub(crate) fn report(error: String) {
    tracing::error!("{error}");
    record(&Err(error));
}

fn record(outcome: &Result<(), String>) {
    LAST_RELOAD.store(Some(Reload { time: unix_now(), error: outcome.clone().err() }.into()));
    METRICS.count_reload(outcome.is_ok());
}
