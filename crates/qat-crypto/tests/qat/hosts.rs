//! Hosts with several devices, on two nodes, that hang, vanish and come late.

use std::collections::BTreeSet;
use std::time::Duration;

use qat_crypto::{Backend, BackendChoice, DeviceState, Dispatcher, Engine, Fallback, Group, Settings};
use qat_model_run::{Libqat, in_subprocess, stat};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::against_openssl::{self, RsaPair, block_on, done_by, fallbacks};
use crate::{all_offloaded, eventually, on_model};

fn hasty() -> Settings {
    let mut settings = all_offloaded();
    settings.deadline = Duration::from_millis(100);
    settings
}

fn up(engine: &Engine) -> Vec<bool> {
    engine.devices().iter().map(|device| device.is_up).collect()
}

/// One signature from each of the workers. Returns whether the device made them all.
async fn all_offload(engine: &Engine, workers: &[Dispatcher], key: &RsaPair) -> bool {
    let before = done_by(engine, Backend::Qat);
    for crypto in workers {
        key.sign(crypto, 1).await;
    }
    done_by(engine, Backend::Qat) == before + workers.len() as u64
}

/// The VFIO files that this process holds.
fn held_files() -> usize {
    let files =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|it| std::fs::read_link(it.ok()?.path()).ok());
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    files.filter(|file| file.to_string_lossy().contains("vfio")).count()
        + maps.matches("[vfio-device]").count()
}

#[test]
fn a_hung_function_is_set_aside_and_the_rest_do_all_the_work() {
    for (hung, after) in [(0, 0), (3, 0), (0, 12), (2, 12)] {
        on_model(&format!("vfs=4,hang_vf={hung},hang_after={after}"), hasty(), async |engine, _| {
            let (key, workers) = (RsaPair::generate(2048), [(); 4].map(|()| engine.dispatcher()));
            let expected: Vec<_> = (0..4).map(|vf| vf != hung).collect();
            let step = async || all_offload(engine, &workers, &key).await && up(engine) == expected;
            eventually("the others take over", step).await;
            let timeouts = engine.devices()[hung].timeouts;
            for _ in 0..10 {
                all_offload(engine, &workers, &key).await;
            }
            assert_eq!(engine.devices()[hung].timeouts, timeouts, "it was given work");
            assert_eq!((timeouts > 0, engine.stats().device), (after > 0, DeviceState::Up));
        });
    }
}

#[test]
fn a_function_that_recovers_gets_its_workers_back() {
    on_model("vfs=2,hang_vf=1,hang_after=6,hang_ms=1000", hasty(), async |engine, _| {
        let (key, workers) = (RsaPair::generate(2048), [(); 2].map(|()| engine.dispatcher()));
        let step = async || all_offload(engine, &workers, &key).await && up(engine) == [true, false];
        eventually("it is set aside", step).await;
        let before = engine.devices()[1].answers;
        let step =
            async || all_offload(engine, &workers, &key).await && engine.devices()[1].answers > before + 10;
        eventually("it works again", step).await;
    });
}

#[test]
fn a_function_that_is_always_wrong_is_set_aside() {
    on_model(
        "vfs=2,faulty_vf=0,healthy_first=2,corrupt_rsa_every=1",
        all_offloaded(),
        async |engine, crypto| {
            let key = RsaPair::generate(2048);
            for _ in 0..30 {
                key.sign(crypto, 1).await;
            }
            assert_eq!(
                (fallbacks(engine), up(engine)),
                (vec![(Fallback::WrongResult, 8)], vec![false, true])
            );
        },
    );
}

#[test]
fn peers_with_bad_points_cannot_have_a_function_set_aside() {
    on_model("vfs=1", all_offloaded(), async |engine, crypto| {
        for _ in 0..20 {
            let ours = Dispatcher::software().generate_ephemeral(Group::X25519).await.unwrap();
            assert!(crypto.agree(&ours, &[0; 32]).await.is_err());
        }
        let device = &engine.devices()[0];
        assert_eq!((device.is_up, device.answers, device.wrong_results), (true, 21, 0));
    });
}

#[test]
fn the_rest_work_while_a_reset_function_is_unusable_and_it_is_taken_back() {
    for fate in
        ["down_ms=3000", "after_reset=unbound,mended_ms=3000", "after_reset=unreadable,mended_ms=3000"]
    {
        on_model(&format!("devices=2,reset_after=8,{fate}"), hasty(), async |engine, crypto| {
            let (key, workers) = (RsaPair::generate(2048), [crypto.clone()]);
            let files = held_files();
            let step = async || all_offload(engine, &workers, &key).await && up(engine) == [false, true];
            eventually("the survivor takes over", step).await;
            let step = async || all_offload(engine, &workers, &key).await && up(engine) == [true, true];
            eventually("both work", step).await;
            assert_eq!(held_files(), files);
        });
    }
}

/// qatlib 24.02 would close the descriptor of the device's second function twice.
#[test]
fn a_reset_of_two_functions_of_one_device_closes_nobody_elses_descriptor() {
    on_model("devices=1,vfs=2,reset_after=8", hasty(), async |engine, crypto| {
        let (key, workers, mut files) = (RsaPair::generate(2048), [crypto.clone()], Vec::new());
        let step = async || {
            files.push(std::fs::File::open("/dev/null").unwrap());
            all_offload(engine, &workers, &key).await && !fallbacks(engine).is_empty()
        };
        eventually("offload resumes", step).await;
        let name =
            |file| std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)));
        let numbers: BTreeSet<_> = files.iter().map(std::os::fd::AsRawFd::as_raw_fd).collect();
        assert!(
            numbers.len() == files.len() && files.iter().all(|file| name(file).unwrap().ends_with("null"))
        );
    });
}

