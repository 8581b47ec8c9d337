use serde_json::Value;
use test_support::{Finished, run};

use crate::rig::on_model;

fn accept(settings: &str, flags: &[&str]) -> Finished {
    run(on_model(settings).args(["accept", "--duration", "1ms"]).args(flags))
}

#[test]
fn a_healthy_host_is_accepted_with_every_function_tried_and_flags_that_the_server_takes() {
    let report: Value =
        serde_json::from_str(&accept("services=sym+asym/dc/asym", &["--json"]).success()).unwrap();
    let column = |rows: &str, field: &str| -> Vec<Value> {
        report[rows].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
    };
    assert_eq!([&report["accepted"], &report["device_model"]], [true; 2]);
    // 14 public-key operations, 3 derivations, and at two sizes 9 cipher operations and deflate.
    assert_eq!(column("functions", "operations"), [14 + 3 + 9 * 2, 2, 14]);
    assert_eq!(column("handshakes", "offloaded_percent"), [0, 0, 100, 100]);
    assert!(column("handshakes", "worker_cpu_us").iter().all(|time| time.as_u64() > Some(0)));

    let flags = column("suggestions", "flag");
    assert!(flags.len() >= 3, "{flags:?}");
    let identity = test_support::Authority::root().localhost(test_support::KeyType::P256);
    let flags: Vec<_> = flags.iter().flat_map(|flag| flag.as_str().unwrap().split(' ')).collect();
    let flags = test_support::Terminator::flags(&identity, "127.0.0.1:1", &flags);
    run(test_support::Terminator::command().arg("check").args(flags)).success();
}

#[test]
fn a_function_that_hangs_or_is_sometimes_wrong_is_named_in_a_whole_report() {
    let finished =
        accept("services=asym,vfs=3,hang_vf=2,faulty_vf=1,healthy_first=3,corrupt_rsa_every=5", &[]);
    let report = finished.stdout.clone();
    assert!(finished.failure().contains("not accepted"));
    for expected in [
        "ok       0000:60:00.1",
        "FAILED: 0000:61:00.1: rsa2048 sign on qat: wrong_result",
        "FAILED: 0000:62:00.1: it fails its known-answer test",
        "qat, synchronous",
        "The software model is not accepted",
    ] {
        assert!(report.contains(expected), "{expected}:\n{report}");
    }
    assert!(!report.contains("suggested"), "{report}");
}

#[test]
fn a_host_without_a_device_gets_the_probe_and_fails() {
    let finished = accept("vfs=0", &[]);
    assert!(finished.stdout.contains("missing  devices"), "{}", finished.stdout);
    let is_the_cause = |line: &str| line.starts_with("FAILED: ") && line.contains("no device");
    assert!(finished.stdout.lines().any(is_the_cause), "{}", finished.stdout);
    assert!(finished.failure().contains("the host is not accepted"));
}
