//! The settings of the whole process that no reload changes.

use std::time::Duration;

use crate::address::Address;
use crate::log;
use crate::tls::Providers;

/// Settings that are read once, at start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Process {
    /// `None` is one for each CPU that the process may use.
    pub(crate) workers: Option<usize>,
    pub(crate) pin_workers: bool,
    pub(crate) admin: Option<Address>,
    /// Whether it serves the tenants of a Kubernetes cluster.
    pub(crate) is_controller: bool,
    pub(crate) crypto: qat_crypto::Settings,
    pub(crate) providers: Providers,
    pub(crate) log_format: log::Format,
    pub(crate) log_level: tracing::Level,
    /// After SIGTERM, how long connections are still accepted while readiness fails.
    pub(crate) drain_delay: Duration,
    /// After that, how long open connections have to finish.
    pub(crate) drain_timeout: Duration,
    pub(crate) reuse_port: bool,
    /// How often the in-memory ticket key is replaced.
    pub(crate) ticket_rotation: Duration,
}

impl Default for Process {
    fn default() -> Self {
        Self {
            workers: None,
            pin_workers: false,
            admin: None,
            is_controller: false,
            crypto: qat_crypto::Settings::default(),
            providers: Providers::default(),
            log_format: log::Format::default(),
            log_level: tracing::Level::INFO,
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::from_secs(30),
            reuse_port: false,
            ticket_rotation: Duration::from_secs(6 * 3600),
        }
    }
}
