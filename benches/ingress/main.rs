//! The controller in a large cluster: `cargo bench --bench ingress -- --help`. It needs root.
//!
//! The API server, etcd, the pods and the clients share the machine with the controller.

mod figure;
mod gateway;
mod ingresses;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::Value;
use test_support::kubernetes::Cluster;
use test_support::{PATIENCE, build_release};

use self::figure::report;

/// The namespace and the class.
const NAME: &str = "bench";
/// Ingresses or routes that share a Service.
const SHARING: usize = 10;
const WRITERS: usize = 4;

#[derive(Parser)]
#[command(name = "ingress", about = "Measures the controller on a real API server")]
struct Options {
    /// Run only "ingress" or only "gateway", or those that one of these is part of
    filters: Vec<String>,
    /// How many Ingresses, each with a host and an RSA-2048 Secret of its own
    #[arg(long, default_value_t = 5000)]
    ingresses: usize,
    /// How many HTTPRoutes, each with a host of its own
    #[arg(long, default_value_t = 5000)]
    routes: usize,
    /// The tls-terminator to measure [default: a fresh release build]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Options { filters, ingresses, routes, binary, .. } = Options::parse();
    let is_wanted = |part: &str| filters.is_empty() || filters.iter().any(|filter| part.contains(filter));
    let binary = || binary.clone().unwrap_or_else(build_release);
    let mut are_met = true;
    if is_wanted("ingress") {
        let title = format!("With {ingresses} Ingresses and as many Secrets");
        are_met &= report(&title, &ingresses::measure(ingresses, &binary()));
    }
    if is_wanted("gateway") {
        are_met &= report(&format!("With {routes} HTTPRoutes"), &gateway::measure(routes, &binary()));
    }
    if are_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// While the leader writes them, the API server takes most of a small machine.
fn await_statuses(cluster: &Cluster, objects: impl Iterator<Item = Value>, status: &str) {
    eprintln!("waiting for their statuses");
    let started = Instant::now();
    for object in objects {
        while cluster.read(&object).pointer(status).is_none() {
            assert!(started.elapsed() < 10 * PATIENCE, "a status was never written");
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn host(number: usize) -> String {
    format!("host{number}.test")
}

fn service(number: usize) -> String {
    format!("app{}", number / SHARING)
}
