//! Many connections, many certificates, many reloads.

use std::time::{Duration, Instant};

use test_support::{Identity, KeyType, NamedGroup, Scratch, Signal, eventually};
use tokio::time::{interval, sleep};

use super::cpu::{costs, costs_under};
use super::{DEFAULTS, LIBSSL_RECORDS, client, lines, site};
use crate::bench::{Bench, median};
use crate::load::{Crowd, Work, open_idle};
use crate::report::{CPU, Figure};
use crate::server::{Contender, Server, Variant};

const HANDSHAKES: Work = Work::Handshakes(NamedGroup::X25519);
/// Enough that an allocator which grows by huge pages is off by a third of a KiB each at most.
const IDLE_CONNECTIONS: usize = 6_000;
const FEW_CONNECTIONS: usize = 100;
/// With both ends of both hops, as many as a limit of 20,000 descriptors allows.
const MANY_CONNECTIONS: usize = 9_000;
const CERTIFICATES: usize = 10_000;
const RELOAD_INTERVAL: Duration = Duration::from_millis(100);

/// The growth of resident memory over new idle connections, once the first few have filled the pools.
pub(super) async fn idle_memory(bench: &Bench<'_>) -> Vec<Figure> {
    let servers =
        Server::field(bench, &site(bench, KeyType::P256), &[DEFAULTS, LIBSSL_RECORDS], Contender::PEERS);
    let count = bench.shrunk(IDLE_CONNECTIONS);
    let mut sizes = Vec::new();
    for server in &servers {
        let client = client(bench, server);
        let mut open = Vec::new();
        let mut resident_with = async |more| {
            open.extend(open_idle(&client, more).await);
            server.cpu_time_once_quiet().await;
            server.process().resident_kib() as f64
        };
        let before = resident_with(FEW_CONNECTIONS).await;
        sizes.push((resident_with(count).await - before) / count as f64);
    }
    lines(bench, &["Idle connection", "Idle connection, libssl's records"], "KiB resident", &servers, &sizes)
}

/// Two copies of a contender take turns, one holding few idle connections and the other many. Descriptors
/// allow only one such pair at a time, so the line to trust is each contender's own ratio.
pub(super) async fn open_connections(bench: &Bench<'_>) -> Vec<Figure> {
    let site = site(bench, KeyType::P256);
    let counts = [FEW_CONNECTIONS, MANY_CONNECTIONS].map(|count| bench.shrunk(count));
    let mut measured = Vec::new();
    for contender in Contender::ALL.into_iter().filter(|contender| bench.includes(*contender)) {
        let servers = counts.map(|_| Server::start(bench, &site, contender));
        let mut held = Vec::new();
        for (server, count) in servers.iter().zip(counts) {
            held.push(open_idle(&client(bench, server), count).await);
        }
        measured.push((contender, costs(bench, &servers, HANDSHAKES).await));
        drop((servers, held));
        // The upstream closes its ends meanwhile, which frees descriptors for the next pair.
        sleep(Duration::from_millis(300)).await;
    }
    let line = |title: String, unit, value: fn(&[f64]) -> f64| {
        Figure::new(title, unit, measured.iter().map(|(contender, costs)| (*contender, value(costs))))
    };
    let [few, many] = counts;
    vec![
        line(format!("ECDSA P-256, {few} connections open"), CPU, |costs| costs[0]),
        line(format!("ECDSA P-256, {many} connections open"), CPU, |costs| costs[1]),
        line(format!("CPU with {many} open against {few}"), "ratio", |costs| costs[1] / costs[0]),
    ]
}

/// Each certificate has a P-256 key of its own, and each handshake asks for a name at random.
pub(super) async fn certificates(bench: &Bench<'_>) -> Vec<Figure> {
    let site = site(bench, KeyType::P256);
    let count = bench.shrunk(CERTIFICATES);
    let names: Vec<_> = (0..count).map(|number| format!("site-{number}.test")).collect();
    let files = Scratch::new();
    let save =
        |name: &str, identity: &Identity| files.write(&format!("all/{name}.pem"), identity.bundle_pem());
    for name in &names {
        save(name, &bench.authority.named(name));
    }

    let started = Instant::now();
    let many =
        Server::terminator(bench, &site, Variant { flags: &["--cert", &files.path("all")], ..DEFAULTS });
    let load_time = started.elapsed();
    let servers = [many, Server::terminator(bench, &site, DEFAULTS)];
    let [many, one] = &servers;
    let clients = [client(bench, many).asking_for(&names), client(bench, one)];
    let costs = costs_under(bench, &servers, clients.iter().map(Crowd::connecting).collect()).await;
    let resident_megabytes = many.process().resident_kib() as f64 * 1024.0 / 1e6;

    let mut changes = Vec::new();
    for name in names.iter().take(bench.options.rounds as usize) {
        let renewed = bench.authority.named(name);
        let probe = test_support::Client::new(&bench.authority).name(name);
        many.cpu_time_once_quiet().await;
        let started = Instant::now();
        save(name, &renewed);
        while !probe.connect(many.address).expect("a handshake").served_by(&renewed) {
            assert!(started.elapsed() < test_support::PATIENCE, "the new certificate is never served");
            sleep(Duration::from_millis(5)).await;
        }
        changes.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let line = |what: &str, unit, value| Figure::ours(format!("{count} certificates: {what}"), unit, value);
    vec![
        line("start to ready", "s", load_time.as_secs_f64()),
        line("memory after the load", "MB resident", resident_megabytes),
        line("one file replaced until it is served", "ms", median(changes)),
        line("ECDSA P-256", CPU, costs[0]),
        line("CPU against one certificate", "ratio", costs[0] / costs[1]),
    ]
}

/// The certificate is replaced and SIGHUP sent ten times a second, under the usual 64 clients.
pub(super) async fn reload(bench: &Bench<'_>) -> Vec<Figure> {
    let site = site(bench, KeyType::Rsa2048);
    let files = Scratch::new();
    let bundle = files.write("bundle.pem", site.identity.bundle_pem());
    let server = Server::terminator(bench, &site, Variant { flags: &["--cert", &bundle], ..DEFAULTS });
    let mut crowd = Crowd::gather(bench, &server, HANDSHAKES).await;
    let reload_for_ever = async {
        let mut ticks = interval(RELOAD_INTERVAL);
        loop {
            ticks.tick().await;
            files.write("bundle.pem", bench.authority.localhost(KeyType::Rsa2048).bundle_pem());
            server.process().signal(Signal::HUP);
        }
    };
    let duration = bench.turn() * bench.options.rounds;
    let tally = tokio::select! {
        tally = crowd.run_counting_failures(duration) => tally,
        never = reload_for_ever => never,
    };
    let reloads = || server.metric("reloads_total", &[("result", "success")]);
    eventually("a reload", || reloads() > 0.0);
    let title = format!("{} reloads in {duration:.1?} under load, {} exchanges", reloads(), tally.exchanges);
    vec![Figure::ours(title, "failed exchanges", tally.failures.len() as f64)]
}
