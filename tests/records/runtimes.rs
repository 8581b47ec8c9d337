//! Java, Node and GnuTLS, on both record layers.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use test_support::{
    Authority, KeyType, PATIENCE, Process, Terminator, Upstream, Version, gnutls_cli, java_client,
    node_client, run_with_input,
};

use crate::site::{LAYERS, MIB, REQUEST, Site, numbered_lines};

/// A command that connects twice, the second time with what it has kept of the first.
type Twice = fn(&Authority, SocketAddr, Version) -> Command;

fn java(root: &Authority, address: SocketAddr, version: Version) -> Command {
    twice(java_client(root, address, "localhost"), version)
}

fn node(root: &Authority, address: SocketAddr, version: Version) -> Command {
    twice(node_client(root, address, "localhost"), version)
}

fn twice(mut command: Command, version: Version) -> Command {
    command.args([&format!("version={}", version.number()), "connections=2"]);
    command
}

fn gnutls(root: &Authority, address: SocketAddr, version: Version) -> Command {
    let mut command = gnutls_cli(root, address, "localhost", version);
    command.args(["--resume", "--waitresumption"]);
    command
}

#[test]
fn java_verifies_each_kind_of_key_and_resumes() {
    verifies_each_kind_of_key_and_resumes(java);
}

#[test]
fn node_verifies_each_kind_of_key_and_resumes() {
    verifies_each_kind_of_key_and_resumes(node);
}

#[test]
fn gnutls_verifies_each_kind_of_key_and_resumes() {
    verifies_each_kind_of_key_and_resumes(gnutls);
}

fn verifies_each_kind_of_key_and_resumes(client: Twice) {
    let text = numbered_lines(10_000);
    let (root, upstream) = (Authority::root(), Upstream::http(text.clone()));
    for key_type in [KeyType::Rsa2048, KeyType::P256, KeyType::Ed25519] {
        for layer in LAYERS {
            let server = Terminator::serve(&root.intermediate().localhost(key_type), &upstream, &layer);
            for version in Version::ALL {
                let reply = run_with_input(&mut client(&root, server.address(), version), REQUEST).success();
                assert!(reply.ends_with(&text), "{key_type:?}, {layer:?}, {version:?}");
            }
            for resumed in ["false", "true"] {
                server.wait_for_metric("handshakes_total", &[("resumed", resumed)], 2.0);
            }
        }
    }
}

#[test]
fn each_resumes_without_tickets() {
    let site = Site::start(Upstream::http("body"), &[]);
    let clients: [(Twice, _); 3] = [
        (java, "jdk.tls.client.enableSessionTicketExtension=false"),
        (node, "tickets=false"),
        (gnutls, "--noticket"),
    ];
    for (count, (client, setting)) in (1..).zip(clients) {
        let mut command = client(&site.root, site.address(), Version::Tls12);
        assert!(run_with_input(command.arg(setting), REQUEST).success().ends_with("body"));
        site.terminator.wait_for_metric("handshakes_total", &[("resumed", "true")], count.into());
    }
}

#[test]
fn each_is_echoed_up_to_its_half_close() {
    let text = numbered_lines(50_000);
    for layer in LAYERS {
        let site = Site::start(Upstream::echo(), &layer);
        for version in Version::ALL {
            for client in [java_client, node_client] {
                let mut command = client(&site.root, site.address(), "localhost");
                command.args([&format!("version={}", version.number()), "end=half-close"]);
                assert!(run_with_input(&mut command, text.as_bytes()).success() == text, "{command:?}");
            }
            let mut command = gnutls_cli(&site.root, site.address(), "localhost", version);
            assert!(run_with_input(&mut command, text.as_bytes()).success() == text, "{command:?}");
        }
    }
}

/// In TLS 1.3 its `close` sends `user_canceled`, then close_notify.
#[test]
fn when_java_closes_the_upstream_gets_every_byte_and_a_half_close() {
    let text = numbered_lines(50_000);
    for layer in LAYERS {
        let (report, reports) = mpsc::channel();
        let upstream = Upstream::with(move |mut stream| {
            stream.write_all(b"!")?;
            let mut read = String::new();
            let end = stream.read_to_string(&mut read);
            report.send((read, end)).map_err(std::io::Error::other)
        });
        let site = Site::start(upstream, &layer);
        for version in Version::ALL {
            let mut command = java(&site.root, site.address(), version);
            run_with_input(command.arg("end=close"), text.as_bytes()).success();
            for _ in 0..2 {
                let (read, end) = reports.recv_timeout(PATIENCE).unwrap();
                assert!(read == text && end.is_ok(), "{layer:?}, {version:?}: {} bytes, {end:?}", read.len());
            }
        }
    }
}

/// Past the limit it asks after each record, until our answer has come through the socket buffers.
#[test]
fn java_finishes_a_download_that_outlasts_its_keys() {
    let text = numbered_lines(24 * MIB / 4096).replace('\n', &format!("{:4080}\n", "")) + "\0";
    for (layer, mode) in LAYERS.into_iter().flat_map(|layer| [(layer, "tcp"), (layer, "http")]) {
        let site = Site::start(Upstream::http(text.clone()), &[layer, ["--mode", mode]].concat());
        let mut command = java_client(&site.root, site.address(), "localhost");
        // Java 17 fails on any server's close_notify if its key is due just then, so it stops short of that.
        let reply = run_with_input(command.args(["key-limit=2^23", "end=nul"]), REQUEST).success();
        assert!(reply.ends_with(&text), "{layer:?}, {mode}: {} bytes", reply.len());
    }
}

#[test]
fn gnutls_gets_the_key_update_that_it_asks_for() {
    for layer in LAYERS {
        let site = Site::start(Upstream::echo(), &layer);
        let mut command = gnutls_cli(&site.root, site.address(), "localhost", Version::Tls13);
        let client = Process::spawn(command.args(["--inline-commands", "--debug=4"]).stdin(Stdio::piped()));
        let mut input = client.stdin();
        input.write_all(b"^rekey^\nafterwards\n").unwrap();
        client.wait_for_stdout("afterwards");
        client.wait_for_log("KEY_UPDATE (24) was received");
    }
}
