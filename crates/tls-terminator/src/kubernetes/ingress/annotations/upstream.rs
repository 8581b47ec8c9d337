//! Which pod gets a request, and how it is spoken to.

use std::time::Duration;

use http::HeaderName;

use super::auth::DEEPEST_CHAIN;
use super::reader::{Otherwise, Reader};
use crate::kubernetes::backends::Dialling;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::ingress::values::{
    choice, number, own_object, printable, seconds, status, template, tls_versions, token,
};
use crate::route::{Affinity, Condition, Protocol, Retry, Template, Test, Variable};
use crate::tls::Policy;
use crate::upstream::Balance;

/// What `proxy-next-upstream-tries: 0` stands for, and the most that any number does.
const MOST_TRIES: u32 = 10;

pub(crate) struct Balancing {
    pub(crate) dialling: Dialling,
    hash: Option<Template>,
    cookie: Option<Cookie>,
}

struct Cookie {
    name: String,
    path: Option<String>,
    /// Those after the path.
    attributes: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Encryption {
    #[default]
    Never,
    Always,
    AsTheClient,
}

/// The `proxy-ssl-*` annotations.
#[derive(Clone)]
pub(crate) struct BackendTrust {
    pub(crate) secret: Key,
    /// With the most intermediate certificates.
    pub(crate) verifies: Option<u32>,
    pub(crate) name: Option<String>,
    /// As SNI.
    pub(crate) sends_name: bool,
    pub(crate) policy: Policy,
}

pub(crate) struct Canary {
    /// The first that holds says whether the canary gets the request.
    pub(crate) choices: Vec<(Condition, bool)>,
    pub(crate) weight: u32,
    pub(crate) total: u32,
    pub(crate) ignores_affinity: bool,
}

impl Balancing {
    pub(super) fn read(reader: &mut Reader<'_>) -> Self {
        let ingress = reader.ingress;
        // The nearest that we have to `ewma`: a slow pod has more requests in hand.
        let ways = [("round_robin", Balance::RoundRobin), ("ewma", Balance::LeastConnections)];
        let dialling = Dialling {
            connect_timeout: reader.setting("proxy-connect-timeout", seconds),
            balance: reader.setting("load-balance", choice(&ways)).unwrap_or_default(),
            by_cluster_ip: reader.switch("service-upstream"),
            sends_proxy: false,
        };
        let hash = reader.setting("upstream-hash-by", |text| template(text, ingress, None));
        let cookie = reader.setting("affinity", choice(&[("cookie", ())])).map(|()| cookie(reader));
        // A cookie names its pod for as long as that pod answers, which meets either mode and either wish on failure.
        reader.skip(|name| name.starts_with("session-cookie-") || name == "affinity-mode");
        Self { dialling, hash, cookie }
    }

