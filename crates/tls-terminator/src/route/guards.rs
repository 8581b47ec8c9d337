//! The settings of the filters that decide who gets in, and how often.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::{HeaderName, Method, StatusCode};
use ipnet::IpNet;

use super::backend::Remote;
use super::passwords::Users;
use super::template::{Template, Variable};

#[derive(Clone, Debug, Default)]
pub(crate) struct Auth {
    pub(crate) basic: Option<BasicAuth>,
    pub(crate) external: Option<ExternalAuth>,
    /// One of those two and the route's list of allowed addresses is enough.
    pub(crate) is_any_enough: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct BasicAuth {
    pub(crate) users: Arc<Users>,
    /// The value of `WWW-Authenticate`.
    pub(crate) challenge: String,
}

#[derive(Clone, Debug)]
pub(crate) struct ExternalAuth {
    pub(crate) remote: Remote,
    pub(crate) method: Method,
    pub(crate) timeout: Duration,
    /// Copied from its answer to the request, in place of the client's.
    pub(crate) copied: Vec<HeaderName>,
    /// Where a 401 sends the client instead.
    pub(crate) signin: Option<Template>,
    /// Tells that page where the client came from.
    pub(crate) signin_parameter: String,
    /// Whether the service's cookies go on errors too.
    pub(crate) always_sets_cookie: bool,
    pub(crate) cache: Option<AuthCache>,
}

/// Requests to one route and host that have the same key share the auth service's answer for a while.
#[derive(Clone, Debug)]
pub(crate) struct AuthCache {
    /// No two routes have the same, so a route that is made anew starts with nothing remembered.
    pub(crate) serial: u64,
    pub(crate) key: Template,
    lifetimes: Arc<[Lifetime]>,
}

/// How long answers of a status are kept. `None` is any status.
pub(crate) type Lifetime = (Option<StatusCode>, Duration);

impl AuthCache {
    pub(crate) fn new(key: Template, lifetimes: Arc<[Lifetime]>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { serial: MADE.fetch_add(1, Ordering::Relaxed), key, lifetimes }
    }

    /// The first that fits counts.
    pub(crate) fn lifetime(&self, status: StatusCode) -> Option<Duration> {
        self.lifetimes.iter().find(|(listed, _)| listed.is_none_or(|it| it == status)).map(|both| both.1)
    }
}

#[derive(Debug)]
pub(crate) struct Limit {
    /// Limits with the same zone count together, across routes and reloads.
    pub(crate) zone: String,
    /// `None` is the client's address, as is a key whose variables are all empty.
    pub(crate) key: Option<Template>,
    pub(crate) measure: Measure,
    pub(crate) status: StatusCode,
    pub(crate) exempt: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Measure {
    /// nginx's leaky bucket. With `delays`, the requests of a burst wait for their turn.
    Rate {
        per_second: f64,
        burst: u32,
        delays: bool,
    },
    AtOnce(u32),
}

impl Limit {
    pub(super) fn needs_user(&self) -> bool {
        self.key.iter().flat_map(Template::variables).any(|variable| *variable == Variable::RemoteUser)
    }
}

/// The lists are header values.
#[derive(Clone, Debug)]
pub(crate) struct Cors {
    /// `*`, or origins, in which `*.` spans one label.
    pub(crate) origins: Vec<String>,
    /// `None` allows those that are asked for.
    pub(crate) methods: Option<String>,
    pub(crate) headers: Option<String>,
    pub(crate) exposed: Option<String>,
    pub(crate) credentials: bool,
    pub(crate) max_age: Duration,
    pub(crate) dialect: CorsDialect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CorsDialect {
    Own,
    /// A `*` spans labels, and works with credentials too. No preflight reaches the upstream.
    Gateway,
    /// Every `OPTIONS` is a preflight, and every response gets a preflight's headers.
    IngressNginx,
}
