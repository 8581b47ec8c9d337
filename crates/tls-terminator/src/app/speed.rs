//! `speed`: operations per second on one thread, by backend, with results checked against software.

pub(super) mod measure;
pub(super) mod workload;

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use qat_crypto::{BackendChoice, Engine};

use self::measure::{Column, Measurement, measure, settings};
use self::workload::{Keys, Workload};
use super::Outcome;
use super::report::{is_on_device_model, show_progress, take_stdout};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// What to measure [default: everything]
    #[arg(value_name = "ALGORITHM", value_parser = PossibleValuesParser::new(workload::algorithms()))]
    algorithms: Vec<String>,
    /// Measure only these backends; qat then needs a device [default: all that this host has]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    backend: Vec<BackendChoice>,
    /// Operations in flight in the asynchronous runs
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: u16,
    /// Payload sizes in bytes, for ciphers and deflate
    #[arg(long, value_name = "BYTES", value_delimiter = ',', default_value = "64,256,1024,4096,16384")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=65_536))]
    sizes: Vec<u32>,
    /// How long each measurement lasts
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = crate::duration::parse)]
    duration: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Outcome {
    let mut out = take_stdout()?;
    let workloads = workload::select(&args.algorithms, &args.sizes);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let measured = runtime.block_on(measure_all(&args.backend, args.jobs, args.duration, &workloads));
    show_progress(format_args!(""));
    let columns = measured?;

    let all = || columns.iter().flat_map(|(_, measurements)| measurements);
    if args.json {
        let results: Vec<_> = all().collect();
        writeln!(
            out,
            "{:#}",
            serde_json::json!({ "device_model": is_on_device_model(), "results": results })
        )?;
    } else {
        write_table(&mut out, &workloads, &columns)?;
    }
    out.flush()?;
    let faults = all().flat_map(Measurement::describe_faults).map(|fault| format!("\n  {fault}"));
    match faults.collect::<String>() {
        faults if faults.is_empty() => Ok(()),
        faults => Err(format!("not every operation passed:{faults}").into()),
    }
}

/// Backends take turns, since only one engine at a time can hold the device.
pub(super) async fn measure_all(
    backends: &[BackendChoice],
    jobs: u16,
    duration: Duration,
    workloads: &[Workload],
) -> Result<Vec<(Column, Vec<Measurement>)>, Box<dyn Error>> {
    let (mut columns, mut keys, mut has_device) = (Vec::new(), Keys::default(), false);
    for backend in
        [BackendChoice::Software, BackendChoice::Multibuffer, BackendChoice::Qat, BackendChoice::Auto]
    {
        let is_wanted = match backends {
            // Without a device, `auto` only repeats the other columns.
            [] => backend != BackendChoice::Auto || has_device,
            named => named.contains(&backend),
        };
        let engine = match is_wanted.then(|| Engine::start(settings(backend))) {
            None => continue,
            Some(Err(error)) if backends.is_empty() => {
                show_progress(format_args!(""));
                writeln!(io::stderr(), "skipped: {error}")?;
                continue;
            }
            Some(engine) => engine?,
        };
        has_device |= backend == BackendChoice::Qat;
        let dispatcher = engine.dispatcher();
        let jobs = match backend {
            BackendChoice::Software => vec![1],
            BackendChoice::Qat if jobs > 1 => vec![1, jobs],
            _ => vec![jobs],
        };
        for column in jobs.into_iter().map(|jobs| Column { backend, jobs }) {
            let mut measurements = Vec::new();
            for (index, workload) in workloads.iter().enumerate() {
                show_progress(format_args!(
                    "{}: {workload} ({} of {})",
                    column.title(),
                    index + 1,
                    workloads.len()
                ));
                let task = workload.prepare(&mut keys)?;
                measurements.push(measure(&engine, &dispatcher, column, workload, &task, duration).await?);
            }
            columns.push((column, measurements));
        }
        engine.shutdown();
    }
    Ok(columns)
}

pub(super) fn write_table(
    out: &mut impl Write,
    workloads: &[Workload],
    columns: &[(Column, Vec<Measurement>)],
) -> io::Result<()> {
    write!(out, "{:<36}", "operations/s on one thread")?;
    columns.iter().try_for_each(|(column, _)| write!(out, "{:>22}", column.title()))?;
    for (row, workload) in workloads.iter().enumerate() {
        write!(out, "\n{:<36}", workload.to_string())?;
        for measurement in columns.iter().map(|(_, measurements)| &measurements[row]) {
            let rate = measurement.operations_per_second.map_or("-".into(), |rate| rate.to_string());
            write!(out, "{:>22}", if measurement.faults.is_empty() { &rate } else { "FAILED" })?;
        }
    }
    let all = || columns.iter().flat_map(|(_, measurements)| measurements);
    let checked: u64 = all().map(|measurement| measurement.checked).sum();
    writeln!(out, "\n\n{checked} results were checked against software.")?;
    if is_on_device_model() {
        writeln!(out, "The QAT device is the software model: its rates say nothing about hardware.")?;
    }
    Ok(())
}
