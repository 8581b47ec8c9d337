//! `accept`: one report on whether a new host's devices work, and what they are worth.

mod functions;
mod handshakes;
mod suggestions;

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use qat_crypto::BackendChoice;
use serde_json::json;

use self::functions::Verdict;
use self::handshakes::Run;
use super::Outcome;
use super::probe::Findings;
use super::report::{is_on_device_model, show_progress, take_stdout};
use super::speed::measure::{Column, Measurement};
use super::speed::workload::{self, Workload};
use super::speed::{measure_all, write_table};

/// What a server may offload, with record sizes around any likely threshold.
const ALGORITHMS: [&str; 8] =
    ["rsa2048", "ecdsa-p256", "ecdsa-p384", "x25519", "ecdh-p256", "aes-128-gcm", "hkdf", "deflate"];
const SIZES: [u32; 4] = [512, 2048, 8192, 16384];
/// Operations, or clients, at once: half of a public-key ring.
const JOBS: u16 = 32;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How long each measurement of an operation lasts; those of handshakes last ten times as long
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = crate::duration::parse)]
    duration: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Measured {
    functions: Vec<Verdict>,
    workloads: Vec<Workload>,
    columns: Vec<(Column, Vec<Measurement>)>,
    handshakes: Vec<Run>,
}

pub(super) fn run(args: Args) -> Outcome {
    let mut out = take_stdout()?;
    let findings = Findings::gather()?;
    let mut measured = Measured::default();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())?;
    // A report that stops half-way is the one that a bug needs.
    let outcome = runtime.block_on(measured.gather(args.duration));
    show_progress(format_args!(""));
    let failures: Vec<_> = measured.failures().chain(outcome.err().map(|error| error.to_string())).collect();
    let suggestions = if failures.is_empty() { suggestions::of(&measured) } else { Vec::new() };

    if args.json {
        let report = json!({
            "accepted": failures.is_empty(),
            "device_model": is_on_device_model(),
            "failures": failures,
            "functions": measured.functions,
            "handshakes": measured.handshakes,
            "operations": measured.operations().collect::<Vec<_>>(),
            "probe": findings.to_json(),
            "suggestions": suggestions,
            "system": system(),
        });
        writeln!(out, "{report:#}")?;
    } else {
        writeln!(out, "{}\n", system())?;
        findings.write_text(&mut out)?;
        measured.write_text(&mut out)?;
        suggestions
            .iter()
            .try_for_each(|it| writeln!(out, "suggested: {}\n           {}", it.flag, it.because))?;
        failures.iter().try_for_each(|failure| writeln!(out, "FAILED: {failure}"))?;
        let what = if is_on_device_model() { "The software model" } else { "The host" };
        writeln!(out, "\n{what} is {}.", if failures.is_empty() { "accepted" } else { "not accepted" })?;
    }
    out.flush()?;
    if failures.is_empty() { Ok(()) } else { Err("the host is not accepted; the report says why".into()) }
}

impl Measured {
    async fn gather(&mut self, duration: Duration) -> Result<(), Box<dyn Error>> {
        self.functions = functions::check_each().await?;
        let workloads = workload::select(&ALGORITHMS.map(String::from), &SIZES);
        let backends = [BackendChoice::Software, BackendChoice::Multibuffer, BackendChoice::Qat];
        self.columns = measure_all(&backends, JOBS, duration, &workloads).await?;
        self.workloads = workloads;
        let [software, multibuffer, qat] = backends;
        for (backend, clients) in [(software, JOBS), (multibuffer, JOBS), (qat, 1), (qat, JOBS)] {
            show_progress(format_args!("handshakes: {backend}, {clients} client(s)"));
            self.handshakes.push(handshakes::measure(backend, clients, duration * 10).await?);
        }
        Ok(())
    }

    fn operations(&self) -> impl Iterator<Item = &Measurement> {
        self.columns.iter().flat_map(|(_, measurements)| measurements)
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        let functions = self
            .functions
            .iter()
            .flat_map(|it| it.faults.iter().map(|fault| format!("{}: {fault}", it.device)));
        let handshakes = self
            .handshakes
            .iter()
            .flat_map(|it| it.faults.iter().map(|fault| format!("handshakes, {}: {fault}", it.mode)));
        functions.chain(self.operations().flat_map(Measurement::describe_faults)).chain(handshakes)
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out)?;
        for Verdict { device, operations, checked, faults } in &self.functions {
            let verdict = if faults.is_empty() { "ok" } else { "FAILED" };
            writeln!(
                out,
                "{verdict:<8} {device}  {operations} operations, {checked} results checked against software"
            )?;
        }
        if !self.columns.is_empty() {
            writeln!(out)?;
            write_table(out, &self.workloads, &self.columns)?;
            writeln!(
                out,
                "\n{:<36}{:>14}{:>18}{:>12}",
                "RSA-2048 TLS on one worker", "handshakes/s", "worker's CPU, µs", "offloaded"
            )?;
        }
        for Run { mode, handshakes_per_second: rate, worker_cpu_us: cpu, offloaded_percent: share, .. } in
            &self.handshakes
        {
            writeln!(out, "{mode:<36}{rate:>14}{cpu:>18}{share:>11}%")?;
        }
        writeln!(out)
    }
}

fn system() -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let field = |path, name: &str| {
        let value =
            |line: &str| Some(line.strip_prefix(name)?.trim_matches(['\t', ' ', ':', '=', '"']).to_owned());
        read(path).lines().find_map(value).unwrap_or_else(|| "unknown".into())
    };
    format!(
        "tls-terminator {}, {}, {}, Linux {}, {}",
        env!("CARGO_PKG_VERSION"),
        openssl::version::version(),
        field("/etc/os-release", "PRETTY_NAME"),
        read("/proc/sys/kernel/osrelease").trim(),
        field("/proc/cpuinfo", "model name"),
    )
}
