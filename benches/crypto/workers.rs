//! What an operation costs its worker when 1, 8 or 64 workers share the virtual functions, each with one in flight.

use std::sync::Barrier;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};

use crate::Subject;
use crate::host_cost::thread_cpu_time;
use crate::workload::Workload;

/// It has no padding and no check, so its cost is that of offloading alone.
const MEASURED: &str = "ecdh_derive-x25519";
/// Enough that a worker's start does not count.
const LEAST_ROUNDS: u64 = 50;

pub(crate) fn run(criterion: &mut Criterion, subject: &Subject, workloads: &[Workload]) {
    let mut group = criterion.benchmark_group(format!("workers-{}", subject.label));
    group.sampling_mode(SamplingMode::Flat);
    let Some(workload) = workloads.iter().find(|it| it.name == MEASURED && subject.serves(it)) else {
        return;
    };
    for workers in [1, 8, 64] {
        group.bench_function(BenchmarkId::new(MEASURED, workers), |bencher| {
            bencher.iter_custom(|operations| {
                let rounds = operations.div_ceil(workers).max(LEAST_ROUNDS);
                cpu_time(subject, workers, rounds).mul_f64(operations as f64 / (rounds * workers) as f64)
            });
        });
    }
    assert_eq!(subject.engine.stats().operations(qat_crypto::Backend::Software, workload.operation), 0);
}

fn cpu_time(subject: &Subject, workers: u64, rounds: u64) -> Duration {
    let (engine, ready) = (&subject.engine, Barrier::new(workers as usize));
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        runtime.block_on(async {
            let crypto = engine.dispatcher();
            let ours = crypto.generate_ephemeral(qat_crypto::Group::X25519).await.expect("a key");
            let agree = async || crypto.agree(&ours, ours.public_key()).await.expect("a secret");
            // The first result is compared with software.
            agree().await;
            ready.wait();
            let start = thread_cpu_time();
            for _ in 0..rounds {
                agree().await;
            }
            thread_cpu_time() - start
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a worker")).sum()
    })
}
