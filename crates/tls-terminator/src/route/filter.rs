//! What a route does to its requests and responses, as settings. The work is in `proxy::http::filters`.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

use super::pattern::Rewrite;

#[derive(Clone, Debug)]
pub(crate) enum Filter {
    Access(Access),
    /// A longer request body gets 413.
    BodyLimit(u64),
    ClientCert(SslClient),
    Gzip(Arc<Gzip>),
    Rewrite(Rewrite),
    RequestHeaders(HeaderEdits),
    /// From [`Hsts::header`]. Sent only over HTTPS.
    Hsts(HeaderValue),
    ResponseHeaders(HeaderEdits),
}

/// Filters run in this order, for requests and for responses, however they were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Access,
    BodyLimit,
    ClientCert,
    /// Before the edits, which may hide `Accept-Encoding` from the upstream.
    Gzip,
    Rewrite,
    RequestHeaders,
    Hsts,
    ResponseHeaders,
}

impl Filter {
    fn stage(&self) -> Stage {
        match self {
            Self::Access(_) => Stage::Access,
            Self::BodyLimit(_) => Stage::BodyLimit,
            Self::ClientCert(_) => Stage::ClientCert,
            Self::Gzip(_) => Stage::Gzip,
            Self::Rewrite(_) => Stage::Rewrite,
            Self::RequestHeaders(_) => Stage::RequestHeaders,
            Self::Hsts(_) => Stage::Hsts,
            Self::ResponseHeaders(_) => Stage::ResponseHeaders,
        }
    }
}

/// By stage, and within one in the order in which they were added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filters(Vec<Filter>);

impl Filters {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Filter> {
        self.0.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first of that stage.
    pub(crate) fn get(&self, stage: Stage) -> Option<&Filter> {
        self.iter().find(|filter| filter.stage() == stage)
    }

    /// Removes the first of that stage.
    pub(crate) fn take(&mut self, stage: Stage) -> Option<Filter> {
        self.0.iter().position(|filter| filter.stage() == stage).map(|index| self.0.remove(index))
    }

    pub(crate) fn access(&self) -> Option<&Access> {
        if let Some(Filter::Access(access)) = self.get(Stage::Access) { Some(access) } else { None }
    }

    /// Gives the header values reference counts of their own, for a worker's copy.
    pub(crate) fn unshare(&mut self) {
        let copy = |value: &mut HeaderValue| {
            *value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        };
        for filter in &mut self.0 {
            match filter {
                Filter::RequestHeaders(edits) | Filter::ResponseHeaders(edits) => {
                    edits.set.iter_mut().chain(&mut edits.add).for_each(|(_, value)| copy(value));
                }
                Filter::Hsts(value) => copy(value),
                _ => {}
            }
        }
    }
}

impl Extend<Filter> for Filters {
    fn extend<I: IntoIterator<Item = Filter>>(&mut self, filters: I) {
        self.0.extend(filters);
        self.0.sort_by_key(Filter::stage);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Access {
    /// Other clients get 403. `None` lets all in.
    pub(crate) allow: Option<Vec<IpNet>>,
    /// These clients get 403, even if allowed.
    pub(crate) deny: Vec<IpNet>,
}

impl Access {
    /// `None` if it keeps nobody out.
    pub(crate) fn into_filter(self) -> Option<Filter> {
        (self != Self::default()).then_some(Filter::Access(self))
    }
}

/// Describes the client's certificate to the backend in ingress-nginx's `ssl-client-*` headers.
#[derive(Clone, Debug)]
pub(crate) struct SslClient {
    /// A client whose subject has no match of this gets 403.
    pub(crate) subject: Option<Arc<regex::Regex>>,
    pub(crate) pass_certificate: bool,
}

/// Applied in the order of the fields. Check each name with [`HeaderEdits::name`].
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderEdits {
    pub(crate) remove: Vec<HeaderName>,
    pub(crate) set: Vec<(HeaderName, HeaderValue)>,
    pub(crate) add: Vec<(HeaderName, HeaderValue)>,
}

impl HeaderEdits {
    /// Refuses the headers that frame a message or belong to one connection.
    pub(crate) fn name(name: &str) -> Result<HeaderName, String> {
        let parsed = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header name"))?;
        match parsed.as_str() {
            "connection" | "content-length" | "keep-alive" | "proxy-connection" | "te"
            | "transfer-encoding" | "upgrade" => {
                Err(format!("{name} belongs to the connection, and cannot be edited"))
            }
            _ => Ok(parsed),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.remove.is_empty() && self.set.is_empty() && self.add.is_empty()
    }

    pub(crate) fn touches(&self, name: &str) -> bool {
        let written = self.set.iter().chain(&self.add).map(|(name, _)| name);
        written.chain(&self.remove).any(|edited| edited == name)
    }

    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        for name in &self.remove {
            headers.remove(name);
        }
        for (name, value) in &self.set {
            headers.insert(name, value.clone());
        }
        for (name, value) in &self.add {
            headers.append(name, value.clone());
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hsts {
    pub(crate) max_age: Duration,
    pub(crate) include_subdomains: bool,
    pub(crate) preload: bool,
}

impl Hsts {
    pub(crate) fn header(self) -> HeaderValue {
        let subdomains = if self.include_subdomains { "; includeSubDomains" } else { "" };
        let preload = if self.preload { "; preload" } else { "" };
        let text = format!("max-age={}{subdomains}{preload}", self.max_age.as_secs());
        text.try_into().expect("digits and fixed words are a valid header")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Gzip {
    /// Media types without parameters, such as `text/html` or `text/*`.
    pub(crate) content_types: Vec<String>,
    /// A response that declares a smaller length is left alone.
    pub(crate) min_bytes: u64,
}

impl Default for Gzip {
    fn default() -> Self {
        let content_types = [
            "application/javascript",
            "application/json",
            "application/wasm",
            "application/xml",
            "image/svg+xml",
            "text/css",
            "text/csv",
            "text/html",
            "text/javascript",
            "text/plain",
            "text/xml",
        ];
        Self { content_types: content_types.map(str::to_owned).into(), min_bytes: 1024 }
    }
}
