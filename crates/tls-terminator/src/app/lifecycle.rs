//! The main thread of a running server: start, signals, periodic work, and the drain.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::runtime::Builder;
use tokio::signal::unix::Signal;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::Outcome;
use super::server::Server;
use super::signals::Signals;
use crate::address::Address;
use crate::listener::Binder;
use crate::process::Process;
use crate::publisher::{self, Publisher};
use crate::snapshot::Snapshot;
use crate::{admin, heap};

const DATE_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
const BIND_RETRY: Duration = Duration::from_secs(5);
/// On a shared port, the time for half-open connections to complete: a long round trip.
const HALF_OPEN_GRACE: Duration = Duration::from_millis(300);
const DRAIN_POLL: Duration = Duration::from_millis(10);

/// Serves until a signal, or until `source` fails. Without a `first` snapshot it is not ready until
/// the source publishes one. The source runs on a thread and a runtime of its own.
pub(super) fn run<F: Future<Output = Result<(), String>>>(
    process: &Process,
    binder: Binder,
    first: Option<Snapshot>,
    source: impl FnOnce(Publisher) -> F + Send + 'static,
) -> Outcome {
    raise_descriptor_limit();
    let runtime = Builder::new_current_thread().enable_all().build_local(Default::default())?;
    runtime.spawn_local(heap::return_freed_memory());
    let outcome = runtime.block_on(async {
        let mut signals = Signals::new()?;
        let serving = first.is_some();
        let server = Handle(Arc::new(Mutex::new(start(process, binder, first)?)));
        if serving {
            announce_ready();
        }
        let hangup = Arc::new(Notify::new());
        let publisher = Publisher::new(server.clone().into_apply(), Arc::clone(&hangup), serving);
        let source_outcome = spawn_source(move || source(publisher))?;
        let outcome = tokio::select! {
            error = failure(source_outcome, &server) => Err(error.into()),
            never = tend(process, &server, &mut signals.hangup, &hangup) => match never {},
            _ = signals.terminate.recv() => Ok(process.drain_delay),
            _ = signals.quit.recv() => Ok(process.drain_delay),
            _ = signals.interrupt.recv() => Ok(Duration::ZERO),
        };
        if let Ok(delay) = outcome {
            tokio::select! {
                () = drain(process, &server, delay) => {}
                _ = signals.terminate.recv() => {}
                _ = signals.interrupt.recv() => {}
            }
        }
        let mut server = server.lock();
        server.close_admin();
        server.stop_accepting();
        server.workers.stop();
        server.shared.engine.shutdown();
        outcome.map(drop)
    });
    runtime.shutdown_background();
    outcome
}

#[derive(Clone)]
struct Handle(Arc<Mutex<Server>>);

impl Handle {
    fn lock(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn into_apply(self) -> impl FnMut(Snapshot) -> Result<(), String> + Send {
        move |snapshot| {
            let mut server = self.lock();
            let was_serving = server.status.loaded.load(Ordering::Acquire);
            server.apply(snapshot)?;
            if !was_serving {
                announce_ready();
            }
            Ok(())
        }
    }
}

fn start(
    process: &Process,
    binder: Binder,
    first: Option<Snapshot>,
) -> Result<Server, Box<dyn std::error::Error>> {
    let binder = binder.with_reuse_port(process.reuse_port);
    let admin = process.admin.as_ref().map(|address| binder.open(address)).transpose()?;
    let inherited: Vec<Address> = binder.inherited_addresses().collect();
    let knows_its_listeners = first.is_some();
    let mut server = Server::start(process, binder, first)?;
    let in_use = |address: &&Address| {
        server.addresses().chain(admin.iter().map(|admin| &admin.address)).any(|used| used == *address)
    };
    for address in inherited.iter().filter(|address| knows_its_listeners && !in_use(address)) {
        tracing::warn!(%address, "systemd passed a socket that no listener has the address of");
    }
    if let Some(socket) = admin {
        let serving = admin::serve(
            socket.duplicate()?.register()?,
            Arc::clone(&server.status),
            server.shared.engine.clone(),
            process.is_controller,
        );
        tracing::info!(listener = "admin", address = %socket.address, "listening");
        server.admin = Some((socket, tokio::spawn(serving)));
    }
    Ok(server)
}

fn announce_ready() {
    tracing::info!("ready");
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

fn spawn_source<F: Future<Output = Result<(), String>>>(
    source: impl FnOnce() -> F + Send + 'static,
) -> io::Result<oneshot::Receiver<Result<(), String>>> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (report, outcome) = oneshot::channel();
    runtime.spawn(heap::return_freed_memory());
    std::thread::Builder::new()
        .name("source".into())
        .spawn(move || report.send(runtime.block_on(async { source().await })))?;
    Ok(outcome)
}

/// Why the source cannot go on. One that has panicked ends only its reloads, if there is something to serve.
async fn failure(source: oneshot::Receiver<Result<(), String>>, server: &Handle) -> String {
    const BROKEN: &str = "a fault in this program has ended all reloads; restart it";
    match source.await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => return error,
        Err(_) if server.lock().status.loaded.load(Ordering::Acquire) => publisher::report(BROKEN.into()),
        Err(_) => return "a fault in this program has ended the start".into(),
    }
    std::future::pending().await
}

/// Passes SIGHUP on, and does the work that comes round with the clock.
async fn tend(process: &Process, server: &Handle, hangups: &mut Signal, source: &Notify) -> Infallible {
    let every = |period| interval_at(Instant::now() + period, period);
    let watchdog = sd_notify::watchdog_enabled();
    let mut rotation = every(process.ticket_rotation);
    let mut date_check = every(DATE_CHECK_INTERVAL);
    let mut bind_retry = every(BIND_RETRY);
    let mut heartbeat = every(watchdog.map_or(DATE_CHECK_INTERVAL, |limit| (limit / 2).max(DRAIN_POLL)));
    loop {
        tokio::select! {
            _ = hangups.recv() => source.notify_one(),
            _ = rotation.tick() => server.lock().rotate_ticket_keys(),
            _ = bind_retry.tick(), if process.is_controller => server.lock().bind_again(),
            _ = heartbeat.tick(), if watchdog.is_some() => drop(sd_notify::notify(&[NotifyState::Watchdog])),
            _ = date_check.tick() => {
                let snapshot = server.lock().status.snapshot.load_full();
                snapshot.warn_about_dates();
            }
        }
    }
}

async fn drain(process: &Process, server: &Handle, delay: Duration) {
    server.lock().status.stopping.store(true, Ordering::Release);
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    tracing::info!(?delay, "stopping: readiness fails from now");
    server.lock().workers.announce_drain();
    sleep(delay).await;
    if process.reuse_port {
        server.lock().leave_shared_ports();
        sleep(HALF_OPEN_GRACE).await;
        // Or we would go on failing a share of the successor's readiness probes.
        server.lock().close_admin();
    }
    let acceptors = server.lock().stop_accepting();
    for stop in acceptors {
        stop.closed().await;
    }
    server.lock().workers.drain();
    let admission = Arc::clone(&server.lock().shared.admission);
    tracing::info!(connections = admission.open_connections(), "draining");
    let emptied = async {
        while admission.open_connections() > 0 {
            sleep(DRAIN_POLL).await;
        }
    };
    if timeout(process.drain_timeout, emptied).await.is_err() {
        tracing::warn!(
            connections = admission.open_connections(),
            "closing the connections that outlasted the drain"
        );
    }
}

/// Each client needs two descriptors, and the usual soft limit is 1024.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
