//! The QAT backend, on the real libqat over the device model. Each test reruns itself in a process of its own.

#[path = "../against_openssl/mod.rs"]
mod against_openssl;
mod combined;
mod faults;
mod healthy;
mod hosts;

use std::time::{Duration, Instant};

use qat_crypto::{BackendChoice, Dispatcher, Engine, Operation, Settings};

/// So long that a loaded machine never misses it.
const PATIENCE: Duration = Duration::from_secs(30);

/// Offloads everything, whatever its size.
fn all_offloaded() -> Settings {
    let mut settings = Settings::default();
    settings.backend = BackendChoice::Qat;
    settings.offload = Operation::ALL.to_vec();
    settings.bulk_threshold = 0;
    settings.deadline = PATIENCE;
    settings
}

/// Runs `body` with an engine on a model that has these `QAT_MODEL` settings, and returns standard error.
fn on_model(model: &str, settings: Settings, body: impl AsyncFnOnce(&Engine, &Dispatcher)) -> String {
    qat_model_run::in_subprocess(model, || {
        let engine = Engine::start(settings).unwrap();
        against_openssl::block_on(async { body(&engine, &engine.dispatcher()).await });
    })
}

/// Repeats `step` until it returns true.
async fn eventually(what: &str, mut step: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !step().await {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
