//! Time from the connect to the last byte of the response, with RSA-2048. The rounds are pooled, since
//! one holds too few exchanges for a 99th percentile.

use std::time::{Duration, Instant};

use test_support::{KeyType, PATIENCE};
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::{DEFAULTS, client, lines, site};
use crate::bench::{Bench, quantile};
use crate::client::Client;
use crate::report::Figure;
use crate::server::{Contender, Server};

/// More than half of what nginx can do on one core, so that queues form but do not grow.
const OFFERED_PER_SECOND: f64 = 400.0;

pub(super) async fn alone(bench: &Bench<'_>) -> Vec<Figure> {
    let one_after_another = async |client: &Client, duration| {
        let (end, mut latencies) = (Instant::now() + duration, Vec::new());
        while latencies.is_empty() || Instant::now() < end {
            latencies.push(client.exchange().await.expect("an exchange"));
        }
        latencies
    };
    measure(bench, "one client", one_after_another).await
}

/// An open loop: arrivals are random, the same for every contender, and wait for no response.
pub(super) async fn loaded(bench: &Bench<'_>) -> Vec<Figure> {
    let poisson_arrivals = async |client: &Client, duration: Duration| {
        let (mut random, mut due) = (fastrand::Rng::with_seed(1), Instant::now());
        let mut running = JoinSet::new();
        for _ in 0..(duration.as_secs_f64() * OFFERED_PER_SECOND).ceil() as usize {
            due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / OFFERED_PER_SECOND);
            sleep_until(due.into()).await;
            let client = client.clone();
            running.spawn(async move { client.exchange().await.expect("an exchange") });
        }
        running.join_all().await
    };
    measure(bench, &format!("{OFFERED_PER_SECOND} exchanges/s offered"), poisson_arrivals).await
}

async fn measure(
    bench: &Bench<'_>,
    load: &str,
    offer: impl AsyncFn(&Client, Duration) -> Vec<Duration>,
) -> Vec<Figure> {
    let servers = Server::field(bench, &site(bench, KeyType::Rsa2048), &[DEFAULTS], Contender::PEERS);
    let clients: Vec<_> = servers.iter().map(|server| client(bench, server)).collect();
    let turn = async |index: usize, duration| {
        timeout(duration + PATIENCE, offer(&clients[index], duration)).await.expect("an exchange hangs")
    };
    let samples = bench.take_turns(&servers, turn).await;
    let line = |(name, fraction)| {
        let microseconds = |rounds: &Vec<Vec<Duration>>| {
            quantile(rounds.iter().flatten().map(|latency| latency.as_secs_f64() * 1e6).collect(), fraction)
        };
        let values: Vec<_> = samples.iter().map(microseconds).collect();
        lines(bench, &[&format!("RSA-2048 latency, {load}, {name}")], "µs", &servers, &values)
    };
    [("median", 0.5), ("p99", 0.99)].into_iter().flat_map(line).collect()
}
