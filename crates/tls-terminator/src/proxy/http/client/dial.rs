//! Opens a connection to an upstream: the socket, a PROXY header, TLS, and HTTP/2's preface.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;

use super::http1::Http1;
use super::http2::Http2;
use crate::log::Throttle;
use crate::proxy::Client;
use crate::proxy::duplex::Duplex;
use crate::proxy::http::message::Failure;
use crate::route::Backend;
use crate::shortage;
use crate::socket::Socket;
use crate::upstream::{BackendTls, Endpoint, Lease, Protocol};

pub(super) struct Dialer<'a> {
    pub(super) backend: &'a Backend,
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) client: &'a Client,
}

impl Dialer<'_> {
    pub(super) async fn http1(&self) -> Result<Box<Http1>, Failure> {
        Ok(Http1::new(self.open().await?, self.connection_lease()))
    }

    pub(super) async fn http2(&self) -> Result<Http2, Failure> {
        let stream = self.open().await?;
        Http2::new(stream, self.backend.tls.is_some(), self.connection_lease())
            .await
            .map_err(|error| self.report(&error))
    }

    /// Least-connections and a cap must count requests. Otherwise connections are counted, which costs a request nothing.
    pub(super) fn request_lease(&self) -> Result<Option<Lease>, Failure> {
        let upstream = &self.backend.upstream;
        upstream
            .counts_exactly()
            .then(|| upstream.lease(self.endpoint).ok_or(Failure::UpstreamBusy))
            .transpose()
    }

    fn connection_lease(&self) -> Option<Lease> {
        (!self.backend.upstream.counts_exactly()).then(|| self.endpoint.lease())
    }

    async fn open(&self) -> Result<Box<dyn Duplex>, Failure> {
        let upstream = &self.backend.upstream;
        let socket = upstream.connect_to(self.endpoint).await.map_err(|error| failure(&error))?;
        let prepared = tokio::time::timeout(upstream.spec.connect_timeout, self.prepare(socket)).await;
        prepared.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| self.report(&error))
    }

    async fn prepare(&self, mut socket: Socket) -> io::Result<Box<dyn Duplex>> {
        if let Some(version) = self.backend.upstream.spec.send_proxy {
            socket.write_all(&self.client.proxy_header(version)?).await?;
        }
        secure(socket, self.backend.protocol, self.backend.tls.as_deref()).await
    }

    fn report(&self, error: &io::Error) -> Failure {
        self.warn(error);
        failure(error)
    }

    pub(super) fn warn(&self, error: &dyn std::error::Error) {
        static THROTTLE: Throttle = Throttle::new(10);
        if let Some(suppressed) = THROTTLE.admit() {
            let causes = std::iter::successors(Some(error), |error| error.source());
            let error = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            let (upstream, address) = (&self.backend.upstream.spec.name, &self.endpoint.address);
            tracing::warn!(upstream, %address, error, suppressed, "a request to the upstream failed");
        }
    }
}

pub(super) async fn secure(
    socket: Socket,
    protocol: Protocol,
    tls: Option<&BackendTls>,
) -> io::Result<Box<dyn Duplex>> {
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let is_http2 = protocol == Protocol::Http2;
    let alpn = if is_http2 { "h2" } else { "http/1.1" };
    let (stream, chosen) = tls.connector.connect(socket, &tls.server_name, &[alpn]).await?;
    if is_http2 && chosen.is_none() {
        return Err(io::Error::other("it did not agree to HTTP/2"));
    }
    Ok(Box::new(stream))
}

fn failure(error: &io::Error) -> Failure {
    if error.kind() == io::ErrorKind::TimedOut {
        Failure::ConnectTimeout
    } else if shortage::is_ours(error) {
        Failure::Shortage
    } else {
        Failure::UpstreamUnreachable
    }
}
