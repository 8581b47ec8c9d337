//! Too few descriptors or ports, and a DNS server that never answers.

use std::fs;
use std::net::{TcpStream, UdpSocket};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use test_support::{Client, ReservedPort, Scratch, Terminator, Upstream, eventually};

use crate::frames::{self, END_HEADERS, END_STREAM, HEADERS, OK};
use crate::rig::Rig;

/// The terminator, after `script` has run in the `namespaces`.
pub(crate) fn after(namespaces: &[&str], script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(namespaces).args(["sh", "-ec", &format!("{script}; exec \"$@\""), "sh"]);
    command.arg(Terminator::binary());
    command
}

fn with_eight_workers(keys: &str) -> Rig {
    let mut command = after(&[], "ulimit -n 256");
    command.args(["--workers", "8"]);
    Rig::started_by(command, keys)
}

/// Lets it open no descriptor but in place of one that it has. Returns the limit that it had.
fn take_spare_descriptors(rig: &Rig) -> Rlimit {
    rig.terminator.descriptors();
    let pid = rig.terminator.pid();
    let first_free = (0..).find(|number| fs::read_link(format!("/proc/{pid}/fd/{number}")).is_err());
    set_limit(rig, Rlimit { current: first_free, maximum: Some(256) })
}

fn set_limit(rig: &Rig, limit: Rlimit) -> Rlimit {
    prlimit(Pid::from_raw(rig.terminator.pid() as i32), Resource::Nofile, limit).unwrap()
}

fn http2_upstream() -> Upstream {
    frames::server(|server| {
        loop {
            let stream = server.until(HEADERS)?.stream;
            server.send(HEADERS, END_HEADERS | END_STREAM, stream, OK)?;
        }
    })
}

#[test]
fn idle_connections_take_a_quarter_of_the_descriptors_at_most() {
    let http1 = || Upstream::http("ok");
    for (make, protocol) in [(http1 as fn() -> Upstream, "http1"), (http2_upstream, "http2")] {
        let upstreams: Vec<_> = (0..41).map(|_| make()).collect();
        let addresses: Vec<_> = upstreams.iter().map(ToString::to_string).collect();
        let rig = with_eight_workers(&format!("upstream = {addresses:?}\nupstream_protocol = '{protocol}'"));
        let mut clients: Vec<_> = (0..8).map(|_| rig.connect()).collect();
        for number in 0..800 {
            assert_eq!(clients[number % 8].get("/", "").status, 200, "{protocol} {number}");
        }
        eventually("the bound", || (8.0..=64.0).contains(&rig.terminator.metric("upstream_active", &[])));
        assert_eq!(rig.terminator.metric("upstream_connect_failures_total", &[]), 0.0);
    }
}

#[test]
fn every_worker_gives_up_its_idle_connections_for_one_that_is_short() {
    for (protocol, is_accept) in [("http1", false), ("http2", false), ("http1", true)] {
        let pooled = if protocol == "http1" { Upstream::http("ok") } else { http2_upstream() };
        let other = Upstream::http("other");
        let route = crate::rig::route("/other", &other, "");
        let rig =
            with_eight_workers(&format!("upstream = '{pooled}'\nupstream_protocol = '{protocol}'\n{route}"));
        let mut clients: Vec<_> = (0..8).map(|_| rig.connect()).collect();
        clients[1..].iter_mut().for_each(|client| assert_eq!(client.get("/", "").status, 200));
        take_spare_descriptors(&rig);
        let response = if is_accept { rig.get("/other") } else { clients[0].get("/other", "") };
        assert_eq!(response.text(), "other");
    }
}

#[test]
fn a_relayed_connection_takes_the_descriptor_of_an_idle_one() {
    let (pooled, relayed) = (Upstream::http("ok"), Upstream::echo());
    let rig = with_eight_workers(&format!("upstream = '{pooled}'"));
    let (cert, key) = (&rig.identity.cert_path, &rig.identity.key_path);
    let port = ReservedPort::new();
    rig.reload(&format!(
        "upstream = '{pooled}'\n[[listener]]\nlisten = '{port}'\nupstream = '{relayed}'\ncert = '{cert}'\nkey = '{key}'"
    ));
    // It is accepted now, and connected once its handshake is done.
    let socket = TcpStream::connect(port.address()).unwrap();
    let mut clients: Vec<_> = (0..8).map(|_| rig.connect()).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.get("/", "").status, 200));
    take_spare_descriptors(&rig);
    Client::new(&rig.ca).start(socket).unwrap().echo("hello").unwrap();
}

