//! Active health checks, in the upstream's own protocol.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{Method, Request, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::http::{Reply, ask_once};
use crate::address::Address;
use crate::upstream::{Endpoint, HealthCheck, Protocol, Question, Upstream};
use crate::{proxy_protocol, shortage};

/// A `HealthCheckResponse` whose status is `SERVING`, behind gRPC's flag and length.
const SERVING: [u8; 7] = [0, 0, 0, 0, 2, 0x08, 1];

/// Runs the checks of the current upstreams. A check that a reload leaves unchanged keeps running.
pub(crate) struct Monitor(watch::Sender<Vec<Arc<Upstream>>>);

#[derive(Clone, PartialEq)]
struct Probe {
    check: HealthCheck,
    send_proxy: Option<proxy_protocol::Version>,
}

struct Running(Probe, JoinHandle<()>);

impl Monitor {
    /// The checks run on the calling thread, where `spawn_local` must work.
    pub(crate) fn new() -> Self {
        let (sender, mut upstreams) = watch::channel(Vec::new());
        spawn_local(async move {
            let mut running = HashMap::new();
            while upstreams.changed().await.is_ok() {
                running = start(&upstreams.borrow_and_update(), running);
            }
        });
        Self(sender)
    }

    pub(crate) fn follow(&self, upstreams: &[Arc<Upstream>]) {
        self.0.send_replace(upstreams.to_vec());
    }
}

/// Each task keeps its endpoint, so no other can have that address.
type Checks = HashMap<*const Endpoint, Running>;

fn start(upstreams: &[Arc<Upstream>], mut previous: Checks) -> Checks {
    let mut running = Checks::new();
    for upstream in upstreams {
        for endpoint in &upstream.endpoints {
            let Some(check) = upstream.spec.health_check.clone() else {
                endpoint.set_passes_checks(true);
                continue;
            };
            let probe = Probe { check, send_proxy: upstream.spec.send_proxy };
            let unchanged = previous.remove(&Arc::as_ptr(endpoint)).filter(|running| running.0 == probe);
            let new = || Running(probe.clone(), spawn_local(probe.watch(Arc::clone(endpoint))));
            running.insert(Arc::as_ptr(endpoint), unchanged.unwrap_or_else(new));
        }
    }
    running
}

impl Drop for Running {
    fn drop(&mut self) {
        self.1.abort();
    }
}

impl Probe {
    async fn watch(self, endpoint: Arc<Endpoint>) {
        let (upstream, address) = (endpoint.upstream(), &endpoint.address);
        let mut contrary_results = 0;
        loop {
            let result = timeout(self.check.timeout, Box::pin(self.run(&endpoint))).await;
            let result = result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
            let passing = endpoint.passes_checks();
            if !result.as_ref().is_err_and(shortage::is_ours) {
                contrary_results = if result.is_ok() == passing { 0 } else { contrary_results + 1 };
            }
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
            sleep(self.check.interval).await;
        }
    }

    async fn run(&self, endpoint: &Endpoint) -> io::Result<()> {
        let HealthCheck { question, protocol, tls, .. } = &self.check;
        let mut socket = endpoint.connect(self.check.timeout).await?;
        if let Some(version) = self.send_proxy {
            socket.write_all(&proxy_protocol::encode_local(version)).await?;
        }
        let request =
            Request::builder().header(HOST, self.host(endpoint)).header(USER_AGENT, "tls-terminator");
        let (request, body) = match question {
            Question::Connect => {
                let Some(tls) = tls else { return Ok(()) };
                let connecting = tls.connector.connect(socket, &tls.server_name, tls.connector.protocols());
                // It may have closed already, which is no sign of ill health.
                let _ = connecting.await?.0.shutdown().await;
                return Ok(());
            }
            Question::Path(path) if *protocol == Protocol::Http1 => {
                (request.uri(path).header(CONNECTION, "close"), None)
            }
            Question::Path(path) => (request.uri(path), None),
            Question::Grpc(service) => {
                let request = request.method(Method::POST).uri("/grpc.health.v1.Health/Check");
                (
                    request.header(CONTENT_TYPE, "application/grpc").header(TE, "trailers"),
                    Some(grpc_question(service)),
                )
            }
        };
        let (head, ()) = request.body(()).map_err(io::Error::other)?.into_parts();
        let reply = ask_once(socket, (*protocol, tls.as_deref()), &head, body).await?;
        match (question, reply.head.status) {
            (Question::Grpc(_), StatusCode::OK) => grpc_verdict(&reply),
            (Question::Path(_), status) if status.is_success() || status.is_redirection() => Ok(()),
            (_, status) => Err(io::Error::other(format!("it answered {status}"))),
        }
    }

    fn host(&self, endpoint: &Endpoint) -> String {
        let tls_name = self.check.tls.as_ref().map(|tls| &tls.server_name);
        let tls_name = tls_name.filter(|name| !name.is_empty() && !name.contains(':'));
        self.check.host.as_ref().or(tls_name).cloned().unwrap_or_else(|| match &endpoint.address {
            address @ (Address::Ip(_) | Address::Host { .. }) => address.to_string(),
            Address::Port(_) | Address::Unix(_) => "localhost".to_owned(),
        })
    }
}

/// A `HealthCheckRequest`, behind gRPC's flag and length. The name is short enough for one byte of length.
fn grpc_question(service: &str) -> Bytes {
    let length = service.len() as u8;
    [&[0, 0, 0, 0, length + 2, 0x0a, length], service.as_bytes()].concat().into()
}

fn grpc_verdict(reply: &Reply) -> io::Result<()> {
    let status = reply.trailers.get("grpc-status").or(reply.head.headers.get("grpc-status"));
    match status.map(|status| status.as_bytes()) {
        Some(b"0") if reply.body == SERVING => Ok(()),
        Some(b"0") => Err(io::Error::other("its health service does not say SERVING")),
        status => Err(io::Error::other(format!(
            "it answered grpc-status {}",
            status.unwrap_or(b"none").escape_ascii()
        ))),
    }
}
