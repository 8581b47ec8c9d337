//! What holds for every Ingress: the flags, and ingress-nginx's ConfigMap over them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;

use super::snippet::{Place, Snippet};
use super::values::{
    MOST_ITEMS, boolean, list, merged, networks, number, seconds, set_header, set_headers, size, status,
    tls_versions,
};
use crate::kubernetes::Args;
use crate::kubernetes::cluster::{Cluster, ConfigMap, Key, Kind};
use crate::kubernetes::report::Report;
use crate::route::{
    Condition, Filter, Gzip, HeaderEdits, Hsts, Limits, NginxHeaders, Outcome, RequestId, Rule, Settings,
    Test, Variable,
};
use crate::tls::Policy;

/// A certificate authority must find this over plain HTTP, before there is a certificate.
pub(super) const ACME_CHALLENGE: &str = "/.well-known/acme-challenge";
/// Each is the default of the annotation of its name.
const ANNOTATIONS: [&str; 23] = [
    "custom-http-errors",
    "denylist-source-range",
    "disable-proxy-intercept-errors",
    "enable-modsecurity",
    "force-ssl-redirect",
    "limit-rate",
    "limit-rate-after",
    "load-balance",
    "proxy-body-size",
    "proxy-buffering",
    "proxy-connect-timeout",
    "proxy-cookie-domain",
    "proxy-cookie-path",
    "proxy-next-upstream",
    "proxy-next-upstream-timeout",
    "proxy-next-upstream-tries",
    "proxy-read-timeout",
    "proxy-redirect-from",
    "proxy-redirect-to",
    "proxy-send-timeout",
    "service-upstream",
    "ssl-redirect",
    "whitelist-source-range",
];
/// A key with one of these in it tunes nginx itself, or what an Ingress may ask of it.
const NOT_NEEDED: [&str; 17] = [
    "allow-snippet-annotations",
    "annotation",
    "buffer",
    "enable-multi-accept",
    "global-allowed-response-headers",
    "hash-",
    "http2-max-",
    "keep-alive-requests",
    "lua-",
    "max-worker",
    "nginx-status",
    "reuse-port",
    "server-tokens",
    "ssl-session",
    "strict-validate-path-type",
    "upstream-keepalive",
    "worker-",
];

pub(super) struct Defaults {
    pub(super) annotations: BTreeMap<String, String>,
    /// Under the names of the annotations.
    pub(super) global_auth: BTreeMap<String, String>,
    /// A guard that cannot be honoured, for which every Ingress is refused.
    pub(super) refusal: Option<String>,
    pub(super) blocked: Vec<IpNet>,
    pub(super) server: Snippet,
    pub(super) location: Snippet,
    pub(super) filters: Vec<Filter>,
    pub(super) hsts: Option<HeaderValue>,
    pub(super) redirect_status: StatusCode,
    pub(super) rate_status: StatusCode,
    pub(super) at_once_status: StatusCode,
    /// The starts of paths.
    pub(super) without_auth: Vec<String>,
    pub(super) without_redirect: Vec<String>,
    pub(super) retries_any_method: bool,
    pub(super) may_relay: bool,
    /// A `stream-snippet` may guard the ports of `tcp-services`, so they stay shut.
    pub(super) guards_streams: bool,
    pub(super) settings: Settings,
    pub(super) accept_proxy: Vec<IpNet>,
    pub(super) policy: Policy,
    pub(super) refuses_unknown_names: bool,
}

/// The operator's ConfigMaps as they last were, since uninstalling ingress-nginx deletes them.
#[derive(Default)]
pub(super) struct KnownMaps(HashMap<Key, ConfigMap>);

impl KnownMaps {
    pub(super) fn get(&mut self, cluster: &Cluster, key: &Key, report: &mut Report) -> Option<ConfigMap> {
        report.uses(Kind::ConfigMap, key);
        match cluster.config_maps.get(key) {
            Some(map) => drop(self.0.insert(key.clone(), map.clone())),
            None if self.0.contains_key(key) => {
                report.notice(format!(
                    "ConfigMap {key} is gone; what it last held applies until this replica ends"
                ));
            }
            None => {}
        }
        self.0.get(key).cloned()
    }
}

