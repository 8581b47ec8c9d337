//! Health checks in each protocol, and an upstream whose name moves.

use std::fs;

use test_support::{Scratch, Terminator, Upstream, eventually, http_response};

use crate::rig::{PLAIN, Recorder, Rig, peer_server, route};
use crate::shortage::after;

const QUICK: &str = "health_interval = '20ms'\nhealth_fall = 1\nhealth_timeout = '30s'";

/// Waits for the checks of the `failing` upstreams to fail, and asserts that no other has.
#[track_caller]
fn assert_unhealthy(rig: &Rig, failing: &[&str]) {
    for name in failing {
        rig.terminator.wait_for_metric("upstream_healthy", &[("upstream", name)], 0.0);
    }
    assert_eq!(rig.terminator.count_log("upstream is unhealthy"), failing.len());
}

#[test]
fn a_path_is_asked_for_in_the_upstreams_protocol_with_the_host_that_is_given() {
    let origin = Recorder::answering(|request| {
        http_response(if request.header("host") == Some("site.test") { 204 } else { 404 }, &[], b"")
    });
    let server = Rig::to(&origin.upstream, &format!("{PLAIN}upstream = '{}'", origin.upstream));
    let tls = format!("upstream_ca = '{}'\nupstream_server_name = 'a.test'", server.ca.cert_path);
    let (secure, plain) = (server.terminator.listener("tls"), server.terminator.listener("plain"));
    let kinds = [
        ("h1", plain, "", "http1"),
        ("h2c", plain, "", "http2"),
        ("tls", secure, &tls, "http1"),
        ("h2", secure, &tls, "http2"),
    ];
    let routes = kinds.map(|(name, address, tls, protocol)| {
        let keys = |name| format!("name = '{name}'\n{tls}\nupstream_protocol = '{protocol}'\nhealth_check = '/{name}?x'\n{QUICK}\n");
        route(&format!("/{name}"), address, &(keys(name.to_owned()) + "health_host = 'site.test'"))
            + &route(&format!("/no-{name}"), address, &keys(format!("no-{name}")))
    });
    let rig = Rig::new(&routes.concat());
    for (name, ..) in kinds {
        eventually("a few checks", || origin.count_for(&format!("/{name}?x")) >= 2);
    }
    assert_unhealthy(&rig, &["no-h1", "no-h2c", "no-tls", "no-h2"]);
}

#[test]
fn grpcs_health_service_is_asked_by_name() {
    let (_server, address) = peer_server(&["grpc"]);
    let checks = [("server", "grpc"), ("up", "grpc:up"), ("down", "grpc:down"), ("unknown", "grpc:unknown")];
    let routes = checks.map(|(name, check)| {
        route(
            &format!("/{name}"),
            &address,
            &format!("name = '{name}'\nupstream_protocol = 'http2'\nhealth_check = '{check}'\n{QUICK}"),
        )
    });
    let rig = Rig::new(&routes.concat());
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_unhealthy(&rig, &["down", "unknown"]);
}

#[test]
fn kept_alive_connections_follow_a_name_that_moves() {
    for protocol in ["http1", "http2"] {
        let (files, origins) = (Scratch::new(), [Upstream::http("old"), Upstream::http("new")]);
        let port = test_support::ReservedPort::new();
        let number = port.address().port();
        let _servers = [1, 2].map(|host| {
            let listen = format!("127.0.0.{host}:{number}");
            Terminator::start(&[
                "--listen",
                &listen,
                "--mode",
                "http",
                "--plain",
                "--upstream",
                &origins[host - 1].to_string(),
            ])
        });
        let hosts = files.write("hosts", "127.0.0.1 app.test\n");
        let command = after(&["--mount"], &format!("mount --bind {hosts} /etc/hosts"));
        let rig = Rig::started_by(
            command,
            &format!("upstream = 'app.test:{number}'\nupstream_protocol = '{protocol}'"),
        );
        let mut client = rig.connect();
        assert_eq!(client.get("/", "").text(), "old");
        // In place, and never without the name, so that no DNS server is asked.
        std::io::Write::write_all(&mut fs::File::options().write(true).open(&hosts).unwrap(), b"127.0.0.2")
            .unwrap();
        eventually("the new address", || client.get("/", "").text() == "new");
        assert!((0..10).all(|_| client.get("/", "").text() == "new"));
    }
}
