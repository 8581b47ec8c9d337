//! A device that is full, slow, wrong, reset or absent. No operation may fail.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use qat_crypto::{
    Backend, BackendChoice, DeviceState, Engine, Error, Fallback, Group, Hash, RsaPadding, Settings,
};
use qat_model_run::{in_subprocess, stat};

use crate::against_openssl::{self, RsaPair, done_by, fallbacks};
use crate::{PATIENCE, all_offloaded, eventually, on_model};

fn impatient() -> Settings {
    let mut settings = all_offloaded();
    settings.deadline = Duration::from_millis(50);
    settings
}

#[test]
fn a_full_ring_sends_the_rest_to_the_cpu() {
    let stderr = on_model("vfs=1,latency_us=1000000,stats=1", all_offloaded(), async |engine, crypto| {
        let count = RsaPair::generate(2048).sign(crypto, 150).await;
        let on_device = done_by(engine, Backend::Qat);
        assert!(on_device > 120, "both of the function's rings are used: {on_device}");
        assert_eq!(fallbacks(engine), [(Fallback::RingFull, count - on_device)]);
    });
    assert!(stat(&stderr, "peak") <= 126);
}

#[test]
fn a_wrong_rsa_result_never_leaves() {
    on_model("corrupt_rsa_every=3,healthy_first=1", all_offloaded(), async |engine, crypto| {
        RsaPair::generate(2048).sign(crypto, 30).await;
        assert_eq!(
            (done_by(engine, Backend::Qat), fallbacks(engine)),
            (20, vec![(Fallback::WrongResult, 10)])
        );
    });
}

#[test]
fn a_device_that_is_always_wrong_fails_its_test() {
    in_subprocess("corrupt_rsa_every=1", || {
        let error = Engine::start(all_offloaded()).unwrap_err();
        assert!(
            matches!(&error, Error::Unavailable { reason, .. } if reason.contains("known-answer")),
            "{error}"
        );

        let engine = Engine::start(Settings::default()).unwrap();
        assert!(engine.status(Backend::Qat).unwrap_err().contains("wrong_result"));
        assert_eq!(engine.stats().device, DeviceState::Absent);
    });
}

#[test]
fn lost_and_late_answers_are_redone_with_the_same_inputs() {
    for model in ["drop_every=9", "late_every=9,late_ms=150"] {
        on_model(model, impatient(), async |engine, crypto| {
            RsaPair::generate(2048).sign(crypto, 20).await;
            against_openssl::ecdsa(crypto).await;
            against_openssl::aead(crypto, &[3000, 16384]).await;
            against_openssl::deflate(crypto).await;
            assert!(engine.stats().fallbacks(Fallback::Timeout) >= 3 && done_by(engine, Backend::Qat) > 0);
            assert_eq!(engine.stats().in_flight, 0);
        });
    }
}

#[test]
fn rings_that_fill_with_lost_requests_are_renewed() {
    // Time for the model to answer twenty signatures on a busy machine.
    let mut settings = all_offloaded();
    settings.deadline = Duration::from_millis(400);
    on_model("vfs=1,drop_every=2,healthy_first=1", settings, async |engine, crypto| {
        let key = RsaPair::generate(2048);
        // The rings have 126 places in all.
        let step = async || key.sign(crypto, 40).await > 0 && done_by(engine, Backend::Qat) > 200;
        eventually("more answers than one set of rings could give", step).await;
    });
}

#[test]
fn a_silent_device_stops_costing_a_deadline_each_time() {
    on_model("drop_every=1,healthy_first=1", impatient(), async |engine, crypto| {
        against_openssl::ecdsa(crypto).await;
        let stats = engine.stats();
        assert!(
            stats.fallbacks(Fallback::DeviceDown) > stats.fallbacks(Fallback::Timeout),
            "{:?}",
            fallbacks(engine)
        );
    });
}

#[test]
fn a_reset_loses_nothing_and_offload_resumes() {
    for kind in ["", ",silent_reset=1", ",down_ms=1500", ",down_ms=1500,vfs=1"] {
        let model = format!("reset_after=25,latency_us=2000{kind}");
        // With this deadline, only noticing the reset can finish what was in flight.
        on_model(&model, all_offloaded(), async |engine, crypto| {
            let key = RsaPair::generate(2048);
            let records = join_all((0..4).map(|_| against_openssl::aead(crypto, &[4096, 16384])));
            tokio::join!(key.sign(crypto, 15), records, against_openssl::deflate(crypto));
            let reasons = fallbacks(engine);
            let is_the_reset = |reason| matches!(reason, Fallback::DeviceDown | Fallback::DeviceError);
            assert!(!reasons.is_empty() && reasons.iter().all(|count| is_the_reset(count.0)), "{reasons:?}");

            // The second virtual function, where there is one, compresses. Either may have been the one that failed.
            let everything = async || {
                let before = done_by(engine, Backend::Qat);
                let mut count = key.sign(crypto, 1).await + against_openssl::aead(crypto, &[4096]).await;
                if !kind.contains("vfs=1") {
                    count += against_openssl::deflate(crypto).await;
                }
                done_by(engine, Backend::Qat) == before + count
            };
            eventually("offload resumes", everything).await;
            assert_eq!(engine.stats().device, DeviceState::Up);
        });
    }
}

