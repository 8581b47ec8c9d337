//! The key exchange that is done ahead of libssl, and the curves in lanes.

use std::io::{Read, Write};

use openssl::ssl::{Ssl, SslContext, SslMethod, SslOptions};
use test_support::{
    Authority, CipherSuite, Client, KeyType, NamedGroup, Signal, Terminator, Upstream, Version, eventually,
    go_client, run, run_with_input, s_client,
};

use crate::site::{Backend, Site, assert_contains, assert_cut_off, echoed, with_echo};

const GROUPS: [NamedGroup; 4] =
    [NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1, NamedGroup::X25519MLKEM768];
const ILLEGAL_PARAMETER: [u8; 7] = [21, 3, 3, 0, 2, 2, 47];

on_every_backend!(
    every_group_is_exchanged_ahead_in_full_and_resumed_handshakes,
    a_retry_and_tls_1_2_waste_nothing,
    bad_points_are_refused_and_spoil_no_other_handshake_of_their_batch,
);

fn every_group_is_exchanged_ahead_in_full_and_resumed_handshakes(backend: Backend) {
    for key in [KeyType::P256, KeyType::P384, KeyType::Rsa2048] {
        let site = site(backend, key);
        for group in GROUPS {
            let client = site.client().groups(&[group]).resuming();
            for resumed in [false, true] {
                let connection = echoed(&client, site.address()).unwrap();
                assert_eq!((connection.group(), connection.resumed()), (group, resumed));
            }
        }
        assert_eq!(ahead_late_unused(&site), [8.0, 0.0, 0.0]);
        assert_eq!(site.server.metric("crypto_operations_total", &[("operation", "ecdh_keygen")]), 8.0);
        assert_eq!(site.server.metric("crypto_fallbacks_total", &[]), 0.0);
    }
}

fn a_retry_and_tls_1_2_waste_nothing(backend: Backend) {
    let site = site(backend, KeyType::Rsa2048);
    let mut retried = s_client(&site.ca, site.address(), "localhost");
    let output = run(retried.args(["-groups", "*X25519:X25519MLKEM768"])).success();
    assert_contains(&output, &["group: X25519MLKEM768"]);
    for &group in &GROUPS[..3] {
        let client = site.client().version(Version::Tls12).groups(&[group]);
        assert_eq!(echoed(&client, site.address()).unwrap().group(), group);
    }
    assert_eq!(ahead_late_unused(&site), [0.0, 1.0, 0.0]);
    assert_eq!(site.server.metric("crypto_operations_total", &[("operation", "ecdh_derive")]), 4.0);
    assert_eq!(site.server.metric("crypto_fallbacks_total", &[]), 0.0);
}

fn bad_points_are_refused_and_spoil_no_other_handshake_of_their_batch(backend: Backend) {
    let site = site(backend, KeyType::P256);
    for (group, length) in GROUPS.into_iter().zip([32, 65, 97, 1216]) {
        let client = site.client().groups(&[group]);
        let mut hello = client.hello();
        let header = [group.into(), length as u16].map(u16::to_be_bytes).concat();
        let end = hello.windows(4).position(|window| window == header).unwrap() + 4 + length;
        // For X25519 a point of small order, and otherwise one that is off the curve.
        hello[end - 32..end].fill(0);
        let bad = at_once(&site, &client, 5, || {
            [(); 3].map(|()| {
                let mut socket = site.socket();
                socket.write_all(&hello).unwrap();
                socket
            })
        });
        for mut socket in bad {
            let mut alert = [0; 7];
            socket.read_exact(&mut alert).unwrap();
            assert_eq!(alert, ILLEGAL_PARAMETER, "{group:?}");
        }
    }
    assert_eq!(ahead_late_unused(&site), [32.0, 0.0, 0.0]);
}

#[test]
fn of_several_shares_the_one_that_libssl_takes_is_exchanged() {
    let site = Site::echo(&["--groups", "X25519MLKEM768,P-384,X25519,X448"]);
    // A star sends a share.
    for (offer, chosen, counts) in [
        ("*X25519:*P-256:*P-384", "secp384r1", [1.0, 0.0, 0.0]),
        ("*X25519:*X25519MLKEM768", "X25519MLKEM768", [2.0, 0.0, 0.0]),
        ("*ffdhe2048:*P-521:P-384:*X25519", "X25519", [3.0, 0.0, 0.0]),
        ("*P-384:*X25519:X25519MLKEM768", "X25519MLKEM768", [3.0, 1.0, 0.0]),
        ("*ffdhe2048:X25519", "X25519", [3.0, 2.0, 0.0]),
        ("*X448:X25519", "X448", [3.0, 2.0, 0.0]),
    ] {
        let output = run(s_client(&site.ca, site.address(), "localhost").args(["-groups", offer])).success();
        let mut lines =
            output.lines().filter(|line| line.contains("Temp Key") || line.contains("TLS1.3 group"));
        assert_contains(lines.next().unwrap(), &[chosen]);
        assert_eq!(ahead_late_unused(&site), counts, "{offer}");
    }
}

#[test]
fn clients_of_other_libraries_and_grease_are_foreseen() {
    let site = Site::echo(&[]);
    let mut go = go_client(&site.ca, site.address(), "localhost");
    run_with_input(go.args(["-connections", "2"]), b"ping").success();

    const GREASE: SslOptions = SslOptions::from_bits_retain(1 << 41);
    let mut context = SslContext::builder(SslMethod::tls_client()).unwrap();
    context.set_options(GREASE);
    Ssl::new(&context.build()).unwrap().connect(site.socket()).unwrap();
    assert_eq!(ahead_late_unused(&site), [3.0, 0.0, 0.0]);
}

