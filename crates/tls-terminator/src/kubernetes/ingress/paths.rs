//! Which requests of one host each route takes.

use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;

use super::builder::Builder;
use super::entries::{ANY_HOST, Entry, describe, is_challenge, text_of};
use super::route::{Location, fixed};
use super::sites::{HostWide, Member, Site};
use crate::kubernetes::cluster::{Path, PathType};
use crate::kubernetes::report::{Reason, Report};
use crate::route::{
    Action, Filter, Index, Outcome, PathMatch, PathRegex, Route, Rule, Template, percent_encode,
};
use crate::upstream::Upstream;

/// Where clouds' load balancers probe, under no host name.
const HEALTH: &str = "/healthz";

/// One host as it is served. It is kept until something that went into it changes.
pub(super) struct Built {
    pub(super) routes: Arc<Index>,
    /// Where its TLS is relayed to, if it is.
    pub(super) relay: Option<Arc<Upstream>>,
    pub(super) upstreams: Vec<Arc<Upstream>>,
    pub(super) report: Report,
}

#[derive(Default)]
struct Table<'a> {
    routes: Index,
    /// The router does not see a stem and a prefix as one path. With whether the first of each has a guard.
    prefixes: HashMap<&'a str, (PathType, bool)>,
    /// Those that have yet to join a path, by namespace and path.
    canaries: HashMap<(&'a str, &'a str), (&'a Entry<'a>, &'a Path)>,
}

