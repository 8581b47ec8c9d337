//! One line on standard error for each event. The module has its own copy of `tracing`, so the host's is untouched.

use std::fmt::{self, Write as _};
use std::sync::atomic::{AtomicUsize, Ordering};

use qat_crypto::{Backend, Fallback, Operation, Stats};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

/// How many of [`LEVELS`] are shown.
static SHOWN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn set_level(level: LevelFilter) {
    SHOWN.store(LEVELS.iter().filter(|&&it| it <= level).count(), Ordering::Relaxed);
    // It fails only if an earlier load has set it.
    let _ = tracing::subscriber::set_global_default(Lines);
}

/// Writes one line, whatever the level.
pub(crate) fn line(level: Level, text: &str) {
    let line = format!("qatcrypto[{}]: {level} {text}\n", std::process::id());
    // Not through Rust's stream, whose lock a forked child could find taken for good.
    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
}

/// What was done where: the module has no other way to show it.
pub(crate) fn totals(stats: &Stats, lost_jobs: usize) {
    let pairs = Backend::ALL
        .iter()
        .flat_map(|&backend| Operation::ALL.iter().map(move |&operation| (backend, operation)));
    let operations = pairs
        .map(|(backend, operation)| (format!("{backend}.{operation}"), stats.operations(backend, operation)));
    let fallbacks =
        Fallback::ALL.iter().map(|&reason| (format!("fallback.{reason}"), stats.fallbacks(reason)));
    let others = [("batches".into(), stats.batch_fill.count), ("lost_jobs".into(), lost_jobs as u64)];
    let counts = operations.chain(fallbacks).chain(others).filter(|(_, count)| *count > 0);
    tracing::info!("totals{}", counts.map(|(name, count)| format!(" {name}={count}")).collect::<String>());
}

struct Lines;

impl Subscriber for Lines {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && LEVELS[..SHOWN.load(Ordering::Relaxed)].contains(metadata.level())
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        line(*event.metadata().level(), &text);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
