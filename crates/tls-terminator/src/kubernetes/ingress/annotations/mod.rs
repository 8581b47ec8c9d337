//! ingress-nginx's annotations, read as far as they can be without the rest of the cluster.

mod auth;
mod reader;
mod traffic;
mod upstream;
mod url;

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use ipnet::IpNet;

pub(super) use self::auth::{Basic, ClientCertificates, External};
use self::reader::{Otherwise, Reader};
pub(super) use self::upstream::{BackendTrust, Balancing, Canary, Encryption};
pub(super) use self::url::Url;
use super::defaults::Defaults;
use super::snippet::{Place, Snippet, rewrite_to};
use super::values::{
    boolean, choice, list, networks, own_object, printable, seconds, set_header, status, template,
};
use crate::kubernetes::cluster::Key;
use crate::kubernetes::report::Report;
use crate::route::{
    Access, Condition, Filter, HeaderEdits, Outcome, Page, PathMatch, PathRegex, Protocol, Retry, Rule,
};

/// The starts of the names that count on a canary. For all else it has those of the Ingress that it joins.
const OF_A_CANARY: [&str; 6] =
    ["canary", "affinity", "session-cookie-", "load-balance", "upstream-hash-by", "service-upstream"];

pub(super) struct Annotations {
    /// Every path of the Ingress gets 403.
    pub(super) is_refused: bool,
    /// The same for its namespace's other Ingresses on its hosts, since the guard is host-wide.
    pub(super) closes_hosts: bool,
    /// Some client is to be kept from the backend.
    pub(super) restricts: bool,
    pub(super) canary: Option<Canary>,

    pub(super) ssl_passthrough: bool,
    pub(super) client_certificates: ClientCertificates,
    pub(super) server_snippet: Option<Snippet>,
    pub(super) app_root: Option<Rule>,
    pub(super) aliases: Vec<String>,
    pub(super) redirects_twin: bool,

    pub(super) ssl_redirect: bool,
    pub(super) force_ssl_redirect: bool,
    pub(super) use_regex: bool,
    pub(super) rewrite_target: Option<String>,
    pub(super) forwarded_prefix: Option<HeaderEdits>,
    pub(super) redirect: Option<Rule>,
    pub(super) snippet: Snippet,

    /// `None` leaves it to the host's lists.
    pub(super) access: Option<Access>,
    pub(super) basic: Option<Basic>,
    pub(super) external: Option<External>,
    pub(super) is_any_enough: bool,
    pub(super) filters: Vec<Filter>,
    /// A ConfigMap of response headers.
    pub(super) custom_headers: Option<Key>,
    pub(super) mirror: Option<(Url, Option<HeaderValue>)>,
    pub(super) custom_errors: Vec<StatusCode>,
    pub(super) intercepts_errors: bool,
    /// The Service for error pages, and for when there is no pod.
    pub(super) default_backend: Option<Key>,
    pub(super) is_logged: bool,

    pub(super) protocol: Protocol,
    pub(super) encryption: Encryption,
    pub(super) trust: Option<BackendTrust>,
    pub(super) balancing: Balancing,
    pub(super) retry: Option<Retry>,
    pub(super) read_timeout: Option<Duration>,
    pub(super) send_timeout: Option<Duration>,
}

impl Annotations {
    pub(super) fn read(
        ingress: &Key,
        own: &BTreeMap<String, String>,
        defaults: &Defaults,
        report: &mut Report,
    ) -> Self {
        let is_canary = own.get("canary").is_some_and(|value| boolean(value.trim()) == Ok(true));
        let reader = &mut Reader::new(ingress, own.iter(), report);
        reader.add_defaults(&defaults.annotations);
        if is_canary {
            reader.skip(|name| !OF_A_CANARY.iter().any(|start| name.starts_with(start)));
        } else if let Some(cause) = &defaults.refusal {
            reader.fail(Otherwise::Refuse, cause.clone());
        }
        let canary = reader.switch("canary").then(|| upstream::canary(reader));
        reader.skip(|name| name.starts_with("canary-") || name == "affinity-canary-behavior");
        let (protocol, encryption) = upstream::protocol(reader);
        let snippet =
            reader.guard("configuration-snippet", |text| Snippet::parse(text, Place::Location, ingress));
        let snippet = snippet.unwrap_or_default();
        let object = |text: &str| own_object(ingress, text);
        let mut read = Self {
            is_refused: false,
            closes_hosts: false,
            restricts: false,
            canary,
            ssl_passthrough: reader.guard("ssl-passthrough", boolean) == Some(true) && defaults.may_relay,
            client_certificates: auth::client_certificates(reader),
            server_snippet: reader.take("server-snippet", Otherwise::CloseHosts, |text| {
                Snippet::parse(text, Place::Server, ingress)
            }),
            app_root: reader.setting("app-root", |text| app_root(text, ingress)),
            aliases: reader
                .setting("server-alias", |text| list(&text.replace(' ', ","), alias))
                .unwrap_or_default(),
            redirects_twin: reader.switch("from-to-www-redirect"),
            ssl_redirect: reader.setting("ssl-redirect", boolean).unwrap_or(true),
            force_ssl_redirect: reader.guard("force-ssl-redirect", boolean).unwrap_or(false),
            use_regex: reader.guard("use-regex", boolean).unwrap_or(false),
            rewrite_target: reader.guard("rewrite-target", |text| rewrite_target(text, ingress)).flatten(),
            forwarded_prefix: reader
                .setting("x-forwarded-prefix", |text| set_header("x-forwarded-prefix", text, ingress)),
            redirect: redirect(reader),
            access: access(reader, [&snippet, &defaults.location]),
            snippet,
            basic: auth::basic(reader),
            external: auth::external(reader, defaults),
            is_any_enough: reader
                .setting("satisfy", choice(&[("all", false), ("any", true)]))
                .unwrap_or(false),
            filters: traffic::filters(reader, defaults, protocol),
            custom_headers: reader.guard("custom-headers", object),
            mirror: mirror(reader),
            custom_errors: reader
                .setting("custom-http-errors", |text| list(text, status(300..=599)))
                .unwrap_or_default(),
            intercepts_errors: !reader.switch("disable-proxy-intercept-errors"),
            default_backend: reader.setting("default-backend", object),
            is_logged: reader.setting("enable-access-log", boolean).unwrap_or(true),
            protocol,
            encryption,
            trust: upstream::trust(reader),
            balancing: Balancing::read(reader),
            retry: upstream::retry(reader, defaults.retries_any_method),
            read_timeout: reader.setting("proxy-read-timeout", seconds),
            send_timeout: reader.setting("proxy-send-timeout", seconds),
        };
        reader.finish();
        (read.is_refused, read.closes_hosts) = (reader.is_refused, reader.closes_hosts);
        read.restricts = read.is_refused
            || read.access.as_ref().is_some_and(|access| *access != Access::default())
            || read.client_certificates.policy.is_some()
            || read.basic.is_some()
            || read.external.is_some()
            || !defaults.blocked.is_empty()
            || [&read.snippet, &defaults.location, &defaults.server]
                .into_iter()
                .chain(&read.server_snippet)
                .any(Snippet::restricts);
        read
    }
}

