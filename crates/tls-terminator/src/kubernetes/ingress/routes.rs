//! Builds the routes of each site.

use std::collections::HashSet;
use std::sync::Arc;

use http::StatusCode;
use regex::{Regex, RegexBuilder};

use super::sites::{ANY_HOST, Member, Site, describe};
use super::{Entry, MOST_PATHS, Memo, Reason, Report};
use crate::kubernetes::Args;
use crate::kubernetes::backends::{Backends, Services};
use crate::kubernetes::cluster::{self, Path, PathType};
use crate::route::{
    Access, Action, Backend, Filter, Filters, MAX_REGEX_BYTES, PathMatch, PathRegex, Rewrite, Route, Router,
    SslClient, Stage,
};
use crate::upstream::Upstream;

/// A certificate authority must find this over plain HTTP, before there is a certificate.
const ACME_CHALLENGE: &str = "/.well-known/acme-challenge/";
/// Of one Ingress. Each may take 0.3 MB, and milliseconds to compile.
const MOST_REGEXES: usize = 100;

pub(super) struct Routes<'a> {
    pub(super) services: Services<'a>,
    pub(super) args: &'a Args,
    pub(super) backends: &'a mut Backends,
    pub(super) patterns: &'a mut Patterns,
    pub(super) report: &'a mut Report,
    pub(super) router: &'a mut Router,
}

/// Compiled regular expressions, or why they would not compile.
#[derive(Default)]
pub(super) struct Patterns {
    paths: Memo<String, Result<PathRegex, String>>,
    subjects: Memo<String, Result<Arc<Regex>, String>>,
}

impl Patterns {
    pub(super) fn sweep(&mut self) {
        self.paths.sweep();
        self.subjects.sweep();
    }
}

#[derive(Clone, Copy)]
struct Host<'a> {
    name: &'a str,
    /// Some Ingress wants TLS for it.
    is_secure: bool,
}

