//! The controller with thousands of Ingresses.

use std::ops::Range;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use test_support::kubernetes::{Cluster, Pod, Release, exchange, objects, roll_under_load};
use test_support::{Authority, Client, KeyType, PATIENCE, Terminator};

use crate::figure::{Figure, peak_megabytes};
use crate::{NAME, SHARING, WRITERS, await_statuses, host, service};

const CHANGES: usize = 15;
const ROLLED_PODS: usize = 20;
const POLL: Duration = Duration::from_millis(5);

pub(crate) fn measure(count: usize, binary: &Path) -> Vec<Figure> {
    let cluster = Cluster::start();
    let release = Release::install(&cluster, NAME, &["publishAddresses={192.0.2.1}"]);
    let (authority, pod) = (Authority::root(), Pod::start(&cluster, "app"));
    let client = Client::new(&authority);
    eprintln!("creating {count} Ingresses and Secrets");
    populate(&cluster, &authority, &pod, count);

    let started = Instant::now();
    let controller = Terminator::spawn(&mut release.command(binary));
    let start_up = started.elapsed();
    assert_eq!(controller.metric("ingresses", &[("state", "sound")]), count as f64);
    for number in (0..count).step_by(count.div_ceil(50).max(1)) {
        assert_eq!(status(&controller, &client, number, "/app"), 200);
    }

    let time_changes = |rounds: Range<usize>| {
        let mut delays: Vec<_> =
            rounds.map(|round| time_a_change(&cluster, &controller, &client, round)).collect();
        delays.sort();
        delays
    };
    // The leader is still writing every Ingress's status, as it would be after a migration.
    let busy = time_changes(0..CHANGES);
    let all = (0..count).map(|number| ingress(number, "/app"));
    await_statuses(&cluster, all, "/status/loadBalancer/ingress/0");
    let quiet = time_changes(CHANGES..2 * CHANGES);

    cluster.apply(&objects::service(NAME, "rolled"));
    let host = host(count);
    cluster.apply(&objects::tls_secret(NAME, "rolled", &authority.named(&host)));
    cluster.apply(&objects::with_tls(
        objects::ingress(NAME, "rolled", NAME, &[&format!("{host}/ rolled")]),
        &host,
        "rolled",
    ));
    let tally = roll_under_load(&cluster, &controller, (&client, &host), (NAME, "rolled"), ROLLED_PODS);

    let failed =
        format!("Failed requests, of {}, while {ROLLED_PODS} pods roll", tally.served + tally.failures.len());
    vec![
        Figure::time("From start to ready", start_up, 2000.0),
        Figure::new("Peak resident memory", peak_megabytes(&controller), 300.0, " MB"),
        Figure::time("From a change to its first response, median", quiet[CHANGES / 2], 100.0),
        Figure::time("The same while every status is being written", busy[CHANGES / 2], 100.0),
        Figure::time("The slowest change", quiet[CHANGES - 1].max(busy[CHANGES - 1]), 500.0),
        Figure::new(&failed, tally.failures.len() as f64, 1.0, ""),
    ]
}

/// The certificates share one key, which saves only our time: the controller parses each copy.
fn populate(cluster: &Cluster, authority: &Authority, pod: &Pod, count: usize) {
    let key = KeyType::Rsa2048.key();
    let create = |number: usize| {
        if number.is_multiple_of(SHARING) {
            cluster.apply(&objects::service(NAME, &service(number)));
            cluster.apply(&objects::slice(NAME, &service(number), pod, json!({})));
        }
        let identity = authority.leaf(&host(number)).dns(&host(number)).key(key.clone()).issue();
        cluster.apply(&objects::tls_secret(NAME, &host(number), &identity));
        cluster.apply(&ingress(number, "/app"));
    };
    thread::scope(|scope| {
        for first in 0..WRITERS {
            scope.spawn(move || (first..count).step_by(WRITERS).for_each(create));
        }
    });
}

/// Moves an Ingress to a new path. The time includes the API server's write.
fn time_a_change(cluster: &Cluster, controller: &Terminator, client: &Client, round: usize) -> Duration {
    let path = format!("/moved{round}");
    assert_eq!(status(controller, client, 0, &path), 404);
    let started = Instant::now();
    cluster.apply(&ingress(0, &path));
    while status(controller, client, 0, &path) != 200 {
        assert!(started.elapsed() < PATIENCE, "the change never went live");
        thread::sleep(POLL);
    }
    started.elapsed()
}

fn ingress(number: usize, path: &str) -> Value {
    let host = host(number);
    let rule = format!("{host}{path} {}", service(number));
    objects::with_tls(objects::ingress(NAME, &host, NAME, &[&rule]), &host, &host)
}

fn status(controller: &Terminator, client: &Client, number: usize, path: &str) -> u16 {
    let connection =
        client.connect_as(controller.listener("https"), &host(number)).expect("its own certificate");
    exchange(connection, &format!("GET {path} HTTP/1.1\r\nHost: {}", host(number)), "")
        .expect("a response")
        .status
}