struct Keys<'a> {
    name: String,
    unread: BTreeMap<String, String>,
    report: &'a mut Report,
    refusal: Option<String>,
}

impl Defaults {
    /// Fails only if the ConfigMap has never been there: to serve without it would drop its guards.
    pub(super) fn read(
        cluster: &Cluster,
        args: &Args,
        known: &mut KnownMaps,
        report: &mut Report,
    ) -> Result<Self, String> {
        let map =
            |key| known.get(cluster, key, report).ok_or_else(|| format!("--config-map: {key} is not found"));
        let mut unread = args.config_map.as_ref().map(map).transpose()?.unwrap_or_default().0;
        // An empty list of exemptions is not the default one.
        unread.retain(|name, value| !value.trim().is_empty() || name.ends_with("-locations"));
        let name = args.config_map.as_ref().map(Key::to_string).unwrap_or_default();
        let keys = &mut Keys { name, unread, report, refusal: None };
        // Who comes from ingress-nginx gets its defaults where they differ from ours.
        let is_moving = args.config_map.is_some() || !args.adopt_class.is_empty();
        let nobody = &Key::new("", "");
        let (settings, accept_proxy) = keys.listener(args, is_moving);
        let [http, server] = ["http-snippet", "server-snippet"].map(|name| {
            keys.guard(name, |text| Snippet::parse(text, Place::Server, nobody)).unwrap_or_default()
        });
        let mut server = server.inside(http);
        for (name, header) in [("block-user-agents", "user-agent"), ("block-referers", "referer")] {
            let rules =
                keys.guard(name, |text| list(text, |item| blocked(HeaderName::from_static(header), item)));
            server.rules.splice(..0, rules.unwrap_or_default());
        }
        let paths = |text: &str| list(text, |path| Ok(path.to_owned()));
        let [without_auth, without_redirect] = ["no-auth-locations", "no-tls-redirect-locations"]
            .map(|name| keys.get(name, paths).unwrap_or_else(|| vec![ACME_CHALLENGE.into()]));
        let [rate_status, at_once_status] = ["limit-req-status-code", "limit-conn-status-code"]
            .map(|name| keys.get(name, status(400..=599)).unwrap_or(StatusCode::SERVICE_UNAVAILABLE));
        let mut read = Self {
            annotations: ANNOTATIONS.iter().filter_map(|name| keys.unread.remove_entry(*name)).collect(),
            global_auth: keys.global_auth(),
            refusal: None,
            blocked: keys.guard("block-cidrs", networks).unwrap_or_default(),
            server,
            location: keys
                .guard("location-snippet", |text| Snippet::parse(text, Place::Location, nobody))
                .unwrap_or_default(),
            filters: keys.filters(cluster, known),
            hsts: keys.hsts(args, is_moving),
            redirect_status: keys
                .get("http-redirect-code", status(301..=308))
                .unwrap_or(StatusCode::PERMANENT_REDIRECT),
            rate_status,
            at_once_status,
            without_auth,
            without_redirect,
            retries_any_method: keys.switch("retry-non-idempotent"),
            guards_streams: keys.unread.get("stream-snippet").is_some_and(|text| text.contains("deny")),
            may_relay: !args.ignore_ssl_passthrough,
            settings,
            accept_proxy,
            policy: Policy { versions: keys.get("ssl-protocols", tls_versions), ..Policy::default() },
            refuses_unknown_names: keys.guard("ssl-reject-handshake", boolean).unwrap_or(false),
        };
        keys.finish();
        read.refusal = keys.refusal.take();
        Ok(read)
    }
}

