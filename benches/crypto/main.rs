//! Each operation of qat-crypto on each backend, and what offloading costs the host.
//!
//! It begins with a table of the kernels beside software and Intel's crypto_mb. The filter `lanes` gives only that.
//!
//! Without a QuickAssist device the QAT part runs on the device model, and is labelled `qat-model`. Its
//! throughput is then only that of the model's own arithmetic, and says nothing about a device.

mod crypto_mb;
mod host_cost;
mod lanes;
mod throughput;
mod workers;
mod workload;

use std::time::Duration;

use criterion::Criterion;
use qat_crypto::{Backend, BackendChoice, Dispatcher, Engine, Operation, Settings};
use tokio::runtime::Runtime;

/// Enough for a few per cent of precision, with some 150 benchmarks to get through.
const WARM_UP: Duration = Duration::from_millis(100);
const MEASUREMENT: Duration = Duration::from_millis(400);

/// One backend, with a worker's runtime and dispatcher.
struct Subject {
    label: &'static str,
    backend: Backend,
    engine: Engine,
    runtime: Runtime,
    crypto: Dispatcher,
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(WARM_UP)
        .measurement_time(MEASUREMENT)
        .sample_size(10)
        .nresamples(1001)
        .configure_from_args();
    let workloads = workload::all();
    let is_on_model = std::env::var_os("QAT_MODEL").is_some();

    if !is_on_model {
        let subjects = [Backend::Software, Backend::Multibuffer].map(|backend| {
            Subject::start(backend.name(), backend)
                .inspect_err(|reason| println!("{backend} is left out: {reason}"))
        });
        let arguments: Vec<_> = std::env::args().skip(1).collect();
        let only_lanes = arguments.iter().any(|argument| argument == "lanes");
        if let [Ok(software), Ok(lanes)] = &subjects
            && (only_lanes || arguments == ["--bench"])
        {
            lanes::compare(lanes, software, &workloads);
        }
        if only_lanes {
            return;
        }
        throughput::openssl_rsa(&mut criterion);
        subjects.iter().flatten().for_each(|subject| throughput::run(&mut criterion, subject, &workloads));
    }
    match Subject::start(if is_on_model { "qat-model" } else { "qat" }, Backend::Qat) {
        Ok(subject) => {
            throughput::run(&mut criterion, &subject, &workloads);
            host_cost::run(&mut criterion, &subject, &workloads);
            workers::run(&mut criterion, &subject, &workloads);
        }
        Err(reason) if is_on_model => panic!("the device model does not start: {reason}"),
        Err(reason) => {
            println!("{reason}; the figures that follow are from the device model");
            run_again_on_model();
        }
    }
}

fn run_again_on_model() {
    let program = std::env::current_exe().expect("the program has a path");
    let status =
        qat_model_run::command(program, "services=sym+asym/sym+asym/sym+asym/sym+asym/dc,latency_us=50")
            .args(std::env::args_os().skip(1))
            .status();
    assert!(status.expect("the program starts again").success(), "the run on the device model failed");
}

impl Subject {
    fn start(label: &'static str, backend: Backend) -> Result<Self, String> {
        let mut settings = Settings::default();
        settings.backend = backend.name().parse::<BackendChoice>().map_err(|error| error.to_string())?;
        settings.offload = Operation::ALL.to_vec();
        settings.bulk_threshold = 0;
        settings.deadline = Duration::from_secs(10);
        let engine = Engine::start(settings).map_err(|error| error.to_string())?;
        engine.status(backend)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let crypto = runtime.block_on(async { engine.dispatcher() });
        Ok(Self { label, backend, engine, runtime, crypto })
    }

    /// Runs `rounds` of `at_once` operations, and checks that this backend answered every one.
    fn run(&self, workload: &workload::Workload, rounds: u64, at_once: u64) {
        let answered = || self.engine.stats().operations(self.backend, workload.operation);
        let before = answered();
        self.runtime.block_on((workload.run)(self.crypto.clone(), rounds, at_once));
        assert_eq!(answered() - before, rounds * at_once, "{} fell back from {}", workload.name, self.label);
    }

    /// Whether this backend takes the workload. Finding out also sets up its keys.
    fn serves(&self, workload: &workload::Workload) -> bool {
        let answered = || self.engine.stats().operations(self.backend, workload.operation);
        let before = answered();
        self.runtime.block_on((workload.run)(self.crypto.clone(), 1, 1));
        answered() > before
    }
}
