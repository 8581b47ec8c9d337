//! One operation on one backend, for a while, with its results checked.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use qat_crypto::{Backend, BackendChoice, Dispatcher, Engine, Fallback, Operation, Settings, Stats};
use serde::Serialize;

use super::workload::{Output, Task, Workload};

/// Far longer than a healthy device takes under any load, so that a timeout here is a real fault.
const DEADLINE: Duration = Duration::from_secs(5);
/// How many results of a run are verified after the clock stops, where they cannot just be compared.
const SAMPLES: usize = 64;
/// A server hides these by redoing the work; an acceptance test must not.
pub(in crate::app) const FAULTS: [Fallback; 5] = [
    Fallback::Timeout,
    Fallback::WrongResult,
    Fallback::DeviceError,
    Fallback::DeviceDown,
    Fallback::NoMemory,
];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::app) struct Column {
    pub(in crate::app) backend: BackendChoice,
    pub(in crate::app) jobs: u16,
}

#[derive(Serialize)]
pub(in crate::app) struct Measurement {
    pub(in crate::app) algorithm: &'static str,
    pub(in crate::app) operation: &'static str,
    pub(in crate::app) bytes: Option<u32>,
    pub(in crate::app) backend: &'static str,
    pub(in crate::app) jobs: u16,
    /// Counts only what the named backend did itself; `None` if it cannot do this.
    pub(in crate::app) operations_per_second: Option<f64>,
    /// Results that were compared with software's, or verified by it.
    pub(in crate::app) checked: u64,
    pub(in crate::app) faults: Vec<String>,
}

#[derive(Default)]
struct Tally {
    checked: u64,
    wrong: u64,
    samples: Vec<(usize, Output)>,
}

pub(in crate::app) fn settings(backend: BackendChoice) -> Settings {
    let mut settings = Settings::default();
    settings.backend = backend;
    settings.deadline = DEADLINE;
    // `auto` is measured as a server would run it, and `qat` on everything that a device can do.
    if backend == BackendChoice::Qat {
        settings.offload = Operation::ALL.to_vec();
        settings.bulk_threshold = 0;
    }
    settings
}

pub(in crate::app) async fn measure(
    engine: &Engine,
    dispatcher: &Dispatcher,
    column: Column,
    workload: &Workload,
    task: &Task,
    duration: Duration,
) -> Result<Measurement, qat_crypto::Error> {
    let (tally, cold) = (RefCell::default(), engine.stats());
    // The first operation pays for setting up keys and pools.
    run_job(dispatcher, column, task, 0, || true, &tally).await?;
    let (before, start) = (engine.stats(), Instant::now());
    let can_do_anything = matches!(column.backend, BackendChoice::Auto | BackendChoice::Software);
    if can_do_anything || dispatcher.offloads(workload.operation) {
        let job = |number| run_job(dispatcher, column, task, number, || start.elapsed() >= duration, &tally);
        try_join_all((0..column.jobs.into()).map(job)).await?;
    }
    let (elapsed, after) = (start.elapsed(), engine.stats());

    let Tally { checked, wrong, samples } = tally.into_inner();
    let wrong =
        wrong + samples.iter().filter(|(input, output)| !task.is_correct(*input, output)).count() as u64;
    let fallbacks = FAULTS.map(|reason| (reason.name(), after.fallbacks(reason) - cold.fallbacks(reason)));
    let faults =
        fallbacks.into_iter().chain([("differs from software", wrong)]).filter(|&(_, count)| count > 0);
    let done = column.operations(&after, workload.operation) - column.operations(&before, workload.operation);
    Ok(Measurement {
        algorithm: workload.algorithm,
        operation: workload.name,
        bytes: workload.bytes,
        backend: column.backend.name(),
        jobs: column.jobs,
        operations_per_second: (done > 0).then(|| (done as f64 / elapsed.as_secs_f64()).round()),
        checked: checked + samples.len() as u64,
        faults: faults.map(|(what, count)| format!("{what} ({count} times)")).collect(),
    })
}

/// Starts one operation after another, at least once.
async fn run_job(
    dispatcher: &Dispatcher,
    column: Column,
    task: &Task,
    mut input: usize,
    is_over: impl Fn() -> bool,
    tally: &RefCell<Tally>,
) -> Result<(), qat_crypto::Error> {
    loop {
        let mut pending = task.start(dispatcher, input);
        let output = match (&mut pending).now_or_never() {
            Some(output) if column.backend == BackendChoice::Software => output,
            // Work that was done inline must not keep the dispatcher from the other jobs' results.
            Some(output) => tokio::task::yield_now().map(|()| output).await,
            None => pending.await,
        }?;
        let mut tally = tally.borrow_mut();
        if task.is_deterministic() {
            tally.checked += 1;
            tally.wrong += u64::from(!task.is_correct(input, &output));
        } else if tally.samples.len() < SAMPLES {
            tally.samples.push((input, output));
        }
        if is_over() {
            return Ok(());
        }
        input += 1;
    }
}

impl Measurement {
    pub(in crate::app) fn describe_faults(&self) -> impl Iterator<Item = String> {
        let Self { algorithm, operation, backend, faults, .. } = self;
        faults.iter().map(move |fault| format!("{algorithm} {operation} on {backend}: {fault}"))
    }
}

impl Column {
    pub(super) fn title(self) -> String {
        match (self.backend, self.jobs) {
            (BackendChoice::Software, _) => self.backend.to_string(),
            (backend, 1) => format!("{backend}, synchronous"),
            (backend, jobs) => format!("{backend}, {jobs} jobs"),
        }
    }

    fn operations(self, stats: &Stats, operation: Operation) -> u64 {
        let is_counted =
            |backend: &&Backend| self.backend == BackendChoice::Auto || backend.name() == self.backend.name();
        Backend::ALL.iter().filter(is_counted).map(|&backend| stats.operations(backend, operation)).sum()
    }
}
