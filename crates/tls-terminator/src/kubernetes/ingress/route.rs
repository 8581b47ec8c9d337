//! The route of one path of an Ingress: its annotations, as filters and backends.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::HOST;
use http::{HeaderName, HeaderValue, StatusCode};

use super::annotations::Encryption;
use super::builder::Builder;
use super::entries::{Entry, is_challenge};
use super::sites::{HostWide, Member};
use super::snippet::{Snippet, rewrite_to};
use super::values::{merged, set_header, set_headers};
use crate::kubernetes::cluster::{self, Key, Kind};
use crate::kubernetes::report::Reason;
use crate::route::{
    Access, Action, Auth, AuthCache, Backend, BasicAuth, Condition, ErrorPage, ExternalAuth, Filter,
    HeaderEdits, Mirror, Outcome, Page, PageSource, PageStatus, PathRegex, Remote, Rewrite, Route, Rule,
    SslClient, Steering, Template, Test, Value, Variable,
};

/// nginx's own, which no annotation changes for the auth service.
const AUTH_TIMEOUT: Duration = Duration::from_secs(60);

/// It has a mark for each auth request or copy that a request descends from.
const HOPS: &str = "x-tls-terminator-hops";

/// A path of a rule, or a default backend.
pub(super) struct Location<'a> {
    /// `None` for a default backend.
    pub(super) path: Option<&'a str>,
    pub(super) regex: Option<PathRegex>,
    pub(super) backend: &'a cluster::Backend,
    pub(super) canary: Option<(&'a Entry<'a>, &'a cluster::Backend)>,
}

/// Why a path is not served, and what it gets instead.
type Refusal = (StatusCode, String);

pub(super) fn fixed(entry: &Entry<'_>, status: StatusCode) -> Route {
    Route::new(&entry.key.to_string(), Action::Respond(status))
}

