//! Debian 13's `openssl speed` and HAProxy, with the provider module and without.
//!
//! The two take turns, and each figure is the median of the rounds. Time is the program's CPU time, the kernel's
//! included. A word on the command line picks the rows that have it.

#[path = "../../tests/module/programs.rs"]
mod programs;

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use programs::{haproxy_cfg, on_debian_13, openssl_cnf};
use test_support::{
    Authority, Client, KeyType, NamedGroup, Process, ReservedPort, Scratch, Upstream, eventually,
};

const SPEED_ROUNDS: usize = 5;
const HAPROXY_ROUNDS: usize = 11;
const EXCHANGES: usize = 640;

/// The arguments of `speed`, and the ratio to reach.
const SPEED: [(&str, &str); 9] = [
    ("-async_jobs 16 rsa2048", "1.7"),
    ("-async_jobs 1 rsa2048", "0.85"),
    ("rsa2048", ""),
    ("-async_jobs 16 rsa4096", ""),
    ("-async_jobs 16 ecdsap256", ""),
    ("-async_jobs 16 ecdsap384", ""),
    ("-async_jobs 16 ecdhx25519", ""),
    ("-async_jobs 16 ecdhp256", ""),
    ("-async_jobs 16 ecdhp384", ""),
];

/// The certificate's key, the exchange's group, the number of clients, and the ratio to reach.
const HAPROXY: [(KeyType, NamedGroup, usize, &str); 5] = [
    (KeyType::Rsa2048, NamedGroup::X25519, 64, "1.25"),
    (KeyType::Rsa2048, NamedGroup::X25519, 1, ""),
    (KeyType::Rsa2048, NamedGroup::X25519MLKEM768, 64, ""),
    (KeyType::P256, NamedGroup::X25519, 64, ""),
    (KeyType::P384, NamedGroup::secp384r1, 64, ""),
];

fn main() {
    let words: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let is_wanted = |name: &str| words.iter().all(|word| name.contains(word));
    let files = Scratch::new();
    let configurations = [files.write("stock.cnf", ""), files.write("module.cnf", openssl_cnf(""))];
    println!(
        "| Program | µs, without | µs, with the module | Times as fast | Target |\n|---|--:|--:|--:|--:|"
    );

    let openssl = on_debian_13(&files, "usr/bin/openssl".as_ref());
    for (arguments, target) in SPEED {
        let name = format!("`openssl speed {arguments}`");
        if is_wanted(&name) {
            report(&name, target, SPEED_ROUNDS, |side| speed(&openssl, &configurations[side], arguments));
        }
    }

    let (haproxy, authority, upstream) =
        (on_debian_13(&files, "usr/sbin/haproxy".as_ref()), Authority::root(), Upstream::echo());
    for (key, group, clients, target) in HAPROXY {
        let name = format!("HAProxy, {key:?} and {group:?}, {clients} at once");
        if !is_wanted(&name) {
            continue;
        }
        let bundle = files.write("bundle.pem", authority.localhost(key).bundle_pem());
        let client = Client::new(&authority).groups(&[group]);
        let servers = [0, 1].map(|side| {
            let port = ReservedPort::new();
            let config = haproxy_cfg("nbthread 1", &bundle, port.address(), upstream.address());
            let config = if side == 0 { config.replace("ssl-mode-async", "") } else { config };
            let mut command = Command::new(&haproxy);
            command.env("OPENSSL_CONF", &configurations[side]);
            let server =
                Process::spawn(command.args(["-db", "-f", &files.write(&format!("{side}.cfg"), config)]));
            eventually("HAProxy listens", || TcpStream::connect(port.address()).is_ok());
            exchange(&client, port.address(), clients);
            (server, port)
        });
        report(&name, target, HAPROXY_ROUNDS, |side| {
            let (server, port) = &servers[side];
            let before = server.cpu_time();
            exchange(&client, port.address(), clients);
            (server.cpu_time() - before).div_f64(EXCHANGES as f64)
        });
    }
}

/// `measure` gives the time of one operation: without the module for 0, and with it for 1.
fn report(name: &str, target: &str, rounds: usize, measure: impl Fn(usize) -> Duration) {
    let round = |_| {
        let [stock, ours] = [0, 1].map(|side| 1e6 * measure(side).as_secs_f64());
        [stock, ours, stock / ours]
    };
    let mut rounds: Vec<_> = (0..rounds).map(round).collect();
    let [stock, ours, ratio] = [0, 1, 2].map(|column| {
        rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
        rounds[rounds.len() / 2][column]
    });
    println!("| {name} | {stock:.1} | {ours:.1} | {ratio:.2} | {target} |");
}

/// The first of the phases of `speed`, which signs or agrees. The module's start is part of it.
fn speed(openssl: &str, configuration: &str, arguments: &str) -> Duration {
    let mut command = Command::new(openssl);
    command
        .env("OPENSSL_CONF", configuration)
        .args(["speed", "-mr", "-seconds", "2"])
        .args(arguments.split(' '));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let [(_, start), (result, end)] = ["+DT", "+R"].map(|prefix| {
        let line = lines.find(|line| line.starts_with(prefix)).expect("speed reports its phase");
        let statistics = fs::read_to_string(format!("/proc/{}/schedstat", child.id())).unwrap();
        (line, Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap()))
    });
    child.kill().unwrap();
    child.wait().unwrap();
    (end - start) / result.split(':').nth(1).unwrap().parse().unwrap()
}

/// Each is a full handshake, a few bytes each way, and a close.
fn exchange(client: &Client, address: SocketAddr, at_once: usize) {
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                (0..EXCHANGES / at_once).for_each(|_| client.connect(address).unwrap().echo("hello").unwrap())
            });
        }
    });
}
