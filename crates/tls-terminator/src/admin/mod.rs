//! The admin listener: `/healthz`, `/readyz`, `/metrics` and `/status`. It runs off the workers' threads.

mod collect;
mod page;
mod report;

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use qat_crypto::Engine;
use tokio::task::JoinHandle;

use crate::address::Address;
use crate::listener::Listening;
use crate::metrics::METRICS;
use crate::snapshot::Snapshot;
use crate::upstream::Fence;

/// Far more than probes and scrapers need. Past it the oldest is closed, so that a probe gets through.
const MAX_CONNECTIONS: usize = 64;
/// Longer than the usual scrape interval, so a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_REQUEST: usize = 16 * 1024;

/// What the server tells the admin listener.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) snapshot: ArcSwap<Snapshot>,
    /// Where each listener is open, by its name.
    pub(crate) bound: ArcSwap<HashMap<String, Address>>,
    pub(crate) loaded: AtomicBool,
    pub(crate) stopping: AtomicBool,
}

pub(crate) async fn serve(listening: Listening, status: Arc<Status>, engine: Engine, is_controller: bool) {
    let mut registry = Registry::with_prefix("tls_terminator");
    METRICS.register(&mut registry);
    crate::proxy::http::register_metrics(&mut registry);
    registry
        .register_collector(Box::new(collect::State { status: Arc::clone(&status), engine: engine.clone() }));
    let shared = Arc::new((status, registry, engine));
    let mut oldest_first = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok(socket) = listening.accept().await.and_then(|incoming| incoming.register()) else {
            if !crate::shortage::make_room().await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            continue;
        };
        let shared = Arc::clone(&shared);
        let service = service_fn(move |request| {
            let mut response = respond(&request, &shared.0, &shared.1, &shared.2);
            response.headers_mut().extend(is_controller.then(|| (Fence::ADMIN_MARK, 1.into())));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_REQUEST)
            .half_close(true)
            .serve_connection(TokioIo::new(socket), service);
        oldest_first.retain(|task| !task.is_finished());
        oldest_first.push_back(tokio::spawn(connection));
        if oldest_first.len() > MAX_CONNECTIONS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
    }
}

fn respond<B>(
    request: &Request<B>,
    status: &Status,
    registry: &Registry,
    engine: &Engine,
) -> Response<String> {
    let (code, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned())
        }
        "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
        "/readyz" => match status.why_not_ready() {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
            None => (StatusCode::OK, "ok\n".to_owned()),
        },
        "/status" => return show(request, &report::report(status, engine)),
        "/metrics" => {
            let mut text = String::new();
            let encoded = prometheus_text::encode(&mut text, registry);
            (encoded.map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK), text)
        }
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz, /metrics or /status\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    if code == StatusCode::METHOD_NOT_ALLOWED {
        headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    }
    response
}

/// A page for a browser, and JSON for the rest, unless the query says which.
fn show<B>(request: &Request<B>, report: &serde_json::Value) -> Response<String> {
    let mut accepted = request.headers().get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let is_page = match request.uri().query() {
        Some("format=html") => true,
        Some("format=json") => false,
        _ => accepted.any(|types| types.contains("text/html")),
    };
    let mut response = Response::new(if is_page { page::page(report) } else { format!("{report:#}\n") });
    let headers = [
        (CONTENT_TYPE, if is_page { "text/html; charset=utf-8" } else { "application/json" }),
        (CONTENT_SECURITY_POLICY, page::SECURITY_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