/// The lists come before a snippet's lines, as they do in nginx's configuration.
fn access(reader: &mut Reader<'_>, snippets: [&Snippet; 2]) -> Option<Access> {
    let [allow, old, deny] = ["allowlist-source-range", "whitelist-source-range", "denylist-source-range"]
        .map(|name| reader.guard(name, networks));
    let listed = Some(Access { allow: allow.or(old), deny: deny.unwrap_or_default() });
    let all = listed.filter(|access| *access != Access::default()).into_iter();
    let mut access =
        all.chain(snippets.iter().filter_map(|it| it.access.clone())).reduce(|mut all, next| {
            all.deny.extend(next.deny);
            Access { allow: all.allow.or(next.allow), ..all }
        })?;
    // cert-manager's solver allows everybody, which guards nothing.
    let has_all =
        |list: &[IpNet], is_v4| list.iter().any(|net| net.prefix_len() == 0 && net.addr().is_ipv4() == is_v4);
    access.allow.take_if(|list| has_all(list, true) && has_all(list, false));
    Some(access)
}

/// One that cannot be read refuses the Ingress, since a redirect is a common way to hide a path.
fn redirect(reader: &mut Reader<'_>) -> Option<Rule> {
    let ingress = reader.ingress;
    let kinds =
        [("temporal-redirect", StatusCode::FOUND), ("permanent-redirect", StatusCode::MOVED_PERMANENTLY)];
    let [temporal, permanent] = kinds.map(|(name, usual)| {
        let status = reader.setting(&format!("{name}-code"), status(300..=308)).unwrap_or(usual);
        let url =
            |text: &str| (!text.is_empty()).then(|| template(&printable(text)?, ingress, None)).transpose();
        Some(Outcome::Answer(status, Some(Page::Redirect(reader.guard(name, url)??).into())))
    });
    Some(Rule { when: Vec::new(), then: temporal.or(permanent)? })
}

fn app_root(path: &str, ingress: &Key) -> Result<Rule, String> {
    if !path.starts_with('/') {
        return Err(format!("{path:?} does not start with /"));
    }
    let url = template(&format!("$scheme://${{http_host}}{}", printable(path)?), ingress, None)?;
    let then = Outcome::Answer(StatusCode::FOUND, Some(Page::Redirect(url).into()));
    Ok(Rule { when: vec![Condition::Path(PathMatch::exact("/"))], then })
}

fn rewrite_target(text: &str, ingress: &Key) -> Result<Option<String>, String> {
    // Its groups are not known until it meets a path.
    let without_groups =
        (1..=9).fold(text.to_owned(), |text, number| text.replace(&format!("${number}"), "/"));
    let check = || rewrite_to(&without_groups, None::<&PathRegex>, None, ingress).map(|_| text.to_owned());
    (!text.is_empty()).then(check).transpose()
}

fn alias(name: &str) -> Result<String, String> {
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let parent = name.strip_prefix("*.").unwrap_or(name);
    match parent.starts_with(|first: char| first.is_ascii_alphanumeric())
        && parent.len() <= 253
        && parent.bytes().all(is_in_name)
    {
        true => Ok(crate::names::normalize(name).into()),
        false => Err(format!("{name:?} is neither a host name nor *. and one")),
    }
}

fn mirror(reader: &mut Reader<'_>) -> Option<(Url, Option<HeaderValue>)> {
    let ingress = reader.ingress;
    let url = reader.setting("mirror-target", |text| match Url::parse(text, ingress, false)? {
        Url { host: None, .. } => Err("a mirror on $host would be sent its own copies".to_owned()),
        url => Ok(url),
    });
    let host = reader.setting("mirror-host", |text| text.parse().map_err(|_| "it is no host".to_owned()));
    // Rather no copies than a body where none is wanted.
    let with_body = |text: &str| {
        if text == "on" { Ok(()) } else { Err("only on is implemented; nothing is mirrored".to_owned()) }
    };
    let is_meant =
        !reader.has("mirror-request-body") || reader.setting("mirror-request-body", with_body).is_some();
    Some((url.filter(|_| is_meant)?, host))
}

#[cfg(test)]
mod tests;
