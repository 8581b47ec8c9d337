//! When certificates are renewed, and what happens while that fails.

use serde_json::json;
use test_support::{Signal, Upstream, eventually, http_response};

use super::pebble::{Pebble, Verdict};
use super::{ISSUED, NAME, NEW_ORDER, certificate, wait_for_certificate};
use crate::common::{serve_file, status, unix_now};

const REPLACEMENT: &str = "is a replacement of";

fn short_lived() -> Pebble {
    Pebble::with(&json!({ "profiles": { "brief": { "validityPeriod": 9 } } }), 0)
}

fn problem(status: u16, kind: &str, headers: &[(&str, &str)]) -> Verdict {
    let body = json!({ "type": format!("urn:ietf:params:acme:error:{kind}"), "status": status, "detail": "no\n<b>" });
    Verdict::Answer(http_response(status, headers, body.to_string().as_bytes()))
}

#[test]
fn short_lived_certificates_follow_each_other_under_an_open_connection_and_a_broken_file() {
    let (pebble, upstream) = (short_lived(), Upstream::echo());
    let config = format!(
        "[[listener]]\nlisten = '{}'\nupstream = '{upstream}'\nacme = '{NAME}'\nacme_agree_terms = true\n\
         acme_directory = '{}'\nacme_ca = 'pebble.pem'\nacme_storage = 'storage'\nacme_retry = '1s'",
        pebble.tls_port,
        pebble.directory()
    );
    pebble.files.write("pebble.pem", pebble.ca.cert_pem());
    let (server, client) = (serve_file(&pebble.files, &config), pebble.client());
    let mut open =
        test_support::eventually_some("a connection", || client.connect_as(server.address(), NAME).ok());
    pebble.files.write("pebble.pem", "broken");
    server.wait_for_metric("last_reload_successful", &[], 0.0);
    let mut present = wait_for_certificate(&client, &server, None);
    for _ in 0..2 {
        present = wait_for_certificate(&client, &server, Some(&present));
    }
    open.echo("still here").unwrap();
    assert!(pebble.count(REPLACEMENT) >= 2);
}

#[test]
fn without_advice_it_renews_with_a_third_of_the_life_left() {
    let (pebble, upstream) = (short_lived(), Upstream::echo());
    pebble.gate(|_| Verdict::HideAdvice);
    let (server, client) = (pebble.front(&upstream, ""), pebble.client());
    let first = wait_for_certificate(&client, &server, None);
    let second = wait_for_certificate(&client, &server, Some(&first));
    assert!(first.not_before().diff(second.not_before()).unwrap().secs >= 6);
    assert_eq!(pebble.count(REPLACEMENT), 0);
}

#[test]
fn advice_brings_a_renewal_forward_and_while_that_fails_the_old_certificate_serves() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let client = pebble.client();
    let first = wait_for_certificate(&client, &pebble.front(&upstream, ""), None);
    pebble.advise_renewing(&first);
    pebble.gate(|path| if path == NEW_ORDER { problem(403, "unauthorized", &[]) } else { Verdict::Pass });
    let server = pebble.front(&upstream, "--acme-retry 1s");
    eventually("the failure to show", || server.metric("acme_failures", &[("name", NAME)]) > 0.0);
    assert!(server.wait_for_log("cannot get a certificate").contains("serving_until"));
    assert!(status(&server)["acme"][0]["error"].as_str().unwrap().starts_with("no <b>"));
    assert_eq!(certificate(&client, &server, NAME).as_ref(), Some(&first));

    pebble.gate(|_| Verdict::Pass);
    wait_for_certificate(&client, &server, Some(&first));
    server.wait_for_metric("acme_failures", &[], 0.0);
    assert_eq!(pebble.count(ISSUED), 2);
}

#[test]
fn an_authority_that_has_lost_our_account_and_refuses_to_replace_still_renews() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let client = pebble.client();
    let first = wait_for_certificate(&client, &pebble.front(&upstream, ""), None);
    pebble.advise_renewing(&first);
    let answers =
        std::sync::Mutex::new(vec![problem(409, "alreadyReplaced", &[]), Verdict::Pass, Verdict::Pass]);
    pebble.gate(move |path| {
        (path == NEW_ORDER).then(|| answers.lock().unwrap().pop()).flatten().unwrap_or(Verdict::Pass)
    });
    let unknown = json!({ "url": pebble.directory().replace("/dir", "/my-account/ffff") });
    std::fs::write(pebble.stored("account.json"), unknown.to_string()).unwrap();
    let server = pebble.front(&upstream, "");
    wait_for_certificate(&client, &server, Some(&first));
    assert_eq!((server.count_log("cannot get"), pebble.count("accounts in memory")), (0, 1));
}

#[test]
fn a_back_off_and_the_authoritys_limit_survive_a_restart() {
    for (headers, status, least) in [(&[][..], 403, 120), (&[("Retry-After", "86400")], 429, 86_400)] {
        let (pebble, upstream, before) = (Pebble::start(), Upstream::echo(), unix_now());
        pebble.gate(
            move |path| {
                if path == NEW_ORDER { problem(status, "rateLimited", headers) } else { Verdict::Pass }
            },
        );
        for _ in 0..3 {
            let server = pebble.front(&upstream, "");
            server.wait_for_metric("acme_failures", &[], 1.0);
            assert!(server.metric("acme_next_order_timestamp_seconds", &[]) >= (before + least) as f64);
        }
        assert_eq!(pebble.requests(NEW_ORDER), 1);

        pebble.gate(|_| Verdict::Pass);
        let server = pebble.front(&upstream, "");
        std::fs::remove_file(pebble.stored("names/shop.test/attempts.json")).unwrap();
        server.signal(Signal::HUP);
        wait_for_certificate(&pebble.client(), &server, None);
    }
}

#[test]
fn an_outage_at_any_step_of_an_order_costs_no_second_order() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let garbage = |status, body: &[u8]| Verdict::Answer(http_response(status, &[], body));
    let mishaps = std::sync::Mutex::new(vec![
        ("/dir", garbage(200, &vec![b' '; 1 << 20])),
        ("/authZ", garbage(502, b"<html>Bad Gateway")),
        ("/chalZ", Verdict::LoseAnswer),
        ("/my-order", Verdict::Drop),
        ("/finalize-order", Verdict::LoseAnswer),
        ("/certZ", problem(500, "serverInternal", &[])),
    ]);
    pebble.gate(move |path| {
        let mut mishaps = mishaps.lock().unwrap();
        let next = mishaps.iter().position(|(prefix, _)| path.starts_with(prefix));
        next.map_or(Verdict::Pass, |index| mishaps.remove(index).1)
    });
    let server = pebble.front(&upstream, "--acme-retry 1s");
    // The waits would double to a minute. An operator who knows better cuts them short.
    server.wait_for_log("cannot get");
    eventually("every mishap", || {
        let _ = std::fs::remove_file(pebble.stored("names/shop.test/attempts.json"));
        server.count_log("cannot get") >= 6
    });
    wait_for_certificate(&pebble.client(), &server, None);
    assert_eq!((pebble.requests(NEW_ORDER), pebble.count(ISSUED)), (1, 1));
    server.wait_for_log("longer than 128 KiB");
    server.wait_for_log("502 Bad Gateway");
}
