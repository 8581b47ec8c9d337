//! The account of one request. However the request ends, dropping this counts and logs it.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{HOST, USER_AGENT};
use http::request::Parts;
use http::{StatusCode, Version};
use tokio::time::Instant;

use crate::log;
use crate::proxy::http::client::{Trace, Upload};
use crate::proxy::http::context::{LocalRoute, Notes, Place, Series, Session};
use crate::proxy::http::message::Failure;
use crate::upstream::Endpoint;

pub(super) struct Account {
    session: Rc<Session>,
    pub(super) started: Instant,
    pub(super) route: Option<Rc<LocalRoute>>,
    /// Among the route's backends.
    pub(super) backend: Option<usize>,
    status: Option<StatusCode>,
    /// Until the response has ended, this says that the client left.
    pub(super) failure: Option<Failure>,
    /// It goes on for as long as the response does.
    pub(super) upload: Option<Upload>,
    /// Under concurrency limits, held until the response has ended.
    pub(super) places: Vec<Place>,
    /// Beside the upload.
    pub(super) received: u64,
    pub(super) sent: u64,
    /// `None` if the listener has no access log.
    pub(super) line: Option<Box<LogLine>>,
}

/// Copies, since a slice of the request would keep the connection's read buffer for the life of a stream.
pub(super) struct LogLine {
    listener: String,
    method: String,
    host: Option<String>,
    /// Without the query, which often holds secrets.
    path: String,
    protocol: &'static str,
    user_agent: Option<String>,
    pub(super) client_address: Option<IpAddr>,
    upstream_address: Option<String>,
    request_id: Option<String>,
    user: Option<String>,
}

impl LogLine {
    pub(super) fn new(listener: &str, head: &Parts) -> Box<Self> {
        let text =
            |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into());
        Box::new(Self {
            listener: listener.to_owned(),
            method: head.method.to_string(),
            host: head.uri.authority().map(ToString::to_string).or_else(|| text(HOST)),
            path: head.uri.path().to_owned(),
            protocol: match head.version {
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_11 => "HTTP/1.1",
                _ => "HTTP/1.0",
            },
            user_agent: text(USER_AGENT),
            client_address: None,
            upstream_address: None,
            request_id: None,
            user: None,
        })
    }
}

impl Account {
    pub(super) fn begin(session: &Rc<Session>) -> Self {
        Self {
            session: Rc::clone(session),
            started: Instant::now(),
            route: None,
            backend: None,
            status: None,
            failure: Some(Failure::ClientLeft),
            upload: None,
            places: Vec::new(),
            received: 0,
            sent: 0,
            line: None,
        }
    }

    pub(super) fn note(&mut self, notes: &Notes) {
        if let Some(line) = &mut self.line {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            line.request_id = notes.request_id.get().map(|id| text(id.as_bytes()));
            line.user = notes.user.as_deref().map(text);
        }
    }

    pub(super) fn answered(&mut self, status: StatusCode, failure: Option<Failure>) {
        self.status = Some(status);
        self.failure = failure.or(self.failure);
    }

    fn series(&self) -> &Series {
        match &self.route {
            Some(route) => route.series(self.backend),
            None => self.session.worker.routes.unrouted(),
        }
    }

    fn log(&self, line: &LogLine, status: u16, now: Instant) {
        let client = &self.session.client;
        let tls = client.tls.as_ref();
        let identity = tls.and_then(|tls| tls.client.as_deref());
        tracing::info!(
            target: log::ACCESS,
            listener = line.listener,
            peer = client.peer(),
            client_address = line.client_address.map(|address| address.to_string()),
            sni = tls.and_then(|tls| tls.server_name.as_deref()),
            version = tls.map(|tls| tls.version),
            client = identity.map(|identity| identity.subject.as_str()),
            client_uri = identity.and_then(|identity| identity.uris.first().map(String::as_str)),
            protocol = line.protocol,
            method = line.method,
            host = line.host,
            path = line.path,
            user_agent = line.user_agent,
            request_id = line.request_id,
            user = line.user,
            status,
            route = self.route.as_ref().map(|local| &*local.route.name),
            upstream = line.upstream_address,
            received_bytes = self.received + self.upload.as_ref().map_or(0, Upload::received),
            sent_bytes = self.sent,
            duration_ms = (now - self.started).as_millis() as u64,
            outcome = self.failure.map_or("completed", Failure::name),
            "request"
        );
    }
}

impl Trace for Account {
    fn trying(&mut self, endpoint: &Arc<Endpoint>) {
        if let Some(line) = &mut self.line {
            line.upstream_address = Some(endpoint.address.to_string());
        }
    }

    fn retrying(&mut self) {
        self.series().count_retry();
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let now = Instant::now();
        let status = self.status.unwrap_or(Failure::ClientLeft.status()).as_u16();
        self.series().count_request(status, now - self.started);
        if let Some(line) = &self.line {
            self.log(line, status, now);
        }
    }
}
