//! Every fault of the model, in seeded combinations. `QAT_FAULT_SEEDS=100..400` tries others.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use qat_crypto::{Backend, BackendChoice, Engine, Operation};
use qat_model_run::in_subprocess;

use crate::against_openssl::{self, RsaPair, block_on, done_by};
use crate::{all_offloaded, eventually};

/// Long enough for the fatal error, and for the reset that follows it.
const BUSY_TIME: Duration = Duration::from_millis(600);

struct Case {
    model: String,
    workers: usize,
    backend: BackendChoice,
    deadline: Duration,
}

/// qatlib answers a failed instance's requests itself, and crashes unless they are consecutive.
#[test]
fn a_fatal_error_among_gaps_in_the_requests_is_survived() {
    for faults in ["vfs=1,drop_every=7", "vfs=1,late_every=7,late_ms=300", "services=dc,drop_every=7"] {
        let model = format!("{faults},reset_after=60");
        survive(Case {
            model,
            workers: 2,
            backend: BackendChoice::Qat,
            deadline: Duration::from_millis(100),
        });
    }
}

#[test]
fn any_mix_of_faults_loses_nothing_and_offload_resumes() {
    for seed in seeds() {
        survive(draw(&mut Rng::with_seed(seed)));
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("QAT_FAULT_SEEDS") else { return 0..12 };
    let (first, end) = range.split_once("..").expect("QAT_FAULT_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn draw(rng: &mut Rng) -> Case {
    let vfs = rng.usize(1..=5);
    let services = ["sym+asym", "sym+asym/dc", "asym/sym/dc", "dc/sym+asym"][rng.usize(..4)];
    let kinds = services.split('/').count();
    let mut model = format!("services={services},vfs={vfs},healthy_first={vfs}");
    // A device's VFs all have the same services, and one of them must be left to resume on.
    let (devices, has_spare) = (kinds * rng.usize(1..=2), vfs > kinds * 2);
    let faults = [
        (1, format!("devices={devices},nodes=2")),
        (2, format!("latency_us={}", rng.u32(100..3000))),
        (1, format!("rate={}", rng.u32(500..3000))),
        (2, "reorder=1".into()),
        (2, format!("drop_every={}", rng.u32(4..40))),
        (2, format!("late_every={},late_ms={}", rng.u32(4..40), rng.u32(30..400))),
        (2, format!("corrupt_rsa_every={}", rng.u32(2..20))),
        (2, format!("overflow_every={}", rng.u32(2..20))),
        (3, format!("reset_after={}", rng.u32(20..200))),
        (1, format!("reset_every={}", rng.u32(150..500))),
        (1, "silent_reset=1".into()),
        (1, "no_reset=1".into()),
        (2, format!("down_ms={}", rng.u32(100..1500))),
        (1, format!("after_reset={},mended_ms=500", ["unbound", "unreadable"][rng.usize(..2)])),
        (
            if has_spare { 3 } else { 0 },
            format!("hang_vf={},hang_after={}", rng.usize(..vfs), rng.u32(..100)),
        ),
        (1, format!("pin_limit_mib={}", 26 * vfs + 4)),
        (1, format!("absent_ms={}", rng.u32(100..600))),
        (1, format!("broken_ms={}", rng.u32(100..600))),
    ];
    for (chances_in_4, fault) in faults {
        if rng.u32(..4) < chances_in_4 {
            model = format!("{model},{fault}");
        }
    }
    let backend = if rng.u32(..4) == 0 { BackendChoice::Auto } else { BackendChoice::Qat };
    Case { model, workers: rng.usize(1..=4), backend, deadline: Duration::from_millis(rng.u64(100..400)) }
}

/// Every result is compared with OpenSSL's, and the model aborts on memory that was freed too early.
fn survive(case: Case) {
    in_subprocess(&case.model, || {
        let mut settings = all_offloaded();
        (settings.backend, settings.deadline) = (case.backend, case.deadline);
        settings.keep_ciphers_on_vaes = false;
        let key = RsaPair::generate(2048);
        let mut engine = None;
        block_on(eventually("a start", async || {
            engine = Engine::start(settings.clone()).ok().filter(|it| it.status(Backend::Qat).is_ok());
            engine.is_some()
        }));
        let engine = engine.unwrap();
        let round = async |crypto: &_| {
            let records = join_all((0..2).map(|_| against_openssl::aead(crypto, &[100, 16384])));
            tokio::join!(key.sign(crypto, 8), records, against_openssl::deflate(crypto));
        };
        let work = async || {
            let (crypto, start) = (engine.dispatcher(), Instant::now());
            while start.elapsed() < BUSY_TIME {
                round(&crypto).await;
            }
        };
        std::thread::scope(|scope| (0..case.workers).for_each(|_| _ = scope.spawn(|| block_on(work()))));
        assert!(done_by(&engine, Backend::Qat) > 0, "the faults met no work");

        let instances = engine.instances();
        let is_offered = |operation: &Operation| instances.iter().any(|it| it.operations.contains(operation));
        let offered: Vec<_> = [Operation::RsaSign, Operation::AeadSeal, Operation::Deflate]
            .into_iter()
            .filter(is_offered)
            .collect();
        let before = engine.stats();
        block_on(async {
            let crypto = engine.dispatcher();
            let has_resumed = |operation: &Operation| {
                engine.stats().operations(Backend::Qat, *operation)
                    > before.operations(Backend::Qat, *operation)
            };
            let step = async || {
                round(&crypto).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
                // Shown only if the test fails.
                println!("{:?} {:?}", against_openssl::fallbacks(&engine), engine.devices());
                offered.iter().all(has_resumed)
            };
            eventually("every service resumes", step).await;
        });
    });
}