impl Routes<'_> {
    /// Returns where the host's TLS is relayed to, if it is.
    pub(super) fn add_site(
        &mut self,
        name: &str,
        site: &Site<'_>,
        is_secure: bool,
        catch_all: Option<&Entry<'_>>,
    ) -> Option<Arc<Upstream>> {
        let host = Host { name, is_secure: is_secure || site.is_exclusive() };
        if let Some(entry) = site.passthrough {
            // Only a connection that was opened under another name gets to this over HTTPS.
            let misdirected = fixed(entry, StatusCode::MISDIRECTED_REQUEST);
            self.add_last(host, Route { redirect_to_https: true, ..misdirected });
            return self.relay(host, entry);
        }
        let mut prefixes = HashSet::new();
        for member in site.members.iter().filter(|member| member.entry.path_count <= MOST_PATHS) {
            paths(member.entry, name).for_each(|path| self.add_path(host, member, path, &mut prefixes));
        }
        let with_default =
            site.members.iter().find(|member| member.entry.ingress.spec.default_backend.is_some());
        let catch_all = catch_all.filter(|_| !site.is_exclusive()).map(Member::unguarded);
        // Every site gets a last route, or its requests could take those of a wildcard host.
        let last = with_default.or(catch_all.as_ref()).and_then(|member| self.default_route(host, member));
        self.add_last(
            host,
            last.unwrap_or_else(|| Route::new("none", Action::Respond(StatusCode::NOT_FOUND))),
        );
        None
    }

    /// For hosts that no site has.
    pub(super) fn add_catch_all(&mut self, catch_all: Option<&Entry<'_>>) {
        let host = Host { name: ANY_HOST, is_secure: false };
        let route = catch_all.and_then(|entry| self.default_route(host, &Member::unguarded(entry)));
        self.router.default_route = route.map(Arc::new);
    }

    /// `prefixes` are the host's so far: the router does not see a stem and a prefix as one path.
    fn add_path<'p>(
        &mut self,
        host: Host<'_>,
        member: &Member<'_>,
        path: &'p Path,
        prefixes: &mut HashSet<&'p str>,
    ) {
        let (entry, text) = (member.entry, if path.path.is_empty() { "/" } else { &path.path });
        let place = || format!("host {}, path {text}", describe(host.name));
        let regex = member.uses_regex.then(|| self.regex(entry, text)).transpose();
        let (pattern, mut route) = match regex {
            Ok(regex) => {
                let route = self.route(host, member, &path.backend, regex.clone());
                (regex.map_or_else(|| plain(member, text, path.path_type), PathMatch::Regex), route)
            }
            Err(cause) => {
                let message =
                    format!("host {}: {cause}; whatever it might match gets 403", describe(host.name));
                self.report.add(entry.key, Reason::NotServed, message);
                (PathMatch::stem(literal_start(text), text.len()), fixed(entry, StatusCode::FORBIDDEN))
            }
        };
        route.redirect_to_https &= !text.starts_with(ACME_CHALLENGE);
        let is_prefix = !member.uses_regex && path.path_type != PathType::Exact;
        let is_shadowed = is_prefix && !prefixes.insert(text.trim_end_matches('/'));
        if !self.router.add(host.key(), pattern, route.into()) || is_shadowed {
            self.report.add(
                entry.key,
                Reason::Conflict,
                format!("{}: an older Ingress or an earlier rule has it", place()),
            );
        }
    }

    fn add_last(&mut self, host: Host<'_>, route: Route) {
        self.router.add(host.key(), PathMatch::prefix("/"), route.into());
    }

    fn default_route(&mut self, host: Host<'_>, member: &Member<'_>) -> Option<Route> {
        let backend = member.entry.ingress.spec.default_backend.as_ref()?;
        let mut route = self.route(host, member, backend, None);
        // Beside rules, a rewrite is meant for their paths.
        if !member.entry.ingress.spec.rules.is_empty() {
            route.filters.take(Stage::Rewrite);
        }
        Some(route)
    }

    fn route(
        &mut self,
        host: Host<'_>,
        member: &Member<'_>,
        backend: &cluster::Backend,
        regex: Option<PathRegex>,
    ) -> Route {
        let (entry, annotations) = (member.entry, &member.entry.annotations);
        if !member.is_served {
            return fixed(entry, StatusCode::FORBIDDEN);
        }
        let ssl_client = match member.guarded_by.map(|guard| self.ssl_client(entry, guard)).transpose() {
            Ok(ssl_client) => ssl_client,
            Err(cause) => {
                self.report.add(
                    entry.key,
                    Reason::NotServed,
                    format!("{cause}; the paths of this Ingress get 403"),
                );
                return fixed(entry, StatusCode::FORBIDDEN);
            }
        };
        let action = match self.backend(entry, backend) {
            Some(backend) => Action::Proxy(vec![backend]),
            None => Action::Respond(StatusCode::SERVICE_UNAVAILABLE),
        };
        // The target was checked when it was read.
        let rewrite = annotations.rewrite_target.as_ref().and_then(|target| Rewrite::new(regex, target).ok());
        let wanted = [
            Access { allow: annotations.allow.clone(), deny: annotations.deny.clone() }.into_filter(),
            annotations.max_body_bytes.map(Filter::BodyLimit),
            ssl_client.map(Filter::ClientCert),
            rewrite.map(Filter::Rewrite),
            self.args.hsts.clone().filter(|_| host.is_secure).map(Filter::Hsts),
        ];
        let mut filters = Filters::default();
        filters.extend(wanted.into_iter().flatten());
        let usual = Route::new(&entry.key.to_string(), action);
        Route {
            redirect_to_https: annotations.force_ssl_redirect || (annotations.ssl_redirect && host.is_secure),
            filters,
            read_timeout: annotations.read_timeout.unwrap_or(usual.read_timeout),
            send_timeout: annotations.send_timeout.unwrap_or(usual.send_timeout),
            ..usual
        }
    }

    fn ssl_client(&mut self, entry: &Entry<'_>, guard: &Entry<'_>) -> Result<SslClient, String> {
        let (own, inherited) = (&entry.annotations, &guard.annotations);
        let pattern = own.client_subject.as_ref().or(inherited.client_subject.as_ref());
        let compile = |pattern: &str| {
            let regex = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
            let explain = |_| format!("auth-tls-match-cn: {pattern:?} is not a usable regular expression");
            regex.map(Arc::new).map_err(explain)
        };
        let subject = pattern
            .map(|pattern| self.patterns.subjects.get_or_make(pattern.clone(), || compile(pattern)).clone());
        let pass_certificate = own.pass_client_certificate || inherited.pass_client_certificate;
        Ok(SslClient { subject: subject.transpose()?, pass_certificate })
    }

    /// To the backend of the host's shortest path.
    fn relay(&mut self, host: Host<'_>, entry: &Entry<'_>) -> Option<Arc<Upstream>> {
        let shortest = paths(entry, host.name).min_by_key(|path| path.path.len()).map(|path| &path.backend);
        let backend = shortest.or(entry.ingress.spec.default_backend.as_ref())?;
        self.backend(entry, backend).map(|backend| backend.upstream)
    }

    fn backend(&mut self, entry: &Entry<'_>, backend: &cluster::Backend) -> Option<Backend> {
        let annotations = &entry.annotations;
        let named =
            backend.service.as_ref().ok_or_else(|| "resource backends are not implemented".to_owned());
        let found = named.and_then(|named| {
            let service = entry.key.sibling(&named.name);
            let target = (&service, &named.port);
            let upstream =
                self.backends.upstream(&self.services, target, annotations.connect_timeout, self.report)?;
            let tls = annotations.backend_tls.then(|| self.backends.tls(&self.services, &service));
            Ok(Backend { protocol: annotations.protocol, tls, ..Backend::new(upstream) })
        });
        found.map_err(|cause| self.report.add(entry.key, Reason::BadBackend, cause)).ok()
    }

    fn regex(&mut self, entry: &Entry<'_>, pattern: &str) -> Result<PathRegex, String> {
        if entry.path_count > MOST_REGEXES {
            return Err(format!(
                "the Ingress has over {MOST_REGEXES} paths, too many for regular expressions"
            ));
        }
        self.patterns.paths.get_or_make(pattern.to_owned(), || PathRegex::new(pattern)).clone()
    }
}

