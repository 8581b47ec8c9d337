//! The soak. `SOAK_SECONDS` sets its length.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use test_support::{PATIENCE, Terminator, eventually};

use crate::site::{LISTENERS, Site};
use crate::traffic::KINDS;

const SHORT_FORM_SECONDS: u64 = 12;
/// One reset comes early. After it, every 16 lost requests restart the library again.
const SICK_DEVICE: &str = "stats=1,latency_us=200,reorder=1,healthy_first=20,corrupt_rsa_every=7,\
    overflow_every=5,late_every=1009,late_ms=400,drop_every=1499,reset_after=700,down_ms=300";
/// Pools of pinned memory and of job stacks keep the size of their busiest moment.
const MEMORY_SLACK_KIB: u64 = 12 * 1024;
/// Each of the two workers keeps up to 64.
const SPARE_WAIT_FDS: usize = 128;

#[test]
fn mixed_traffic_on_a_failing_device_loses_no_byte_and_leaks_nothing() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(SHORT_FORM_SECONDS, |text| text.parse().unwrap());
    let length = Duration::from_secs(seconds);
    let mut command = qat_model_run::command(Terminator::binary(), SICK_DEVICE);
    // Without huge pages and delayed purging, resident memory is the memory in use.
    let mut site = Site::start(command.env("MIMALLOC_PURGE_DELAY", "0"));
    let descriptors = Descriptors::of(&site.terminator);
    let rounds = [const { AtomicUsize::new(0) }; KINDS.len()];

    run(&site, &rounds, length / 4, || rounds.iter().all(|count| count.load(Relaxed) >= 2));
    let warm = settle(&site.terminator, descriptors);
    run(&site, &rounds, length * 3 / 4, || {
        rounds.iter().all(|count| count.load(Relaxed) >= LISTENERS.len())
            && has_met_every_fault(&site.terminator)
    });
    let resident = settle(&site.terminator, descriptors);

    for (kind, count) in KINDS.iter().zip(&rounds) {
        println!("{:>8} rounds of {}", count.load(Relaxed), kind.name);
    }
    for name in ["connections", "sent_bytes", "crypto_operations", "crypto_fallbacks"] {
        println!("{:>8} {name}", site.terminator.metric(&format!("{name}_total"), &[]));
    }
    println!("{descriptors:?} at the start, {:?} at the end", Descriptors::of(&site.terminator));
    println!("{warm} KiB after the first quarter, {resident} KiB at the end");
    assert!(resident <= warm + MEMORY_SLACK_KIB);
    assert_eq!(site.terminator.metric("handshake_failures_total", &[("reason", "internal")]), 0.0);
    assert!(site.terminator.terminate().success());
    let log = site.terminator.log();
    println!("{}", log.lines().rfind(|line| line.starts_with("qat-model")).unwrap_or_default());
    assert_eq!(qat_model_run::stat(&log, "repeated_nonces"), 0);
}

/// Runs every kind of traffic for `length`, and on a slow machine until it `is_enough`.
fn run(site: &Site, rounds: &[AtomicUsize], length: Duration, is_enough: impl Fn() -> bool + Sync) {
    let (start, stop) = (Instant::now(), AtomicBool::new(false));
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (kind, count) in KINDS.iter().zip(rounds) {
            let traffic = || {
                while !stop.load(Relaxed) {
                    (kind.round)(site, count.load(Relaxed));
                    count.fetch_add(1, Relaxed);
                    sleep(Duration::from_millis(fastrand::u64(..=2 * kind.pause_ms)));
                }
            };
            threads.push(thread::Builder::new().name(kind.name.into()).spawn_scoped(scope, traffic).unwrap());
        }
        // In a thread, so that the traffic stops even if this panics.
        threads.push(scope.spawn(|| {
            while !stop.load(Relaxed) && (start.elapsed() < length || !is_enough()) {
                assert!(start.elapsed() < length + 3 * PATIENCE, "some traffic or fault never came");
                sleep(Duration::from_millis(250));
            }
        }));
        while !threads.iter().any(|thread| thread.is_finished()) {
            sleep(Duration::from_millis(100));
        }
        stop.store(true, Relaxed);
    });
}

fn has_met_every_fault(terminator: &Terminator) -> bool {
    let fell_back = |reason| terminator.metric("crypto_fallbacks_total", &[("reason", reason)]) > 0.0;
    let was_offloaded = |operation| {
        terminator.metric("crypto_operations_total", &[("backend", "qat"), ("operation", operation)]) > 0.0
    };
    ["timeout", "wrong_result", "device_down"].into_iter().all(fell_back)
        && ["rsa_sign", "ecdsa_sign", "aead_seal", "aead_open", "deflate"].into_iter().all(was_offloaded)
}

/// Waits until nothing is left of the traffic, and returns the resident memory.
fn settle(terminator: &Terminator, descriptors: Descriptors) -> u64 {
    terminator.wait_for_metric("qat_device_state", &[("state", "up")], 1.0);
    for gauge in ["open_connections", "upstream_active", "async_jobs", "crypto_in_flight"] {
        terminator.wait_for_metric(gauge, &[], 0.0);
    }
    eventually(&format!("{descriptors:?} again"), || {
        let now = Descriptors::of(terminator);
        now.others <= descriptors.others && now.eventfds <= descriptors.eventfds + SPARE_WAIT_FDS
    });
    terminator.resident_kib()
}

#[derive(Clone, Copy, Debug)]
struct Descriptors {
    eventfds: usize,
    others: usize,
}

impl Descriptors {
    fn of(terminator: &Terminator) -> Self {
        let entries = fs::read_dir(format!("/proc/{}/fd", terminator.pid())).unwrap();
        let targets: Vec<_> =
            entries.flatten().filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let eventfds = targets.iter().filter(|target| target.ends_with("anon_inode:[eventfd]")).count();
        Self { eventfds, others: targets.len() - eventfds }
    }
}
