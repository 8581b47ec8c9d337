//! Flags for this host, from what was measured.
//!
//! The rates are those of one thread, so the backend with the higher rate is the one that costs a worker less.

use serde::Serialize;

use super::Measured;

/// The operations of `--offload`, each with the algorithm and the name under which it was measured.
const OPERATIONS: [(&str, &str, &str); 8] = [
    ("rsa_sign", "rsa2048", "sign"),
    ("ecdsa_sign", "ecdsa-p384", "sign"),
    ("ecdh_keygen", "ecdh-p256", "keygen"),
    ("ecdh_derive", "ecdh-p256", "derive"),
    ("aead_seal", "aes-128-gcm", "seal"),
    ("aead_open", "aes-128-gcm", "open"),
    ("hkdf", "hkdf", "expand"),
    ("deflate", "deflate", "compress"),
];

#[derive(Serialize)]
pub(super) struct Suggestion {
    pub(super) flag: String,
    pub(super) because: String,
}

pub(super) fn of(measured: &Measured) -> Vec<Suggestion> {
    let mut suggestions = Vec::new();
    let mut suggest =
        |flag: String, because: &str| suggestions.push(Suggestion { flag, because: because.into() });
    let gains: Vec<_> = OPERATIONS
        .into_iter()
        .filter_map(|(operation, algorithm, name)| Some((operation, gains_from(measured, algorithm, name)?)))
        .collect();
    if gains.is_empty() {
        suggest(
            "--backend multibuffer".into(),
            "one thread got more from the CPU than from the device, for everything",
        );
    } else {
        let names: Vec<_> = gains.iter().map(|gain| gain.0).collect();
        suggest(
            format!("--offload {}", names.join(",")),
            "one thread got more of these from the device than from the CPU",
        );
    }
    if let Some(bytes) = gains.iter().filter_map(|gain| gain.1).max() {
        suggest(
            format!("--offload-threshold {bytes}"),
            "from this size up, the device was ahead for each of them",
        );
    }
    if let Some(p99) = measured.handshakes.last().and_then(|run| run.device_p99_seconds) {
        let (p99_ms, times) =
            (p99 * 1000.0, |factor: f64, least: f64| (p99 * 1000.0 * factor).max(least).ceil());
        let because = format!("under load, 99% of the device's answers came within {p99_ms} ms");
        suggest(format!("--offload-latency-budget {}ms", times(2.0, 1.0)), &because);
        // Never so short that a busy host takes its own delays for the device's.
        suggest(
            format!("--offload-deadline {}ms", times(20.0, 100.0)),
            "twenty times that, and at least 100 ms",
        );
    }
    suggestions
}

/// `None` if the device does not beat the CPU. Otherwise, for an operation with a payload, the size from which it does.
fn gains_from(measured: &Measured, algorithm: &str, name: &str) -> Option<Option<u32>> {
    let rows = || measured.operations().filter(|it| (it.algorithm, it.operation) == (algorithm, name));
    let best = |bytes, is_device: bool| {
        let rows = rows().filter(|it| it.bytes == bytes && (it.backend == "qat") == is_device);
        rows.filter_map(|it| it.operations_per_second).fold(0.0, f64::max)
    };
    let mut sizes: Vec<_> = rows().map(|it| it.bytes).collect();
    sizes.sort_unstable();
    sizes.into_iter().rev().take_while(|&bytes| best(bytes, true) > best(bytes, false)).last()
}

#[cfg(test)]
mod tests {
    use qat_crypto::BackendChoice;

    use super::*;
    use crate::app::speed::measure::{Column, Measurement};

    #[test]
    fn only_what_the_device_wins_is_suggested_from_the_size_at_which_it_keeps_winning() {
        let rates = [
            ("rsa2048", "sign", None, 5_000.0, 90_000.0),
            ("hkdf", "expand", None, 2e6, 4e5),
            ("aes-128-gcm", "seal", Some(512), 9.0, 10.0),
            ("aes-128-gcm", "seal", Some(2048), 9.0, 8.0),
            ("aes-128-gcm", "seal", Some(8192), 4.0, 5.0),
            ("aes-128-gcm", "seal", Some(16384), 2.0, 4.0),
        ];
        let rows = rates.into_iter().flat_map(|(algorithm, operation, bytes, cpu, device)| {
            [("software", cpu), ("qat", device)].map(|(backend, rate)| Measurement {
                algorithm,
                operation,
                bytes,
                backend,
                jobs: 1,
                operations_per_second: Some(rate),
                checked: 1,
                faults: Vec::new(),
            })
        });
        let columns = vec![(Column { backend: BackendChoice::Qat, jobs: 1 }, rows.collect())];
        let flags: Vec<_> =
            of(&Measured { columns, ..Measured::default() }).into_iter().map(|it| it.flag).collect();
        assert_eq!(flags, ["--offload rsa_sign,aead_seal", "--offload-threshold 8192"]);
    }
}
