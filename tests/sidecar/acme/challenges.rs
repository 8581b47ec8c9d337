//! Proving a name, whatever else the listener demands.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use openssl::ssl::{SslConnector, SslMethod, SslSessionCacheMode, SslVerifyMode, SslVersion};
use serde_json::json;
use test_support::{Authority, Upstream, eventually, eventually_some};

use super::pebble::{EAB_KEY, Pebble, Verdict};
use super::{ISSUED, NAME, NEW_ORDER, certificate, wait_for_certificate};
use crate::common::{connect, example, exchange, serve, serve_file, status};

/// Holds the requests under `prefix` until the result is set.
fn hold(pebble: &Pebble, prefix: &'static str) -> Arc<AtomicBool> {
    let release = Arc::new(AtomicBool::new(false));
    let released = Arc::clone(&release);
    pebble.gate(move |path| {
        eventually("the gate to open", || !path.starts_with(prefix) || released.load(Ordering::SeqCst));
        Verdict::Pass
    });
    release
}

/// As an authority would, but then it tries to use the connection. Returns the sessions and the bytes that it got.
fn validate(address: SocketAddr, name: &str, version: SslVersion) -> Option<(usize, Vec<u8>)> {
    let (mut connector, sessions) =
        (SslConnector::builder(SslMethod::tls_client()).unwrap(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&sessions);
    connector.set_verify(SslVerifyMode::NONE);
    connector.set_alpn_protos(b"\x0aacme-tls/1").unwrap();
    connector.set_max_proto_version(Some(version)).unwrap();
    connector.set_session_cache_mode(SslSessionCacheMode::CLIENT);
    connector.set_new_session_callback(move |_, _| _ = count.fetch_add(1, Ordering::SeqCst));
    let (mut stream, mut bytes) = (connector.build().connect(name, connect(address)).ok()?, Vec::new());
    let _ = (stream.write_all(b"ping"), stream.read_to_end(&mut bytes));
    Some((sessions.load(Ordering::SeqCst), bytes))
}

#[test]
fn names_and_addresses_each_get_a_certificate_and_one_that_fails_holds_up_no_other() {
    let (pebble, upstream) =
        (Pebble::with(&json!({ "domainBlocklist": ["blocked.test"] }), 0), Upstream::echo());
    let more: Vec<_> = (0..10).map(|number| format!("site-{number}.test")).collect();
    let server =
        pebble.front(&upstream, &format!("--acme blocked.test,127.0.0.1,SHOP.test.,{}", more.join(",")));
    let client = pebble.client();
    for name in more.iter().map(String::as_str).chain([NAME, "127.0.0.1"]) {
        eventually_some(name, || certificate(&client, &server, name));
    }
    assert!(server.wait_for_log("cannot get a certificate").contains("blocked.test"));
    server.wait_for_metric("acme_certificate_missing", &[], 1.0);
    assert_eq!([ISSUED, "accounts in memory"].map(|line| pebble.count(line)), [12, 1]);
    assert_eq!(server.metric("reloads_total", &[]), 0.0);
}

#[test]
fn a_challenge_passes_every_guard_and_leads_nowhere() {
    let (pebble, upstream, staff) = (Pebble::start(), Upstream::named("inside"), Authority::root());
    let release = hold(&pebble, "/chalZ");
    let server = pebble.front(
        &upstream,
        &format!("--strict-sni --alpn db --profile modern --client-ca {}", staff.cert_path),
    );
    eventually("the challenge to be open", || pebble.requests("/chalZ") > 0);
    for version in [SslVersion::TLS1_2, SslVersion::TLS1_3] {
        assert_eq!(validate(server.address(), NAME, version), Some((0, Vec::new())));
        assert_eq!(validate(server.address(), "other.test", version), None);
    }
    release.store(true, Ordering::SeqCst);
    server.wait_for_log("certificate added");
    assert_eq!(validate(server.address(), NAME, SslVersion::TLS1_3), None);
    assert_eq!(certificate(&pebble.client(), &server, NAME), None);
    assert_eq!(upstream.accepted(), 0);
    let client = pebble.client().identity(&staff.named("alice"));
    assert_eq!(client.connect_as(server.address(), NAME).unwrap().read_line().unwrap(), "inside");
}

#[test]
fn an_allow_list_keeps_out_all_but_the_challenge() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let server = pebble.front(&upstream, "--allow-from 192.0.2.0/24 --starttls postgres");
    server.wait_for_log("certificate added");
    assert_eq!(certificate(&pebble.client().alpn(&["postgresql"]), &server, NAME), None);
    assert_eq!(exchange(server.address(), b"\0\0\0\x10\x04\xd2\x16\x2e12345678").unwrap_or_default(), b"");
    server.wait_for_metric("refused_connections_total", &[("reason", "address_denied")], 2.0);
    assert_eq!(upstream.accepted(), 0);
}

