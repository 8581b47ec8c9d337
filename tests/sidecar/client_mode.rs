//! A plain listener in front of a TLS upstream: stunnel, HAProxy, and ourselves.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Command;

use test_support::{
    Authority, Identity, KeyType, Process, ReservedPort, Scratch, Terminator, Upstream, Version, eventually,
    payload, run, tool,
};

use crate::common::{
    assert_refused, command, connect, exchange, greeting, serve, serve_file, wait_until_listening,
};

struct Pki {
    ca: Authority,
    server: Identity,
    files: Scratch,
}

impl Pki {
    fn new() -> Self {
        let (ca, files) = (Authority::root(), Scratch::new());
        let server = ca.leaf("db").dns("db.test").uri("spiffe://corp/ns/db").issue();
        files.write("client.pem", ca.named("app.test").bundle_pem());
        files.write("ca.pem", ca.cert_pem());
        Self { ca, server, files }
    }

    /// It shows `client.pem`, and trusts `ca.pem`.
    fn tunnel(&self, upstream: SocketAddr, flags: &str) -> Terminator {
        let [ca, cert] = ["ca.pem", "client.pem"].map(|name| self.files.path(name));
        let name = if flags.contains("-allow-") || flags.contains("-name") {
            ""
        } else {
            "--upstream-server-name db.test"
        };
        serve(&format!(
            "--plain --upstream {upstream} --upstream-ca {ca} --upstream-cert {cert} {name} {flags}"
        ))
    }

    fn far_end(&self, upstream: &Upstream, flags: &str) -> Terminator {
        let flags = format!("--client-ca {} {flags}", self.ca.cert_path);
        Terminator::serve(&self.server, upstream, &Vec::from_iter(flags.split_whitespace()))
    }
}

/// Speaks first, and answers only once the client has closed its half.
fn patient_echo() -> Upstream {
    Upstream::with(|mut stream| {
        let mut all = Vec::new();
        stream.write_all(b"hello\n")?;
        stream.read_to_end(&mut all)?;
        stream.write_all(&all)
    })
}

#[track_caller]
fn assert_carries(tunnel: &Terminator, size: usize) {
    assert_eq!(greeting(tunnel.address()), "hello");
    let bytes = payload(1, size);
    assert!(exchange(tunnel.address(), &bytes).unwrap() == [b"hello\n", &bytes[..]].concat());
}

fn resumptions(server: &Terminator) -> f64 {
    server.metric("handshakes_total", &[("resumed", "true")])
}

#[test]
fn two_of_us_carry_half_closes_and_resume_with_every_kind_of_key() {
    let (pki, upstream) = (Pki::new(), patient_echo());
    for version in Version::ALL {
        let server = pki.far_end(&upstream, &format!("--tls-versions {}", version.number()));
        for (key_type, count) in
            [KeyType::Rsa2048, KeyType::P256, KeyType::P384, KeyType::Ed25519].into_iter().zip(1..)
        {
            pki.files.write("client.pem", pki.ca.localhost(key_type).bundle_pem());
            assert_carries(&pki.tunnel(server.address(), ""), 3 << 20);
            assert_eq!(resumptions(&server), f64::from(count));
        }
    }
}

#[test]
fn stunnel_takes_our_certificate_our_half_close_and_our_session() {
    let (pki, upstream) = (Pki::new(), patient_echo());
    for version in Version::ALL {
        let (port, Identity { cert_path, key_path, .. }) = (ReservedPort::new(), &pki.server);
        let config = format!(
            "foreground = yes\nsyslog = no\ndebug = info\n[db]\naccept = {port}\nconnect = {upstream}\ncert = {cert_path}\n\
             key = {key_path}\nCAfile = {}\nverifyChain = yes\ncheckHost = app.test\nsslVersionMax = TLSv{}\n",
            pki.ca.cert_path,
            version.number()
        );
        let stunnel =
            Process::spawn(Command::new(tool("stunnel4")).arg(pki.files.write("stunnel.conf", config)));
        wait_until_listening(port.address());
        // No more than one read of its: once both halves have closed, stunnel drops what it has yet to read.
        assert_carries(&pki.tunnel(port.address(), ""), 4000);
        stunnel.wait_for_log("previous session reused");
    }
}

