//! The controller with thousands of HTTPRoutes on one Gateway.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use test_support::kubernetes::{Cluster, Pod, Release, Tally, exchange, gateway, objects};
use test_support::{PATIENCE, Terminator};

use crate::figure::{Figure, peak_megabytes};
use crate::{NAME, SHARING, WRITERS, await_statuses, host, service};

const ADDED: usize = 101;
const POLL: Duration = Duration::from_micros(500);
/// Between two new routes, and between the requests that must not fail meanwhile.
const PACE: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(2)];

pub(crate) fn measure(count: usize, binary: &Path) -> Vec<Figure> {
    let cluster = Cluster::start();
    gateway::install_crds(&cluster, "1.6.3");
    let release =
        Release::install(&cluster, NAME, &["gateway.className=bench,gateway.serviceType=ClusterIP"]);
    let pod = Pod::start(&cluster, "app");
    let spec = json!({ "gatewayClassName": NAME, "listeners": [gateway::listener("HTTP", 80)] });
    cluster.apply(&gateway::object("Gateway", NAME, NAME, spec));
    eprintln!("creating {count} HTTPRoutes");
    populate(&cluster, &pod, count);

    let started = Instant::now();
    let controller = Terminator::spawn(&mut release.command(binary));
    let start_up = started.elapsed();
    let address = gateway::target(&cluster, NAME, NAME, 80);
    await_statuses(&cluster, (0..count).map(|number| route(number, 0)), "/status/parents/0");

    let is_over = AtomicBool::new(false);
    let (mut delays, tally) = thread::scope(|scope| {
        let load = scope.spawn(|| ask_until(&is_over, address, count));
        let delays = scope.spawn(|| {
            (count..count + ADDED).map(|number| add(&cluster, address, number)).collect::<Vec<_>>()
        });
        let delays = delays.join();
        is_over.store(true, Ordering::Relaxed);
        (delays.unwrap(), load.join().unwrap())
    });
    delays.sort();
    let failed = format!("Failed requests, of {}, while routes change", tally.served + tally.failures.len());
    vec![
        Figure::time("From start to ready", start_up, 2000.0),
        Figure::new("Peak resident memory", peak_megabytes(&controller), 100.0, " MB"),
        Figure::time("From a new route to its first response, median", delays[ADDED / 2], 30.0),
        Figure::time(&format!("The slowest of {ADDED} new routes"), delays[ADDED - 1], 500.0),
        Figure::new(&failed, tally.failures.len() as f64, 1.0, ""),
    ]
}

fn populate(cluster: &Cluster, pod: &Pod, count: usize) {
    let create = |number: usize| {
        if number.is_multiple_of(SHARING) {
            cluster.apply(&objects::service(NAME, &service(number)));
            cluster.apply(&objects::slice(NAME, &service(number), pod, json!({})));
        }
        cluster.apply(&route(number, number));
    };
    thread::scope(|scope| {
        for first in 0..WRITERS {
            scope.spawn(move || (first..count).step_by(WRITERS).for_each(create));
        }
    });
}

fn route(number: usize, backend: usize) -> Value {
    let rules = [gateway::rule("/app", &service(backend))];
    let spec = json!({ "parentRefs": [{ "name": NAME }], "hostnames": [host(number)], "rules": rules });
    gateway::object("HTTPRoute", NAME, &host(number), spec)
}

/// The time includes the API server's write.
fn add(cluster: &Cluster, address: SocketAddr, number: usize) -> Duration {
    thread::sleep(PACE[0]);
    let mut connection = TcpStream::connect(address).unwrap();
    assert_eq!(status(&mut connection, number), Ok(404));
    let started = Instant::now();
    cluster.apply(&route(number, 0));
    while status(&mut connection, number) != Ok(200) {
        assert!(started.elapsed() < PATIENCE, "the route never went live");
        thread::sleep(POLL);
    }
    started.elapsed()
}

fn ask_until(is_over: &AtomicBool, address: SocketAddr, count: usize) -> Tally {
    let (mut tally, mut connection) = (Tally::default(), TcpStream::connect(address).unwrap());
    for number in (0..count).cycle().take_while(|_| !is_over.load(Ordering::Relaxed)) {
        match status(&mut connection, number) {
            Ok(200) => tally.served += 1,
            failure => tally.failures.push(format!("{failure:?}")),
        }
        thread::sleep(PACE[1]);
    }
    tally
}

fn status(connection: &mut TcpStream, number: usize) -> Result<u16, String> {
    let response = exchange(connection, &format!("GET /app HTTP/1.1\r\nHost: {}", host(number)), "");
    response.map(|response| response.status).map_err(|error| error.to_string())
}
