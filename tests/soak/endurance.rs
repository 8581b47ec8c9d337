//! The soak. `SOAK_SECONDS` sets its length.

use test_support::Terminator;
use test_support::soak::{self, Descriptors, Load};

use crate::site::{LISTENERS, Site};
use crate::traffic::KINDS;

const SHORT_FORM_SECONDS: u64 = 12;
/// One reset comes early. After it, every 16 lost requests restart the library again.
const SICK_DEVICE: &str = "stats=1,latency_us=200,reorder=1,healthy_first=20,corrupt_rsa_every=7,\
    overflow_every=5,late_every=1009,late_ms=400,drop_every=1499,reset_after=700,down_ms=300";
/// Pools of pinned memory and of job stacks keep the size of their busiest moment.
const MEMORY_SLACK_KIB: u64 = 12 * 1024;

#[test]
fn mixed_traffic_on_a_failing_device_loses_no_byte_and_leaks_nothing() {
    let (length, load) = (soak::length(SHORT_FORM_SECONDS), Load::new(&KINDS));
    let mut command = qat_model_run::command(Terminator::binary(), SICK_DEVICE);
    // Without huge pages and delayed purging, resident memory is the memory in use.
    let mut site = Site::start(command.env("MIMALLOC_PURGE_DELAY", "0"));
    let descriptors = Descriptors::with_watcher(&site.terminator);

    load.run(&site, length / 4, || load.has_done(2));
    let warm = settle(&site.terminator, descriptors);
    load.run(&site, length * 3 / 4, || {
        load.has_done(LISTENERS.len()) && has_met_every_fault(&site.terminator)
    });
    let resident = settle(&site.terminator, descriptors);

    load.report();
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
    descriptors.wait_for_return(terminator, 0);
    terminator.resident_kib()
}
