//! Four TLS libraries, both versions, every key type, every backend.

use std::net::SocketAddr;
use std::thread;

use test_support::{
    Authority, Client, KeyType, NamedGroup, Signal, Upstream, Version, curl, go_client, payload, run,
    run_with_input, s_client,
};

use crate::site::{Backend, Site, assert_contains, echoed};

const BODY: &str = "from the upstream";
const REQUEST: &[u8] = b"GET / HTTP/1.0\r\n\r\n";

on_every_backend!(
    every_client_verifies_every_key_type_over_both_versions,
    every_group_agrees_on_a_key,
    concurrent_handshakes_each_get_their_own_signature,
);

fn every_client_verifies_every_key_type_over_both_versions(backend: Backend) {
    let (root, upstream) = (Authority::root(), Upstream::http(BODY));
    let issuer = root.intermediate();
    for key_type in KeyType::ALL {
        let server = backend.serve(&issuer.localhost(key_type), &upstream, &[]);
        for version in Version::ALL {
            println!("{key_type:?}, {version:?}");
            fetch_with_openssl(&root, server.address(), version);
            fetch_with_curl(&root, server.address(), version);
            fetch_with_go(&root, server.address(), version);
            // TLS 1.2 allows only a curve that the client lists as a group, and rustls lacks P-521 there.
            if (key_type, version) != (KeyType::P521, Version::Tls12) {
                fetch_with_rustls(&root, server.address(), version);
            }
        }
        let signed_by = |backend: Backend| {
            let count = |operation| {
                server.metric(
                    "crypto_operations_total",
                    &[("backend", backend.name()), ("operation", operation)],
                )
            };
            count("rsa_sign") + count("ecdsa_sign")
        };
        match (key_type, backend) {
            (KeyType::Rsa2048 | KeyType::Rsa3072 | KeyType::Rsa4096 | KeyType::P256 | KeyType::P384, _) => {
                assert_eq!(signed_by(backend), 8.0, "{key_type:?}");
            }
            _ => assert_eq!(
                signed_by(Backend::Multibuffer) + signed_by(Backend::QatModel),
                0.0,
                "{key_type:?}"
            ),
        }
    }
}

fn every_group_agrees_on_a_key(backend: Backend) {
    let site = Site::on(backend, &[]);
    let classical = [NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1];
    let cases = classical.into_iter().flat_map(|group| Version::ALL.map(|version| (group, version)));
    for (group, version) in cases.chain([(NamedGroup::X25519MLKEM768, Version::Tls13)]) {
        let connection = echoed(&site.client().version(version).groups(&[group]), site.address()).unwrap();
        assert_eq!(connection.group(), group);
    }
}

fn concurrent_handshakes_each_get_their_own_signature(backend: Backend) {
    const CLIENTS: u64 = 32;
    let site = &Site::on(backend, &["--workers", "1"]);
    thread::scope(|scope| {
        for seed in 0..CLIENTS {
            let client = site.client().version(Version::ALL[seed as usize % 2]);
            scope.spawn(move || client.connect(site.address()).unwrap().echo(payload(seed, 1000)).unwrap());
        }
    });
    let labels = [("backend", backend.name()), ("operation", "rsa_sign")];
    site.server.wait_for_metric("crypto_operations_total", &labels, CLIENTS as f64);
    site.server.wait_for_metric("async_jobs", &[], 0.0);
}

#[test]
fn handshakes_that_arrive_together_share_a_batch() {
    const CLIENTS: usize = 16;
    let site = Site::on(Backend::Multibuffer, &["--workers", "1"]);
    // Stopped, the server finds all the hellos waiting at once, however slowly we send them.
    site.server.signal(Signal::STOP);
    let send_hello = |_| {
        let mut connection = site.client().start(site.socket()).unwrap();
        connection.tls.conn.write_tls(&mut connection.tls.sock).unwrap();
        connection
    };
    let waiting: Vec<_> = (0..CLIENTS).map(send_hello).collect();
    site.server.signal(Signal::CONT);
    for connection in waiting {
        connection.finish_handshake().unwrap().echo("ping").unwrap();
    }
    let batches = site.server.metric("crypto_batch_operations_count", &[]);
    assert!((1.0..CLIENTS as f64).contains(&batches), "{batches} batches");
}

#[test]
fn connections_are_spread_evenly_over_the_workers() {
    let site = Site::echo(&["--workers", "4"]);
    let _open: Vec<_> = (0..20).map(|_| site.established()).collect();
    for worker in ["0", "1", "2", "3"] {
        assert_eq!(site.server.metric("worker_connections_total", &[("worker", worker)]), 5.0);
    }
    assert_eq!(site.server.threads().iter().filter(|(name, _)| name.starts_with("worker-")).count(), 4);
}

fn fetch_with_openssl(root: &Authority, address: SocketAddr, version: Version) {
    let flag = format!("-tls{}", version.number().replace('.', "_"));
    let output = run_with_input(s_client(root, address, "localhost").args([&flag, "-ign_eof"]), REQUEST);
    let protocol = format!("TLSv{}, Cipher", version.number());
    assert_contains(&output.success(), &["Verify return code: 0 (ok)", &protocol, BODY]);
}

fn fetch_with_curl(root: &Authority, address: SocketAddr, version: Version) {
    let limits = [&format!("--tlsv{}", version.number()), "--tls-max", version.number()];
    assert_eq!(run(curl(root, address, "https://localhost/").args(limits)).success(), BODY);
}

fn fetch_with_go(root: &Authority, address: SocketAddr, version: Version) {
    let output =
        run_with_input(go_client(root, address, "localhost").args(["-version", version.number()]), REQUEST);
    assert_contains(&output.stderr, &[&format!("version={}", version.number())]);
    assert!(output.success().ends_with(BODY));
}

fn fetch_with_rustls(root: &Authority, address: SocketAddr, version: Version) {
    let mut connection = Client::new(root).version(version).connect(address).unwrap();
    assert_eq!(connection.version(), version);
    connection.send(REQUEST).unwrap();
    assert!(connection.read_all().unwrap().ends_with(BODY.as_bytes()));
}
