//! Every operation on every virtual function, against software.

use std::time::Duration;

use qat_crypto::{BackendChoice, Engine};
use serde::Serialize;

use crate::app::report::show_progress;
use crate::app::speed::measure::{Column, measure, settings};
use crate::app::speed::workload::{self, Keys};

/// One byte past a block, and a full record.
const SIZES: [u32; 2] = [17, 16384];
/// One round with each of a workload's inputs.
const ROUND: Column = Column { backend: BackendChoice::Qat, jobs: 4 };

#[derive(Serialize)]
pub(super) struct Verdict {
    pub(super) device: String,
    /// How many kinds of operation it did.
    pub(super) operations: usize,
    pub(super) checked: u64,
    pub(super) faults: Vec<String>,
}

pub(super) async fn check_each() -> Result<Vec<Verdict>, qat_crypto::Error> {
    let engine = Engine::start(settings(BackendChoice::Qat))?;
    let (instances, mut keys, mut verdicts) = (engine.instances(), Keys::default(), Vec::new());
    for function in engine.devices() {
        let (dispatcher, device) = (engine.dispatcher_on(&function.device), function.device);
        let mut workloads = workload::select(&[], &SIZES);
        workloads.retain(|workload| {
            function.is_up
                && instances
                    .iter()
                    .any(|it| it.device == device && it.operations.contains(&workload.operation))
        });
        let faults = Vec::from_iter((!function.is_up).then(|| "it fails its known-answer test".into()));
        let mut verdict = Verdict { device, operations: 0, checked: 0, faults };
        for workload in &workloads {
            show_progress(format_args!("{}: {workload}", verdict.device));
            let task = workload.prepare(&mut keys)?;
            let measurement = measure(&engine, &dispatcher, ROUND, workload, &task, Duration::ZERO).await?;
            if measurement.operations_per_second.is_some() {
                verdict.operations += 1;
                verdict.checked += measurement.checked;
            }
            verdict.faults.extend(measurement.describe_faults());
        }
        verdicts.push(verdict);
    }
    engine.shutdown();
    Ok(verdicts)
}
