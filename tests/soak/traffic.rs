//! The kinds of traffic. One round of a kind is a function, which panics if it is not served as it should be.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use socket2::SockRef;
use test_support::soak::Kind;
use test_support::{
    CipherSuite, Connection, NamedGroup, PATIENCE, Request, Upstream, Version, connect_from, eventually,
    reset,
};

use crate::http1::{announce_upload, ask, download, receive, round_trip};
use crate::origin::{self, TEXT, path_of, some_part};
use crate::site::{ELLIPTIC, LISTENERS, MORTAL, Site};
use crate::{filtered, http2, key_shares};

/// Together they keep about a third of a core busy.
pub(crate) const KINDS: [Kind<Site>; 16] = [
    Kind { name: "full handshakes", round: full_handshake, pause_ms: 100 },
    Kind { name: "resumed handshakes", round: resumed_handshake, pause_ms: 250 },
    Kind { name: "abandoned handshakes", round: abandoned_handshakes, pause_ms: 400 },
    Kind { name: "transfers", round: transfer, pause_ms: 250 },
    Kind { name: "abandoned transfers", round: abandoned_transfer, pause_ms: 700 },
    Kind { name: "slow readers", round: slow_reader, pause_ms: 1000 },
    Kind { name: "lasting connections", round: lasting_connection, pause_ms: 0 },
    Kind { name: "HTTP/2", round: http2_streams, pause_ms: 700 },
    Kind { name: "filters", round: filters, pause_ms: 300 },
    Kind { name: "key shares", round: odd_key_shares, pause_ms: 400 },
    Kind { name: "PostgreSQL", round: postgres, pause_ms: 400 },
    Kind { name: "client mode", round: tunnel, pause_ms: 400 },
    Kind { name: "address limits", round: address_limits, pause_ms: 400 },
    Kind { name: "status pages", round: status, pause_ms: 400 },
    Kind { name: "reloads", round: reload, pause_ms: 1500 },
    Kind { name: "upstream deaths", round: upstream_death, pause_ms: 700 },
];

fn full_handshake(site: &Site, round: usize) {
    let groups =
        [NamedGroup::X25519MLKEM768, NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1];
    let client = site.client().version(version(round)).groups(&groups[fastrand::usize(..3)..]);
    let name = if round.is_multiple_of(3) { ELLIPTIC } else { "localhost" };
    let mut connection = client.connect_as(site.address(round), name).unwrap();
    download(&mut connection, some_part(4000)).unwrap();
    connection.close_write().unwrap();
    assert_eq!(connection.read_all().unwrap(), b"");
}

fn resumed_handshake(site: &Site, round: usize) {
    let client = site.client().version(version(round)).resuming();
    for is_resumed in [false, true, true] {
        let mut connection = client.connect(site.address(round)).unwrap();
        download(&mut connection, some_part(4000)).unwrap();
        assert_eq!(connection.resumed(), is_resumed);
    }
}

/// Leaves before the hello, within it, while the device works on it, and after the answer.
fn abandoned_handshakes(site: &Site, round: usize) {
    let hello = site.client().version(version(round)).hello();
    let send = |length: usize| {
        let mut socket = TcpStream::connect(site.address(round)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&hello[..length]).unwrap();
        socket
    };
    let leave = |socket| {
        if fastrand::bool() {
            reset(socket).unwrap()
        }
    };
    for length in [0, fastrand::usize(1..hello.len())].into_iter().chain([hello.len(); 4]) {
        let socket = send(length);
        sleep(Duration::from_micros(fastrand::u64(..8000)));
        leave(socket);
    }
    let mut answered = send(hello.len());
    answered.read_exact(&mut [0]).unwrap();
    leave(answered);
}

fn transfer(site: &Site, round: usize) {
    let mut connection = connect(site, round);
    round_trip(&mut connection, some_part(1 << 20)).unwrap();
    if connection.version() == Version::Tls13 {
        connection.tls.conn.refresh_traffic_keys().unwrap();
    }
    download(&mut connection, some_part(1 << 20)).unwrap();
}

fn abandoned_transfer(site: &Site, round: usize) {
    let mut uploading = connect(site, round);
    announce_upload(&mut uploading, 1 << 20).unwrap();
    uploading.send(&TEXT[..200_000]).unwrap();
    reset(uploading.tls.sock).unwrap();
    let mut downloading = connect(site, round);
    ask(&mut downloading, "localhost", &(0..500_000)).unwrap();
    downloading.read_line().unwrap();
}

/// Asks for more than the kernel's buffers take, so that the terminator has to hold the upstream back.
fn slow_reader(site: &Site, round: usize) {
    let mut connection = connect(site, round);
    SockRef::from(&connection.tls.sock).set_recv_buffer_size(128 * 1024).unwrap();
    let part = round % 1000..5 << 20;
    ask(&mut connection, "localhost", &part).unwrap();
    sleep(Duration::from_millis(500));
    receive(&mut connection, part, Duration::from_millis(3)).unwrap();
}

/// Stays open across reloads and device faults.
fn lasting_connection(site: &Site, round: usize) {
    let mut connection = connect(site, round);
    for _ in 0..10 {
        round_trip(&mut connection, some_part(40_000)).unwrap();
        sleep(Duration::from_millis(250));
    }
}

fn http2_streams(site: &Site, round: usize) {
    let address = site.terminator.listener(LISTENERS[2 + round % 2]);
    http2::exchange(&site.client().version(version(round)).alpn(&["h2"]), address).unwrap();
}

