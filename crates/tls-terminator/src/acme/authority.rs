//! HTTPS to the authority, and what its errors mean.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper::body::Body;
use hyper_openssl::client::legacy::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use openssl::ssl::{SslConnector, SslMethod};
use serde::Deserialize;

use super::records::is_https;
use super::settings::Settings;
use super::storage::MAX_FILE;
use crate::tls::{trust_store, unix_now};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A chain must fit in a file, with its key.
const MAX_RESPONSE: usize = MAX_FILE as usize / 2;

#[derive(Clone)]
pub(super) struct Authority {
    client: Client<HttpsConnector<HttpConnector>, BodyWrapper<Bytes>>,
    /// The latest time that an error has asked us to wait for. The library drops that header.
    retry_after: Arc<AtomicI64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Directory {
    pub(super) new_nonce: String,
    pub(super) new_account: String,
    pub(super) renewal_info: Option<String>,
}

impl Authority {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let mut tls = SslConnector::builder(SslMethod::tls_client()).map_err(failed)?;
        tls.set_cert_store(trust_store(&settings.roots).map_err(failed)?);
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnector::with_connector(tcp, tls).map_err(failed)?;
        // Orders are weeks apart, so no connection is worth keeping.
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Self { client, retry_after: Arc::default() })
    }

    /// The same, with a record of its own of what it is told to wait for.
    pub(super) fn afresh(&self) -> Self {
        Self { client: self.client.clone(), retry_after: Arc::default() }
    }

    pub(super) fn asked_to_wait_for(&self) -> Option<i64> {
        Some(self.retry_after.load(Ordering::Relaxed)).filter(|time| *time > 0)
    }

    pub(super) async fn directory(&self, url: &str) -> Result<Directory, Error> {
        Ok(serde_json::from_slice(self.call(Request::get(url).body(BodyWrapper::default())?).await?.body())?)
    }

    /// An answer that reports a problem is an error.
    pub(super) async fn call(&self, request: Request<BodyWrapper<Bytes>>) -> Result<Response<Bytes>, Error> {
        let response = self.exchange(request).await?;
        match response.status().is_success() {
            true => Ok(response),
            false => Err(Error::Api(serde_json::from_slice(response.body())?)),
        }
    }

    /// The body of any answer but a success is a problem document.
    async fn exchange(&self, mut request: Request<BodyWrapper<Bytes>>) -> Result<Response<Bytes>, Error> {
        let url = without_query(&request.uri().to_string()).to_owned();
        if !is_https(&url) {
            return Err(failed(format_args!("{url} is not an https URL")));
        }
        let agent = HeaderValue::from_static(concat!("tls-terminator/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.fetch(request)).await;
        let response = response.unwrap_or_else(|_| Err("no answer came in time".into()));
        let response = response.map_err(|error| failed(with_causes(url.clone(), &*error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            let time = retry_after(response.headers()).map_or(0, |wait| unix_now().saturating_add(wait));
            self.retry_after.fetch_max(time, Ordering::Relaxed);
        }
        match serde_json::from_slice::<Problem>(response.body()) {
            Ok(problem) if problem.r#type.is_some() && !status.is_redirection() => Ok(response),
            _ => Err(problem(status, format!("{url} answered {status}"))),
        }
    }

    async fn fetch(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Result<Response<Bytes>, Box<dyn std::error::Error + Send + Sync>> {
        let (head, mut body) = self.client.request(request).await?.into_parts();
        let mut bytes = Vec::new();
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
            bytes.extend(frame?.into_data().unwrap_or_default());
            if bytes.len() > MAX_RESPONSE {
                return Err(format!("the answer is longer than {} KiB", MAX_RESPONSE >> 10).into());
            }
        }
        Ok(Response::from_parts(head, bytes.into()))
    }
}

impl HttpClient for Authority {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let authority = self.clone();
        Box::pin(async move {
            let (parts, body) = authority.exchange(request).await?.into_parts();
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}

/// Some errors repeat their cause, and some leave it out.
fn with_causes(mut text: String, error: &dyn std::error::Error) -> String {
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// For messages: a query may hold a token.
pub(super) fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(rest, _)| rest)
}

/// In seconds from now.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<i64> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok();
    text.parse().ok().or_else(|| Some(date()?.as_secs() as i64 - unix_now()))
}

/// A failure that the authority has not judged.
pub(super) fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Other(cause.to_string().into())
}

pub(super) fn problem(status: StatusCode, detail: String) -> Error {
    Error::Api(Problem {
        r#type: None,
        detail: Some(detail),
        status: Some(status.as_u16()),
        subproblems: Vec::new(),
    })
}

/// `kind` is the last part of an ACME error's URN.
pub(super) fn is(error: &Error, kind: &str) -> bool {
    let Error::Api(Problem { r#type: Some(urn), .. }) = error else { return false };
    urn.strip_prefix("urn:ietf:params:acme:error:") == Some(kind)
}

/// Whether the authority has understood, and said no.
pub(super) fn is_refusal(error: &Error) -> bool {
    let is_judged = matches!(error, Error::Api(problem) if problem.status.is_none_or(|status| status < 500));
    is_judged && !is(error, "badNonce") && !is(error, "serverInternal")
}

/// Whether the same request would be refused at any later time too.
pub(super) fn is_final(error: &Error) -> bool {
    let is_limit = matches!(error, Error::Api(Problem { status: Some(429), .. })) || is(error, "rateLimited");
    is_refusal(error) && !is_limit
}
