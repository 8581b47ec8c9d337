//! The storage directory: what it survives, and its format.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, mpsc};

use serde_json::json;
use test_support::{Authority, Client, PATIENCE, Scratch, Signal, Terminator, Upstream, eventually, run};

use super::pebble::{EAB_KEY, Pebble, Verdict};
use super::{ISSUED, NAME, NEW_ORDER, certificate, wait_for_certificate};
use crate::common::{assert_refused, command, serve, status, unix_now};

const CERTIFICATE: &str = "names/shop.test/certificate.pem";

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn a_kill_after_any_request_loses_neither_the_account_nor_the_certificate() {
    let pebble = Pebble::with(&json!({ "externalAccountBindingRequired": true }), 0);
    let (upstream, key) = (Upstream::echo(), pebble.files.write("eab", EAB_KEY));
    let flags = format!("--acme-eab-id customer --acme-eab-key-file {key}");
    // Each with what Pebble logs once it has acted.
    for (step, sign) in [
        ("/sign-me-up", "accounts in memory"),
        (NEW_ORDER, "Added order"),
        ("/authZ", "POST /authZ"),
        ("/chalZ", "set INVALID"),
        ("/finalize-order", ISSUED),
        ("/certZ", "POST /certZ"),
    ] {
        let ((arrived, arrival), (resume, resumption)) = (mpsc::channel(), mpsc::channel::<()>());
        let resumption = Mutex::new(resumption);
        pebble.gate(move |path| {
            if !path.starts_with(step) {
                return Verdict::Pass;
            }
            arrived.send(()).unwrap();
            let _ = resumption.lock().unwrap().recv();
            Verdict::LoseAnswer
        });
        let mut server = pebble.front(&upstream, &flags);
        arrival.recv_timeout(PATIENCE).unwrap();
        if step == "/finalize-order" {
            // The validation that came while nothing listened.
            server.wait_for_log("validation failed");
        }
        server.signal(Signal::KILL);
        server.wait();
        drop(resume);
        eventually(sign, || pebble.count(sign) > 0);
    }
    pebble.gate(|_| Verdict::Pass);
    wait_for_certificate(&pebble.client(), &pebble.front(&upstream, &flags), None);
    assert_eq!(["accounts in memory", "Binding with CA", ISSUED].map(|line| pebble.count(line)), [1; 3]);
    assert_private(Path::new(&pebble.files.path("storage")));
}

#[test]
fn a_restart_serves_what_is_stored_at_once_and_needs_no_authority() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let client = pebble.client();
    let first = wait_for_certificate(&client, &pebble.front(&upstream, ""), None);
    pebble.gate(|_| Verdict::Drop);
    let server = pebble.front(&upstream, "");
    assert_eq!(certificate(&client, &server, NAME), Some(first));
    server.wait_for_log("no word from the authority");
    assert_eq!(server.count_log("ordering"), 0);
}

#[test]
fn a_certificate_that_is_lost_or_damaged_is_ordered_anew_but_an_accounts_key_is_left_alone() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let (client, server) = (pebble.client(), pebble.front(&upstream, "--acme-retry 1s"));
    let first = wait_for_certificate(&client, &server, None);
    fs::remove_file(pebble.stored(CERTIFICATE)).unwrap();
    server.signal(Signal::HUP);
    let second = wait_for_certificate(&client, &server, Some(&first));
    drop(server);

    let key = fs::read(pebble.stored("account.key")).unwrap();
    for file in [
        CERTIFICATE,
        "account.key",
        "account.json",
        "names/shop.test/attempts.json",
        "names/shop.test/order.json",
    ] {
        fs::write(pebble.stored(file), "{ damaged").unwrap();
    }
    let server = pebble.front(&upstream, "--acme-retry 1s");
    server.wait_for_log("restore or delete it");
    assert_eq!(fs::read(pebble.stored("account.key")).unwrap(), b"{ damaged");
    fs::write(pebble.stored("account.key"), key).unwrap();
    wait_for_certificate(&client, &server, Some(&second));
    assert_eq!(pebble.count("accounts in memory"), 1);
}

#[test]
fn check_orders_nothing_and_writes_nothing() {
    let (authority, files) = (Upstream::echo(), Scratch::new());
    let flags = format!(
        "check --strict --upstream :1 --acme {NAME} --acme-agree-terms --acme-directory https://{authority}"
    );
    run(command(&flags).env("STATE_DIRECTORY", files.root())).success();
    assert_eq!((authority.accepted(), fs::read_dir(files.root()).unwrap().count()), (0, 0));
}

#[test]
fn the_default_storage_is_in_the_state_directory() {
    let files = Scratch::new();
    let flags =
        format!("--upstream :1 --acme {NAME} --acme-agree-terms --acme-directory https://127.0.0.1:1");
    for (variable, storage) in [
        ("STATE_DIRECTORY", "acme"),
        ("XDG_STATE_HOME", "tls-terminator/acme"),
        ("HOME", ".local/state/tls-terminator/acme"),
    ] {
        let server = Terminator::spawn(command(&flags).env_clear().env(variable, files.root()));
        server.wait_for_log("cannot get a certificate");
        assert_eq!(fs::read_to_string(files.root().join(storage).join("format")).unwrap(), "1\n");
    }
}

/// Written out as the manual gives it. Every later release must read this.
#[test]
fn a_directory_of_format_1_is_read_and_one_of_a_later_format_is_refused() {
    let (ca, files, upstream) = (Authority::root(), Scratch::new(), Upstream::echo());
    let (identity, folder) = (ca.named(NAME), "127.0.0.1-1f384493");
    let attempts = json!({ "failures": 3, "refusals": 2, "not_before": unix_now() + 3600, "error": "refused", "new": 1 });
    files.write("format", "1\n");
    files.write(&format!("{folder}/{CERTIFICATE}"), identity.bundle_pem());
    files.write(&format!("{folder}/names/waiting.test/attempts.json"), attempts.to_string());
    let flags = format!(
        "--upstream {upstream} --acme {NAME},waiting.test --acme-agree-terms --acme-directory https://127.0.0.1:1/dir \
         --acme-storage {}",
        files.path("")
    );
    let server = serve(&flags);
    assert_eq!(certificate(&Client::new(&ca), &server, NAME), Some(identity.cert));
    server.wait_for_metric("acme_failures", &[("name", "waiting.test")], 3.0);
    assert_eq!(status(&server)["acme"][1]["error"], "refused");
    files.write("format", "2\n");
    assert_refused(&flags, &["format", "not format 1"]);
}
