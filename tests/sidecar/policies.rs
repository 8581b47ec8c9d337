//! A profile for each host, and ML-DSA certificates.

use std::process::Command;

use test_support::{
    Authority, CipherSuite, Client, KeyType, Scratch, Terminator, Upstream, Version, run, run_with_input,
    tool,
};

use crate::common::{serve, serve_file, status};

#[test]
fn each_host_has_its_own_profile_and_inherits_the_rest() {
    let (ca, files, upstream) = (Authority::root(), Scratch::new(), Upstream::echo());
    files.write(
        "tls.pem",
        ca.leaf("all").dns("localhost").dns("*.new.test").dns("old.test").issue().bundle_pem(),
    );
    let server = serve_file(
        &files,
        &format!(
            "[[listener]]\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\ncert = 'tls.pem'\n\
             [[listener.host]]\nnames = 'strong.new.test'\nsuites = 'TLS_AES_256_GCM_SHA384'\n\
             [[listener.host]]\nnames = '*.new.test'\nprofile = 'modern'\n\
             [[listener.host]]\nnames = 'old.test'\nprofile = 'legacy'"
        ),
    );
    let connect = |name, version| Client::new(&ca).version(version).connect_as(server.address(), name);
    let names = ["localhost", "a.new.test", "strong.new.test", "old.test"];
    assert_eq!(names.map(|name| connect(name, Version::Tls12).is_ok()), [true, false, false, true]);
    // Often enough for each worker to make its own copy of the context.
    for _ in 0..40 {
        let suites =
            ["a.new.test", "strong.new.test"].map(|name| connect(name, Version::Tls13).unwrap().suite());
        assert_eq!(suites, [CipherSuite::TLS13_AES_128_GCM_SHA256, CipherSuite::TLS13_AES_256_GCM_SHA384]);
    }
    let takes_cbc = |name| {
        let mut client = test_support::s_client(&ca, server.address(), name);
        run(client.args(["-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-SHA"])).status.success()
    };
    assert_eq!(["localhost", "old.test"].map(takes_cbc), [false, true]);
    assert!(server.wait_for_log("legacy profile").contains("old.test"));
}

#[test]
fn a_session_does_not_outlive_the_profile_that_allowed_its_suite() {
    let (ca, files, upstream) = (Authority::root(), Scratch::new(), Upstream::echo());
    files.write("tls.pem", ca.localhost(KeyType::Rsa2048).bundle_pem());
    let listener =
        format!("[[listener]]\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\ncert = 'tls.pem'\n");
    let server =
        serve_file(&files, &format!("{listener}[[listener.host]]\nnames = 'localhost'\nprofile = 'legacy'"));
    let connect = |option| {
        let mut client = test_support::s_client(&ca, server.address(), "localhost");
        run(client.args(["-tls1_2", "-cipher", "AES128-SHA", option, &files.path("session")]))
    };
    connect("-sess_out").success();
    assert!(connect("-sess_in").success().contains("Reused"));
    files.write("terminator.toml", listener);
    server.wait_for_log("reloaded");
    connect("-sess_in").failure();
}

fn openssl(files: &Scratch, arguments: &str) -> Command {
    let mut command = Command::new(tool("openssl-3.5"));
    command.args(arguments.split(' ')).current_dir(files.root());
    command
}

/// `ca.pem`, and from it `NAME.pem` with `NAME.key` for each size.
fn ml_dsa_files() -> Scratch {
    let files = Scratch::new();
    run(&mut openssl(&files, "req -x509 -noenc -newkey ML-DSA-87 -subj /CN=ca -keyout ca.key -out ca.pem"))
        .success();
    for size in ["44", "65", "87"] {
        let leaf =
            "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        let key = format!("-newkey ML-DSA-{size} -keyout {size}.key -out {size}.pem");
        run(&mut openssl(&files, &format!("req -x509 -noenc -CA ca.pem -CAkey ca.key {leaf} {key}")))
            .success();
    }
    files
}

fn s_client(files: &Scratch, server: &Terminator, more: &str) -> String {
    let verify = "-CAfile ca.pem -verify_return_error -verify_hostname localhost -servername localhost";
    let mut client =
        openssl(files, &format!("s_client -connect {} {verify} -ign_eof {more}", server.address()));
    run_with_input(&mut client, b"GET / HTTP/1.0\r\n\r\n").success()
}

#[test]
fn ml_dsa_serves_those_who_offer_it_and_ecdsa_the_rest() {
    let (ca, files, upstream) = (Authority::root(), ml_dsa_files(), Upstream::http("quantum"));
    let classic = ca.localhost(KeyType::P256);
    let pairs =
        ["44", "65", "87"].map(|size| format!("--cert {0}.pem --key {0}.key", files.path(size))).join(" ");
    let server = serve(&format!(
        "--upstream {upstream} --cert {} --key {} {pairs}",
        classic.cert_path, classic.key_path
    ));
    for scheme in ["mldsa44", "mldsa65", "mldsa87"] {
        let said = s_client(&files, &server, &format!("-sigalgs ecdsa_secp256r1_sha256:{scheme}"));
        assert!(
            said.contains(&format!("Peer signature type: {scheme}")) && said.contains("quantum"),
            "{said}"
        );
    }
    let mut without = test_support::s_client(&ca, server.address(), "localhost");
    run(without.args(["-tls1_3", "-sigalgs", "ecdsa_secp256r1_sha256"])).success();
    assert!(Client::new(&ca).version(Version::Tls12).connect(server.address()).unwrap().served_by(&classic));
    let mut root = ca.clone();
    root.cert = openssl::x509::X509::from_pem(&std::fs::read(files.path("ca.pem")).unwrap()).unwrap();
    Client::new(&root).connect(server.address()).expect("rustls has an ML-DSA of its own");
    assert_eq!(status(&server)["certificates"][2]["key"], "ML-DSA-65");
}

#[test]
fn ml_dsa_serves_as_a_clients_certificate_and_under_load() {
    let (files, upstream) = (ml_dsa_files(), Upstream::named("inside"));
    let [ca, own, theirs] = ["ca.pem", "65", "44"].map(|name| files.path(name));
    let server = serve(&format!("--upstream {upstream} --cert {own}.pem --key {own}.key --client-ca {ca}"));
    let tunnel = serve(&format!(
        "--plain --upstream {} --upstream-ca {ca} --upstream-server-name localhost \
         --upstream-cert {theirs}.pem --upstream-key {theirs}.key",
        server.address()
    ));
    assert_eq!(crate::common::greeting(tunnel.address()), "inside");
    let load = format!("s_time -connect {} -new -time 1 -cert 44.pem -key 44.key", server.address());
    while server.metric("handshakes_total", &[]) < 100.0 {
        run(&mut openssl(&files, &load)).success();
    }
    assert_eq!(server.metric("handshake_failures_total", &[("reason", "internal")]), 0.0);
}