impl Keys<'_> {
    fn get<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let parsed = parse(self.unread.remove(name)?.trim());
        parsed
            .map_err(|cause| {
                self.report.notice(format!("ConfigMap {}, {name}: {cause}; it is ignored", self.name))
            })
            .ok()
    }

    fn switch(&mut self, name: &str) -> bool {
        self.get(name, boolean).unwrap_or(false)
    }

    fn guard<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let parsed = parse(self.unread.remove(name)?.trim_end());
        parsed.map_err(|cause| self.refuse(name, &cause)).ok()
    }

    fn refuse(&mut self, name: &str, cause: &str) {
        let message = format!("ConfigMap {}, {name}: {cause}", self.name);
        self.report.notice(format!("{message}; every Ingress is refused"));
        self.refusal.get_or_insert(message);
    }

    fn global_auth(&mut self) -> BTreeMap<String, String> {
        let keys = self.unread.extract_if(.., |name, _| name.starts_with("global-auth-"));
        let keys: BTreeMap<_, _> =
            keys.map(|(name, value)| (name["global-".len()..].to_owned(), value)).collect();
        if keys.contains_key("auth-url") { keys } else { BTreeMap::new() }
    }

    /// With the peers that must send a PROXY header. The flags have the last word on whom to believe.
    fn listener(&mut self, args: &Args, is_moving: bool) -> (Settings, Vec<IpNet>) {
        let [uses_proxy, uses_headers, uses_real_ip] =
            ["use-proxy-protocol", "use-forwarded-headers", "enable-real-ip"]
                .map(|name| self.guard(name, boolean).unwrap_or(false));
        let is_narrowed = self.unread.contains_key("proxy-real-ip-cidr");
        let balancers = self
            .guard("proxy-real-ip-cidr", networks)
            .unwrap_or_else(|| if is_narrowed { Vec::new() } else { everybody() });
        let or_balancers = |given: &Vec<IpNet>, is_on: bool| {
            if given.is_empty() && is_on { balancers.clone() } else { given.clone() }
        };
        // With a PROXY header the peer is the client itself, whose word on its address must not be taken.
        let believes_headers = (uses_headers || uses_real_ip) && !uses_proxy;
        if uses_headers && uses_proxy {
            self.report.notice(format!(
                "ConfigMap {}: with use-proxy-protocol, use-forwarded-headers is ignored",
                self.name
            ));
        }
        let headers = NginxHeaders {
            allows_underscores: self.switch("enable-underscores-in-headers"),
            sends_original_uri: self.switch("proxy-add-original-uri-header"),
            hides_proxies: !self.switch("compute-full-forwarded-for") && is_moving,
            believes_only_address: believes_headers && !uses_headers && args.trusted_proxies.is_empty(),
            client_header: self.guard("forwarded-for-header", HeaderEdits::name),
        };
        let mut limits = Limits::default();
        let header_timeout = if is_moving { Duration::from_secs(60) } else { limits.header_timeout };
        limits.header_timeout = self.get("client-header-timeout", seconds).unwrap_or(header_timeout);
        limits.body_timeout = self.get("client-body-timeout", seconds).unwrap_or(limits.body_timeout);
        limits.keep_alive_timeout = self.get("keep-alive", seconds).unwrap_or(limits.keep_alive_timeout);
        limits.header_bytes =
            self.get("large-client-header-buffers", header_bytes).unwrap_or(limits.header_bytes);
        limits.concurrent_streams =
            self.get("http2-max-concurrent-streams", number(1..=10_000)).unwrap_or(limits.concurrent_streams);
        let settings = Settings {
            https_port: args.https_port,
            trusted_proxies: or_balancers(&args.trusted_proxies, believes_headers),
            preserve_header_case: true,
            nginx_headers: Some(headers),
            limits,
            ..Settings::default()
        };
        (settings, or_balancers(&args.accept_proxy, uses_proxy))
    }

    fn hsts(&mut self, args: &Args, is_moving: bool) -> Option<HeaderValue> {
        let max_age = self.get("hsts-max-age", number(0..=u32::MAX)).unwrap_or(31_536_000);
        let hsts = Hsts {
            max_age: Duration::from_secs(max_age.into()),
            include_subdomains: self.get("hsts-include-subdomains", boolean).unwrap_or(true),
            preload: self.switch("hsts-preload"),
        };
        let is_on = self.get("hsts", boolean).unwrap_or(is_moving);
        args.hsts.clone().or_else(|| is_on.then(|| hsts.header()))
    }

    fn filters(&mut self, cluster: &Cluster, known: &mut KnownMaps) -> Vec<Filter> {
        let nobody = &Key::new("", "");
        let mut filters = Vec::new();
        if self.get("generate-request-id", boolean).unwrap_or(true) {
            let header = HeaderName::from_static("x-request-id");
            filters.push(Filter::RequestId(RequestId { header, keeps: true, echoes: false }));
        }
        let hidden = self.get("hide-headers", |text| list(text, |name| set_header(name, "", nobody)));
        filters.extend(hidden.map(merged).map(Filter::ResponseHeaders));
        let kinds: [(_, fn(_) -> _); 2] =
            [("proxy-set-headers", Filter::RequestHeaders), ("add-headers", Filter::ResponseHeaders)];
        for (name, filter) in kinds {
            let Some(key) = self.get(name, |text| text.parse::<Key>().map_err(str::to_owned)) else {
                continue;
            };
            let Some(map) = known.get(cluster, &key, self.report) else {
                self.report
                    .notice(format!("ConfigMap {}, {name}: {key} is not found; it is ignored", self.name));
                continue;
            };
            // One header that cannot be set must not take the others with it: some replace what a client sent.
            let mut edits = Vec::new();
            for header in map.0.iter().take(MOST_ITEMS) {
                match set_headers([header].into_iter(), nobody) {
                    Ok(edit) => edits.push(edit),
                    Err(cause) => {
                        self.report.notice(format!("ConfigMap {key}: {cause}; it is not sent"));
                        edits.extend(set_header(header.0, "", nobody));
                    }
                }
            }
            filters.push(filter(merged(edits)));
        }
        let mut gzip = Gzip {
            min_bytes: self.get("gzip-min-length", number(0..=u32::MAX)).unwrap_or(256).into(),
            ..Gzip::default()
        };
        if let Some(types) = self.unread.remove("gzip-types").filter(|types| types.trim() != "*") {
            gzip.content_types =
                types.split_whitespace().chain(["text/html"]).map(str::to_ascii_lowercase).collect();
        }
        filters.extend(self.switch("use-gzip").then(|| Filter::Gzip(gzip.into())));
        filters
    }

    fn finish(&mut self) {
        let mut ignored = Vec::new();
        for (name, value) in std::mem::take(&mut self.unread) {
            let is_off = boolean(value.trim()) == Ok(false);
            match &*name {
                "enable-owasp-modsecurity-crs"
                | "modsecurity-snippet"
                | "plugins"
                | "allowlist-source-range"
                    if !is_off =>
                {
                    self.refuse(&name, "it may control access, and is not implemented");
                }
                _ if NOT_NEEDED.iter().any(|part| name.contains(part)) => {}
                _ if is_off && name != "use-http2" => {}
                _ => ignored.push(name),
            }
        }
        if !ignored.is_empty() {
            self.report.notice(format!(
                "ConfigMap {}: keys that are not implemented have no effect: {}",
                self.name,
                ignored.join(", ")
            ));
        }
    }
}