#[test]
fn a_deflate_overflow_is_redone() {
    on_model("overflow_every=3", all_offloaded(), async |engine, crypto| {
        let count = against_openssl::deflate(crypto).await;
        let redone = engine.stats().fallbacks(Fallback::DeviceError);
        assert!(redone >= 2 && done_by(engine, Backend::Qat) == count - redone, "{:?}", fallbacks(engine));
    });
}

#[test]
fn memory_that_cannot_be_pinned_sends_work_to_the_cpu() {
    on_model("services=dc,pin_limit_mib=16,latency_us=200000", all_offloaded(), async |engine, crypto| {
        let count: u64 = join_all((0..20).map(|_| against_openssl::deflate(crypto))).await.iter().sum();
        let on_device = done_by(engine, Backend::Qat);
        assert!(on_device > 0);
        assert_eq!(fallbacks(engine), [(Fallback::NoMemory, count - on_device)]);
    });
}

#[test]
fn qat_refuses_to_start_and_auto_goes_on_without_a_usable_device() {
    for (model, cause) in [("vfs=0", "no device"), ("pin_limit_mib=4", "memlock")] {
        in_subprocess(model, || {
            let error = Engine::start(all_offloaded()).unwrap_err().to_string();
            assert!(
                error.starts_with("the qat backend is not available") && error.contains(cause),
                "{error}"
            );

            let mut settings = all_offloaded();
            settings.backend = BackendChoice::Auto;
            let engine = Engine::start(settings).unwrap();
            against_openssl::block_on(async { against_openssl::ecdsa(&engine.dispatcher()).await });
            assert_eq!((engine.instances().len(), fallbacks(&engine)), (0, vec![]));
        });
    }
}

#[test]
fn dropped_futures_keys_and_runtimes_free_nothing_that_the_device_holds() {
    in_subprocess("vfs=1,latency_us=200000", || {
        let (engine, other_key) = (Engine::start(all_offloaded()).unwrap(), RsaPair::generate(2048));
        let doomed_key = RsaPair::generate(2048);
        against_openssl::block_on(async {
            let crypto = engine.dispatcher();
            let sign = |_| crypto.rsa_sign(&doomed_key.ours, RsaPadding::Pss, Hash::Sha256, &[1; 32]);
            let _started: Vec<_> = (0..20).map(sign).collect();
            eventually("in flight", async || {
                engine.stats().in_flight == 20 || done_by(&engine, Backend::Qat) > 0
            })
            .await;
        });
        drop(doomed_key);
        // Were the memory reused, the first answers would land in these requests.
        let before = done_by(&engine, Backend::Qat);
        against_openssl::block_on(async { other_key.sign(&engine.dispatcher(), 40).await });
        assert_eq!((done_by(&engine, Backend::Qat) - before, fallbacks(&engine)), (40, vec![]));
        assert_eq!(engine.stats().in_flight, 0);
    });
}

#[test]
fn shutdown_waits_for_no_answer_and_the_cpu_takes_over() {
    on_model("drop_every=1,healthy_first=1", all_offloaded(), async |engine, crypto| {
        let (key, start) = (RsaPair::generate(2048), Instant::now());
        let shut_down = async {
            eventually("in flight", async || engine.stats().in_flight == 5).await;
            engine.shutdown();
        };
        tokio::join!(key.sign(crypto, 5), shut_down);
        key.sign(crypto, 1).await;
        assert!(start.elapsed() < PATIENCE, "the work waited for its deadline");
        assert_eq!(fallbacks(engine), [(Fallback::DeviceDown, 6)]);
    });
}

#[test]
fn what_a_stopped_runtime_leaves_in_the_rings_is_cleared_by_the_next() {
    // Enough pinned memory for only a few pools beside qatlib's own.
    in_subprocess("vfs=1,latency_us=20000,pin_limit_mib=28", || {
        let engine = Engine::start(all_offloaded()).unwrap();
        for _ in 0..16 {
            against_openssl::block_on(async {
                let (crypto, before) = (engine.dispatcher(), done_by(&engine, Backend::Qat));
                let start = || crypto.generate_ephemeral(Group::X25519);
                let is_offloaded = async || start().await.is_ok() && done_by(&engine, Backend::Qat) > before;
                eventually("offload resumes", is_offloaded).await;

                let _filling_both_rings: Vec<_> = (0..126).map(|_| start()).collect();
                tokio::task::yield_now().await;
            });
        }
    });
}
