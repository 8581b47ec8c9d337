//! Where requests are sent.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};

use super::edits::HeaderEdits;
use super::template::Template;
use crate::upstream::{BackendTls, Protocol, Upstream};

#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) weight: u32,
    pub(crate) protocol: Protocol,
    /// Pooled connections outlive a reload only if the new snapshot has this same `Arc`.
    pub(crate) tls: Option<Arc<BackendTls>>,
    pub(crate) affinity: Option<Arc<Affinity>>,
}

impl Backend {
    /// Plain HTTP/1.1, with weight 1.
    pub(crate) fn new(upstream: Arc<Upstream>) -> Self {
        Self { upstream, weight: 1, protocol: Protocol::Http1, tls: None, affinity: None }
    }
}

/// What sends like requests to one address. Neither kind keeps any state, so replicas agree.
#[derive(Debug)]
pub(crate) enum Affinity {
    Hash(Template),
    /// `attributes` follow the cookie's value, each behind `; `.
    Cookie {
        name: String,
        attributes: String,
    },
}

/// A URL that a filter asks. No part of its host can come from the client.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub(crate) backend: Backend,
    pub(crate) host: HeaderValue,
    /// `None` if the URL ends with its host.
    pub(crate) target: Option<Template>,
    /// The last word on the headers that it is sent.
    pub(crate) edits: HeaderEdits,
}

/// When a request that an upstream may have acted on is sent again, to the next address.
#[derive(Clone, Debug, Default)]
pub(crate) struct Retry {
    pub(crate) statuses: Vec<StatusCode>,
    pub(crate) on_timeout: bool,
    pub(crate) on_error: bool,
    /// Not only the idempotent ones.
    pub(crate) any_method: bool,
    /// Beside the first attempt.
    pub(crate) times: u32,
    pub(crate) backoff: Duration,
    /// No attempt begins once the request is this old.
    pub(crate) within: Option<Duration>,
}
