//! The server on a host: with `qatmgr`, a device that hangs, and one that is late or cannot start.

use qat_model_run::Qatmgr;
use test_support::{Authority, KeyType, Scratch, Terminator, Upstream, eventually};

use crate::rig::{PATIENT, Rig, on_model};

const AUTO: [&str; 2] = ["--backend", "auto"];

fn devices_up(rig: &Rig) -> f64 {
    rig.metric("qat_device_up", &[])
}

#[test]
fn qatmgr_gives_one_function_of_each_device_or_as_many_as_its_policy_says() {
    for (policy, functions) in [(0, 2.0), (3, 3.0)] {
        let directory = Scratch::new();
        let qatmgr = Qatmgr::start("devices=2,vfs=6,nodes=2", policy, directory.root());
        let rig = Rig::start(&qatmgr.settings, &PATIENT);
        rig.exchanges(4, 2);
        assert_eq!((rig.operations("qat", "rsa_sign"), devices_up(&rig)), (8, functions));
        rig.stop();
    }
}

#[test]
fn under_qatmgr_the_rest_work_through_a_reset_and_the_function_comes_back() {
    let directory = Scratch::new();
    let qatmgr = Qatmgr::start("devices=2,vfs=4,reset_after=10,down_ms=4000", 0, directory.root());
    let rig = Rig::start(&qatmgr.settings, &[]);
    for functions in [1.0, 2.0] {
        eventually("offload", || {
            let (before, was_up) = (rig.operations("qat", "rsa_sign"), devices_up(&rig));
            rig.exchanges(2, 1);
            rig.operations("qat", "rsa_sign") == before + 2 && [was_up, devices_up(&rig)] == [functions; 2]
        });
    }
    rig.stop();
}

#[test]
fn a_hung_function_is_named_in_the_log_and_the_metrics() {
    let rig = Rig::start("vfs=4,hang_vf=2", &[&PATIENT[..], &["--workers", "4"]].concat());
    rig.exchanges(8, 4);
    assert_eq!((rig.operations("qat", "rsa_sign"), rig.all_fallbacks()), (32, 0));
    assert!(rig.wait_for_log("set aside").contains("0000:62:00.1"));
    for (device, is_up) in [("0000:61:00.1", true), ("0000:62:00.1", false)] {
        let metric = |name| rig.metric(name, &[("device", device)]) > 0.0;
        assert_eq!([metric("qat_device_up"), metric("qat_device_answers_total")], [is_up; 2]);
    }
    rig.wait_for_device("up");
}

#[test]
fn auto_takes_up_a_late_device_for_every_kind_of_key() {
    for (key, operation) in [(KeyType::Rsa2048, "rsa_sign"), (KeyType::P384, "ecdsa_sign")] {
        let rig = Rig::with_key(key, "vfs=1,absent_ms=2000", &AUTO);
        rig.exchanges(2, 1);
        rig.wait_for_log("offload has begun");
        eventually("offload", || {
            rig.exchanges(1, 1);
            rig.operations("qat", operation) > 0
        });
        assert_eq!(rig.metric("qat_device_expected", &[]), 1.0);
    }
}

#[test]
fn auto_serves_while_a_device_fails_to_start_and_then_warns() {
    let rig = Rig::start("vfs=1,pin_limit_mib=8", &AUTO);
    rig.exchanges(1, 1);
    let warning = rig.wait_for_log("present but cannot be used");
    assert!(warning.contains("WARN") && warning.contains("memlock"), "{warning}");
    // qatlib sleeps for seconds before it gives up, and the server was serving by then.
    let log = rig.log();
    assert!(log.find("listening").unwrap() < log.find("present but").unwrap(), "{log}");
    assert_eq!([rig.metric("qat_device_expected", &[]), devices_up(&rig)], [1.0, 0.0]);
}

#[test]
fn a_process_that_was_promised_a_device_logs_an_error_without_one() {
    let (identity, upstream) = (Authority::root().localhost(KeyType::P256), Upstream::echo());
    for is_promised in [false, true] {
        let mut command = on_model("vfs=0");
        command
            .args(Terminator::flags(&identity, &upstream, &AUTO))
            .envs(is_promised.then_some(("QAT_POLICY", "1")));
        let terminator = Terminator::spawn(&mut command);
        assert_eq!(terminator.metric("qat_device_expected", &[]) == 1.0, is_promised);
        if is_promised {
            assert!(terminator.wait_for_log("QAT_POLICY promises").contains("ERROR"));
        } else {
            assert_eq!(
                terminator.count_log("ERROR") + terminator.count_log("WARN"),
                0,
                "{}",
                terminator.log()
            );
        }
    }
}
