//! Which of an upstream's addresses a request goes to, and for how long.

use std::collections::HashSet;
use std::io::{BufReader, Write};

use openssl::ssl::SslVerifyMode;
use test_support::{Authority, KeyType, Request, ReservedPort, Upstream, eventually, http_response};

use crate::rig::{Gate, Recorder, Rig, after_head, assert_cut_short, hear_out, route};

fn group(addresses: &[&dyn ToString], keys: &str) -> String {
    format!(
        "upstream = {:?}\n{keys}",
        addresses.iter().map(|address| address.to_string()).collect::<Vec<_>>()
    )
}

#[test]
fn replicas_agree_on_a_hash_and_a_lost_address_moves_only_its_own() {
    let [a, b, c] = ["a", "b", "c"].map(Upstream::http);
    let spread = |addresses: &[&dyn ToString]| {
        let rig = Rig::new(&group(addresses, "hash_by = '$arg_k'"));
        let mut client = rig.connect();
        (0..60).map(|key| client.get(&format!("/?k={key}"), "").text().to_owned()).collect::<Vec<_>>()
    };
    let (before, after) = (spread(&[&a, &b, &c]), spread(&[&b, &a]));
    assert_eq!(before.iter().collect::<HashSet<_>>().len(), 3);
    assert!(before.iter().zip(&after).all(|(before, after)| before == after || before == "c"));
}

#[test]
fn a_cookie_keeps_its_address_on_any_replica_while_that_is_there() {
    let [a, b] = ["a", "b"].map(Upstream::http);
    let [one, other] =
        [(); 2].map(|()| Rig::new(&group(&[&a, &b], "affinity_cookie = 'id'\naffinity_max_age = '1h'")));
    let first = one.get("/");
    let set = first.header("set-cookie").unwrap();
    let (cookie, attributes) = set.split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; Max-Age=3600; HttpOnly; Secure");
    let ask = || other.connect().get("/", &format!("Cookie: x=y; {cookie}\n"));
    assert!(
        (0..4).map(|_| ask()).all(|again| again.body == first.body && again.header("set-cookie").is_none())
    );
    other.reload(&group(&[if first.text() == "a" { &b } else { &a }], "affinity_cookie = 'id'"));
    assert!(ask().header("set-cookie").is_some_and(|new| !new.starts_with(cookie)));
}

#[test]
fn a_backup_serves_only_while_the_others_cannot() {
    let (dead, main, backup) = (ReservedPort::new(), Upstream::http("main"), Upstream::http("backup"));
    for (addresses, expected) in [(&[&dead as &dyn ToString, &main][..], "main"), (&[&dead], "backup")] {
        let rig = Rig::new(&group(addresses, &format!("backup = '{backup}'")));
        assert!((0..4).all(|_| rig.get("/").text() == expected));
    }
}

#[test]
fn requests_beyond_a_cap_wait_their_turn_or_get_503() {
    let (gate, waiting) = Gate::pair();
    let recorder = Recorder::answering(move |_| {
        waiting.wait();
        http_response(200, &[], b"ok")
    });
    let rig = Rig::to(&recorder.upstream, "max_conns = 1\nqueue_timeout = '1m'");
    let mut clients = [(); 3].map(|()| rig.connect());
    for client in &mut clients {
        client.send("GET / HTTP/1.1\nHost: a\n\n");
    }
    eventually("the first request", || recorder.count() == 1);
    rig.reload(&group(&[&recorder.upstream], "max_conns = 1\nqueue_timeout = '50ms'"));
    assert_eq!((rig.get("/").status, recorder.count()), (503, 1));
    gate.open();
    assert_eq!(clients.map(|mut client| client.response().unwrap().status), [200; 3]);
}

#[test]
fn a_listed_status_sends_an_idempotent_request_to_the_next_address() {
    let (bad, good) = (Recorder::answering(|_| http_response(503, &[], b"no")), Recorder::new());
    let alone = route("/alone", &bad.upstream, "");
    let rig = Rig::new(&group(&[&bad.upstream, &good.upstream], &format!("retry_on = [503]\n{alone}")));
    let send =
        |method| rig.connect().ask(&format!("{method} / HTTP/1.1\nHost: a\nContent-Length: 2\n\nhi")).status;
    assert_eq!((["PUT"; 4].map(send), good.last().body), ([200; 4], b"hi".to_vec()));
    assert!(["POST"; 2].map(send).contains(&503));
    assert_eq!((rig.get("/alone").text(), bad.count_for("/alone")), ("no", 3));
}

#[test]
fn an_error_or_a_timeout_is_tried_again_only_if_listed() {
    let (good, mute) = (Upstream::http("good"), after_head(|_, stream| hear_out(stream)));
    let garbled = after_head(|_, stream| stream.get_mut().write_all(b"nonsense\r\n\r\n"));
    for (bad, listed, other, status) in
        [(&mute, "timeout", "error", 504), (&garbled, "error", "timeout", 502)]
    {
        let worst = |cause| {
            let keys = format!("retry_on = ['{cause}']\nread_timeout = '2s'\nmax_fails = 100");
            let rig = Rig::new(&group(&[bad, &good], &keys));
            (0..2).map(|_| rig.get("/").status).max().unwrap()
        };
        assert_eq!([listed, other].map(worst), [200, status], "{listed}");
    }
}

#[test]
fn a_retry_waits_for_its_backoff() {
    let bad = Recorder::answering(|_| http_response(503, &[], b"no"));
    let rig = Rig::to(&bad.upstream, "retry_on = [503]\nretry_backoff = '1m'\nrequest_timeout = '2s'");
    assert_eq!((rig.get("/").status, bad.count()), (504, 1));
}

#[test]
fn a_request_timeout_ends_the_wait_and_the_body() {
    let upstream = after_head(|head, stream| {
        if head.contains("/body") {
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\na")?;
        }
        hear_out(stream)
    });
    let rig = Rig::to(&upstream, "request_timeout = '2s'\nread_timeout = '1h'");
    assert_eq!(rig.get("/").status, 504);
    assert_cut_short(&mut rig.curl("/body", &[]));
}

#[test]
fn an_upstream_is_shown_our_certificate() {
    let ca = Authority::root();
    let mut acceptor = ca.localhost(KeyType::P256).acceptor();
    acceptor.set_ca_file(&ca.cert_path).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let acceptor = acceptor.build();
    let upstream = Upstream::with(move |socket| {
        let mut stream = acceptor.accept(socket).map_err(std::io::Error::other)?;
        Request::read(&mut BufReader::new(&mut stream))?;
        stream.write_all(&http_response(200, &[], b"ok"))
    });
    let tls = format!("upstream_ca = '{}'\nupstream_server_name = 'localhost'\n", ca.cert_path);
    let rig = Rig::to(&upstream, &tls);
    assert_eq!(rig.get("/").status, 502);
    for key_type in [KeyType::P256, KeyType::Rsa2048] {
        let ours = ca.leaf("proxy").key_type(key_type).issue();
        let shown = format!("{tls}upstream_cert = '{}'\nupstream_key = '{}'", ours.cert_path, ours.key_path);
        assert_eq!(Rig::to(&upstream, &shown).get("/").status, 200);
    }
}
