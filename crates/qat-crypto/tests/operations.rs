//! The operations on the CPU, and how the scheduler batches them.

mod against_openssl;

use std::sync::LazyLock;

use against_openssl::{RECORD_SIZES, RsaPair, block_on, bytes, done_by, fallbacks};
use futures_util::FutureExt;
use futures_util::future::join_all;
use openssl::ec::{self, EcGroup};
use openssl::nid::Nid;
use openssl::pkey::PKey;
use qat_crypto::{
    Aead, AeadKey, Backend, BackendChoice, Dispatcher, EcKey, Engine, Error, Fallback, Group, Hash,
    Operation, Pending, RsaKey, RsaPadding, Settings,
};

static KEY: LazyLock<RsaPair> = LazyLock::new(|| RsaPair::generate(2048));

fn engine(backend: BackendChoice) -> Engine {
    let mut settings = Settings::default();
    settings.backend = backend;
    settings.offload.clear();
    Engine::start(settings).unwrap()
}

fn start_signing(crypto: &Dispatcher) -> Pending<Vec<u8>> {
    crypto.rsa_sign(&KEY.ours, RsaPadding::Pkcs1, Hash::Sha256, &[1; 32])
}

/// The backend that regular RSA keys use under load on this CPU.
fn batching_backend(engine: &Engine) -> Backend {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        engine.status(Backend::Multibuffer).unwrap();
    }
    if engine.status(Backend::Multibuffer).is_ok() { Backend::Multibuffer } else { Backend::Software }
}

#[test]
fn every_operation_matches_openssl_and_is_counted() {
    let engine = engine(BackendChoice::Software);
    let count = block_on(async {
        let crypto = &engine.dispatcher();
        KEY.sign(crypto, 10).await
            + KEY.decrypt(crypto).await
            + against_openssl::ecdsa(crypto).await
            + against_openssl::key_agreement(crypto).await
            + against_openssl::invalid_peer_keys(crypto).await
            + against_openssl::aead(crypto, &[&[0, 100_000], &RECORD_SIZES[..]].concat()).await
            + against_openssl::cbc_hmac(crypto, &[&[0, 11, 12], &RECORD_SIZES[..]].concat()).await
            + against_openssl::key_derivation(crypto).await
            + against_openssl::deflate(crypto).await
    });
    assert_eq!(done_by(&engine, Backend::Software), count);
    assert_eq!(fallbacks(&engine), []);
}

#[test]
fn software_needs_no_runtime_and_is_ready_at_once() {
    let crypto = Dispatcher::software();
    assert_eq!(KEY.sign(&crypto, 2).now_or_never(), Some(2));
    against_openssl::hkdf_expand(&crypto, Hash::Sha512, &bytes(200), 255 * 64).now_or_never().unwrap();
    assert_eq!(crypto.deflate(Vec::new(), true).now_or_never().unwrap().unwrap(), [0x03, 0x00]);
    assert!(Operation::ALL.iter().all(|&operation| !crypto.offloads(operation)));
}

#[test]
fn rsa_keys_of_other_sizes_are_served_inline() {
    let engine = engine(BackendChoice::Multibuffer);
    block_on(async {
        // With 1041 bits a PSS encoding is a byte shorter than the modulus.
        for key in [1041, 1536, 2560].map(RsaPair::generate) {
            assert_eq!(key.sign(&engine.dispatcher(), 10).now_or_never(), Some(10));
        }
    });
    assert_eq!(done_by(&engine, Backend::Software), 30);
}

#[test]
fn bad_arguments_are_refused() {
    fn is_invalid<T>(pending: Pending<T>) -> bool {
        matches!(pending.now_or_never(), Some(Err(Error::InvalidInput(_))))
    }
    let (crypto, small) = (Dispatcher::software(), RsaPair::generate(1024).ours);
    assert!(is_invalid(crypto.rsa_sign(&KEY.ours, RsaPadding::Pss, Hash::Sha256, &[0; 31])));
    assert!(is_invalid(crypto.rsa_sign(&small, RsaPadding::Pss, Hash::Sha512, &[0; 64])));
    assert!(is_invalid(crypto.rsa_decrypt_raw(&KEY.ours, &[1; 255])));
    assert!(is_invalid(crypto.rsa_decrypt_raw(&KEY.ours, &[0xff; 256])));
    assert!(is_invalid(crypto.hkdf_expand(Hash::Sha256, &[1; 32], b"", 255 * 32 + 1)));
    assert!(is_invalid(crypto.tls12_prf(Hash::Sha1, &[1; 48], b"label", b"seed", 12)));
    assert!(matches!(AeadKey::new(Aead::Aes128Gcm, &[0; 33]), Err(Error::InvalidInput(_))));

    let p521 = ec::EcKey::generate(&EcGroup::from_curve_name(Nid::SECP521R1).unwrap()).unwrap();
    for key in [PKey::from_ec_key(p521).unwrap(), PKey::generate_ed25519().unwrap()] {
        assert!(matches!(EcKey::new(&key), Err(Error::UnsupportedKey(_))));
        assert!(matches!(RsaKey::new(&key), Err(Error::UnsupportedKey(_))));
    }
}

#[test]
fn a_failed_open_leaves_no_plaintext() {
    let (key, mut sealed) = (AeadKey::new(Aead::Aes256Gcm, &[3; 32]).unwrap(), Vec::new());
    key.seal_append([0; 12], b"header", &[0x41; 99], &[0x41], &mut sealed).unwrap();
    assert_eq!(key.open_in_place([0; 12], b"header", &mut sealed.clone()).unwrap(), [0x41; 100]);
    assert!(matches!(key.open_in_place([0; 12], b"other", &mut sealed), Err(Error::BadTag)));
    assert!(!sealed.contains(&0x41));
    assert!(matches!(key.open_in_place([0; 12], b"header", &mut [0; 15]), Err(Error::BadTag)));
}

