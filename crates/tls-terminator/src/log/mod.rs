//! Logging that never blocks a worker.
//!
//! Record a client's text as a `&str` field or with `?`, never with `%` or in the message: those
//! are the forms that the text format quotes and escapes.

mod changes;
mod queue;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use tracing::{Level, Metadata};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;

pub(crate) use self::changes::Changes;
use self::queue::Queue;
use crate::metrics::METRICS;

/// Events with this target go to standard output, whatever the log level.
pub(crate) const ACCESS: &str = "access";

static OUTPUTS: OnceLock<Outputs> = OnceLock::new();
/// Read once for each place that logs, and again after a change.
static LEVEL: RwLock<Level> = RwLock::new(Level::INFO);
static WARNINGS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Starts logging; later calls change nothing.
pub(crate) fn init(format: Format, level: Level) {
    let outputs = OUTPUTS
        .get_or_init(|| Outputs { log: Queue::start(io::stderr()), access: Queue::start(io::stdout()) });
    set_level(level);
    let layer = tracing_subscriber::fmt::layer().with_writer(outputs).with_target(false);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(layer).with(filter_fn(is_wanted));
    let _ = tracing::subscriber::set_global_default(subscriber);
}

pub(crate) fn set_level(level: Level) {
    if std::mem::replace(&mut *LEVEL.write().unwrap_or_else(PoisonError::into_inner), level) != level {
        tracing::callsite::rebuild_interest_cache();
    }
}

/// How many warnings and errors have been logged.
pub(crate) fn warnings() -> u64 {
    WARNINGS.load(Ordering::Relaxed)
}

fn is_wanted(event: &Metadata<'_>) -> bool {
    let ours = *LEVEL.read().unwrap_or_else(PoisonError::into_inner);
    let level = match event.target().split("::").next() {
        Some(ACCESS) => Level::INFO,
        Some("tls_terminator" | "qat_crypto") => ours,
        // It warns of a response that it cannot parse by quoting it, Secrets and all.
        Some("kube_client") => return false,
        _ => ours.min(Level::WARN),
    };
    *event.level() <= level
}

/// Waits, briefly, until every queued line is written.
pub(crate) fn flush() {
    if let Some(outputs) = OUTPUTS.get() {
        let lost = outputs.access.flush_queued();
        if lost > 0 {
            METRICS.log_lines_dropped.inc_by(lost);
            tracing::warn!(lines = lost, "the reader of the access log did not take its last lines");
        }
        outputs.log.flush_queued();
    }
}

struct Outputs {
    log: Queue,
    access: Queue,
}

impl<'a> MakeWriter<'a> for &'static Outputs {
    type Writer = &'static Queue;

    fn make_writer(&'a self) -> &'static Queue {
        &self.log
    }

    fn make_writer_for(&'a self, metadata: &Metadata<'_>) -> &'static Queue {
        if *metadata.level() <= Level::WARN {
            WARNINGS.fetch_add(1, Ordering::Relaxed);
        }
        if metadata.target() == ACCESS { &self.access } else { &self.log }
    }
}

/// Lets a few lines of one kind through in each period, so that peers cannot flood the log.
pub(crate) struct Throttle {
    burst: u32,
    window: Mutex<Window>,
}

struct Window {
    started: Option<Instant>,
    admitted: u32,
    suppressed: u64,
}

impl Throttle {
    const PERIOD: Duration = Duration::from_secs(10);

    pub(crate) const fn new(burst: u32) -> Self {
        Self { burst, window: Mutex::new(Window { started: None, admitted: 0, suppressed: 0 }) }
    }

    /// If this line may be logged, how many were held back since the last one.
    pub(crate) fn admit(&self) -> Option<u64> {
        self.admit_at(Instant::now())
    }

    fn admit_at(&self, now: Instant) -> Option<u64> {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if window.started.is_none_or(|started| now >= started + Self::PERIOD) {
            window.started = Some(now);
            window.admitted = 0;
        }
        if window.admitted == self.burst {
            window.suppressed += 1;
            METRICS.log_lines_suppressed.inc();
            return None;
        }
        window.admitted += 1;
        Some(std::mem::take(&mut window.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_period_reports_what_was_held_back() {
        let throttle = Throttle::new(2);
        let start = Instant::now();
        let first: Vec<_> = (0..5).map(|_| throttle.admit_at(start)).collect();
        assert_eq!(first, [Some(0), Some(0), None, None, None]);
        assert_eq!(throttle.admit_at(start + Throttle::PERIOD), Some(3));
    }
}