impl Builder<'_> {
    /// Without a site, it is the host of the names that nobody serves.
    pub(super) fn build(mut self, site: Option<&Site<'_>>) -> Built {
        let (host, mut table) = (self.host, Table::default());
        let (members, canaries) = site.map_or((&[][..], &[][..]), |site| (&site.members, &site.canaries));
        let relayed = site.and_then(|site| site.passthrough);
        for canary in canaries {
            for path in canary.paths(host) {
                let first =
                    table.canaries.entry((&canary.key.namespace, text_of(path))).or_insert((canary, path));
                if first.0.key != canary.key {
                    self.tell(canary, Reason::Conflict, path, "an older canary has it");
                }
            }
        }
        for member in members {
            for path in member.entry.paths(host).filter(|path| relayed.is_none() || is_challenge(&path.path))
            {
                self.add_path(member, path, &mut table);
            }
        }
        for (canary, path) in table.canaries.values() {
            self.tell(canary, Reason::NotServed, path, "this canary has no Ingress of its namespace to join");
        }
        let relay = relayed.and_then(|entry| self.relay(entry));
        // Every site gets a last route, or its requests could take those of a wildcard host.
        let last = match relayed {
            // Only a connection that was opened under another name gets to this over HTTPS.
            Some(entry) => Route { redirect_to_https: true, ..fixed(entry, StatusCode::MISDIRECTED_REQUEST) },
            None => {
                self.add_implied(members, &mut table);
                self.last_route(site)
            }
        };
        table.routes.add(PathMatch::prefix("/"), last.into());
        self.upstreams.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Built { routes: table.routes.into(), relay, upstreams: self.upstreams, report: self.report }
    }

    fn add_path<'p>(&mut self, member: &Member<'p>, path: &'p Path, table: &mut Table<'p>) {
        let (entry, text) = (member.entry, text_of(path));
        let uses_regex = member.uses_regex && !is_challenge(text);
        let (pattern, route) = match uses_regex.then(|| entry.reading.regex(text)).transpose() {
            Ok(regex) => {
                let canary = table.canaries.remove(&(&*entry.key.namespace, text));
                let canary = canary.map(|(canary, path)| (canary, &path.backend));
                let pattern = match regex.clone() {
                    Some(Some(regex)) => PathMatch::Regex(regex),
                    Some(None) => in_any_case(text),
                    None => plain(member, text, path.path_type),
                };
                let location =
                    Location { path: Some(text), regex: regex.flatten(), backend: &path.backend, canary };
                (pattern, self.route(member, &location))
            }
            Err(cause) => {
                let message =
                    format!("host {}: {cause}; whatever it might match gets 403", describe(self.host));
                self.report.add(entry.key, Reason::NotServed, message);
                (
                    PathMatch::stem(PathRegex::sure_start(text), text.len()),
                    fixed(entry, StatusCode::FORBIDDEN),
                )
            }
        };
        let is_prefix = !uses_regex && path.path_type != PathType::Exact;
        let spelt =
            if path.path_type == PathType::Prefix || text == "/" { text.trim_end_matches('/') } else { text };
        let guards = !member.is_served || entry.annotations().restricts;
        let is_taken = is_prefix && table.prefixes.contains_key(spelt);
        let kind = (path.path_type, guards);
        let earlier = is_prefix.then(|| *table.prefixes.entry(spelt).or_insert(kind));
        let route = Arc::new(route);
        // As in nginx, a `Prefix` beats a string prefix of the same text; but here never at the cost of a guard.
        let wins = match earlier.filter(|_| path.path_type == PathType::Prefix && !spelt.is_empty()) {
            Some((PathType::ImplementationSpecific, true)) if guards => {
                table.routes.add(PathMatch::exact(spelt), Arc::clone(&route));
                table.routes.add(PathMatch::stem(&format!("{spelt}/"), spelt.len() + 1), Arc::clone(&route))
            }
            Some((PathType::ImplementationSpecific, is_guarded)) => !is_guarded,
            _ => false,
        };
        if !table.routes.add(pattern, route) || is_taken && !wins {
            self.tell(entry, Reason::Conflict, path, "an older Ingress or an earlier rule has it");
        }
    }

    /// The routes that ingress-nginx has without being asked.
    fn add_implied(&mut self, members: &[Member<'_>], table: &mut Table<'_>) {
        let host = self.host;
        let paths =
            || members.iter().flat_map(|member| member.entry.paths(host).map(move |path| (member, path)));
        if host == ANY_HOST && !paths().any(|(_, path)| path.path.starts_with(HEALTH)) {
            let health = Route::new("healthz", Action::Respond(StatusCode::OK));
            table
                .routes
                .add(PathMatch::exact(HEALTH), Route { is_public: true, is_logged: false, ..health }.into());
        }
        // A string prefix `/a/` sends `/a` there, unless that is a path of its own.
        for (member, path) in paths().filter(|(_, path)| path.path_type == PathType::ImplementationSpecific) {
            let bare = path
                .path
                .strip_suffix('/')
                .filter(|bare| !bare.is_empty() && !table.prefixes.contains_key(bare));
            let Some(bare) = bare.filter(|_| !member.uses_regex) else { continue };
            let mut url = Vec::new();
            percent_encode(&mut url, path.path.as_bytes(), b"/%");
            let target = Template::parse(&String::from_utf8_lossy(&url), None).0;
            let then =
                Outcome::Rewrite { target, keeps_query: true, redirect: Some(StatusCode::MOVED_PERMANENTLY) };
            let mut route = fixed(member.entry, StatusCode::NOT_FOUND);
            route.filters.extend([Filter::Rules([Rule { when: Vec::new(), then }].into())]);
            table.routes.add(PathMatch::exact(bare), route.into());
        }
    }

    /// A default backend takes only what is unmatched on a host of its own namespace.
    fn last_route(&mut self, site: Option<&Site<'_>>) -> Route {
        let members = site.map_or(&[][..], |site| &site.members);
        let ruleless = members.iter().filter(|member| member.entry.ingress.spec.rules.is_empty());
        for member in ruleless.chain(site.into_iter().flat_map(Site::owners)) {
            if let Some(backend) = &member.entry.ingress.spec.default_backend {
                return self.route(member, &Location { path: None, regex: None, backend, canary: None });
            }
        }
        if self.defaults.refusal.is_some() && self.args.default_backend.is_some() {
            return Route::new("none", Action::Respond(StatusCode::FORBIDDEN));
        }
        let action = self
            .default_backend()
            .map_or(Action::Respond(StatusCode::NOT_FOUND), |it| Action::Proxy(vec![it]));
        let mut route = Route::new("none", action);
        let host_wide = members.first().map_or(HostWide::default(), |member| member.host_wide);
        route.filters.extend(self.host_filters(host_wide, None, "/"));
        route
    }

    /// To the backend of the host's shortest path.
    fn relay(&mut self, entry: &Entry<'_>) -> Option<Arc<Upstream>> {
        let paths = entry.paths(self.host).filter(|path| !is_challenge(&path.path));
        let shortest = paths.min_by_key(|path| path.path.len()).map(|path| &path.backend);
        let backend = shortest.or(entry.ingress.spec.default_backend.as_ref())?;
        self.backend(entry, entry, backend).map(|backend| backend.upstream)
    }

    fn tell(&mut self, entry: &Entry<'_>, reason: Reason, path: &Path, what: &str) {
        self.report.add(
            entry.key,
            reason,
            format!("host {}, path {}: {what}", describe(self.host), text_of(path)),
        );
    }
}

/// ImplementationSpecific is a string prefix, as in ingress-nginx. Under a guard it is one in any case, since some
/// backends would take `/ADMIN` for `/admin`.
fn plain(member: &Member<'_>, text: &str, path_type: PathType) -> PathMatch {
    let guards = !member.is_served || member.entry.annotations().restricts;
    match path_type {
        PathType::Exact => PathMatch::exact(text),
        PathType::Prefix => PathMatch::prefix(text),
        // As a string, this would also take in the paths beside the challenges.
        _ if is_challenge(text) => PathMatch::prefix(text),
        _ if guards => in_any_case(text),
        _ => PathMatch::start(text),
    }
}

fn in_any_case(text: &str) -> PathMatch {
    if text == "/" { PathMatch::prefix(text) } else { PathMatch::stem(text, text.len()) }
}
