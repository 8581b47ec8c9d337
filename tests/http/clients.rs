//! Real clients and servers, and the HTTP/2 conformance suite.

use std::collections::BTreeSet;
use std::process::Command;

use test_support::{Authority, KeyType, Terminator, Upstream, curl, http_response, payload, run, tool};

use crate::rig::{PLAIN, Recorder, Rig, VERSIONS, peer, peer_server};

#[test]
fn curl_speaks_each_version_to_a_terminator_started_by_flags() {
    let (ca, recorder) = (Authority::root(), Recorder::new());
    let terminator =
        Terminator::serve(&ca.localhost(KeyType::Rsa2048), &recorder.upstream, &["--mode", "http"]);
    for (flag, version) in [("--http1.0", "1"), ("--http1.1", "1.1"), ("--http2", "2"), ("--no-alpn", "1.1")]
    {
        let mut command = curl(&ca, terminator.address(), "https://localhost/");
        assert_eq!(run(command.args([flag, "-w", " %{http_version}"])).success(), format!("ok {version}"));
        assert_eq!(recorder.last().version, "HTTP/1.1");
    }
}

#[test]
fn both_record_layers_carry_large_bodies_both_ways() {
    let upstream = Upstream::http_with(|request| http_response(200, &[], &request.body));
    for records in ["openssl", "pipelined"] {
        let rig = Rig::to(&upstream, &format!("records = '{records}'"));
        let sent = payload(1, 3_000_000);
        let (input, output) = (rig.files.write("in", &sent), rig.files.path("out"));
        for version in VERSIONS {
            run(&mut rig.curl("/", &[version, "-T", &input, "-o", &output])).success();
            assert!(std::fs::read(&output).unwrap() == sent, "{records} {version}");
        }
    }
}

#[test]
fn a_plain_listener_serves_http1_and_h2c() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, &format!("{PLAIN}upstream = '{upstream}'"));
    for (flag, version) in [("--http1.1", "1.1"), ("--http2-prior-knowledge", "2"), ("--http2", "1.1")] {
        let mut command = curl(&rig.ca, rig.terminator.listener("plain"), "http://localhost/");
        assert_eq!(run(command.args([flag, "-w", " %{http_version}"])).success(), format!("ok {version}"));
    }
}

#[test]
fn nghttp_gets_many_streams_through_small_windows() {
    let upstream = Upstream::http("x".repeat(20_000));
    let rig = Rig::to(&upstream, "");
    let url = format!("https://{}/", rig.terminator.address());
    let bodies =
        run(Command::new(tool("nghttp")).args(["--multiply=50", "--window-bits=12", &url])).success();
    assert_eq!(bodies.len(), 50 * 20_000);
}

fn grpc_calls_succeed(rig: &Rig) {
    let address = rig.terminator.address().to_string();
    for (call, expected) in [
        ("unary", "OK 1000000 [hello]"),
        ("failing", "NotFound no such thing"),
        ("duplex", "one two three EOF"),
    ] {
        assert_eq!(run(&mut peer(&["grpc", &address, &rig.ca.cert_path, call])).success().trim(), expected);
    }
}

#[test]
fn grpc_carries_trailers_and_streams_both_ways_over_h2c() {
    let (_server, address) = peer_server(&["grpc"]);
    grpc_calls_succeed(&Rig::route(address, "upstream_protocol = 'http2'"));
}

#[test]
fn grpc_reaches_an_upstream_over_verified_tls() {
    let ca = Authority::root();
    let identity = ca.named("backend.test");
    let (_server, address) = peer_server(&["grpc", &identity.cert_path, &identity.key_path]);
    let tls = format!(
        "upstream_tls = true\nupstream_ca = '{}'\nupstream_server_name = 'backend.test'",
        ca.cert_path
    );
    grpc_calls_succeed(&Rig::route(address, &format!("upstream_protocol = 'http2'\n{tls}")));
}

#[test]
fn chromium_loads_a_page_over_http2_with_many_cookies_and_the_post_quantum_group() {
    let upstream = Upstream::http_with(|request| match &*request.target {
        "/" => {
            let cookies = "<script>for (let n = 0; n < 150; n++) document.cookie = `c${n}=1`</script>";
            let page =
                format!("<body>{cookies}<script>document.write('<script src=/app.js><\\/script>')</script>");
            http_response(200, &[("content-type", "text/html")], page.as_bytes())
        }
        _ if request.header("cookie").is_none_or(|cookies| cookies.split("; ").count() != 150) => {
            http_response(400, &[], b"")
        }
        _ => {
            let script =
                "document.write('via ' + performance.getEntriesByType('navigation')[0].nextHopProtocol);";
            http_response(200, &[("content-type", "text/javascript")], format!("{script:4096}").as_bytes())
        }
    });
    // With no other group, a page that loads has used this one.
    let keys = format!(
        "groups = ['X25519MLKEM768']\ntls_versions = ['1.3']\n{}",
        crate::rig::route("/", &upstream, "gzip = true")
    );
    let rig = Rig::new(&keys);
    let key = openssl::sha::sha256(&rig.identity.key.public_key_to_der().unwrap());
    let mut chromium = Command::new(tool("chromium"));
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"])
        .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", rig.files.path("profile")))
        .arg(format!("--ignore-certificate-errors-spki-list={}", openssl::base64::encode_block(&key)))
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .args(["--dump-dom", &format!("https://{}/", rig.terminator.address())]);
    let page = run(&mut chromium).success();
    assert!(page.contains("via h2"), "{page}");
}

#[test]
fn h2spec_passes_every_case() {
    let upstream = Upstream::http("a body of more than a few bytes");
    let rig = Rig::to(&upstream, "");
    let port = rig.terminator.address().port().to_string();
    let arguments = ["--host", "127.0.0.1", "--port", &port, "--tls", "--insecure", "--timeout", "10"];
    // Some cases race a bad frame against the response, so a case fails only if it does so in every run.
    let mut never_passed: Option<BTreeSet<String>> = None;
    for _ in 0..5 {
        let report = run(Command::new(tool("h2spec")).args(arguments)).stdout;
        let summary = report.lines().last().unwrap();
        let counts: Vec<usize> = summary.split(' ').filter_map(|word| word.parse().ok()).collect();
        let failures = report.split_once("Failures:").map_or("", |(_, failures)| failures);
        let cases: Vec<_> = failures.lines().filter(|line| line.contains('×')).map(str::to_owned).collect();
        assert!(matches!(counts[..], [145, _, 0, failed] if failed == cases.len()), "{failures}{summary}");
        let left = never_passed.get_or_insert_with(|| cases.iter().cloned().collect());
        left.retain(|case| cases.contains(case));
        if left.is_empty() {
            return;
        }
    }
    panic!("{never_passed:#?}");
}
