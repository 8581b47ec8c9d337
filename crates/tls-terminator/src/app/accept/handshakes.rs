//! Full TLS handshakes with a real server of one worker, on loopback.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{fs, thread};

use openssl::ssl::{SslConnector, SslMethod};
use qat_crypto::{Backend, BackendChoice, Histogram, Operation};
use serde::Serialize;

use crate::app::demo;
use crate::app::server::Server;
use crate::app::speed::measure::{FAULTS, settings};
use crate::listener::Binder;
use crate::process::Process;
use crate::tls::{Identity, self_signed};

/// A client gives up on a server that is silent for this long.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub(super) struct Run {
    pub(super) mode: String,
    pub(super) handshakes_per_second: u64,
    /// For a handshake, one request and its reply.
    pub(super) worker_cpu_us: u64,
    /// Of the signatures.
    pub(super) offloaded_percent: u64,
    /// The bound within which 99 in 100 of the device's answers came.
    pub(super) device_p99_seconds: Option<f64>,
    pub(super) faults: Vec<String>,
}

/// With one client the worker has nothing to do while the device works, which is what synchronous offload is.
pub(super) async fn measure(
    backend: BackendChoice,
    clients: u16,
    duration: Duration,
) -> Result<Run, Box<dyn Error>> {
    let mut process = Process { workers: Some(1), crypto: settings(backend), ..Process::default() };
    process.crypto.offload = vec![Operation::RsaSign];
    let (certificate, key) = self_signed(1)?;
    let mut connector = SslConnector::builder(SslMethod::tls_client())?;
    connector.cert_store_mut().add_cert(certificate.clone())?;
    connector.set_groups_list("X25519")?;
    let connector = connector.build();

    let upstream = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    upstream.set_nonblocking(true)?;
    let (address, identity) =
        (demo::free_address(Some(0))?, Identity::new("accept".into(), certificate, Vec::new(), key)?);
    let snapshot = demo::snapshot(address, upstream.local_addr()?, identity)?;
    let mut server = Server::start(&process, Binder::default(), Some(snapshot))?;
    let greeter = tokio::spawn(demo::greet(upstream));

    let (cpu_before, start) = (worker_cpu(), Instant::now());
    let load = tokio::task::spawn_blocking(move || {
        let client = || -> io::Result<u64> {
            let mut count = 0;
            while count == 0 || start.elapsed() < duration {
                exchange(&connector, address)?;
                count += 1;
            }
            Ok(count)
        };
        thread::scope(|scope| {
            let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
            clients.into_iter().map(|it| it.join().map_err(|_| io::Error::other("a client panicked"))?).sum()
        })
    });
    let count: io::Result<u64> = load.await?;
    let (elapsed, cpu, stats) =
        (start.elapsed(), worker_cpu().saturating_sub(cpu_before), server.shared.engine.stats());
    greeter.abort();
    server.stop_accepting();
    server.workers.stop();
    server.shared.engine.shutdown();

    let count = count.map_err(|error| format!("a handshake with the backend {backend} failed: {error}"))?;
    let faults = FAULTS.into_iter().filter(|&reason| stats.fallbacks(reason) > 0);
    Ok(Run {
        mode: match (backend, clients) {
            (BackendChoice::Qat, 1) => "qat, synchronous".into(),
            _ => format!("{backend}, {clients} clients"),
        },
        handshakes_per_second: (count as f64 / elapsed.as_secs_f64()).round() as u64,
        worker_cpu_us: cpu.as_micros() as u64 / count,
        offloaded_percent: 100 * stats.operations(Backend::Qat, Operation::RsaSign) / count,
        device_p99_seconds: p99(&stats.offload_latency),
        faults: faults.map(|reason| format!("{reason} ({} times)", stats.fallbacks(reason))).collect(),
    })
}

fn exchange(connector: &SslConnector, address: SocketAddr) -> io::Result<()> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut stream =
        connector.connect("localhost", socket).map_err(|error| io::Error::other(error.to_string()))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    reply
        .starts_with("HTTP/1.0 200")
        .then_some(())
        .ok_or_else(|| io::Error::other("the reply was not the upstream's"))
}

fn worker_cpu() -> Duration {
    let nanoseconds = |task: fs::DirEntry| {
        let read = |name| fs::read_to_string(task.path().join(name)).ok();
        read("comm").filter(|name| name.contains("worker-"))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(
        fs::read_dir("/proc/self/task").into_iter().flatten().flatten().filter_map(nanoseconds).sum(),
    )
}

fn p99(latency: &Histogram) -> Option<f64> {
    let bucket = latency.buckets.iter().find(|(_, count)| count * 100 >= latency.count * 99);
    Some(bucket.or(latency.buckets.last()).filter(|_| latency.count > 0)?.0)
}