#[test]
fn no_upstream_is_blamed_when_there_is_nothing_to_give_up() {
    let upstream = Upstream::http("ok");
    let named = format!("localhost:{}", upstream.address().port());
    let checks = "health_check = 'tcp'\nhealth_interval = '20ms'\nhealth_fall = 1";
    let rig = with_eight_workers(&format!(
        "upstream = '{upstream}'\n{checks}\n{}",
        crate::rig::route("/named", named, "")
    ));
    let mut client = rig.connect();
    rig.terminator.descriptors();
    let usual = set_limit(&rig, Rlimit { current: Some(3), maximum: Some(256) });
    assert_eq!(["/", "/named"].map(|path| client.get(path, "").status), [503, 503]);
    std::thread::sleep(Duration::from_millis(300));
    set_limit(&rig, usual);
    eventually("both to be reached", || {
        ["/", "/named"].map(|path| client.get(path, "").status) == [200, 200]
    });
    assert_eq!(rig.terminator.metric("upstream_connect_failures_total", &[]), 0.0);
    assert_eq!(rig.terminator.count_log("unhealthy"), 0);
}

#[test]
fn no_upstream_is_blamed_when_we_are_out_of_ports() {
    // In a network of its own with one port, which the check of a listener of its own leaves in TIME_WAIT.
    let script = "ip link set lo up; cd /proc/sys/net/ipv4; echo 0 >tcp_tw_reuse; echo 50000 50000 >ip_local_port_range";
    let files = Scratch::new();
    let config = format!(
        "admin = '127.0.0.1:81'\n[[listener]]\nlisten = 'unix:{}'\nmode = 'http'\nplain = true\nupstream = '127.0.0.1:81'\n\
         health_check = 'tcp'\nhealth_interval = '20ms'\nhealth_fall = 1",
        files.path("socket")
    );
    let terminator =
        Terminator::spawn(after(&["--net"], script).args(["--config", &files.write("config.toml", config)]));
    let get = || {
        let socket = std::os::unix::net::UnixStream::connect(files.path("socket")).unwrap();
        crate::http1::Http1::new(socket).get("/healthz", "").status
    };
    eventually("the port to be taken", || get() == 503);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(terminator.count_log("unhealthy") + terminator.count_log("cannot connect"), 0);
}

#[test]
fn a_dns_server_that_never_answers_holds_up_neither_requests_nor_the_exit() {
    let (files, port) = (Scratch::new(), ReservedPort::new());
    let dns = UdpSocket::bind("127.0.53.1:53").unwrap();
    dns.set_nonblocking(true).unwrap();
    let mounts = [
        ("hosts", "127.0.0.1 app.test\n"),
        ("nsswitch.conf", "hosts: files dns\n"),
        ("resolv.conf", "nameserver 127.0.53.1\nsearch a b c\noptions timeout:30 attempts:5\n"),
    ];
    let script = mounts.map(|(name, text)| format!("mount --bind {} /etc/{name}", files.write(name, text)));
    let keys = format!("upstream = 'app.test:{}'", port.address().port());
    let mut rig = Rig::started_by(after(&["--mount"], &script.join("; ")), &keys);
    assert_eq!(rig.get("/").status, 502);

    // The one known address has failed, so the name is looked up again.
    fs::write(files.path("hosts"), "").unwrap();
    eventually("a query", || rig.get("/").status == 502 && dns.recv(&mut [0; 512]).is_ok());
    let _upstream = Upstream::at(port.address(), |stream| {
        test_support::Request::read(&mut std::io::BufReader::new(&stream))?;
        std::io::Write::write_all(&mut &stream, b"HTTP/1.0 200 OK\r\n\r\n")
    });
    assert_eq!([(); 20].map(|()| rig.get("/").status), [200; 20]);
    let queries = std::iter::from_fn(|| dns.recv(&mut [0; 512]).ok()).count();
    assert!(queries < 10, "{queries} queries");
    assert!(rig.terminator.terminate().success());
}
