//! Threads, forks, unloading and careless hosts. The program in `host/` checks each result and its own descriptors.

use test_support::{KeyType, run};

use crate::fixture::{BOTH, DEVICE, LANES, Openssl, Setup, Totals};

fn host(setup: &Setup, version: Openssl, scenario: &str) -> (Totals, String) {
    let key = setup.files.write("rsa.key", KeyType::Rsa2048.key().private_key_to_pem_pkcs8().unwrap());
    let finished = run(setup.host(version).args([scenario, &key]));
    let log = finished.stderr.clone();
    finished.success();
    assert!(!log.contains("panicked"), "{log}");
    (Totals::of(&log), log)
}

fn everywhere(check: impl Fn(&Setup, Openssl, &str)) {
    BOTH.into_iter().for_each(|version| check(&Setup::with_module(LANES), version, "multibuffer"));
    check(&Setup::with_module(DEVICE).on_model("vfs=4,latency_us=300"), Openssl::Debian13, "qat");
}

#[test]
fn many_threads_share_a_key_and_leave_nothing_behind() {
    everywhere(|setup, version, backend| {
        let (totals, _) = host(setup, version, "threads");
        totals.assert_has(backend, &["rsa_sign"]);
        assert!(totals.sum("rsa_sign") >= 2 * 48 * 6, "{totals:?}");
    });
}

#[test]
fn children_and_grandchildren_finish_paused_jobs_and_start_their_own() {
    everywhere(|setup, version, backend| {
        let (totals, log) = host(setup, version, "fork");
        totals.assert_has(backend, &["rsa_sign"]);
        assert_eq!(log.matches("INFO totals").count(), 4, "{log}");
    });
}

#[test]
fn it_unloads_with_its_threads_and_loads_again() {
    everywhere(|setup, version, backend| {
        let (totals, log) = host(setup, version, "unload");
        totals.assert_has(backend, &["rsa_sign"]);
        assert_eq!(log.matches("INFO totals").count(), 3, "{log}");
    });
}

#[test]
fn dropped_jobs_hold_up_no_other_and_close_their_descriptors() {
    everywhere(|setup, version, _| assert!(host(setup, version, "drop").0.sum("lost_jobs") >= 20));
}

#[test]
fn a_job_that_cannot_pause_still_signs() {
    everywhere(|setup, version, _| _ = host(setup, version, "unpausable"));
}

#[test]
fn a_program_may_exit_with_jobs_paused() {
    everywhere(|setup, version, _| _ = host(setup, version, "exit"));
}
