//! A sick device. `Rig::exchanges` panics if any handshake fails.

use std::io::Write;
use std::net::TcpStream;

use test_support::eventually;

use crate::rig::{PATIENT, Rig, WARNING};

/// Spares the request with which the terminator tests the device at start.
const AFTER_START: &str = "vfs=1,healthy_first=1";
const HASTY: [&str; 2] = ["--offload-deadline", "100ms"];

#[test]
fn a_full_ring_fails_no_handshake() {
    let rig = Rig::start(&format!("{AFTER_START},late_every=1,late_ms=700"), &PATIENT);
    eventually("a full ring", || {
        rig.exchanges(200, 1);
        rig.fallbacks("ring_full") > 0
    });
    assert_eq!(rig.fallbacks("ring_full"), rig.all_fallbacks());
    assert!(warnings(&rig.stop()) <= 1);
}

#[test]
fn late_answers_fail_no_handshake() {
    assert_survives(&format!("{AFTER_START},late_every=5,late_ms=300"), &HASTY, "timeout");
}

#[test]
fn lost_answers_fail_no_handshake() {
    assert_survives(&format!("{AFTER_START},drop_every=5"), &HASTY, "timeout");
}

#[test]
fn a_device_that_answers_nothing_fails_no_handshake() {
    assert_survives(&format!("{AFTER_START},drop_every=1"), &HASTY, "device_down");
}

#[test]
fn wrong_rsa_results_never_reach_a_client() {
    let rig = Rig::start(&format!("{AFTER_START},corrupt_rsa_every=3"), &PATIENT);
    rig.exchanges(6, 5);
    assert_eq!((rig.fallbacks("wrong_result"), rig.all_fallbacks()), (10, 10));
    assert_eq!((rig.operations("qat", "rsa_sign"), rig.on_cpu("rsa_sign")), (20, 10));
    assert_eq!(warnings(&rig.stop()), 1);
}

#[test]
fn memory_that_cannot_be_pinned_fails_no_handshake() {
    // Enough for libqat's own rings and no more.
    assert_survives("vfs=1,pin_limit_mib=16", &PATIENT, "no_memory");
}

#[test]
fn a_reset_fails_no_handshake_and_offload_resumes() {
    assert_recovers("vfs=1,reset_after=40");
}

#[test]
fn a_reset_without_warning_fails_no_handshake_and_offload_resumes() {
    assert_recovers("vfs=1,reset_after=40,silent_reset=1");
}

#[test]
fn offload_resumes_after_a_long_outage() {
    assert_recovers("vfs=1,reset_after=40,down_ms=3000");
}

#[test]
fn a_reset_among_lost_or_late_answers_fails_no_handshake() {
    for fault in ["drop_every=20", "late_every=20,late_ms=300"] {
        let rig = Rig::start(&format!("vfs=1,reset_after=200,{fault}"), &[]);
        rig.exchanges(16, 8);
        rig.wait_for_log("offload has resumed");
        rig.exchanges(16, 1);
        rig.stop();
    }
}

#[test]
fn what_qatlib_prints_becomes_log_events() {
    // libusdm complains on standard error, and libqat on both streams.
    let flags = ["--log-format", "json", "--backend", "auto"];
    let rig = Rig::start("vfs=1,pin_limit_mib=8", &flags);
    assert!(rig.wait_for_log("VFIO_IOMMU_MAP_DMA").contains("a C library printed"));
    rig.exchanges(1, 1);
    let (access, log) = (rig.stdout(), rig.stop());
    for line in access.lines().chain(log.lines()).filter(|line| !line.starts_with("qat-model: ")) {
        assert!(serde_json::from_str::<serde_json::Value>(line).is_ok_and(|it| it.is_object()), "{line}");
    }
}

#[test]
fn the_terminator_stays_ready_and_stops_while_the_device_is_gone() {
    let rig = Rig::start("vfs=1,reset_after=5,down_ms=3600000", &PATIENT);
    rig.exchanges(2, 4);
    rig.wait_for_device("recovering");
    assert_eq!(rig.admin_get("/readyz").0, 200);
    rig.stop();
}

#[test]
fn shutdown_does_not_wait_for_answers_that_never_come() {
    let flags = ["--offload-deadline", "1h", "--drain-timeout", "100ms"];
    let rig = Rig::start(&format!("{AFTER_START},drop_every=1"), &flags);
    let _paused = paused_handshakes(&rig, 4);
    rig.stop();
}

#[test]
fn clients_that_leave_while_the_device_works_leak_nothing() {
    let rig = Rig::start(&format!("{AFTER_START},late_every=1,late_ms=300"), &PATIENT);
    drop(paused_handshakes(&rig, 8));
    rig.wait_for_metric("async_jobs", &[], 0.0);
    rig.wait_for_metric("crypto_in_flight", &[], 0.0);
    rig.exchanges(2, 1);
    assert_eq!(rig.all_fallbacks(), 0);
}

fn assert_survives(settings: &str, flags: &[&str], reason: &str) {
    let rig = Rig::start(settings, flags);
    rig.exchanges(8, 5);
    assert!(rig.fallbacks(reason) > 1, "{}", rig.metrics());
    assert_eq!(rig.operations("qat", "rsa_sign") + rig.on_cpu("rsa_sign"), 40);
    assert_eq!(warnings(&rig.stop()), 1);
}

fn assert_recovers(settings: &str) {
    let rig = Rig::start(settings, &PATIENT);
    rig.exchanges(8, 5);
    assert!(rig.all_fallbacks() > 0);
    rig.wait_for_log("offload has resumed");
    rig.wait_for_device("up");
    let (offloaded, fallbacks) = (rig.operations("qat", "rsa_sign"), rig.all_fallbacks());
    rig.exchanges(4, 2);
    assert_eq!((rig.operations("qat", "rsa_sign"), rig.all_fallbacks()), (offloaded + 8, fallbacks));
    assert_eq!(warnings(&rig.stop()), 1);
}

/// Connections that have sent a ClientHello, and whose handshakes have reached the device.
fn paused_handshakes(rig: &Rig, count: usize) -> Vec<TcpStream> {
    let connect = |_| {
        let mut socket = TcpStream::connect(rig.address()).unwrap();
        socket.write_all(&rig.client().hello()).unwrap();
        socket
    };
    let sockets = (0..count).map(connect).collect();
    eventually("requests at the device", || {
        rig.metric("crypto_in_flight", &[]) + rig.metric("crypto_offload_latency_seconds_count", &[])
            >= count as f64
    });
    sockets
}

fn warnings(log: &str) -> usize {
    // libqat writes lines of its own, which must not become a flood either.
    assert!(log.lines().count() < 100, "{log}");
    log.matches(WARNING).count()
}
