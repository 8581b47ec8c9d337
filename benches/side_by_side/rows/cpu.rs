//! Server CPU per exchange.

use std::process::Command;
use std::time::{Duration, Instant};

use test_support::{KeyType, NamedGroup, run, tool};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{BULK_RELAY_BUFFER, DEFAULTS, lines, site};
use crate::bench::{Bench, median};
use crate::load::{Crowd, Work};
use crate::report::{CPU, Figure};
use crate::server::{Contender, Server, Site, Variant};
use crate::upstream::TINY;

const AB_CLIENTS: usize = 20;
/// About what one core signs with RSA-4096, so that a turn of `ab` lasts about as long as any other.
const AB_REQUESTS_PER_SECOND: f64 = 200.0;

pub(super) async fn compare(
    bench: &Bench<'_>,
    key_type: KeyType,
    work: Work,
    variants: &[(&str, Variant<'_>)],
) -> Vec<Figure> {
    let http = matches!(work, Work::Http1 | Work::Http2);
    let peers = if http { Contender::PROXIES } else { Contender::PEERS };
    let (titles, variants): (Vec<_>, Vec<_>) = variants.iter().copied().unzip();
    let mut site = Site { http, ..site(bench, key_type) };
    match work {
        Work::Mutual(_) => site.client_ca = Some(bench.authority.cert_path.clone()),
        Work::Bulk => site.relay_buffer = bench.options.relay_buffer.unwrap_or(BULK_RELAY_BUFFER),
        _ => {}
    }
    let servers = Server::field(bench, &site, &variants, peers);
    let costs = costs(bench, &servers, work).await;
    let figures = lines(bench, &titles, CPU, &servers, &costs).into_iter().map(Figure::charted);
    let is_ecdsa_row = matches!((key_type, work), (KeyType::P256, Work::Handshakes(NamedGroup::X25519)));
    let ours = servers.first().filter(|server| is_ecdsa_row && server.contender == Contender::Terminator);
    figures.chain(ours.into_iter().flat_map(shares_in_lanes)).collect()
}

fn shares_in_lanes(server: &Server) -> [Figure; 2] {
    [("ecdh_derive", "X25519 agreements"), ("ecdsa_sign", "P-256 signatures")].map(|(operation, what)| {
        let labels = [("operation", operation), ("backend", "multibuffer")];
        let count = |labels| server.metric("crypto_operations_total", labels);
        let title = format!("{what} counted under `multibuffer` in that run");
        Figure::ours(title, "%", 100.0 * count(&labels) / count(&labels[..1]))
    })
}

pub(super) async fn costs(bench: &Bench<'_>, servers: &[Server], work: Work) -> Vec<f64> {
    let mut crowds = Vec::new();
    for server in servers {
        crowds.push(Crowd::gather(bench, server, work).await);
    }
    costs_under(bench, servers, crowds).await
}

pub(super) async fn costs_under(bench: &Bench<'_>, servers: &[Server], mut crowds: Vec<Crowd>) -> Vec<f64> {
    let turn =
        async |index: usize, duration| servers[index].cpu_per_exchange(crowds[index].run(duration)).await;
    bench.take_turns(servers, turn).await.into_iter().map(median).collect()
}

/// The model's threads run on the clients' core and are left out of the CPU time.
pub(super) async fn on_the_model(bench: &Bench<'_>) -> Vec<Figure> {
    let offloading = Variant { flags: &["--backend", "qat"], model: Some("") };
    let software = Variant { flags: &["--backend", "software"], model: None };
    let servers =
        Server::field(bench, &site(bench, KeyType::Rsa2048), &[offloading, software], Contender::PEERS);
    let costs = costs(bench, &servers, Work::Handshakes(NamedGroup::X25519)).await;
    let titles =
        ["RSA-2048, `--backend qat` (modelled device, host CPU only)", "RSA-2048, `--backend software`"];
    let mut figures = lines(bench, &titles, CPU, &servers, &costs);

    let server = &servers[0];
    let offloaded = server.metric("crypto_operations_total", &[("backend", "qat")]);
    let share = 100.0 * offloaded / server.metric("crypto_operations_total", &[]);
    figures.push(Figure::ours("Operations done by the modelled device in that run", "%", share));

    let (before, started) = (server.cpu_time_once_quiet().await, Instant::now());
    sleep(bench.turn() * 4).await;
    let busy = (server.process().cpu_time() - before).div_duration_f64(started.elapsed());
    figures.push(Figure::ours("Idle, `--backend qat` (modelled device)", "% of a core", 100.0 * busy));
    figures
}

pub(super) async fn apache_bench(bench: &Bench<'_>) -> Vec<Figure> {
    let servers = Server::field(bench, &site(bench, KeyType::Rsa4096), &[DEFAULTS], Contender::PEERS);
    let turn = async |index: usize, duration: Duration| {
        let requests = AB_CLIENTS.max((duration.as_secs_f64() * AB_REQUESTS_PER_SECOND) as usize);
        let mut ab = Command::new(tool("ab"));
        ab.args(["-q", "-f", "TLS1.2", "-Z", "ECDHE-RSA-AES128-GCM-SHA256", "-c", &AB_CLIENTS.to_string()]);
        ab.args(["-n", &requests.to_string(), &format!("https://{}/{TINY}", servers[index].address)]);
        // On another thread, since the upstream needs this one.
        let report = spawn_blocking(move || run(&mut ab).success()).await.expect("ab succeeds");
        let field = |name| report.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        assert_eq!(field("Failed requests:"), Some("0"), "{report}");
        assert_eq!(field("HTML transferred:"), Some(&*(requests * TINY).to_string()), "{report}");
        assert!(field("SSL/TLS Protocol:").is_some_and(|text| text.starts_with("TLSv1.2")), "{report}");
        field("Requests per second:").and_then(|rate| rate.parse().ok()).expect("ab's rate")
    };
    let rates: Vec<_> = bench.take_turns(&servers, turn).await.into_iter().map(median).collect();
    let figures = lines(bench, &["`ab`: RSA-4096, TLS 1.2, 20 clients"], "requests/s", &servers, &rates);
    figures.into_iter().map(Figure::higher_is_better).collect()
}
