//! What a route does to its requests and responses, as settings. The work is in `proxy::http::filters`.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;

use super::backend::Remote;
use super::edits::{HeaderEdits, Value};
use super::guards::{Auth, Cors, Limit};
use super::pages::{ErrorPage, Maintenance};
use super::pattern::{PrefixRewrite, Rewrite};
use super::script::{Rule, Steering};
use super::template::Template;

#[derive(Clone, Debug)]
pub(crate) enum Filter {
    /// The first that names the status is used.
    ErrorPages(Vec<Arc<ErrorPage>>),
    /// Drops a client's own copies of headers that auth sets, on this route or another.
    Withhold(Arc<[HeaderName]>),
    RequestId(RequestId),
    /// The first that applies is followed. These only answer.
    HostRules(Arc<[Rule]>),
    Cors(Arc<Cors>),
    /// These may also rewrite.
    Rules(Arc<[Rule]>),
    /// As [`Route::redirect_to_https`](super::Route), but after the filters above.
    ToHttps {
        port: u16,
        status: StatusCode,
    },
    /// Edits that auth sees too.
    InputHeaders(HeaderEdits),
    Limit(Arc<Limit>),
    Access(Access),
    Maintenance(Arc<Maintenance>),
    /// A longer request body gets 413.
    BodyLimit(u64),
    ClientCert(SslClient),
    Auth(Arc<Auth>),
    Steer(Arc<Steering>),
    Relocate(Arc<Relocation>),
    Gzip(Arc<Gzip>),
    Rewrite(Rewrite),
    PrefixRewrite(PrefixRewrite),
    RequestHeaders(HeaderEdits),
    Mirror(Arc<Mirror>),
    /// From [`Hsts::header`]. Sent only over HTTPS.
    Hsts(HeaderValue),
    ResponseHeaders(HeaderEdits),
    /// Only for the statuses that nginx's `add_header` counts as success.
    SuccessHeaders(HeaderEdits),
    Pace(Pace),
}

/// Filters run in this order, for requests and for responses, however they were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// First, so that the others edit the page and not what it replaces.
    ErrorPages,
    Withhold,
    RequestId,
    /// Before anything can answer.
    ClientCert,
    HostRules,
    /// Before auth, since a preflight carries no credentials.
    Cors,
    Rules,
    ToHttps,
    InputHeaders,
    /// Before auth, so that guesses are counted.
    Limit,
    Access,
    Maintenance,
    BodyLimit,
    Auth,
    UserLimit,
    Steer,
    Relocate,
    /// Before the edits, which may hide `Accept-Encoding` from the upstream.
    Gzip,
    Rewrite,
    RequestHeaders,
    Mirror,
    Hsts,
    ResponseHeaders,
    /// After gzip, so that it counts the bytes that are sent.
    Pace,
}

impl Filter {
    fn stage(&self) -> Stage {
        match self {
            Self::ErrorPages(_) => Stage::ErrorPages,
            Self::Withhold(_) => Stage::Withhold,
            Self::RequestId(_) => Stage::RequestId,
            Self::Cors(_) => Stage::Cors,
            Self::Limit(limit) if limit.needs_user() => Stage::UserLimit,
            Self::Limit(_) => Stage::Limit,
            Self::Access(_) => Stage::Access,
            Self::Maintenance(_) => Stage::Maintenance,
            Self::BodyLimit(_) => Stage::BodyLimit,
            Self::ClientCert(_) => Stage::ClientCert,
            Self::Auth(_) => Stage::Auth,
            Self::Gzip(_) => Stage::Gzip,
            Self::Rewrite(_) | Self::PrefixRewrite(_) => Stage::Rewrite,
            Self::RequestHeaders(_) => Stage::RequestHeaders,
            Self::Mirror(_) => Stage::Mirror,
            Self::Hsts(_) => Stage::Hsts,
            Self::ResponseHeaders(_) | Self::SuccessHeaders(_) => Stage::ResponseHeaders,
            Self::HostRules(_) => Stage::HostRules,
            Self::InputHeaders(_) => Stage::InputHeaders,
            Self::Rules(_) => Stage::Rules,
            Self::ToHttps { .. } => Stage::ToHttps,
            Self::Steer(_) => Stage::Steer,
            Self::Relocate(_) => Stage::Relocate,
            Self::Pace(_) => Stage::Pace,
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

    pub(crate) fn clear(&mut self, stage: Stage) {
        self.0.retain(|filter| filter.stage() != stage);
    }

    pub(crate) fn auth(&self) -> Option<&Arc<Auth>> {
        if let Some(Filter::Auth(auth)) = self.get(Stage::Auth) { Some(auth) } else { None }
    }

    pub(crate) fn access(&self) -> Option<&Access> {
        if let Some(Filter::Access(access)) = self.get(Stage::Access) { Some(access) } else { None }
    }

    /// Gives header names and values reference counts of their own, for a worker's copy.
    pub(crate) fn unshare(&mut self) {
        let copy = |value: &mut HeaderValue| {
            *value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        };
        let copy_name =
            |name: &mut HeaderName| *name = name.as_str().parse().unwrap_or_else(|_| name.clone());
        for filter in &mut self.0 {
            match filter {
                Filter::RequestHeaders(edits) | Filter::ResponseHeaders(edits) => {
                    for (name, value) in edits.set.iter_mut().chain(&mut edits.add) {
                        copy_name(name);
                        if let Value::Fixed(value) = value {
                            copy(value);
                        }
                    }
                }
                Filter::RequestId(rule) => copy_name(&mut rule.header),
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

#[derive(Clone, Debug)]
pub(crate) struct RequestId {
    pub(crate) header: HeaderName,
    /// Whether an ID that the request brings is kept.
    pub(crate) keeps: bool,
    /// Whether the response carries it too.
    pub(crate) echoes: bool,
}

/// Puts the names that clients know in place of the upstream's own. Each is what to find, and what to write.
#[derive(Debug, Default)]
pub(crate) struct Relocation {
    /// At the start of `Location`.
    pub(crate) location: Option<(String, Template)>,
    pub(crate) cookie_domain: Option<(String, Template)>,
    /// At the start of a cookie's path.
    pub(crate) cookie_path: Option<(String, Template)>,
}

/// Gets a copy of some of the requests. Its answers are dropped.
#[derive(Debug)]
pub(crate) struct Mirror {
    pub(crate) remote: Remote,
    /// From 0 to 1.
    pub(crate) share: f64,
}

/// How fast each response's body is sent, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) per_second: NonZero<u64>,
    pub(crate) after: u64,
}

impl Pace {
    /// What is sent at once. As in nginx, that includes the first second's share.
    pub(crate) fn free(self) -> u64 {
        self.after + self.per_second.get()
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
