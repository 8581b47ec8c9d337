//! The worker threads: each has its own runtime, crypto queues and connections.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use arc_swap::ArcSwap;
use qat_crypto::Engine;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, watch};

use crate::drain::Drain;
use crate::listener::{self, Admission, Duplicate, Front, Inbox, Inboxes};
use crate::proxy::http;
use crate::tls::{self, TicketKeys};
use crate::{heap, near};

/// Accepting costs a fiftieth of a handshake, so one acceptor feeds this many workers with time to spare.
const WORKERS_PER_ACCEPTOR: usize = 16;

pub(super) struct Workers {
    /// Unbounded, but only reloads send on them, and only when they add a listener.
    commands: Vec<mpsc::UnboundedSender<Command>>,
    threads: Vec<JoinHandle<()>>,
    next_acceptor: usize,
}

/// What every worker shares with the server.
#[derive(Clone)]
pub(super) struct Shared {
    pub(super) engine: Engine,
    pub(super) admission: Arc<Admission>,
    pub(super) ticket_keys: Arc<ArcSwap<TicketKeys>>,
}

enum Command {
    Accept { socket: Duplicate, front: Arc<Front>, stop: watch::Receiver<()> },
    AnnounceDrain,
    Drain,
}

/// How many duplicates of each listening socket `workers` workers need.
pub(super) fn acceptors(workers: usize) -> usize {
    workers.div_ceil(WORKERS_PER_ACCEPTOR)
}

impl Workers {
    pub(super) fn start(count: usize, pin: bool, shared: &Shared) -> io::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).cycle();
        let (inboxes, receivers) = Inboxes::new(count);
        let inboxes = Arc::new(inboxes);
        let mut workers = Self { commands: Vec::new(), threads: Vec::new(), next_acceptor: 0 };
        let (report, reports) = std::sync::mpsc::channel();
        for (index, inbox) in receivers.into_iter().enumerate() {
            let (sender, commands) = mpsc::unbounded_channel();
            let cpu = cpus.next().filter(|_| pin);
            let thread =
                Thread { index, cpu, shared: shared.clone(), inboxes: Arc::clone(&inboxes), inbox, commands };
            let report = report.clone();
            let builder = std::thread::Builder::new().name(format!("worker-{index}"));
            workers.threads.push(builder.spawn(move || thread.run(&report))?);
            workers.commands.push(sender);
        }
        drop(report);
        reports.iter().take(count).collect::<io::Result<()>>()?;
        Ok(workers)
    }

    pub(super) fn accept(&mut self, sockets: Vec<Duplicate>, front: &Arc<Front>, stop: &watch::Sender<()>) {
        for socket in sockets {
            let command = Command::Accept { socket, front: Arc::clone(front), stop: stop.subscribe() };
            let _ = self.commands[self.next_acceptor].send(command);
            self.next_acceptor = (self.next_acceptor + 1) % self.commands.len();
        }
    }

    pub(super) fn announce_drain(&self) {
        for worker in &self.commands {
            let _ = worker.send(Command::AnnounceDrain);
        }
    }

    pub(super) fn drain(&self) {
        for worker in &self.commands {
            let _ = worker.send(Command::Drain);
        }
    }

    /// Drops every connection that is left.
    pub(super) fn stop(&mut self) {
        self.commands.clear();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

struct Thread {
    index: usize,
    cpu: Option<usize>,
    shared: Shared,
    inboxes: Arc<Inboxes>,
    inbox: Inbox,
    commands: mpsc::UnboundedReceiver<Command>,
}

impl Thread {
    fn run(self, report: &std::sync::mpsc::Sender<io::Result<()>>) {
        // Before the dispatcher exists, so that it takes QAT instances on this CPU's NUMA node.
        let pinned = self.cpu.map_or(Ok(()), pin_to);
        match pinned
            .and_then(|()| Builder::new_current_thread().enable_all().build_local(LocalOptions::default()))
        {
            Ok(runtime) => {
                runtime.block_on(self.serve(|| drop(report.send(Ok(())))));
                // Without waiting for a DNS look-up that may be under way.
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        }
    }

    async fn serve(mut self, started: impl FnOnce()) {
        let Shared { engine, admission, ticket_keys } = self.shared;
        let dispatcher = engine.dispatcher();
        let drain = Rc::new(Drain::default());
        let http = http::Worker::new(dispatcher.clone(), Rc::clone(&drain));
        let worker =
            listener::Worker::new(self.index, tls::Worker::new(dispatcher, ticket_keys), http, admission);
        tokio::task::spawn_local(listener::receive(self.inbox, Rc::clone(&worker)));
        tokio::task::spawn_local(heap::keep_freed_blocks());
        tokio::task::spawn_local(near::keep());
        started();
        while let Some(command) = self.commands.recv().await {
            match command {
                Command::AnnounceDrain => drain.announce(),
                Command::Drain => drain.start(),
                Command::Accept { socket, front, stop } => match socket.register() {
                    Ok(listening) => {
                        let inboxes = Arc::clone(&self.inboxes);
                        tokio::task::spawn_local(listener::accept(
                            listening,
                            front,
                            Rc::clone(&worker),
                            inboxes,
                            stop,
                        ));
                    }
                    Err(error) => tracing::error!(%error, "cannot accept on a new listener"),
                },
            }
        }
    }
}

fn pin_to(cpu: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}
