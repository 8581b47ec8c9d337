//! The threads that drive a device for the threads of another program.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use futures_channel::oneshot;

use super::signals;
use crate::qat::lock;
use crate::{Dispatcher, Engine};

/// The thread ends when this is emptied or dropped.
type Leash = Mutex<Option<oneshot::Sender<Infallible>>>;

/// A worker's own thread. It inherits the worker's CPUs, and so prefers the devices of the same NUMA node.
pub(super) struct Poller {
    pub(super) dispatcher: Dispatcher,
    _leash: Arc<Leash>,
}

#[derive(Default)]
pub(super) struct Pollers(Mutex<Threads>);

#[derive(Default)]
struct Threads {
    running: Vec<(Weak<Leash>, JoinHandle<()>)>,
    is_stopped: bool,
}

impl Pollers {
    pub(super) fn start(&self, engine: &Engine) -> Option<Poller> {
        let mut threads = lock(&self.0);
        if threads.is_stopped {
            return None;
        }
        threads.running.retain(|(_, thread)| !thread.is_finished());
        let (leash, let_go) = oneshot::channel();
        let (dispatcher, thread) = signals::blocked(|| spawn(engine.clone(), let_go))
            .inspect_err(|error| tracing::warn!(%error, "this thread cannot use the QAT device"))
            .ok()?;
        let leash = Arc::new(Mutex::new(Some(leash)));
        threads.running.push((Arc::downgrade(&leash), thread));
        Some(Poller { dispatcher, _leash: leash })
    }

    /// Waits for the threads, which takes one batch at most: the program may be about to clean OpenSSL up.
    pub(super) fn stop(&self) {
        let threads = mem::replace(&mut *lock(&self.0), Threads { running: Vec::new(), is_stopped: true });
        threads
            .running
            .iter()
            .filter_map(|(leash, _)| leash.upgrade())
            .for_each(|leash| *lock(&leash) = None);
        threads.running.into_iter().for_each(|(_, thread)| _ = thread.join());
    }
}

fn spawn(engine: Engine, let_go: oneshot::Receiver<Infallible>) -> io::Result<(Dispatcher, JoinHandle<()>)> {
    let (started, has_started) = mpsc::channel();
    let run = move || match tokio::runtime::Builder::new_current_thread().enable_io().build() {
        Ok(runtime) => runtime.block_on(async {
            let _ = started.send(Ok(engine.dispatcher()));
            let _ = let_go.await;
        }),
        Err(error) => _ = started.send(Err(error)),
    };
    let thread = thread::Builder::new().name("qat-poller".into()).spawn(run)?;
    Ok((has_started.recv().map_err(io::Error::other)??, thread))
}
