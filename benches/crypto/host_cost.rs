//! The worker thread's CPU time for one submission and its completion: queueing, copying, qatlib, polling,
//! system calls and waking the caller. The device's threads, when it is the model, are not counted.
//!
//! `rsa_sign-2048` also includes the padding and the public-key check. `ecdh_derive-x25519` has neither, so it
//! is the cost of offloading alone. With one in flight, each operation also pays for a sleep and a wake-up.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use rustix::time::{ClockId, clock_gettime};

use crate::Subject;
use crate::workload::Workload;

const MEASURED: [(&str, Option<usize>); 3] =
    [("ecdh_derive-x25519", None), ("rsa_sign-2048", None), ("aead_seal-aes128gcm", Some(16384))];

pub(crate) fn run(criterion: &mut Criterion, subject: &Subject, workloads: &[Workload]) {
    let mut group = criterion.benchmark_group(format!("host_cpu-{}", subject.label));
    group.sampling_mode(SamplingMode::Flat);
    let is_measured = |workload: &&Workload| MEASURED.contains(&(&workload.name, workload.bytes));
    for workload in workloads.iter().filter(is_measured).filter(|workload| subject.serves(workload)) {
        for in_flight in [1, 60] {
            group.bench_function(
                BenchmarkId::new(&workload.name, format!("{in_flight}-in-flight")),
                |bencher| {
                    bencher.iter_custom(|operations| {
                        let (rounds, start) = (operations.div_ceil(in_flight), thread_cpu_time());
                        subject.run(workload, rounds, in_flight);
                        (thread_cpu_time() - start).mul_f64(operations as f64 / (rounds * in_flight) as f64)
                    });
                },
            );
        }
    }
}

pub(crate) fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("CPU time is not negative")
}