#[test]
fn repeated_resets_leak_neither_descriptors_nor_pinned_memory() {
    let stderr =
        on_model("vfs=1,reset_every=10,down_ms=1200,stats=1", all_offloaded(), async |engine, crypto| {
            let (key, workers, files) = (RsaPair::generate(2048), [crypto.clone()], held_files());
            let step =
                async || all_offload(engine, &workers, &key).await && done_by(engine, Backend::Qat) > 26;
            eventually("three resets", step).await;
            assert_eq!(held_files(), files);
            assert!(kept_from_children_mib() <= 24, "{} MiB", kept_from_children_mib());
        });
    assert!(stat(&stderr, "pinned_mib") <= 24, "{stderr}");
}

#[test]
fn auto_takes_up_a_device_that_comes_late_or_at_first_fails_half_way() {
    for model in ["vfs=1,absent_ms=1500", "vfs=3,broken_ms=1500"] {
        let mut settings = all_offloaded();
        settings.backend = BackendChoice::Auto;
        on_model(model, settings, async |engine, crypto| {
            let (key, workers) = (RsaPair::generate(2048), [crypto.clone()]);
            eventually("offload begins", async || all_offload(engine, &workers, &key).await).await;
            assert!(engine.status(Backend::Qat).is_ok() && engine.expects_device());
            // A function that the failed start had kept would be busy for good.
            assert_eq!(up(engine).len(), if model.contains("vfs=3") { 3 } else { 1 });
        });
    }
}

#[test]
fn workers_spread_over_every_instance() {
    let stderr = on_model("vfs=4,stats=1", all_offloaded(), async |engine, _| {
        let workers = [(); 16].map(|()| engine.dispatcher());
        assert!(all_offload(engine, &workers, &RsaPair::generate(2048)).await);
    });
    // The even banks do public keys, and each function's first has had the start-up test.
    for vf in 0..4 {
        assert_eq!([0, 2].map(|bank| stat(&stderr, &format!("vf{vf}.{bank}"))), [3, 2], "{stderr}");
    }
}

#[test]
fn a_worker_keeps_to_its_node_even_when_it_moves() {
    // The model deals CPUs out to its nodes in turn. qatlib 24.02 cannot tell these devices' domains apart.
    let domains = u8::from(Libqat::chosen() == Libqat::V26_08);
    on_model(&format!("devices=4,nodes=2,domains={domains}"), all_offloaded(), async |engine, crypto| {
        let allowed = sched_getaffinity(None).unwrap();
        let answers_on = |node| {
            engine.devices().iter().filter(|it| it.numa_node == node).map(|it| it.answers).sum::<u64>()
        };
        let names: Vec<_> = engine.devices().into_iter().map(|it| (it.device, it.numa_node)).collect();
        let last = if domains == 1 { "0003:60:00.1" } else { "0000:63:00.1" };
        assert_eq!((names.len(), &names[0], &names[3]), (4, &("0000:60:00.1".into(), 0), &(last.into(), 1)));
        for node in [1, 0] {
            let cpu = (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu) && cpu % 2 == node as usize);
            let mut set = CpuSet::new();
            set.set(cpu.expect("this test needs an even and an odd CPU"));
            sched_setaffinity(None, &set).unwrap();
            let keys = async |count| {
                let started = (0..count).map(|_| crypto.generate_ephemeral(Group::X25519));
                futures_util::future::try_join_all(started).await.unwrap()
            };
            for _ in 0..6 {
                keys(50).await;
            }
            let before = [node, 1 - node].map(answers_on);
            keys(50).await;
            assert_eq!([node, 1 - node].map(answers_on), [before[0] + 50, before[1]]);
        }
    });
}

#[test]
fn pinned_memory_does_not_grow_with_the_workers() {
    let stderr = on_model("stats=1", all_offloaded(), async |engine, _| {
        let workers: Vec<_> = (0..200).map(|_| engine.dispatcher()).collect();
        for crypto in &workers {
            crypto.generate_ephemeral(Group::X25519).await.unwrap();
            against_openssl::aead(crypto, &[16384]).await;
            crypto.deflate(vec![7; 65536], true).await.unwrap();
        }
        assert_eq!((engine.pinned_bytes(), fallbacks(engine)), (4 << 20, vec![]));
    });
    assert!(stat(&stderr, "pinned_mib") < 48, "{stderr}");
}

#[test]
fn an_answer_wakes_no_worker_but_its_own() {
    in_subprocess("vfs=1,latency_us=300", || {
        let (engine, turn) = (Engine::start(all_offloaded()).unwrap(), std::sync::Barrier::new(2));
        let (done, is_done) = tokio::sync::oneshot::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                block_on(async {
                    let crypto = engine.dispatcher();
                    crypto.generate_ephemeral(Group::X25519).await.unwrap();
                    turn.wait();
                    let before = wakeups();
                    is_done.await.unwrap();
                    assert!(wakeups() - before < 10, "{} wake-ups", wakeups() - before);
                });
            });
            turn.wait();
            block_on(async {
                let crypto = engine.dispatcher();
                for _ in 0..200 {
                    crypto.generate_ephemeral(Group::X25519).await.unwrap();
                }
            });
            done.send(()).unwrap();
        });
        assert_eq!(done_by(&engine, Backend::Qat), 201);
    });
}

/// The memory that libusdm has mapped, pinned or not.
fn kept_from_children_mib() -> u64 {
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let kept = smaps.split("\nSize:").skip(1).filter(|mapping| mapping.contains(" dc "));
    kept.map(|mapping| mapping.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum::<u64>() >> 10
}

/// How often this thread has gone to sleep.
fn wakeups() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}
