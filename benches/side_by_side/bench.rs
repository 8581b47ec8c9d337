//! What every row shares: the two cores, the authority, and the taking of turns.

use std::path::PathBuf;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use test_support::Authority;

use crate::Options;
use crate::server::{Contender, Server};

/// A first turn, not counted, fills caches and pools.
const WARM_UP: Duration = Duration::from_millis(100);

pub(crate) struct Bench<'a> {
    pub(crate) options: &'a Options,
    /// Rows without peers measure the first alone.
    pub(crate) binaries: Vec<PathBuf>,
    pub(crate) authority: Authority,
    pub(crate) client_core: usize,
    server_core: usize,
}

impl<'a> Bench<'a> {
    /// Pins the calling thread, which runs the clients and the upstream.
    pub(crate) fn new(options: &'a Options, binaries: Vec<PathBuf>) -> Self {
        let allowed = sched_getaffinity(None).expect("the allowed CPUs");
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
        assert!(cores.len() >= 2, "the side-by-side run needs two CPUs");
        // Neighbours in the numbering, or the two halves' same places, may be threads of one core.
        let (client_core, server_core) = (cores[0], cores[cores.len() - 1]);
        pin(client_core);
        Self { options, binaries, authority: Authority::root(), client_core, server_core }
    }

    /// Processes that `start` spawns inherit the server's core.
    pub(crate) fn on_server_core<T>(&self, start: impl FnOnce() -> T) -> T {
        struct Return(usize);
        impl Drop for Return {
            fn drop(&mut self) {
                pin(self.0);
            }
        }
        let _even_on_a_panic = Return(self.client_core);
        pin(self.server_core);
        start()
    }

    pub(crate) fn includes(&self, contender: Contender) -> bool {
        self.options.contenders.contains(&contender)
    }

    pub(crate) fn shrunk(&self, count: usize) -> usize {
        count / usize::from(self.options.shrink)
    }

    pub(crate) fn turn(&self) -> Duration {
        Duration::from_secs_f64(self.options.seconds)
    }

    /// For each server, what `turn` yielded in each round. A different server opens each round.
    pub(crate) async fn take_turns<T>(
        &self,
        servers: &[Server],
        mut turn: impl AsyncFnMut(usize, Duration) -> T,
    ) -> Vec<Vec<T>> {
        let mut samples = Vec::new();
        for index in 0..servers.len() {
            turn(index, WARM_UP.min(self.turn())).await;
            samples.push(Vec::new());
        }
        for round in 0..self.options.rounds as usize {
            for index in (0..servers.len()).map(|place| (place + round) % servers.len()) {
                samples[index].push(turn(index, self.turn()).await);
            }
        }
        samples
    }
}

pub(crate) fn median(values: Vec<f64>) -> f64 {
    quantile(values, 0.5)
}

pub(crate) fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction).round() as usize]
}

fn pin(core: usize) {
    let mut set = CpuSet::new();
    set.set(core);
    sched_setaffinity(None, &set).expect("pinning to an allowed CPU");
}