#[test]
fn batches_are_full_under_load_and_never_mix_key_sizes() {
    let (engine, large) = (engine(BackendChoice::Auto), RsaPair::generate(3072));
    block_on(async {
        let crypto = engine.dispatcher();
        let client = async |index: usize| [&*KEY, &large][index % 2].sign(&crypto, 1).await;
        join_all((0..32).map(client)).await;
    });
    let (backend, fill) = (batching_backend(&engine), engine.stats().batch_fill);
    assert_eq!((done_by(&engine, backend), fallbacks(&engine)), (32, vec![]));
    assert_eq!(fill.buckets[0], (1.0, 0));
    assert_eq!(fill.sum, done_by(&engine, Backend::Multibuffer) as f64);
}

#[test]
fn curves_in_lanes_match_openssl_at_every_fill() {
    let engine = engine(BackendChoice::Multibuffer);
    let count: u64 = block_on(async {
        let crypto = &engine.dispatcher();
        let client = async |_| {
            against_openssl::ecdsa(crypto).await
                + against_openssl::key_agreement(crypto).await
                + against_openssl::invalid_peer_keys(crypto).await
        };
        let mut counts = Vec::new();
        for clients in [1, 3, 17] {
            counts.extend(join_all((0..clients).map(client)).await);
        }
        counts.into_iter().sum()
    });
    assert_eq!((done_by(&engine, batching_backend(&engine)), fallbacks(&engine)), (count, vec![]));
}

#[test]
fn a_lone_curve_operation_is_seldom_deferred_and_a_crowd_always() {
    let engine = engine(BackendChoice::Auto);
    block_on(async {
        let crypto = engine.dispatcher();
        let ours = crypto.generate_ephemeral(Group::X25519).await.unwrap();
        // How many of a wave are deferred.
        let wave = async |size| {
            let mut started: Vec<_> = (0..size).map(|_| crypto.agree(&ours, ours.public_key())).collect();
            started.retain_mut(|pending| pending.now_or_never().is_none());
            join_all(started).await.len()
        };
        let mut alone = 0;
        for _ in 0..1000 {
            alone += wave(1).await;
        }
        assert!(alone < 300, "{alone} of 1000");
        let can_batch = batching_backend(&engine) == Backend::Multibuffer;
        wave(32).await;
        wave(32).await;
        assert_eq!(wave(32).await, if can_batch { 32 } else { 0 });
    });
}

#[test]
fn a_task_that_is_ready_joins_a_part_filled_batch() {
    let engine = engine(BackendChoice::Multibuffer);
    block_on(async {
        let crypto = engine.dispatcher();
        tokio::task::yield_now().await;
        // The first signature wakes the scheduler, which is then ahead of the second's task in the run queue.
        let first = start_signing(&crypto);
        let second = tokio::spawn(async move { start_signing(&crypto).await });
        assert_eq!(first.await.unwrap(), second.await.unwrap().unwrap());
    });
    assert_eq!(done_by(&engine, batching_backend(&engine)), 2);
    assert_eq!(engine.stats().batch_fill.buckets[0], (1.0, 0));
}

#[test]
fn a_lone_signature_waits_for_no_timer() {
    let engine = engine(BackendChoice::Auto);
    // This runtime has neither timers nor I/O to be woken by.
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let crypto = engine.dispatcher();
        for _ in 0..8 {
            KEY.sign(&crypto, 1).await;
            KEY.decrypt(&crypto).await;
        }
    });
    assert_eq!(done_by(&engine, Backend::Software) + done_by(&engine, Backend::Multibuffer), 16);
}

#[test]
fn dropping_the_future_cancels_deferred_work() {
    let engine = engine(BackendChoice::Multibuffer);
    block_on(async {
        let crypto = engine.dispatcher();
        (0..5).for_each(|_| drop(start_signing(&crypto)));
        let kept = start_signing(&crypto);
        (0..5).for_each(|_| drop(start_signing(&crypto)));
        drop(crypto);
        kept.await.unwrap();
    });
    let backend = batching_backend(&engine);
    assert_eq!(done_by(&engine, backend), if backend == Backend::Multibuffer { 1 } else { 11 });
}

#[test]
fn past_the_queue_limit_callers_do_their_own_work() {
    let engine = engine(BackendChoice::Multibuffer);
    let last_is_ready = block_on(async {
        let crypto = engine.dispatcher();
        let mut started: Vec<_> = (0..1025).map(|_| start_signing(&crypto)).collect();
        started.pop().unwrap().now_or_never().is_some()
    });
    assert!(last_is_ready);
    let is_batching = batching_backend(&engine) == Backend::Multibuffer;
    assert_eq!(engine.stats().fallbacks(Fallback::QueueFull), u64::from(is_batching));
}

#[test]
fn a_dispatcher_works_from_other_threads_and_outlives_its_runtime() {
    let engine = engine(BackendChoice::Auto);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let crypto = runtime.block_on(async { engine.dispatcher() });
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| block_on(KEY.sign(&crypto, 6)))));
    drop(runtime);
    assert_eq!(KEY.sign(&crypto, 1).now_or_never(), Some(1));

    // The next dispatcher folds the counters of this one into the engine's.
    drop(crypto);
    block_on(async { engine.dispatcher() });
    assert_eq!(done_by(&engine, Backend::Software) + done_by(&engine, Backend::Multibuffer), 19);
}
