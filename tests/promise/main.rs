//! What users wrote and stored for 0.1.0 still works. `released` holds copies from that release: never edit them.

mod chart;
mod tickets;

/// The test is that it compiles.
#[expect(dead_code)]
#[path = "released/sign.rs"]
#[rustfmt::skip]
mod example;

use std::fs;
use std::path::PathBuf;

use test_support::{Authority, KeyType, Scratch, Terminator, payload, repository, run};

fn released(name: &str) -> PathBuf {
    repository().join("tests/promise/released").join(name)
}

#[test]
fn the_released_configurations_load_without_a_warning() {
    let (ca, files) = (Authority::root(), Scratch::new());
    let identity = ca.localhost(KeyType::P256);
    for directory in ["", "tls/"] {
        files.write(&format!("{directory}tls.crt"), identity.chain_pem());
        files.write(&format!("{directory}tls.key"), identity.key_pem());
    }
    files.write("certs/site.pem", identity.bundle_pem());
    files.write("clients/ca.pem", ca.cert_pem());
    files.write("clients/crl.pem", ca.crl(&[]));
    files.write("ticket.key", payload(1, 80));
    for (name, listeners) in
        [("debian", 1), ("http", 2), ("many-names", 1), ("mutual-tls", 1), ("sidecar", 1)]
    {
        let config = files.write("config.toml", fs::read(released(&format!("{name}.toml"))).unwrap());
        let checked = run(Terminator::command().args(["check", "--config", &config]));
        assert_eq!(checked.stderr, "", "{name}");
        assert!(
            checked.success().starts_with(&format!("ok: {listeners} listener(s), 1 certificate(s)")),
            "{name}"
        );
    }
}