    /// A cookie is for the rule's `path`, unless it has its own.
    pub(crate) fn affinity(&self, path: &str) -> Option<Affinity> {
        let Some(Cookie { name, path: own, attributes }) = &self.cookie else {
            return self.hash.clone().map(Affinity::Hash);
        };
        let path = own.clone().or_else(|| attribute(path).ok()).unwrap_or_else(|| "/".into());
        Some(Affinity::Cookie { name: name.clone(), attributes: format!("; Path={path}{attributes}") })
    }
}

fn cookie(reader: &mut Reader<'_>) -> Cookie {
    let [max_age, expires] = ["session-cookie-max-age", "session-cookie-expires"]
        .map(|name| reader.setting(name, number(0..=u32::MAX)));
    let sites = [("Strict", "Strict"), ("Lax", "Lax"), ("None", "None")];
    let attributes = [
        max_age.or(expires).map(|seconds| format!("; Max-Age={seconds}")),
        reader.setting("session-cookie-domain", attribute).map(|domain| format!("; Domain={domain}")),
        reader.setting("session-cookie-samesite", choice(&sites)).map(|site| format!("; SameSite={site}")),
        reader.switch("session-cookie-secure").then(|| "; Secure".into()),
    ];
    Cookie {
        name: reader.setting("session-cookie-name", token).unwrap_or_else(|| "INGRESSCOOKIE".into()),
        path: reader.setting("session-cookie-path", attribute),
        attributes: attributes.into_iter().flatten().collect(),
    }
}

fn attribute(text: &str) -> Result<String, String> {
    if text.contains(';') { Err("it has a semicolon".into()) } else { printable(text) }
}

pub(super) fn protocol(reader: &mut Reader<'_>) -> (Protocol, Encryption) {
    let protocols = [
        ("HTTP", (Protocol::Http1, Encryption::Never)),
        ("HTTPS", (Protocol::Http1, Encryption::Always)),
        ("AUTO_HTTP", (Protocol::Http1, Encryption::AsTheClient)),
        ("GRPC", (Protocol::Http2, Encryption::Never)),
        ("GRPCS", (Protocol::Http2, Encryption::Always)),
    ];
    reader.guard("backend-protocol", choice(&protocols)).unwrap_or_default()
}

pub(super) fn trust(reader: &mut Reader<'_>) -> Option<BackendTrust> {
    let ingress = reader.ingress;
    let Some(secret) = reader.guard("proxy-ssl-secret", |text| own_object(ingress, text)) else {
        // As in ingress-nginx, none of them means anything without it.
        reader.skip(|name| name.starts_with("proxy-ssl-"));
        return None;
    };
    let switch = [("on", true), ("off", false)];
    let verifies = reader.guard("proxy-ssl-verify", choice(&switch)).unwrap_or(false);
    let depth = reader.guard("proxy-ssl-verify-depth", number(0..=DEEPEST_CHAIN)).unwrap_or(1);
    let sends_name = reader.setting("proxy-ssl-server-name", choice(&switch)).unwrap_or(false);
    let suites = |text: &str| {
        let is_name = |name: &str| name.contains(['-', '_']) && !name.contains(['!', '+', '@']);
        let names = text.split(':').map(|name| is_name(name).then(|| name.to_owned()));
        let names = if text == "DEFAULT" { Some(Vec::new()) } else { names.collect() };
        names.ok_or_else(|| "only a list of cipher suites' names is implemented".to_owned())
    };
    let policy = Policy {
        versions: reader.setting("proxy-ssl-protocols", tls_versions),
        suites: reader.setting("proxy-ssl-ciphers", suites).unwrap_or_default(),
        ..Policy::default()
    };
    let name = reader.guard("proxy-ssl-name", |text| match text.contains('$') {
        true => Err("a variable is not implemented here".into()),
        false => token(text),
    });
    Some(BackendTrust { secret, verifies: verifies.then_some(depth), name, sends_name, policy })
}

pub(super) fn retry(reader: &mut Reader<'_>, any_method: bool) -> Option<Retry> {
    let causes = |text: &str| {
        let mut retry = Retry { any_method, ..Retry::default() };
        for cause in text.split_whitespace() {
            match cause {
                "off" => return Ok(None),
                "error" | "invalid_header" => retry.on_error = true,
                "timeout" => retry.on_timeout = true,
                "non_idempotent" => retry.any_method = true,
                _ => retry.statuses.push(status(400..=599)(cause.strip_prefix("http_").unwrap_or(cause))?),
            }
        }
        retry.statuses.sort();
        retry.statuses.dedup();
        Ok(Some(retry))
    };
    let usual = Retry { on_error: true, on_timeout: true, any_method, ..Retry::default() };
    let retry = reader.setting("proxy-next-upstream", causes).unwrap_or(Some(usual));
    let tries = reader.setting("proxy-next-upstream-tries", number(0..=u32::MAX)).unwrap_or(3);
    let within =
        reader.setting("proxy-next-upstream-timeout", number(0..=u32::MAX)).filter(|limit| *limit > 0);
    let times = if tries == 0 { MOST_TRIES } else { tries.min(MOST_TRIES) } - 1;
    Some(Retry { times, within: within.map(|limit| Duration::from_secs(limit.into())), ..retry? })
}

pub(super) fn canary(reader: &mut Reader<'_>) -> Canary {
    let header = |text: &str| HeaderName::try_from(text.replace('_', "-")).map_err(|error| error.to_string());
    let header = reader.setting("canary-by-header", header).map(Variable::Header);
    let has_test = reader.has("canary-by-header-pattern");
    let value = reader.setting("canary-by-header-value", |text| Ok(Test::Equals(text.to_owned())));
    let test = value.or(reader.setting("canary-by-header-pattern", Test::regex));
    let cookie = reader.setting("canary-by-cookie", token).map(|name| Variable::Cookie(name.into()));
    let always_or_never = |variable: Variable| {
        [("always", true), ("never", false)]
            .map(|(word, verdict)| (Condition::Is(variable.clone(), Test::Equals(word.into())), verdict))
    };
    let mut choices = match (header, test) {
        (Some(header), Some(test)) => vec![(Condition::Is(header, test), true)],
        (Some(header), None) if !has_test => always_or_never(header).into(),
        _ => Vec::new(),
    };
    choices.extend(cookie.into_iter().flat_map(always_or_never));
    let total = reader.setting("canary-weight-total", number(0..=u32::MAX)).unwrap_or(0).max(100);
    let weight = reader.setting("canary-weight", number(0..=u32::MAX)).unwrap_or(0).min(total);
    let legacy = reader.take(
        "affinity-canary-behavior",
        Otherwise::Ignore,
        choice(&[("legacy", true), ("sticky", false)]),
    );
    Canary { choices, weight, total, ignores_affinity: legacy.unwrap_or(false) }
}