#[test]
fn the_example_falls_back_on_http_01_ahead_of_its_redirect() {
    let (pebble, upstream) = (Pebble::start(), Upstream::http("shop"));
    let values = [
        ("https://acme-v02.api.letsencrypt.org/directory", &*pebble.directory()),
        (":443", "127.0.0.1:0"),
        (":80", &pebble.http_port.to_string()),
        ("127.0.0.1:8080", &upstream.to_string()),
    ];
    let settings = format!("acme_ca = '{}'\nacme_retry = '1s'\nacme_email", pebble.ca.cert_path);
    let config =
        example("acme.toml", &values).replace("acme_email", &settings) + "allow_from = '192.0.2.0/24'";
    let server = serve_file(&pebble.files, &config);
    server.wait_for_metric("acme_orders_total", &[("result", "success")], 2.0);
    assert!(server.wait_for_log("cannot get a certificate").contains("validation failed"));
    let client = pebble.client();
    eventually("the certificate", || {
        client.connect_as(server.listener("https"), "www.shop.example.com").is_ok()
    });

    let get = |host: &str| {
        let request = format!("GET /.well-known/acme-challenge/../../x HTTP/1.0\r\nHost: {host}\r\n\r\n");
        let mut socket = connect(server.listener("http"));
        socket.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(socket).unwrap()[9..12].to_owned()
    };
    assert_eq!(["SHOP.example.com:80", "other.example.com"].map(get), ["404", "308"]);
    assert_eq!(upstream.accepted(), 0);
}

#[test]
fn replicas_order_once_and_answer_each_others_challenges() {
    let (pebble, upstream) = (Pebble::start(), Upstream::echo());
    let release = hold(&pebble, NEW_ORDER);
    let unreachable = || serve(&format!("--upstream {upstream} --acme {NAME} {}", pebble.flags()));
    let ordering = unreachable();
    eventually("the order", || pebble.requests(NEW_ORDER) == 1);
    let replicas = [ordering, pebble.front(&upstream, ""), unreachable()];
    release.store(true, Ordering::SeqCst);
    let client = pebble.client();
    let [first, second, third] =
        replicas.each_ref().map(|replica| wait_for_certificate(&client, replica, None));
    assert!(first == second && second == third);
    assert_eq!((pebble.requests(NEW_ORDER), replicas[1].count_log("ordering")), (1, 0));
}

#[test]
fn a_binding_a_profile_and_a_key_type_are_honoured_though_half_the_nonces_are_rejected() {
    let profiles = json!({ "day": { "validityPeriod": 86_400 }, "week": { "validityPeriod": 7 * 86_400 } });
    let pebble = Pebble::with(&json!({ "externalAccountBindingRequired": true, "profiles": profiles }), 50);
    let upstream = Upstream::echo();
    let unbound = pebble.front(&upstream, "--acme-retry 1s");
    unbound.wait_for_log("externalAccountRequired");
    drop(unbound);
    let key = pebble.files.write("eab", format!("\u{feff}{EAB_KEY}=\r\n"));
    let flags = format!(
        "--acme-eab-id customer --acme-eab-key-file {key} --acme-profile week --acme-key-type rsa2048"
    );
    let server = pebble.front(&upstream, &flags);
    let issued = wait_for_certificate(&pebble.client(), &server, None);
    assert!((6..=7).contains(&issued.not_before().diff(issued.not_after()).unwrap().days));
    let status = status(&server);
    assert_eq!(status["certificates"][0]["key"], "RSA-2048");
    assert_eq!((server.count_log("cannot get"), pebble.count(ISSUED)), (0, 1));
    assert!(!(status.to_string() + &server.log()).contains(EAB_KEY));
}