impl<'a> Host<'a> {
    fn key(self) -> Option<&'a str> {
        Some(self.name).filter(|name| *name != ANY_HOST)
    }
}

fn paths<'a>(entry: &Entry<'a>, host: &'a str) -> impl Iterator<Item = &'a Path> {
    entry.ingress.spec.rules.iter().filter(move |rule| rule.host == host).flat_map(|rule| &rule.http.paths)
}

/// ingress-nginx reads ImplementationSpecific as a string prefix, so that a guard on `/admin` covers
/// `/admin.php` too.
fn plain(member: &Member<'_>, text: &str, path_type: PathType) -> PathMatch {
    let guards = !member.is_served || member.entry.annotations.restricts();
    match path_type {
        PathType::Exact => PathMatch::exact(text),
        PathType::ImplementationSpecific if guards && !text.ends_with('/') => {
            PathMatch::stem(text, text.len())
        }
        _ => PathMatch::prefix(text),
    }
}

fn fixed(entry: &Entry<'_>, status: StatusCode) -> Route {
    Route::new(&entry.key.to_string(), Action::Respond(status))
}

/// What every path that a pattern matches starts with.
fn literal_start(pattern: &str) -> &str {
    let is_literal = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_-".contains(byte);
    let mut length = pattern.bytes().take_while(is_literal).count();
    if pattern[length..].starts_with(['?', '*', '{']) {
        length = length.saturating_sub(1);
    }
    if may_branch_at_the_top(pattern) {
        length = 0;
    }
    &pattern[..length]
}

fn may_branch_at_the_top(pattern: &str) -> bool {
    let mut depth = 0;
    // An escape or a class can hide a parenthesis, and then the count means nothing.
    let is_countable = !pattern.contains(['\\', '[']);
    pattern.bytes().any(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        byte == b'|' && (depth <= 0 || !is_countable)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_literal_start_is_only_what_every_match_starts_with() {
        for (pattern, literal) in
            [("/admin(?!x|y)", "/admin"), ("/admins?(?=/)", "/admin"), ("/a(?!x)|/b", ""), ("/é(?!x)", "/")]
        {
            assert_eq!(literal_start(pattern), literal);
        }
    }
}