#[test]
fn haproxy_gets_a_proxy_header_before_the_handshake() {
    let (pki, upstream, port) = (Pki::new(), patient_echo(), ReservedPort::new());
    let config = format!(
        "global\n log stderr format raw local0\n nbthread 1\n\
         listen db\n mode tcp\n log global\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
         log-format '%cp %[ssl_c_s_dn(cn)] %[ssl_fc_sni] %[ssl_fc_alpn] resumed=%[ssl_fc_is_resumed]'\n\
         bind {port} accept-proxy ssl crt {} ca-file {} verify required alpn db\n server one {upstream}\n",
        pki.files.write("server.pem", pki.server.bundle_pem()),
        pki.ca.cert_path
    );
    let haproxy = Process::spawn(Command::new(tool("haproxy")).args([
        "-db",
        "-f",
        &pki.files.write("haproxy.cfg", config),
    ]));
    wait_until_listening(port.address());
    let tunnel = pki.tunnel(port.address(), "--send-proxy v2 --upstream-alpn other,db");
    let mut first = connect(tunnel.address());
    first.read_exact(&mut [0; 6]).unwrap();
    let own_port = first.local_addr().unwrap().port();
    drop(first);
    haproxy.wait_for_log(&format!("{own_port} app.test db.test db resumed=0"));
    assert_carries(&tunnel, 3 << 20);
    haproxy.wait_for_log("resumed=1");
}

#[test]
fn the_upstream_is_verified_by_name_or_by_uri() {
    let (pki, upstream) = (Pki::new(), Upstream::named("inside"));
    let server = pki.far_end(&upstream, "");
    for flags in [
        "--upstream-allow-uri spiffe://corp/ns/db",
        "--upstream-allow-uri a:b,spiffe://corp/*",
        "--upstream-allow-dns db.test",
    ] {
        assert_eq!(greeting(pki.tunnel(server.address(), flags).address()), "inside", "{flags}");
    }
    for (flags, why) in [
        ("--upstream-server-name other.test", "hostname mismatch"),
        ("--upstream-server-name 127.0.0.1", "IP address mismatch"),
        (
            "--upstream-server-name db.test --upstream-allow-uri spiffe://corp/ns/web",
            "none of the expected names",
        ),
    ] {
        let tunnel = pki.tunnel(server.address(), flags);
        assert_eq!(greeting(tunnel.address()), "", "{flags}");
        tunnel.wait_for_log(why);
    }
    pki.files.write("ca.pem", Authority::root().cert_pem());
    assert_eq!(greeting(pki.tunnel(server.address(), "--upstream-allow-dns db.test").address()), "");
    assert_eq!(upstream.accepted(), 3);
}

#[test]
fn the_systems_cas_serve_unless_others_are_named_and_none_need_be_a_root() {
    let (root, upstream) = (Authority::root(), Upstream::named("inside"));
    let (issuer, stranger) = (root.intermediate(), Authority::root());
    let server = Terminator::serve(&issuer.localhost(KeyType::P256), &upstream, &[]);
    for (flags, expected) in [
        ("--upstream-tls", "inside"),
        (&format!("--upstream-ca {}", issuer.cert_path), "inside"),
        (&format!("--upstream-ca {}", stranger.cert_path), ""),
    ] {
        let mut tunnel = command(&format!("--plain --upstream {} {flags}", server.address()));
        let tunnel = Terminator::spawn(tunnel.env("SSL_CERT_FILE", &root.cert_path));
        assert_eq!(greeting(tunnel.address()), expected, "{flags}");
    }
}

#[test]
fn a_new_identity_or_ca_takes_effect_and_no_old_session_outlives_it() {
    let (pki, upstream) = (Pki::new(), Upstream::named("inside"));
    let server = pki.far_end(&upstream, "--allow-dns app.test --tls-versions 1.3");
    let tunnel = pki.tunnel(server.address(), "");
    let mut open = connect(tunnel.address());
    open.read_exact(&mut [0; 7]).unwrap();
    let steps = [
        ("client.pem", pki.ca.named("intruder.test").bundle_pem(), ""),
        ("client.pem", pki.ca.named("app.test").bundle_pem(), "inside"),
        ("ca.pem", Authority::root().cert_pem(), ""),
    ];
    for ((file, contents, expected), count) in steps.into_iter().zip(1..) {
        pki.files.write(file, contents);
        tunnel.wait_for_metric("reloads_total", &[("result", "success")], count.into());
        assert_eq!(greeting(tunnel.address()), expected);
    }
    assert!(tunnel.wait_for_log("TLS with the upstream failed").contains("alert"));
    open.write_all(b"!").and_then(|()| open.read_exact(&mut [0])).unwrap();
}

