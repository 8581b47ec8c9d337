//! The command line, and the life of the process.

mod accept;
mod begin;
mod changes;
mod check;
mod demo;
mod lifecycle;
mod manual;
mod probe;
mod report;
mod server;
mod signals;
mod speed;
mod worker;

use std::error::Error;
use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{CommandFactory, Parser, Subcommand};

use self::begin::begin;
use crate::listener::Binder;
use crate::process::Process;
use crate::{config, kubernetes, log, tls};

type Outcome = Result<(), Box<dyn Error>>;

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let backends = if cfg!(target_arch = "x86_64") { "qat, multibuffer, software" } else { "software" };
    // scripts/optimize.sh sets this.
    let build = option_env!("TLS_TERMINATOR_BUILD").unwrap_or(if cfg!(debug_assertions) {
        "debug"
    } else {
        "release"
    });
    let openssl = openssl::version::version();
    format!("{}\n{openssl}\nbackends: {backends}\nbuild: {build}", env!("CARGO_PKG_VERSION"))
});

/// Terminates TLS, and proxies the plaintext to upstreams.
#[derive(Parser)]
#[command(version = VERSION.as_str(), args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: config::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Test and measure every QAT device of a new host, and print one report
    Accept(accept::Args),
    /// Load and validate everything, and bind nothing
    Check(Box<check::Args>),
    /// Serve on loopback with a throwaway certificate and a built-in upstream
    Demo(demo::Args),
    /// Serve the Ingresses of a Kubernetes cluster
    Ingress(Box<kubernetes::Invocation>),
    /// Report what this host can accelerate, and how to fix what is missing
    Probe(probe::Args),
    /// Measure operations per second by backend, checking results against software
    Speed(speed::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

/// Runs the program with the process's arguments. Call it first, before any other thread starts.
pub fn main() -> ExitCode {
    crate::heap::start();
    let binder = Binder::inherit();
    let outcome = run(Cli::parse(), binder);
    log::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli, binder: Binder) -> Outcome {
    if let None | Some(Command::Demo(_) | Command::Ingress(_)) = cli.command {
        signals::survive_harmless()?;
    }
    if let Some(Command::Accept(_) | Command::Demo(_) | Command::Probe(_) | Command::Speed(_)) = cli.command {
        tls::Providers::Ours.load()?;
    }
    match cli.command {
        None => serve(cli.serve, binder),
        Some(Command::Accept(args)) => accept::run(args),
        Some(Command::Check(args)) => check::run(*args),
        Some(Command::Demo(args)) => demo::run(args, binder),
        Some(Command::Ingress(call)) => match call.task {
            None => serve_ingresses(call.args, binder),
            Some(kubernetes::Task::Check(args)) => check_ingresses(args),
        },
        Some(Command::Manual(args)) => manual::run(args, Cli::command()),
        Some(Command::Probe(args)) => probe::run(args),
        Some(Command::Speed(args)) => speed::run(args),
    }
}

fn serve(args: config::Args, binder: Binder) -> Outcome {
    let (mut source, process) = config::Source::open(args)?;
    begin(&process)?;
    let first = Some(source.load_first()?).filter(|first| !first.supplies.awaits_identity);
    lifecycle::run(&process, binder, first, move |publisher| source.watch(publisher))
}

fn serve_ingresses(args: kubernetes::Args, binder: Binder) -> Outcome {
    let process = Process { is_controller: true, ..args.process.process()? };
    begin(&process)?;
    lifecycle::run(&process, binder, None, move |publisher| kubernetes::run(args, publisher))
}

/// Its exit status tells a refused Ingress from a check that could not be made.
fn check_ingresses(args: kubernetes::CheckArgs) -> Outcome {
    let checked = || -> Result<bool, Box<dyn Error>> {
        begin(&args.controller.process.process()?)?;
        Ok(kubernetes::check(args)?)
    };
    let status =
        checked().inspect_err(|error| eprintln!("error: {error}")).map_or(2, |passed| i32::from(!passed));
    log::flush();
    std::process::exit(status)
}
