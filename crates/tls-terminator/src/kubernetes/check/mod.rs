//! `ingress check`: the controller's own translation, made once, of a cluster or of manifests.

mod listing;
mod manifests;
mod schema;
mod verdicts;

use std::io::Write;
use std::path::PathBuf;

use self::verdicts::Findings;
use super::Args;
use super::ingress::Translator;

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    /// Manifests in YAML or JSON, directories of them, or - for standard input [default: the cluster]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit with 1 also if an Ingress is served differently, or a key of the ConfigMap is ignored
    #[arg(long)]
    strict: bool,
    #[command(flatten, next_help_heading = "As for the controller")]
    pub(crate) controller: Args,
}

/// Whether it passed.
pub(crate) fn check(
    CheckArgs { files, json, strict, controller: mut args }: CheckArgs,
) -> Result<bool, String> {
    // As the chart has it.
    args.watch_config_maps = true;
    let mut cluster = if files.is_empty() { listing::read(&args)? } else { manifests::read(&files)? };
    let mut translator =
        Translator::dry_run(args.adopt_class.is_empty()).map_err(|error| error.to_string())?;
    let mut translate = |cluster: &_| {
        let (snapshot, report) = translator.translate(cluster, &args);
        snapshot.map(|_| report)
    };
    let mut report = translate(&cluster)?;
    // A mistyped class or path must not pass for a clean result.
    match (report.ingresses.len(), cluster.ingresses.len().saturating_sub(report.ingresses.len())) {
        (0, 0) => return Err("there is no Ingress to check".into()),
        (0, others) => return Err(format!("--adopt-class: none of the {others} Ingresses has such a class")),
        (_, 0) => {}
        (_, others) => eprintln!("not checked, since they have another class or none: {others} Ingresses"),
    }
    let mut assumed = Vec::new();
    // A stand-in may lead on to more that is missing.
    while !files.is_empty() && manifests::assume_missing(&mut cluster, &report, &mut assumed)? {
        report = translate(&cluster)?;
    }
    let findings = Findings::new(&report, assumed);
    let text = if json { findings.json() } else { findings.text() };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}")),
        _ => Ok(findings.pass(strict)),
    }
}
