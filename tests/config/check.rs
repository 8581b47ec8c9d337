//! What `check` foresees, and what the metrics say of the same.

use test_support::{Terminator, run};

use crate::crl::{Crl, issue};
use crate::fixture::Setup;

const DAY: i64 = 86_400;

#[track_caller]
fn assert_warns(setup: &Setup, flags: &str, expected: &[&str]) {
    let checked = run(&mut setup.command(Some("check"), flags));
    assert!(expected.iter().all(|part| checked.stderr.contains(part)), "{expected:?}: {}", checked.stderr);
    assert!(checked.success().starts_with("ok"));
    let strict = run(&mut setup.command(Some("check"), &format!("{flags} --strict --log-level error")));
    assert_eq!(strict.stdout, "");
    assert!(strict.failure().contains("--strict: 1 warning"));
}

#[test]
fn a_sound_configuration_passes_the_strict_check_in_silence() {
    let setup = Setup::new();
    setup.files.write("crl.pem", Crl::new(&setup.ca, 1).pem());
    let checked = run(&mut setup.command(Some("check"), "--strict --client-ca ca.pem --crl crl.pem"));
    assert_eq!(checked.stderr, "");
    assert!(checked.success().starts_with("ok"));
}

#[test]
fn a_backend_that_would_not_start_fails_the_check() {
    let setup = Setup::new();
    setup.assert_flags_refused("--backend qat", &["would not start", "qat backend"]);
    let mut command = qat_model_run::command(Terminator::binary(), "vfs=1");
    command.arg("check").args(Terminator::flags(&setup.identity, &setup.upstream, &["--backend", "qat"]));
    assert!(run(&mut command).success().contains("ok"));
}

#[test]
fn a_crl_that_is_or_will_soon_be_no_use_is_a_warning() {
    let setup = Setup::new();
    let list = |number| Crl::new(&setup.ca, number);
    for (lists, problem) in [
        (vec![list(1).valid(-DAY, -60)], "a CRL expired on"),
        (vec![list(1).valid(-6 * DAY, DAY / 2)], "a CRL expires on"),
        (vec![list(1).valid(DAY, 7 * DAY)], "a CRL is not valid before"),
        (vec![list(1), list(2).delta_of(1).valid(-50, -30)], "a delta CRL expired on"),
        (vec![list(1).extension("freshestCRL = URI:http://ca.test/delta")], "none is loaded"),
    ] {
        setup.files.write("crl.pem", lists.into_iter().map(Crl::pem).collect::<String>());
        assert_warns(&setup, "--client-ca ca.pem --crl crl.pem", &["crl.pem", "Test authority", problem]);
    }
}

#[test]
fn a_ca_that_will_soon_expire_is_a_warning() {
    let setup = Setup::new();
    let brief = issue(&setup.ca, "brief", 3, "basicConstraints = critical, CA:TRUE");
    setup.files.write("brief.pem", setup.ca.cert_pem() + &brief.chain_pem());
    for flags in ["--client-ca brief.pem", "--mode http --upstream-ca brief.pem"] {
        assert_warns(&setup, flags, &["brief.pem", "CN=brief", "a CA certificate expires on"]);
    }
}

#[test]
fn a_place_where_this_host_could_not_listen_is_a_warning() {
    let setup = Setup::new();
    assert_warns(&setup, "--listen 192.0.2.1:443", &["192.0.2.1:443", "no interface"]);
    assert_warns(&setup, "--listen unix:missing/socket", &["missing/socket", "directory"]);
}

#[test]
fn the_metrics_say_when_each_ca_and_crl_expires() {
    let setup = Setup::new();
    let lists = [Crl::new(&setup.ca, 1).valid(-DAY, -60), Crl::new(&setup.ca, 2).valid(-60, 5 * DAY)];
    setup.files.write("crl.pem", lists.map(Crl::pem).concat());
    let terminator = setup.serve("--client-ca ca.pem --crl crl.pem");
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let days_left = |name, file| ((terminator.metric(name, &[("file", file)]) - now) / DAY as f64).round();
    assert_eq!(days_left("crl_expiry_timestamp_seconds", "crl.pem"), 5.0);
    assert_eq!(days_left("ca_expiry_timestamp_seconds", "ca.pem"), 3650.0);
}
