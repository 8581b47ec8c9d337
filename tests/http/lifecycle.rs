//! Reloads and drains, as a client with an open connection sees them.

use test_support::{Authority, Client, Signal, Terminator, Upstream, eventually, http_response};

use crate::bodies::two_part_stream;
use crate::frames::{DATA, END_HEADERS, END_STREAM, GOAWAY, Http2};
use crate::rig::{Gate, Recorder, Rig};

#[test]
fn a_reload_reroutes_a_kept_alive_connection_and_leaves_its_stream_open() {
    let (gate, upstream_gate) = Gate::pair();
    let (old, new) = (two_part_stream(upstream_gate), Upstream::http("new"));
    let rig = Rig::to(&old, "");
    let mut client = rig.connect();
    client.send("GET / HTTP/1.1\nHost: a\n\n").head().unwrap();
    rig.reload(&format!("upstream = '{new}'"));
    gate.open();
    assert_eq!([(); 3].map(|()| client.chunk().unwrap()).concat(), b"firstsecond");
    assert_eq!(client.get("/", "").text(), "new");
}

#[test]
fn a_new_client_policy_ends_the_connections_that_did_not_pass_it() {
    let (staff, upstream) = (Authority::root(), Upstream::http("ok"));
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    assert_eq!(client.get("/", "").status, 200);
    rig.reload(&format!("upstream = '{upstream}'\nclient_ca = '{}'", staff.cert_path));
    assert_eq!(client.get("/", "").status, 421);
    assert!(client.is_closed());
}

#[test]
fn a_changed_client_policy_keeps_exactly_the_clients_that_pass_it() {
    let (root, upstream) = (Authority::root(), Upstream::http("ok"));
    let (staff, other_root) = (root.intermediate(), Authority::root());
    let clients =
        [staff.named("alice"), staff.named("revoked"), staff.named("unlisted"), other_root.named("alice")];
    let policy = format!("client_ca = ['{}', '{}']\n", root.cert_path, other_root.cert_path);
    let rig = Rig::to(&upstream, &policy);
    let mut connections =
        clients.each_ref().map(|client| rig.connect_with(&Client::new(&rig.ca).identity(client)));
    let mut statuses = || connections.each_mut().map(|connection| connection.get("/", "").status);
    assert_eq!(statuses(), [200; 4]);
    let crl = rig.files.write("crl.pem", staff.crl(&[&clients[1]]));
    let policy = format!("client_ca = '{}'\ncrl = '{crl}'\nallow_cn = ['alice', 'revoked']", root.cert_path);
    rig.reload(&format!("upstream = '{upstream}'\n{policy}"));
    assert_eq!(statuses(), [200, 421, 421, 421]);
    assert_eq!(connections[0].get("/", "").status, 200);
}

#[test]
fn a_drain_finishes_requests_and_tells_each_client_to_leave() {
    let (gate, upstream_gate) = Gate::pair();
    let recorder = Recorder::answering(move |request| {
        if request.target == "/" {
            upstream_gate.wait();
        }
        http_response(200, &[], b"finished")
    });
    let mut rig = Rig::to(&recorder.upstream, "");
    let (mut idle, mut busy, mut http2) = (rig.connect(), rig.connect(), Http2::connect(&rig));
    idle.get("/quick", "");
    busy.send("GET / HTTP/1.1\nHost: a\n\n");
    http2.request(1, "GET", END_HEADERS | END_STREAM).unwrap();
    eventually("the requests to arrive", || recorder.count() == 3);

    rig.terminator.signal(Signal::TERM);
    assert!(idle.is_closed());
    assert_eq!(http2.until(GOAWAY).unwrap().payload[4..], [0; 4]);
    gate.open();
    let response = busy.response().unwrap();
    assert_eq!((response.text(), response.header("connection").as_deref()), ("finished", Some("close")));
    assert_eq!(http2.until(DATA).unwrap().payload, b"finished");
    assert!(busy.is_closed() && http2.ends());
    drop((busy, http2));
    assert!(rig.terminator.wait().success());
}

#[test]
fn during_the_drain_delay_a_kept_connection_ends_with_its_next_response() {
    let upstream = Upstream::http("ok");
    let mut command = Terminator::command();
    command.env("TLS_TERMINATOR_DRAIN_DELAY", "10m");
    let rig = Rig::started_by(command, &format!("upstream = '{upstream}'"));
    let (mut busy, mut quiet) = (rig.connect(), rig.connect());
    assert_eq!([&mut busy, &mut quiet].map(|client| client.get("/", "").header("connection")), [None, None]);

    rig.terminator.signal(Signal::TERM);
    eventually("a response that closes", || {
        busy.get("/", "").header("connection").as_deref() == Some("close")
    });
    assert!(busy.is_closed());
    // Closing it sooner could have crossed this request.
    assert_eq!(quiet.get("/", "").status, 200);
}