#[test]
fn a_handshake_that_is_bound_to_fail_gets_no_key_exchange() {
    let site = Site::echo(&["--alpn", "h2", "--suites", "TLS_AES_128_GCM_SHA256", "--groups", "X25519"]);
    for client in [
        site.client().alpn(&["imap"]),
        site.client().suites(&[CipherSuite::TLS13_AES_256_GCM_SHA384]),
        site.client().groups(&[NamedGroup::secp256r1]),
    ] {
        assert_cut_off(client.connect(site.address()));
    }
    run(s_client(&site.ca, site.address(), "localhost").args(["-sigalgs", "rsa_pss_rsae_sha256"])).failure();
    assert_eq!(site.server.metric("crypto_operations_total", &[("operation", "ecdh_derive")]), 0.0);
    assert_eq!(ahead_late_unused(&site), [0.0; 3]);
}

#[test]
fn a_burst_goes_through_the_lanes_by_default_and_a_lone_client_does_not() {
    let site = Site::echo(&["--workers", "1"]);
    let in_lanes = || {
        let count = |operation| [("backend", "multibuffer"), ("operation", operation)];
        ["ecdh_derive", "ecdsa_sign"].map(|it| site.server.metric("crypto_operations_total", &count(it)))
    };
    (0..100).for_each(|_| drop(site.established()));
    assert!(in_lanes()[0] < 20.0, "{:?}", in_lanes());
    for version in Version::ALL {
        let (client, before) = (site.client().version(version), in_lanes());
        (0..3).for_each(|_| at_once(&site, &client, 64, || ()));
        let mut batched = in_lanes().into_iter().zip(before).map(|(now, before)| now - before);
        // A TLS 1.2 client's key comes in its second flight, and these clients send theirs one by one.
        let skipped = usize::from(version == Version::Tls12);
        assert!(
            batched.by_ref().skip(skipped).all(|count| count > 96.0),
            "{version:?} {before:?} {:?}",
            in_lanes()
        );
    }
    assert_eq!(site.server.metric("crypto_fallbacks_total", &[]), 0.0);
}

#[test]
fn on_a_device_only_the_signature_pauses_and_it_needs_no_wait_fd() {
    const CLIENTS: usize = 8;
    let site = on_model("vfs=1,latency_us=1500000", &["--backend", "qat"]);
    let at_rest = site.server.descriptors();
    let mut clients = [(); CLIENTS].map(|()| site.socket());
    clients.iter_mut().for_each(|socket| socket.write_all(&site.client().hello()).unwrap());
    for (in_flight, paused) in [(2 * CLIENTS, 0), (CLIENTS, CLIENTS)] {
        eventually(&format!("{in_flight} requests and {paused} paused jobs"), || {
            ["crypto_in_flight", "async_jobs"].map(|name| site.server.metric(name, &[]) as usize)
                == [in_flight, paused]
        });
    }
    assert!(site.server.descriptors() < at_rest + 2 * CLIENTS, "a descriptor for each job");
    clients.iter().for_each(|socket| assert_eq!(socket.peek(&mut [0]).unwrap(), 1));
}

#[test]
fn with_auto_ciphers_stay_on_a_cpu_with_vaes_unless_they_are_named() {
    let has_vaes = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" vaes ");
    for (named, is_offloaded) in [(&[][..], !has_vaes), (&["--offload", "aead_seal"], true)] {
        let site = on_model("vfs=1", &[&["--backend", "auto", "--records", "pipelined"], named].concat());
        site.connect().echo(test_support::payload(1, 100_000)).unwrap();
        let sealed =
            site.server.metric("crypto_operations_total", &[("backend", "qat"), ("operation", "aead_seal")]);
        assert_eq!(sealed > 0.0, is_offloaded, "{named:?}");
    }
}

fn on_model(settings: &str, flags: &[&str]) -> Site {
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    let mut command = qat_model_run::command(Terminator::binary(), settings);
    let flags = [flags, &["--offload-deadline", "1m", "--workers", "1"]].concat();
    let server =
        Terminator::spawn(command.args(Terminator::flags(&ca.localhost(KeyType::P256), &upstream, &flags)));
    let site = Site { server, ca, upstream };
    site.server.wait_for_metric("qat_device_state", &[("state", "up")], 1.0);
    site
}

fn site(backend: Backend, key: KeyType) -> Site {
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    Site { server: backend.serve(&ca.localhost(key), &upstream, &["--workers", "1"]), ca, upstream }
}

/// Has the server find `count` hellos of `client`'s waiting, with whatever `meanwhile` sends. All must be served.
fn at_once<T>(site: &Site, client: &Client, count: usize, meanwhile: impl FnOnce() -> T) -> T {
    site.server.signal(Signal::STOP);
    let greet = |_| {
        let mut connection = client.start(site.socket()).unwrap();
        connection.tls.conn.write_tls(&mut connection.tls.sock).unwrap();
        connection
    };
    let mut connections: Vec<_> = (0..count / 2).map(greet).collect();
    let result = meanwhile();
    connections.extend((count / 2..count).map(greet));
    site.server.signal(Signal::CONT);
    connections.into_iter().for_each(|connection| drop(with_echo(connection).unwrap()));
    result
}

fn ahead_late_unused(site: &Site) -> [f64; 3] {
    ["ahead", "late", "unused"]
        .map(|timing| site.server.metric("crypto_key_exchanges_total", &[("timing", timing)]))
}
