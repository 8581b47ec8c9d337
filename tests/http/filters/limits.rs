//! Rate and concurrency limits.

use std::io::Write;

use test_support::{Terminator, Upstream, eventually};

use crate::rig::{Gate, Rig, after_head, route};

#[test]
fn a_rate_holds_across_workers_and_reloads() {
    let upstream = Upstream::http("ok");
    let limited = route("/a", &upstream, "limit = [{ rate = '1/h', burst = 9, key = '$http_x_key' }]");
    let mut command = Terminator::command();
    command.args(["--workers", "4"]);
    let rig = Rig::started_by(command, &limited);
    let admitted = |headers| (0..16).filter(|_| rig.connect().get("/a", headers).status == 200).count();
    assert_eq!(["X-Key: 1\n", "X-Key: 2\n", ""].map(admitted), [10; 3]);
    rig.reload(&(route("/first", &upstream, "") + &limited));
    let refused = rig.connect().get("/a", "X-Key: 1\n");
    assert_eq!(refused.status, 429);
    assert!((3000..=3600).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
}

#[test]
fn a_client_over_its_own_limit_spends_nothing_of_a_shared_one() {
    let limits = "limit = [{ rate = '1/h', burst = 2, key = 'all' }, { rate = '1/h', key = '$binary_remote_addr' }]\ntrusted_proxies = ['127.0.0.1']";
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, limits);
    let status = |address| rig.connect().get("/", &format!("X-Forwarded-For: {address}\n")).status;
    let addresses = ["2001:db8::1", "2001:db8::2", "2001:db8::3", "192.0.2.1", "192.0.2.2", "192.0.2.3"];
    assert_eq!(addresses.map(status), [200, 429, 429, 200, 200, 429]);
}

#[test]
fn a_place_is_held_until_the_response_ends() {
    let (gate, waiting) = Gate::pair();
    let upstream = after_head(move |_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\na")?;
        waiting.wait();
        stream.get_mut().write_all(b"b")
    });
    let rig = Rig::to(&upstream, "limit = [{ concurrency = 1 }]");
    let mut first = rig.connect();
    first.send("GET / HTTP/1.1\nHost: a\n\n").head().unwrap();
    assert_eq!(rig.get("/").status, 429);
    gate.open();
    eventually("the place to be free", || rig.get("/").status == 200);
}

#[test]
fn routes_that_name_one_zone_count_together() {
    let upstream = Upstream::http("ok");
    let limited =
        |(path, zone)| route(path, &upstream, &format!("limit = [{{ rate = '1/h', zone = '{zone}' }}]"));
    let rig = Rig::new(&[("/a", "one"), ("/b", "one"), ("/c", "two")].map(limited).concat());
    assert_eq!(["/a", "/b", "/c"].map(|path| rig.get(path).status), [200, 429, 200]);
}
