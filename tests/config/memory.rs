//! Memory is given back: after a reload, after a crowd, and by the log.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use test_support::{Process, Terminator, Upstream, eventually, tool};

use crate::crl::Crl;
use crate::fixture::{Setup, wait_for_reloads};

const MIB: u64 = 1024;

#[test]
fn open_connections_keep_no_replaced_crl() {
    for mode in ["--records openssl", "--records openssl --mode http"] {
        let setup = Setup::new();
        let (list, client) = (Crl::new(&setup.ca, 1).padded(100_000).pem(), setup.ca.named("visitor"));
        setup.files.write("crl.pem", &list);
        let terminator = setup.serve(&format!("--client-ca ca.pem --crl crl.pem {mode}"));
        let client = setup.client().identity(&client);
        let mut open = Vec::new();
        let mut update = |count| {
            open.push(client.connect(terminator.address()).unwrap());
            terminator.wait_for_metric("handshakes_total", &[], f64::from(count));
            setup.files.write("crl.pem", format!("{count}\n{list}"));
            wait_for_reloads(&terminator, "success", count);
        };
        update(1);
        let (mut settled, mut readings) = (u64::MAX, 0);
        eventually("the first update's memory to go back", || {
            let now = terminator.resident_kib();
            readings = if now + MIB < settled { 0 } else { readings + 1 };
            settled = settled.min(now);
            readings > 50
        });
        (2..=4).for_each(update);
        // Each list that was kept would take 6 MiB.
        eventually("the later updates' memory to go back", || terminator.resident_kib() < settled + 5 * MIB);
    }
}

#[test]
fn most_of_a_crowds_memory_goes_back() {
    const CROWD: usize = 2000;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let setup = Setup::new();
    let terminator = setup.serve("--records openssl --handshake-timeout 5m");
    let client = setup.client();
    client.connect(terminator.address()).unwrap().echo("ping").unwrap();
    let (before, hello) = (terminator.resident_kib(), client.hello());
    let abandoned = |_| {
        let mut socket = TcpStream::connect(terminator.address()).unwrap();
        socket.write_all(&hello).unwrap();
        socket.read_exact(&mut [0]).unwrap();
        socket
    };
    let crowd: Vec<_> = (0..CROWD).map(abandoned).collect();
    let grown = terminator.resident_kib() - before;
    assert!(grown > 40 * MIB, "{grown} KiB");
    drop(crowd);
    eventually("the memory to go back", || terminator.resident_kib() < before + grown / 5);
}

#[test]
fn an_idle_worker_holds_far_less_than_a_huge_page() {
    let setup = Setup::new();
    let [few, many] = ["--workers 1", "--workers 65"].map(|flags| setup.serve(flags).resident_kib());
    assert!((many - few) / 64 < 400, "{few} KiB, then {many} KiB");
}

/// Serves HTTP with an access log, which `redirection` sends somewhere.
fn logging_to(setup: &Setup, redirection: &str) -> Terminator {
    let mut command = Command::new(tool("bash"));
    command.args(["-c", &format!("exec \"$@\" {redirection}"), "bash"]).arg(Terminator::binary());
    command.args(Terminator::flags(&setup.identity, &setup.upstream, &["--mode", "http", "--access-log"]));
    Terminator::adopt(Process::spawn(command.current_dir(setup.files.root())))
}

fn request(setup: &Setup, terminator: &Terminator, agent: &str, count: usize) {
    let mut connection = BufReader::new(setup.client().connect(terminator.address()).unwrap());
    for _ in 0..count {
        connection
            .get_mut()
            .send(format!("HEAD / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: {agent}\r\n\r\n"))
            .unwrap();
        assert!(connection.by_ref().lines().any(|line| line.unwrap().is_empty()));
    }
}

fn http_setup() -> Setup {
    Setup { upstream: Upstream::http(""), ..Setup::new() }
}

#[test]
fn a_blocked_log_is_bounded_in_bytes_and_every_line_is_written_or_counted() {
    const REQUESTS: usize = 600;
    let setup = http_setup();
    let fifo = setup.files.path("fifo");
    test_support::run(Command::new("mkfifo").arg(&fifo)).success();
    let mut terminator = logging_to(&setup, "1<>fifo");
    let mut reader = std::fs::File::open(fifo).unwrap();
    request(&setup, &terminator, "short", 1);
    let before = terminator.resident_kib();
    request(&setup, &terminator, &"x".repeat(30_000), REQUESTS - 1);
    terminator.wait_for_metric("http_requests_total", &[], REQUESTS as f64);
    assert!(terminator.resident_kib() < before + 9 * MIB);
    let dropped = terminator.metric("log_lines_dropped_total", &[]) as usize;
    let reading = std::thread::spawn(move || std::io::read_to_string(&mut reader).unwrap().lines().count());
    terminator.terminate();
    assert_eq!(reading.join().unwrap() + dropped, REQUESTS);
}

#[test]
fn lines_that_cannot_be_written_are_counted() {
    let setup = http_setup();
    let terminator = logging_to(&setup, ">/dev/full");
    request(&setup, &terminator, "short", 25);
    terminator.wait_for_metric("log_lines_dropped_total", &[], 25.0);
}

#[test]
fn warnings_that_come_too_fast_are_counted() {
    let setup = Setup::new();
    let terminator = setup.serve("");
    for _ in 0..50 {
        TcpStream::connect(terminator.address()).unwrap().write_all(b"not TLS at all").unwrap();
    }
    eventually("each to be logged or counted", || {
        terminator.count_log("handshake failed")
            + terminator.metric("log_lines_suppressed_total", &[]) as usize
            == 50
    });
    assert!(terminator.metric("log_lines_suppressed_total", &[]) > 0.0);
}
