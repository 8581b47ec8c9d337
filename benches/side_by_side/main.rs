//! The terminator beside nginx, HAProxy and a rustls relay: `cargo bench --bench side_by_side -- --help`.
//!
//! Each server has one worker on one core; the clients and the upstream share another. The contenders
//! take turns, so that the machine's noise falls on all alike, and each figure is a median of the rounds.

mod bench;
mod callers;
mod chart;
mod client;
mod load;
mod peers;
mod relay;
mod report;
mod rows;
mod server;
mod upstream;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use test_support::{build_release, target_directory};

use crate::bench::Bench;
use crate::rows::Row;
use crate::server::Contender;

#[derive(Parser)]
#[command(name = "side_by_side", about = "Measures tls-terminator beside its peers")]
struct Options {
    /// Run the rows whose names contain any of these [default: all; see --list]
    filters: Vec<String>,
    /// Print the names of the rows
    #[arg(long)]
    list: bool,
    /// Who takes part
    #[arg(long, value_delimiter = ',', default_value = "terminator,nginx,haproxy,rustls")]
    contenders: Vec<Contender>,
    /// Turns for each contender
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 0.5)]
    seconds: f64,
    /// Divide the numbers of idle connections and certificates by this, for a quick trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    shrink: u16,
    /// The tls-terminator to measure, or several, for a line each [default: $TERMINATOR_BINARY, or a fresh release build]
    #[arg(long)]
    binary: Vec<PathBuf>,
    /// More flags for tls-terminator, as in --flags='--backend software'
    #[arg(long, value_delimiter = ' ', allow_hyphen_values = true)]
    flags: Vec<String>,
    /// The size of the rustls relay's buffers [default: the best for each row]
    #[arg(long, value_name = "BYTES")]
    relay_buffer: Option<usize>,
    /// Where side-by-side.md and side-by-side.svg go [default: the target directory]
    #[arg(long)]
    output: Option<PathBuf>,
    /// Be the rustls relay
    #[arg(long, hide = true, num_args = 5..=6, value_names = ["LISTEN", "UPSTREAM", "BUFFER", "CERT", "KEY", "CA"])]
    relay: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let [listen, upstream, buffer, cert, key, client_ca @ ..] = &options.relay[..] {
        let acceptor = relay::acceptor(cert, key, client_ca.first());
        runtime().block_on(relay::serve(acceptor, listen, upstream, buffer.parse().expect("a size")));
    }
    let wanted =
        |name: &str| options.filters.is_empty() || options.filters.iter().any(|it| name.contains(it));
    let rows: Vec<_> = Row::value_variants().iter().filter(|row| wanted(&row.name())).collect();
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name()));
        return ExitCode::SUCCESS;
    }
    if rows.is_empty() {
        // No error: `cargo bench FILTER` gives the filter to every benchmark.
        eprintln!("no side-by-side row matches; see --list");
        return ExitCode::SUCCESS;
    }

    let binaries = if options.binary.is_empty() { vec![build_release()] } else { options.binary.clone() };
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).expect("more descriptors");
    let bench = Bench::new(&options, binaries);
    let (mut figures, mut failed) = (Vec::new(), Vec::new());
    for row in rows {
        let started = Instant::now();
        match catch_unwind(AssertUnwindSafe(|| runtime().block_on(row.measure(&bench)))) {
            Ok(measured) => {
                eprint!("{}: {:.0?}\n{}", row.name(), started.elapsed(), report::lines(&measured));
                figures.extend(measured);
            }
            Err(_) => failed.push(row.name()),
        }
    }

    let table = report::markdown(&figures, &options, &failed);
    let directory = options.output.clone().unwrap_or_else(target_directory);
    fs::create_dir_all(&directory).expect("the output directory");
    fs::write(directory.join("side-by-side.md"), &table).expect("the table is written");
    fs::write(directory.join("side-by-side.svg"), chart::svg(&figures)).expect("the chart is written");
    println!("\n{table}");
    eprintln!("wrote side-by-side.md and side-by-side.svg in {}", directory.display());
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime")
}