fn filters(site: &Site, round: usize) {
    let address = site.terminator.listener(LISTENERS[2 + round % 2]);
    filtered::visit(&mut site.client().connect(address).unwrap()).unwrap();
}

fn odd_key_shares(site: &Site, round: usize) {
    let address = site.address(round);
    key_shares::offer_several(&site.setup.authority, address, round).unwrap();
    key_shares::retry(site.client(), address).unwrap();
    key_shares::offer_bad_point(site.client(), address, round).unwrap();
}

fn postgres(site: &Site, round: usize) {
    let client = site.client().name(ELLIPTIC).version(version(round)).alpn(&["postgresql"]);
    site.setup.databases.visit(&client, site.terminator.listener("postgres"), round).unwrap();
}

/// Plain clients, carried over mutual TLS. One closes its half and reads on; one leaves at once, one in mid-response.
fn tunnel(site: &Site, _: usize) {
    let ask = |part| {
        let mut socket = connect_from([127, 0, 0, 1], site.terminator.listener("tunnel"));
        socket.write_all(format!("GET {} HTTP/1.1\r\n\r\n", path_of(part)).as_bytes()).unwrap();
        socket
    };
    let (part, large, mut response) = (some_part(200_000), 0..500_000, Vec::new());
    let mut socket = ask(&part);
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_end(&mut response).unwrap();
    let head = response.strip_suffix(&TEXT[part.clone()]).expect("a wrong byte");
    assert!(head.starts_with(b"HTTP/1.1 200") && head.ends_with(b"\r\n\r\n"));
    reset(ask(&large)).unwrap();
    ask(&large).read_exact(&mut [0]).unwrap();
}

/// A new address meets its limit on connections, gets a place back, and then has used up its handshakes.
fn address_limits(site: &Site, round: usize) {
    let (client, [.., high, low]) = (site.client().name(ELLIPTIC), round.to_be_bytes());
    let visit = |network| {
        let socket = connect_from([127, network, high, low], site.terminator.listener("limited"));
        let mut connection = client.start(socket)?.finish_handshake()?;
        download(&mut connection, some_part(4000)).map(|()| connection)
    };
    let assert_refused = |network, reason| {
        let refusals = || site.terminator.metric("refused_connections_total", &[("reason", reason)]);
        let before = refusals();
        visit(network).unwrap_err();
        eventually(reason, || refusals() > before);
    };
    // Each 65,536 rounds have a network of their own.
    let network = 3 + (round >> 16) as u8;
    let mut open = vec![visit(network).unwrap(), visit(network).unwrap()];
    assert_refused(network, "address_connection_limit");
    open.pop();
    eventually("a free place", || visit(network).is_ok());
    drop(open);
    site.terminator.wait_for_metric("open_connections", &[("listener", "limited")], 0.0);
    assert_refused(network, "address_handshake_rate");
    assert_refused(2, "address_denied");
}

fn status(site: &Site, _: usize) {
    let status: Value = serde_json::from_str(&site.terminator.admin_get("/status").1).unwrap();
    let listeners = status["listeners"].as_array().unwrap();
    assert!(status["state"] == "ready" && listeners.iter().all(|it| it["listening"] == true), "{status}");
    let (code, page) = site.terminator.admin_get("/status?format=html");
    assert!(code == 200 && LISTENERS.iter().all(|name| page.contains(name)), "{page}");
}

/// A key that does not match, which must be refused, and then the other certificate.
fn reload(site: &Site, round: usize) {
    let (old, new) = (round % 2, (round + 1) % 2);
    let identities = &site.setup.identities;
    let is_served = |index: usize| connect(site, round).served_by(&identities[index]);
    site.setup.write_config(&identities[old].key_path, new);
    site.terminator.wait_for_metric("last_reload_successful", &[], 0.0);
    assert!(is_served(old));
    site.setup.write_config(&identities[new].key_path, new);
    site.terminator.wait_for_metric("last_reload_successful", &[], 1.0);
    eventually("the new certificate", || is_served(new));
}

/// The upstream dies in mid-response, stays away, and comes back.
fn upstream_death(site: &Site, round: usize) {
    let part = 0..100_000;
    let fetch = || {
        let mut connection = site.client().connect_as(site.address(round), MORTAL)?;
        ask(&mut connection, MORTAL, &part)?;
        receive(&mut connection, part.clone(), Duration::ZERO)
    };
    let start = |dies: bool| {
        Upstream::at(site.setup.mortal.address(), move |stream| {
            let request = Request::read(&mut std::io::BufReader::new(&stream))?.expect("a request");
            let response = origin::response(&request, &[("Connection", "close")]);
            let length = if dies { fastrand::usize(..response.len()) } else { response.len() };
            (&stream).write_all(&response[..length])?;
            if dies { reset(stream) } else { Ok(()) }
        })
    };
    let assert_fails = || assert_ne!(fetch().unwrap_err().kind(), std::io::ErrorKind::WouldBlock, "it hung");
    let dying = start(true);
    assert_fails();
    drop(dying);
    assert_fails();
    let _revived = start(false);
    fetch().unwrap();
}

/// Rounds go through each listener, version and cipher.
fn connect(site: &Site, round: usize) -> Connection {
    use CipherSuite::*;
    let suites = [
        [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256],
        [TLS13_AES_256_GCM_SHA384, TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384],
        [TLS13_CHACHA20_POLY1305_SHA256, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256],
    ];
    site.client().version(version(round)).suites(&suites[round % 3]).connect(site.address(round)).unwrap()
}

fn version(round: usize) -> Version {
    Version::ALL[(round + round / LISTENERS.len()) % 2]
}
