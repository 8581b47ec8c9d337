//! What an engine is started with.

use std::time::Duration;

use crate::{BackendChoice, Operation};

/// What an [`Engine`](crate::Engine) is started with.
///
/// ```
/// let mut settings = qat_crypto::Settings::default();
/// settings.backend = "software".parse()?;
/// settings.bulk_threshold = 8192;
/// # Ok::<(), qat_crypto::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Which backends may be used.
    pub backend: BackendChoice,
    /// The operations that may go to a device. By default all but [`Operation::Prf`] and
    /// [`Operation::Hkdf`], which the CPU does for less than a request costs, and [`Operation::RsaDecrypt`],
    /// whose input a peer chooses and which is blinded only on the CPU.
    pub offload: Vec<Operation>,
    /// With [`BackendChoice::Auto`], keeps ciphers on a CPU that has the VAES instructions, whatever `offload` says:
    /// it encrypts a record for less than a request costs. On by default.
    pub keep_ciphers_on_vaes: bool,
    /// Payloads shorter than this are encrypted, decrypted and compressed on the CPU. 2 KiB by default.
    pub bulk_threshold: usize,
    /// How long to wait for a device's answer before redoing the work on the CPU. 250 ms by default, and an
    /// hour at most.
    pub deadline: Duration,
    /// With [`BackendChoice::Auto`], work spills to the CPU once the device takes longer than this.
    /// 5 ms by default.
    pub latency_budget: Duration,
    /// With [`BackendChoice::Auto`], the longest that [`Engine::start`](crate::Engine::start) waits for a device
    /// to start. One that takes longer, or appears later, is used from then on. 10 s by default.
    pub device_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let on_request = [Operation::Prf, Operation::Hkdf, Operation::RsaDecrypt];
        Self {
            backend: BackendChoice::Auto,
            offload: Operation::ALL.iter().copied().filter(|it| !on_request.contains(it)).collect(),
            keep_ciphers_on_vaes: true,
            bulk_threshold: 2048,
            deadline: Duration::from_millis(250),
            latency_budget: Duration::from_millis(5),
            device_wait: Duration::from_secs(10),
        }
    }
}
