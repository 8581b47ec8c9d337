//! The build on the system's OpenSSL.

mod fips;
mod ordinary;
mod pausing;
mod token;

use std::path::PathBuf;
use std::process::Command;

use test_support::{Authority, Client, Identity, Resume, Terminator, payload, run, tools_directory};

/// A module that `scripts/setup.sh` has unpacked.
fn module(name: &str) -> String {
    let path: PathBuf = tools_directory().join("providers/usr/lib/x86_64-linux-gnu/ossl-modules").join(name);
    assert!(path.exists(), "{name} is missing: run scripts/setup.sh");
    path.display().to_string()
}

#[track_caller]
fn serves_both_versions(terminator: &Terminator, ca: &Authority, identity: &Identity) {
    for way in Resume::ALL {
        let client = Client::new(ca).resuming_by(way);
        for resumed in [false, true] {
            let mut connection = client.connect(terminator.address()).unwrap();
            connection.echo(payload(1, 40_000)).unwrap();
            assert!(connection.served_by(identity));
            assert_eq!(connection.resumed(), resumed);
        }
    }
}

/// The error line with which `check` refuses these flags.
#[track_caller]
fn refusal(mut command: Command, identity: &Identity, extra: &[&str]) -> String {
    let log = run(command.arg("check").args(Terminator::flags(identity, "127.0.0.1:1", extra))).failure();
    assert!(log.lines().last().is_some_and(|line| line.starts_with("error: ")), "{log}");
    log
}

/// How many operations our own crypto has done.
fn our_operations(terminator: &Terminator) -> f64 {
    let sum = test_support::sum_series(&terminator.metrics(), "tls_terminator_crypto_operations_total", &[]);
    sum.unwrap_or(0.0)
}