pub(super) fn everybody() -> Vec<IpNet> {
    vec![ipnet::Ipv4Net::default().into(), ipnet::Ipv6Net::default().into()]
}

/// An entry of nginx's `map`: a text in any case, or a pattern after `~` or `~*`.
fn blocked(header: HeaderName, entry: &str) -> Result<Rule, String> {
    let entry = entry.trim_matches(['"', '\'']);
    let test = match (entry.strip_prefix("~*"), entry.strip_prefix('~')) {
        (Some(pattern), _) => Test::regex(&format!("(?i){pattern}")),
        (None, Some(pattern)) => Test::regex(pattern),
        (None, None) => Test::regex(&format!("(?i)^{}$", regex::escape(entry))),
    };
    let when = vec![Condition::Is(Variable::Header(header), test?)];
    Ok(Rule { when, then: Outcome::Answer(StatusCode::FORBIDDEN, None) })
}

fn header_bytes(text: &str) -> Result<u32, String> {
    let (count, each) = text.split_once(' ').ok_or("write a number and a size, such as 4 8k")?;
    let bytes = size(each.trim())?.unwrap_or(0).saturating_mul(number(1..=1024)(count)?.into());
    Ok(u32::try_from(bytes)
        .unwrap_or(u32::MAX)
        .clamp(*Limits::HEADER_BYTES.start(), *Limits::HEADER_BYTES.end()))
}