impl Builder<'_> {
    pub(super) fn route(&mut self, member: &Member<'_>, location: &Location<'_>) -> Route {
        let entry = member.entry;
        if !member.is_served {
            return fixed(entry, StatusCode::FORBIDDEN);
        }
        self.served(member, location).unwrap_or_else(|(status, cause)| {
            let message = format!("{cause}; the paths of this Ingress get {}", status.as_u16());
            self.report.add(entry.key, Reason::NotServed, message);
            fixed(entry, status)
        })
    }

    fn served(&mut self, member: &Member<'_>, location: &Location<'_>) -> Result<Route, Refusal> {
        let (entry, annotations, defaults) = (member.entry, member.entry.annotations(), self.defaults);
        let path = location.path.unwrap_or("/");
        let is_public = is_challenge(path);
        let is_under = |starts: &[String]| starts.iter().any(|start| path.starts_with(start));
        let host_wide = if is_public { HostWide::default() } else { member.host_wide };
        // A pattern's length says nothing of what it matches, so it outranks no `location`.
        let ranked = if member.uses_regex && !is_public { "" } else { path };
        let mut filters = self.host_filters(host_wide, annotations.access.as_ref(), ranked);
        if annotations.external.is_some() || annotations.mirror.is_some() {
            filters.push(end_of_loops());
        }
        filters.extend(annotations.filters.iter().cloned());
        if !is_under(&defaults.without_auth) {
            filters.extend(self.auth(entry)?);
        } else if let Some(external) = &annotations.external {
            filters.push(Filter::Withhold(external.copied.clone().into()));
        }
        let guard = member.guarded_by.filter(|_| !is_public);
        filters.extend(guard.map(|guard| ssl_client(entry, guard)));

        let snippets = [&annotations.snippet, &defaults.location];
        let mut rules: Vec<_> = snippets
            .iter()
            .flat_map(|snippet| &snippet.rules)
            .chain(&annotations.redirect)
            .cloned()
            .collect();
        rules.retain(|_| !is_public);
        let is_proxied = rules.iter().any(Rule::rewrites) || rules.iter().all(|rule| !rule.when.is_empty());
        if let Some(target) = location.path.and_then(|path| entry.rewrite_target(path)) {
            match Rewrite::new(location.regex.clone(), target) {
                Ok(plain) if !rules.iter().any(Rule::rewrites) => filters.push(Filter::Rewrite(plain)),
                _ => {
                    let then = rewrite_to(target, location.regex.as_ref(), None, entry.key);
                    let then = then.map_err(|cause| {
                        (StatusCode::FORBIDDEN, format!("annotation rewrite-target: {cause}"))
                    })?;
                    rules.push(Rule { when: Vec::new(), then });
                }
            }
            filters.extend(annotations.forwarded_prefix.clone().map(Filter::RequestHeaders));
        }
        filters.extend((!rules.is_empty()).then(|| Filter::Rules(rules.into())));
        filters.extend(snippets.iter().flat_map(|snippet| &snippet.filters).cloned());
        if let Some(key) = &annotations.custom_headers {
            filters.push(Filter::ResponseHeaders(self.listed_headers("custom-headers", key, entry)?));
        }
        filters.extend(self.error_pages(entry, location.backend));
        if let Some((url, host)) = &annotations.mirror
            && let Ok(mut remote) = self.remote(url, one_more_hop(entry))
        {
            remote.edits.set.push((HOST, Value::Fixed(host.as_ref().unwrap_or(&remote.host).clone())));
            filters.push(Filter::Mirror(Mirror { remote, share: 1.0 }.into()));
        }

        let action = is_proxied.then(|| self.proxy(entry, location, &mut filters)).flatten();
        let mut route = Route::new(
            &entry.key.to_string(),
            action.unwrap_or(Action::Respond(StatusCode::SERVICE_UNAVAILABLE)),
        );
        let wants_https = annotations.force_ssl_redirect || annotations.ssl_redirect && self.is_secure;
        if wants_https && !is_public && !is_under(&defaults.without_redirect) {
            // On a host with client certificates, nothing may be answered before that.
            route.redirect_to_https = guard.is_some();
            filters.push(Filter::ToHttps { port: self.args.https_port, status: defaults.redirect_status });
        }
        route.filters.extend(filters);
        Ok(Route {
            is_public,
            is_logged: annotations.is_logged,
            retry: annotations.retry.clone(),
            read_timeout: annotations.read_timeout.unwrap_or(route.read_timeout),
            send_timeout: annotations.send_timeout.unwrap_or(route.send_timeout),
            ..route
        })
    }

    /// What the ConfigMap and the host's own annotations give every route. As in nginx, a path's own lists of addresses
    /// take the place of the host's.
    pub(super) fn host_filters(
        &self,
        host_wide: HostWide<'_>,
        own: Option<&Access>,
        path: &str,
    ) -> Vec<Filter> {
        let defaults = self.defaults;
        let of_host = host_wide
            .snippets
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.annotations().server_snippet.as_ref());
        let snippets: Vec<&Snippet> = [&defaults.server].into_iter().chain(of_host).collect();
        let app_root = host_wide.app_root.and_then(|entry| entry.annotations().app_root.as_ref());
        let locations = snippets.iter().flat_map(|snippet| &snippet.locations);
        let locations = locations.filter(|(length, _)| path.len() < *length).map(|(_, rule)| rule);
        let rules = snippets.iter().flat_map(|snippet| &snippet.rules).chain(app_root).chain(locations);
        let rules: Vec<_> = rules.filter(|_| !is_challenge(path)).cloned().collect();

        let inherited =
            snippets.iter().filter_map(|snippet| snippet.access.as_ref()).filter(|_| own.is_none());
        let blocked = Access { allow: None, deny: defaults.blocked.clone() };
        let lists =
            own.into_iter().chain(inherited).cloned().chain([blocked]).filter_map(Access::into_filter);
        let mut filters = defaults.filters.clone();
        filters.extend(lists);
        filters.extend((!rules.is_empty()).then(|| Filter::HostRules(rules.into())));
        filters.extend(snippets.iter().flat_map(|snippet| &snippet.filters).cloned());
        filters.extend(defaults.hsts.clone().filter(|_| self.is_secure).map(Filter::Hsts));
        filters
    }

    fn auth(&mut self, entry: &Entry<'_>) -> Result<Option<Filter>, Refusal> {
        let annotations = entry.annotations();
        let mut auth = Auth { is_any_enough: annotations.is_any_enough, ..Auth::default() };
        if let Some(basic) = &annotations.basic {
            let found = self.materials.users(self.cluster, basic, &mut self.report);
            let (users, fault) = found.map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause))?;
            if let Some(fault) = fault {
                let message = format!("auth-secret: Secret {}: {fault}, so it lets nobody in", basic.secret);
                self.report.add(entry.key, Reason::IgnoredAnnotation, message);
            }
            auth.basic = Some(BasicAuth { users, challenge: basic.challenge.clone() });
        }
        if let Some(external) = &annotations.external {
            let listed = external
                .headers
                .as_ref()
                .map(|key| self.listed_headers("auth-proxy-set-headers", key, entry));
            let edits =
                merged(listed.transpose()?.into_iter().chain([external.edits.clone(), one_more_hop(entry)]));
            let remote = self.remote(&external.url, edits);
            auth.external = Some(ExternalAuth {
                remote: remote.map_err(|cause| (StatusCode::FORBIDDEN, format!("auth-url: {cause}")))?,
                method: external.method.clone(),
                timeout: AUTH_TIMEOUT,
                copied: external.copied.clone(),
                signin: external.signin.clone(),
                signin_parameter: external.signin_parameter.clone(),
                always_sets_cookie: external.always_sets_cookie,
                cache: external.cache.clone().map(|(key, lifetimes)| AuthCache::new(key, lifetimes)),
            });
        }
        Ok((auth.basic.is_some() || auth.external.is_some()).then(|| Filter::Auth(auth.into())))
    }

    fn listed_headers(
        &mut self,
        annotation: &str,
        key: &Key,
        entry: &Entry<'_>,
    ) -> Result<HeaderEdits, Refusal> {
        self.report.uses(Kind::ConfigMap, key);
        let edits = match self.cluster.config_maps.get(key) {
            _ if !self.args.watch_config_maps => Err("--watch-config-maps is off".to_owned()),
            None => Err("it is not found".to_owned()),
            // As in ingress-nginx, a response's headers have no variables.
            Some(map) if annotation == "custom-headers" => set_headers(
                map.0.iter().map(|(name, value)| (name, value.replace('$', "${dollar}"))),
                entry.key,
            ),
            Some(map) => set_headers(map.0.iter(), entry.key),
        };
        edits.map_err(|cause| {
            (StatusCode::SERVICE_UNAVAILABLE, format!("{annotation}: ConfigMap {key}: {cause}"))
        })
    }

    fn error_pages(&mut self, entry: &Entry<'_>, backend: &cluster::Backend) -> Option<Filter> {
        let annotations = Some(entry.annotations()).filter(|it| !it.custom_errors.is_empty())?;
        let (source, status) = match self.stand_in(entry).or_else(|| self.default_backend()) {
            Some(server) => {
                let more = [("host", "$http_host"), ("x-forwarded-for", "$remote_addr")];
                let edits = described(entry, backend, &more);
                let remote = Remote {
                    backend: server,
                    host: HeaderValue::from_static("localhost"),
                    target: None,
                    edits,
                };
                (PageSource::Remote(remote), PageStatus::Fetched)
            }
            // What ingress-nginx's built-in default backend says to everything.
            None => {
                let page = Page::text("text/plain".into(), Template::parse("404 Not Found\n", None).0);
                (PageSource::Own(page.into()), PageStatus::Fixed(StatusCode::NOT_FOUND))
            }
        };
        let replaces =
            annotations.custom_errors.iter().map(|status| status.as_u16()..=status.as_u16()).collect();
        let page = ErrorPage { replaces, intercepts: annotations.intercepts_errors, source, status };
        Some(Filter::ErrorPages(vec![page.into()]))
    }

    /// `None` if there is no backend to be had.
    fn proxy(
        &mut self,
        entry: &Entry<'_>,
        location: &Location<'_>,
        filters: &mut Vec<Filter>,
    ) -> Option<Action> {
        let annotations = entry.annotations();
        let has_pods = |backend: &Backend| !backend.upstream.endpoints.is_empty();
        let main = self.backend(entry, entry, location.backend);
        if !main.as_ref().is_some_and(has_pods)
            && let Some(stand_in) = self.stand_in(entry)
        {
            let more = [("x-code", "503"), ("x-format", "$http_accept")];
            filters.push(Filter::RequestHeaders(described(entry, location.backend, &more)));
            return Some(Action::Proxy(vec![stand_in]));
        }
        let cookie_path = location.path.filter(|_| location.regex.is_none()).unwrap_or("/");
        let affinity = annotations.balancing.affinity(cookie_path).map(Arc::new);
        let mut backends = vec![Backend { affinity: affinity.clone(), ..main? }];
        let mut steering = Steering::default();
        if let Some((other, backend)) = location.canary
            && let Some(canary) = &other.annotations().canary
            && let Some(backend) = self.backend(other, entry, backend).filter(has_pods)
        {
            let own = other.annotations().balancing.affinity(cookie_path).map(Arc::new);
            let affinity = own.or(affinity.filter(|_| !canary.ignores_affinity));
            backends[0].weight = canary.total - canary.weight;
            backends.push(Backend { weight: canary.weight, affinity, ..backend });
            steering.choices = canary
                .choices
                .iter()
                .map(|(when, is_canary)| (when.clone(), usize::from(*is_canary)))
                .collect();
        }
        if annotations.encryption == Encryption::AsTheClient {
            steering.https_offset = backends.len();
            let encrypted: Vec<_> =
                backends.iter().map(|backend| Backend { weight: 0, ..backend.clone() }).collect();
            backends.iter_mut().for_each(|backend| backend.tls = None);
            backends.extend(encrypted);
        }
        filters.extend((backends.len() > 1).then(|| Filter::Steer(steering.into())));
        Some(Action::Proxy(backends))
    }
}

