//! What an active health check asks, and how often. `proxy::health` runs it.

use std::sync::Arc;
use std::time::Duration;

use super::transport::{BackendTls, Protocol};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HealthCheck {
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    /// Passes in a row that bring an address back.
    pub(crate) rise: u32,
    /// Failures in a row that take it out.
    pub(crate) fall: u32,
    pub(crate) question: Question,
    /// `None` is the TLS name, or else the address.
    pub(crate) host: Option<String>,
    /// As the upstream's requests are sent.
    pub(crate) protocol: Protocol,
    pub(crate) tls: Option<Arc<BackendTls>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    Connect,
    /// A GET of this path must answer 2xx or 3xx.
    Path(String),
    /// gRPC's health service must call this service, or with no name the server, `SERVING`.
    Grpc(String),
}

impl HealthCheck {
    pub(crate) fn new(question: Question, protocol: Protocol, tls: Option<Arc<BackendTls>>) -> Self {
        let two_seconds = Duration::from_secs(2);
        Self {
            interval: two_seconds,
            timeout: two_seconds,
            rise: 2,
            fall: 3,
            question,
            host: None,
            protocol,
            tls,
        }
    }
}
