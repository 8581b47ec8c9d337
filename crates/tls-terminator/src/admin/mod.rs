//! The admin listener: `/healthz`, `/readyz` and `/metrics`. It runs off the workers' threads.

mod collect;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use qat_crypto::Engine;
use tokio::task::JoinHandle;

use crate::listener::Listening;
use crate::metrics::METRICS;
use crate::snapshot::Snapshot;

/// Far more than probes and scrapers need. Past it the oldest is closed, so that a probe gets through.
const MAX_CONNECTIONS: usize = 64;
/// Longer than the usual scrape interval, so a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_REQUEST: usize = 16 * 1024;

/// What the server tells the admin listener.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) snapshot: ArcSwap<Snapshot>,
    pub(crate) loaded: AtomicBool,
    pub(crate) stopping: AtomicBool,
}

pub(crate) async fn serve(listening: Listening, status: Arc<Status>, engine: Engine) {
    let mut registry = Registry::with_prefix("tls_terminator");
    METRICS.register(&mut registry);
    crate::proxy::http::register_metrics(&mut registry);
    registry.register_collector(Box::new(collect::State { status: Arc::clone(&status), engine }));
    let shared = Arc::new((status, registry));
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
            std::future::ready(Ok::<_, Infallible>(respond(&request, &shared.0, &shared.1)))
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

fn respond<B>(request: &Request<B>, status: &Status, registry: &Registry) -> Response<String> {
    let (code, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned())
        }
        "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
        "/readyz" if status.stopping.load(Ordering::Acquire) => {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".to_owned())
        }
        "/readyz"
            if status
                .snapshot
                .load()
                .supplies
                .workload
                .as_ref()
                .is_some_and(|it| it.state().svid.is_none()) =>
        {
            (StatusCode::SERVICE_UNAVAILABLE, "no SPIFFE identity\n".to_owned())
        }
        "/readyz" if status.loaded.load(Ordering::Acquire) => (StatusCode::OK, "ok\n".to_owned()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".to_owned()),
        "/metrics" => {
            let mut text = String::new();
            let encoded = prometheus_text::encode(&mut text, registry);
            (encoded.map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK), text)
        }
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".to_owned()),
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