#[test]
fn a_session_ends_with_the_upstreams_certificate() {
    let (mut pki, upstream) = (Pki::new(), Upstream::named("inside"));
    pki.server = pki.ca.leaf("db").dns("db.test").valid_seconds(-60, 4).issue();
    let server = pki.far_end(&upstream, "");
    let tunnel = pki.tunnel(server.address(), "");
    eventually("the certificate to be refused", || greeting(tunnel.address()).is_empty());
    tunnel.wait_for_log("certificate has expired");
}

#[test]
fn an_address_that_fails_in_tls_is_passed_over_and_found_unhealthy() {
    let (pki, upstream) = (Pki::new(), Upstream::named("inside"));
    let (server, silent) =
        (pki.far_end(&upstream, ""), Upstream::with(|mut it| it.read_to_end(&mut Vec::new()).map(drop)));
    let impostor = Terminator::serve(&Authority::root().named("db.test"), &upstream, &[]);
    let others = format!("--upstream {silent} --upstream {} --connect-timeout 2s", impostor.address());
    let tunnel = pki.tunnel(server.address(), &format!("{others} --fail-timeout 1h"));
    assert!((0..6).all(|_| greeting(tunnel.address()) == "inside"));
    assert_eq!(silent.accepted(), 1);

    let checks = "--health-check tcp --health-interval 50ms --health-fall 1 --health-rise 1";
    let tunnel = pki.tunnel(server.address(), &format!("{others} {checks}"));
    tunnel.wait_for_metric("upstream_healthy", &[], 1.0);
    tunnel.wait_for_metric("upstream_healthy", &[("address", &server.address().to_string())], 1.0);
}

#[test]
fn an_answer_that_is_cut_short_does_not_look_whole() {
    let pki = Pki::new();
    let acceptor = pki.server.acceptor().build();
    let upstream = Upstream::with(move |stream| {
        let mut stream = acceptor.accept(stream).map_err(std::io::Error::other)?;
        stream.read_to_end(&mut Vec::new())?;
        stream.write_all(b"half of it")
    });
    let tunnel = pki.tunnel(upstream.address(), "");
    assert_eq!(
        exchange(tunnel.address(), b"question").unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
    tunnel.wait_for_log("without close_notify");
}

#[test]
fn each_name_of_a_tls_listener_has_its_own_way_to_its_upstream() {
    let (pki, near, far) = (Pki::new(), Upstream::named("near"), Upstream::named("far"));
    let server = pki.far_end(&far, "");
    pki.files.write("front.pem", pki.ca.leaf("front").dns("*.front.test").issue().bundle_pem());
    let front = serve_file(
        &pki.files,
        &format!(
            "[upstream.far]\naddresses = '{}'\nupstream_ca = 'ca.pem'\nupstream_cert = 'client.pem'\n\
             upstream_server_name = 'db.test'\n[[listener]]\nlisten = '127.0.0.1:0'\ncert = 'front.pem'\nupstream = 'far'\n\
             [[listener.host]]\nnames = 'near.front.test'\nupstream = '{near}'",
            server.address()
        ),
    );
    for name in ["near", "far"] {
        let connection =
            test_support::Client::new(&pki.ca).connect_as(front.address(), &format!("{name}.front.test"));
        assert_eq!(connection.unwrap().read_line().unwrap(), name);
    }
}

#[test]
fn off_loopback_it_must_say_who_may_use_it() {
    let pki = Pki::new();
    let flags = format!("--plain --upstream 127.0.0.1:1 --upstream-ca {}", pki.ca.cert_path);
    for listen in [":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"] {
        assert_refused(&format!("{flags} --listen {listen} --deny-from 10.0.0.0/8"), &["--allow-from"]);
    }
    for listen in ["[::1]:0", "localhost:0", "unix:/tmp/unused.sock", ":0 --allow-from 10.0.0.0/8"] {
        run(&mut command(&format!("check {flags} --listen {listen}"))).success();
    }
}

#[test]
fn an_empty_value_switches_no_check_off() {
    for name in ["CA", "CERT", "TLS", "ALLOW_URI", "ALLOW_DNS", "SPIFFE"] {
        let variable = format!("TLS_TERMINATOR_UPSTREAM_{name}");
        assert!(run(command("check --plain --upstream :1").env(&variable, "")).failure().contains(&variable));
    }
    let listener = "[[listener]]\nlisten = '127.0.0.1:0'\nplain = true\nupstream = ':1'\nupstream_tls = true";
    let files = Scratch::new();
    let config = files.write("terminator.toml", format!("{listener}\nupstream_allow_uri = []"));
    assert_refused(&format!("--config {config}"), &["upstream_allow_uri", "empty list"]);
}
