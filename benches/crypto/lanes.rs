//! The kernels at a full batch, beside software and Intel's crypto_mb. The three take turns, so that a change in the
//! machine's speed cancels in the ratios.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Subject;
use crate::crypto_mb::{self, Batch, CryptoMb};
use crate::throughput::AT_ONCE;
use crate::workload::{RSA_KEYS, Workload};

const ROUNDS: usize = 21;
const TURN: Duration = Duration::from_millis(15);

/// A workload's name, and crypto_mb's way to do it.
type Row = (&'static str, Option<fn(&CryptoMb) -> Batch>);

const ROWS: [Row; 11] = [
    ("ecdh_keygen-x25519", Some(CryptoMb::x25519_key)),
    ("ecdh_derive-x25519", Some(CryptoMb::x25519_agreement)),
    ("ecdh_keygen-p256", None),
    ("ecdh_derive-p256", Some(|peer| peer.nist_agreement(256))),
    ("ecdsa_sign-p256", Some(|peer| peer.nist_signature(256))),
    ("ecdh_keygen-p384", None),
    ("ecdh_derive-p384", Some(|peer| peer.nist_agreement(384))),
    ("ecdsa_sign-p384", Some(|peer| peer.nist_signature(384))),
    ("rsa_sign-2048", Some(|peer| peer.rsa(&RSA_KEYS[0]))),
    ("rsa_sign-3072", Some(|peer| peer.rsa(&RSA_KEYS[1]))),
    ("rsa_sign-4096", Some(|peer| peer.rsa(&RSA_KEYS[2]))),
];

/// Prints a table in Markdown.
pub(crate) fn compare(lanes: &Subject, software: &Subject, workloads: &[Workload]) {
    let peer = CryptoMb::load(&test_support::tools_directory());
    let peer = peer.inspect_err(|reason| println!("crypto_mb is left out: {reason}")).ok();
    println!(
        "\n| Operation | µs, in lanes | µs, software | µs, crypto_mb | Software's time over ours | crypto_mb's |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, theirs) in ROWS {
        let workload =
            workloads.iter().find(|workload| workload.name == name).expect("the row has a workload");
        if !lanes.serves(workload) {
            println!("| {name} | no kernel | | | | |");
            continue;
        }
        let mut theirs = theirs.zip(peer.as_ref()).map(|(prepare, peer)| prepare(peer));
        // Several batches to a call, so that entering the runtime does not count.
        let batches = if name.starts_with("rsa") { 1 } else { 8 };
        let turn_of = |subject: &Subject| turn(batches * AT_ONCE, || subject.run(workload, batches, AT_ONCE));
        let mut round = || {
            let theirs = theirs.as_mut().map_or(f64::NAN, |batch| turn(crypto_mb::LANES as u64, batch));
            let (ours, software) = (turn_of(lanes), turn_of(software));
            [ours, software, theirs, software / ours, theirs / ours]
        };
        let mut rounds = [(); ROUNDS].map(|()| round());
        let medians = [0, 1, 2, 3, 4].map(|column| {
            rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
            let (median, places) = (rounds[ROUNDS / 2][column], if column < 3 { 1 } else { 2 });
            if median.is_nan() { String::new() } else { format!("{median:.places$}") }
        });
        println!("| {name} | {} |", medians.join(" | "));
    }
    println!();
}

/// Microseconds for one operation, when each call does so many.
fn turn(operations: u64, mut call: impl FnMut()) -> f64 {
    let (start, mut done) = (cpu_time(), 0);
    while done == 0 || cpu_time() - start < TURN {
        call();
        done += operations;
    }
    1e6 * (cpu_time() - start).as_secs_f64() / done as f64
}

/// This thread's, so that other programs count for less.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("a time that is not negative")
}