/// For a request of our own, which may come back to the very route that made it.
fn one_more_hop(entry: &Entry<'_>) -> HeaderEdits {
    set_header(HOPS, &format!("${{http_{HOPS}}}+"), entry.key).unwrap_or_default()
}

fn end_of_loops() -> Filter {
    static RULES: LazyLock<Arc<[Rule]>> = LazyLock::new(|| {
        let hops = Variable::Header(HeaderName::from_static(HOPS));
        let when = Vec::from_iter(Test::regex("^.{3}").map(|too_many| Condition::Is(hops, too_many)));
        [Rule { when, then: Outcome::Answer(StatusCode::LOOP_DETECTED, None) }].into()
    });
    Filter::HostRules(RULES.clone())
}

fn ssl_client(entry: &Entry<'_>, guard: &Entry<'_>) -> Filter {
    let (own, inherited) =
        (&entry.annotations().client_certificates, &guard.annotations().client_certificates);
    let subject = own.subject.as_ref().or(inherited.subject.as_ref()).cloned();
    Filter::ClientCert(SslClient { subject, pass_certificate: own.is_passed_on || inherited.is_passed_on })
}

/// The headers that tell a default backend whom it stands in for.
fn described(entry: &Entry<'_>, backend: &cluster::Backend, more: &[(&str, &str)]) -> HeaderEdits {
    let (service, port) =
        backend.service.as_ref().map(|it| (&*it.name, it.port.to_string())).unwrap_or_default();
    let names = [
        ("x-namespace", &*entry.key.namespace),
        ("x-ingress-name", &entry.key.name),
        ("x-service-name", service),
        ("x-service-port", &port),
    ];
    merged(names.iter().chain(more).filter_map(|(name, value)| set_header(name, value, entry.key).ok()))
}
