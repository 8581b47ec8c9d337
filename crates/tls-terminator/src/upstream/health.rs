//! Active health checks.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::endpoint::within;
use super::{Endpoint, Upstream};
use crate::address::Address;
use crate::{proxy_protocol, shortage};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HealthCheck {
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    /// Passes in a row that bring an address back.
    pub(crate) rise: u32,
    /// Failures in a row that take it out.
    pub(crate) fall: u32,
    /// With a path, a plain HTTP GET must answer 2xx or 3xx. Without, a connect is enough.
    pub(crate) http_path: Option<String>,
}

impl Default for HealthCheck {
    fn default() -> Self {
        let two_seconds = Duration::from_secs(2);
        Self { interval: two_seconds, timeout: two_seconds, rise: 2, fall: 3, http_path: None }
    }
}

/// Runs the checks of the current upstreams. A check that a reload leaves unchanged keeps running.
pub(crate) struct Monitor {
    runtime: Handle,
    running: HashMap<(String, Address, Probe), Running>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Probe {
    check: HealthCheck,
    send_proxy: Option<proxy_protocol::Version>,
}

struct Running(JoinHandle<()>);

impl Monitor {
    pub(crate) fn new(runtime: Handle) -> Self {
        Self { runtime, running: HashMap::new() }
    }

    pub(crate) fn follow(&mut self, upstreams: &[Arc<Upstream>]) {
        let mut previous = std::mem::take(&mut self.running);
        for Upstream { spec, endpoints, .. } in upstreams.iter().map(Arc::as_ref) {
            for endpoint in endpoints {
                let Some(check) = spec.health_check.clone() else {
                    endpoint.set_passes_checks(true);
                    continue;
                };
                let probe = Probe { check, send_proxy: spec.send_proxy };
                let key = (spec.name.clone(), endpoint.address.clone(), probe.clone());
                let running = previous
                    .remove(&key)
                    .unwrap_or_else(|| Running(self.runtime.spawn(probe.watch(Arc::clone(endpoint)))));
                self.running.insert(key, running);
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Probe {
    async fn watch(self, endpoint: Arc<Endpoint>) {
        let (upstream, address) = (endpoint.upstream(), &endpoint.address);
        let mut contrary_results = 0;
        loop {
            let result = within(self.check.timeout, self.run(&endpoint)).await;
            if result.as_ref().is_err_and(shortage::is_ours) {
                tokio::time::sleep(self.check.interval).await;
                continue;
            }
            let passing = endpoint.passes_checks();
            contrary_results = if result.is_ok() == passing { 0 } else { contrary_results + 1 };
            if result.is_ok() {
                endpoint.note_success();
            }
            if contrary_results >= if passing { self.check.fall } else { self.check.rise } {
                contrary_results = 0;
                endpoint.set_passes_checks(!passing);
                match result {
                    Ok(()) => tracing::info!(upstream, %address, "upstream is healthy"),
                    Err(error) => tracing::warn!(upstream, %address, %error, "upstream is unhealthy"),
                }
            }
            tokio::time::sleep(self.check.interval).await;
        }
    }

    async fn run(&self, endpoint: &Endpoint) -> io::Result<()> {
        let mut socket = endpoint.connect(self.check.timeout).await?;
        if let Some(version) = self.send_proxy {
            socket.write_all(&proxy_protocol::encode_local(version)).await?;
        }
        let Some(path) = &self.check.http_path else { return Ok(()) };
        let host = match &endpoint.address {
            address @ (Address::Ip(_) | Address::Host { .. }) => address.to_string(),
            Address::Port(_) | Address::Unix(_) => "localhost".to_owned(),
        };
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).await?;
        let mut status = [0; b"HTTP/1.1 200".len()];
        socket.read_exact(&mut status).await?;
        match status {
            [b'H', b'T', b'T', b'P', .., b' ', b'2' | b'3', _, _] => Ok(()),
            _ => Err(io::Error::other(format!("it answered \"{}\"", status.escape_ascii()))),
        }
    }
}
