//! The same traffic with the terminator under Valgrind. `MEMCHECK_ROUNDS` sets how much.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use qat_model_run::Libqat;
use test_support::{Scratch, Terminator, eventually, run, tool};

use crate::site::{LISTENERS, Site};
use crate::traffic::KINDS;

const FOUND: i32 = 99;
/// Under Valgrind the device is slow enough to be late by itself.
const SICK_DEVICE: &str = "latency_us=20000,reorder=1,healthy_first=5,corrupt_rsa_every=3,overflow_every=3,\
    late_every=97,late_ms=3000,drop_every=151,reset_after=200";

#[test]
fn valgrind_finds_no_fault_in_the_provider_cancellation_or_the_device_path() {
    let rounds = std::env::var("MEMCHECK_ROUNDS").map_or(2, |text| text.parse().unwrap());
    let files = Scratch::new();
    let mut site = Site::start(under_valgrind(&files, 0).args(["--offload-deadline", "2s"]));
    // Megabytes take minutes here, and add no path.
    for kind in KINDS.iter().filter(|kind| kind.name != "slow readers") {
        let start = Instant::now();
        (0..rounds).for_each(|round| (kind.round)(&site, round));
        println!("{}: {:?}", kind.name, start.elapsed());
    }
    site.terminator.wait_for_metric("qat_device_state", &[("state", "up")], 1.0);
    drop(paused_handshakes(&site));
    site.terminator.wait_for_metric("async_jobs", &[], 0.0);
    assert!(site.terminator.metric("crypto_operations_total", &[("backend", "qat")]) > 0.0);
    let fallbacks = |reason| site.terminator.metric("crypto_fallbacks_total", &[("reason", reason)]);
    let unanswered = fallbacks("timeout") + fallbacks("device_down") + fallbacks("device_error");
    assert!(unanswered > 0.0);

    let _cut_off_by_the_exit = paused_handshakes(&site);
    let status = site.terminator.terminate();
    let log = site.terminator.log();
    assert!(status.success(), "{status}\n{log}");
    let lost_locks =
        log.lines().find(|line| line.contains("locks-of-unanswered-ciphers")).map_or(0.0, |line| {
            line.split_whitespace().nth_back(1).and_then(|blocks| blocks.parse().ok()).expect(line)
        });
    assert!(log.contains("used_suppression") && lost_locks <= 2.0 * unanswered, "{unanswered}\n{log}");
}

#[test]
fn valgrind_sees_an_overflow_of_the_terminators_heap() {
    let files = Scratch::new();
    let mut command = under_valgrind(&files, 1);
    let finished = run(command.env("VALGRIND_OPTS", "--exit-on-first-error=yes").arg("--version"));
    assert_eq!(finished.status.code(), Some(FOUND), "{}", finished.stderr);
    assert!(
        finished.stderr.contains("Invalid write") && finished.stderr.contains("mi_"),
        "{}",
        finished.stderr
    );
}

fn paused_handshakes(site: &Site) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    eventually("a paused handshake", || {
        let mut socket = TcpStream::connect(site.address(sockets.len() % LISTENERS.len())).unwrap();
        socket.write_all(&site.client().hello()).unwrap();
        sockets.push(socket);
        site.terminator.metric("async_jobs", &[]) > 0.0
    });
    sockets
}

/// The terminator on the model, with each block of its heap `shortfall` bytes too short.
fn under_valgrind(files: &Scratch, shortfall: usize) -> Command {
    let (source, shim) = (files.write("shim.c", include_str!("memcheck.c")), files.path("shim.so"));
    let flags = ["-shared", "-fPIC", "-Wall", "-Werror", &format!("-DSHORTFALL={shortfall}")];
    run(Command::new(tool("cc")).args(flags).args(["-o", &shim, &source])).success();

    // The newer libqat runs through another loader, whose libc Valgrind does not know.
    let mut command = Libqat::V24_02.command(tool("valgrind"), SICK_DEVICE);
    let model = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "LD_PRELOAD")).unwrap();
    command.env("LD_PRELOAD", format!("{shim}:{}", model.display()));
    command.args(["--quiet", "--show-error-list=yes", "--fair-sched=yes", "--vgdb=no", "--num-callers=24"]);
    // libqat is unloaded after each run, and the suppressions name its functions.
    command.arg("--keep-debuginfo=yes");
    command.args(["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]);
    command.arg(format!("--suppressions={}", files.write("suppressions", include_str!("memcheck.supp"))));
    command.arg(format!("--error-exitcode={FOUND}")).arg(Terminator::binary());
    command.env("TLS_TERMINATOR_DRAIN_TIMEOUT", "0");
    command
}
