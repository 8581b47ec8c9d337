//! Chooses the route of an HTTP request, without I/O.

mod backend;
mod conditions;
mod crypt;
mod edits;
mod escape;
mod filter;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
pub mod fuzz_filters;
mod guards;
mod index;
mod pages;
mod passwords;
pub(crate) mod path;
mod path_regex;
mod pattern;
mod rule;
mod script;
mod settings;
mod template;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use http::request;

pub(crate) use self::backend::{Affinity, Backend, Remote, Retry};
pub(crate) use self::conditions::{Conditions, Test, cookies, parameters};
pub(crate) use self::edits::{HeaderEdits, Value};
pub(crate) use self::escape::{Setting, percent_encode};
pub(crate) use self::filter::{
    Access, Filter, Filters, Gzip, Hsts, Mirror, Pace, Relocation, RequestId, SslClient, Stage,
};
pub(crate) use self::guards::{
    Auth, AuthCache, BasicAuth, Cors, CorsDialect, ExternalAuth, Lifetime, Limit, Measure,
};
pub(crate) use self::index::Index;
pub(crate) use self::pages::{ErrorPage, Maintenance, Page, PageSource, PageStatus};
pub(crate) use self::passwords::{Login, Users};
use self::path::Allowance;
pub(crate) use self::path_regex::{MAX_REGEX_BYTES, PathRegex};
pub(crate) use self::pattern::{PathMatch, PrefixRewrite, Rewrite};
pub(crate) use self::rule::{Action, Route};
pub(crate) use self::script::{Condition, Outcome, Rule, Steering};
pub(crate) use self::settings::{Limits, NginxHeaders, Settings};
pub(crate) use self::template::{Template, Variable};
use crate::names::NameMap;
pub(crate) use crate::upstream::{BackendTls, Protocol};

/// The routes and HTTP settings of one listener.
#[derive(Default)]
pub(crate) struct Router {
    hosts: NameMap<Arc<Index>>,
    /// For a request that no path of its host matches. Without one it gets 404.
    pub(crate) default_route: Option<Arc<Route>>,
    pub(crate) settings: Settings,
    /// Parts the hosts into numbered sections, as a Gateway's listeners do. A request that no route of its host matches
    /// then tries those of broader hosts, within its section.
    sections: Option<NameMap<usize>>,
}

/// A path that is malformed, or that upstreams could take for another route's.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadPath;

type Found<'a> = Result<Option<&'a Arc<Route>>, BadPath>;

impl Router {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(crate) fn fenced(settings: Settings, sections: NameMap<usize>) -> Self {
        Self { hosts: NameMap::spanning(), sections: Some(sections), ..Self::new(settings) }
    }

    /// Whether `host` belongs to another section than the name that the connection was made to.
    pub(crate) fn is_misdirected(&self, server_name: Option<&str>, host: &str) -> bool {
        let Some(sections) = &self.sections else { return false };
        sections.get(Some(host)).is_some_and(|section| sections.get(server_name) != Some(section))
    }

    /// `host` is a name, `*.` and a name, or `None` for every host that has no routes of its own.
    ///
    /// The first route for a host, path and conditions keeps them: a later one is not added, and this is false.
    pub(crate) fn add(&mut self, host: Option<&str>, path: PathMatch, route: Arc<Route>) -> bool {
        let index = match host {
            Some(host) => self.hosts.get_or_insert_with(host, Arc::default),
            None => self.hosts.default.get_or_insert_default(),
        };
        Arc::make_mut(index).add(path, route)
    }

    /// As [`add`](Self::add) for each of them. They are shared, and not copied, while the host has no others.
    pub(crate) fn add_all(&mut self, host: Option<&str>, routes: &Arc<Index>) {
        let index = match host {
            Some(host) => self.hosts.get_or_insert_with(host, || Arc::clone(routes)),
            None => self.hosts.default.get_or_insert_with(|| Arc::clone(routes)),
        };
        if !Arc::ptr_eq(index, routes) {
            Arc::make_mut(index).absorb(routes);
        }
    }

    /// Gives a host all of its routes at once. They may be shared with other hosts and routers.
    pub(crate) fn put(&mut self, host: Option<&str>, routes: Arc<Index>) {
        match host {
            Some(host) => drop(self.hosts.insert(host, routes)),
            None => self.hosts.default = Some(routes),
        }
    }

    /// `host` is normalized and has no port.
    pub(crate) fn route(&self, host: &str, head: &request::Parts) -> Found<'_> {
        let search = |index| self.search(index, head.uri.path(), |conditions| conditions.hold_for(head));
        let Some(sections) = &self.sections else { return search(self.hosts.get(Some(host))) };
        let Some((fence, _)) = sections.covering(host).next() else { return Ok(None) };
        let indices = self.hosts.covering(host).take_while(|(specificity, _)| *specificity >= fence);
        indices.filter_map(|(_, index)| search(Some(index)).transpose()).next().transpose()
    }

    /// Among the routes without conditions.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn find(&self, host: Option<&str>, path: &str) -> Found<'_> {
        self.search(self.hosts.get(host), path, |_| false)
    }

    /// The path goes on unchanged, and upstreams differ in how they read it. So it has a route only
    /// if every reading leads to the same one.
    fn search<'a>(
        &'a self,
        index: Option<&'a Arc<Index>>,
        path: &str,
        hold: impl Fn(&Conditions) -> bool,
    ) -> Found<'a> {
        let Some(index) = index else { return Ok(self.default_route.as_ref()) };
        let is_undecided = Cell::new(false);
        let route_of = |path: &[u8], holds: &mut dyn FnMut(&Route) -> bool| {
            let mut cost = path.len() + Allowance::PASS;
            let found = index.best(path, |entry| {
                cost +=
                    if entry.path.is_regex() { path.len() + Allowance::PASS } else { Allowance::PASS / 4 };
                let verdict = entry.path.try_match(path);
                is_undecided.set(is_undecided.get() || verdict.is_none());
                // An undecided pattern ends the search.
                verdict.unwrap_or(true) && (entry.route.conditions.is_empty() || holds(&entry.route))
            });
            (found.map(|entry| &entry.route).or(self.default_route.as_ref()), cost)
        };
        let start = if index.tells_paths_apart { path::plain_start(path) } else { path.as_bytes() };
        let is_settled = start.len() == path.len() || {
            let climbs = path::check(path).ok_or(BadPath)?;
            !climbs && start.len() > 1 && index.is_settled_by(start)
        };
        if is_settled {
            let route = route_of(start, &mut |route| hold(&route.conditions)).0;
            return if is_undecided.get() { Err(BadPath) } else { Ok(route) };
        }
        let mut known = HashMap::new();
        let mut holds = |route: &Route| {
            *known.entry(std::ptr::from_ref(route)).or_insert_with(|| hold(&route.conditions))
        };
        let (route, cost) = route_of(&path::normalized(path), &mut holds);
        let mut allowance = Allowance::new(cost + path.len());
        for reading in path::readings(path, &mut allowance).ok_or(BadPath)? {
            let (other, cost) = route_of(&reading, &mut holds);
            if other.map(Arc::as_ptr) != route.map(Arc::as_ptr) || allowance.spend(cost).is_none() {
                return Err(BadPath);
            }
        }
        if is_undecided.get() { Err(BadPath) } else { Ok(route) }
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use proptest::prelude::*;

    use super::*;

    /// Each route is named by its rule: `=/exact`, `~/regex` or `/prefix`, after an optional host.
    fn router(rules: &[&str]) -> Router {
        let mut router = Router::default();
        for rule in rules {
            let (host, path) = rule.split_once(' ').map_or((None, *rule), |(host, path)| (Some(host), path));
            let path = pattern(path);
            assert!(router.add(host, path, Route::new(rule, Action::Respond(StatusCode::OK)).into()));
        }
        router
    }

    fn pattern(rule: &str) -> PathMatch {
        match rule.split_at(1) {
            ("=", path) => PathMatch::exact(path),
            ("~", path) => PathMatch::Regex(PathRegex::new(path).unwrap()),
            _ => PathMatch::prefix(rule),
        }
    }

    fn chosen<'a>(router: &'a Router, host: &str, path: &str) -> &'a str {
        router.find(Some(host), path).map_or("refused", |route| route.map_or("none", |route| &route.name))
    }

    #[test]
    fn the_longest_path_wins_and_exact_breaks_a_tie() {
        let router = router(&["/foo", "=/foo", "=/bar/", "/aaa", "/aaa/bbb/", "~/aaa/v[0-9]+$"]);
        for (path, expected) in [
            ("/foo", "=/foo"),
            ("/foo/", "/foo"),
            ("/FOO", "none"),
            ("/bar/", "=/bar/"),
            ("/bar", "none"),
            ("/aaaccc", "none"),
            ("/aaa/ccc", "/aaa"),
            ("/aaa/bbb", "/aaa/bbb/"),
            ("/aaa/bbb/ccc", "/aaa/bbb/"),
            ("/AAA/V12", "~/aaa/v[0-9]+$"),
            ("/x/aaa/v12", "none"),
        ] {
            assert_eq!(chosen(&router, "any", path), expected, "{path}");
        }
    }

    #[test]
    fn a_host_with_routes_does_not_borrow_those_of_other_hosts() {
        let router = router(&["a.test /a", "*.test /", "/"]);
        assert_eq!(chosen(&router, "a.test", "/b"), "none");
        assert_eq!(chosen(&router, "b.test", "/b"), "*.test /");
        assert_eq!(chosen(&router, "c.b.test", "/b"), "/");
    }

    #[test]
    fn look_ahead_is_matched_and_a_path_that_would_take_too_long_is_refused() {
        let mut router = router(&["/"]);
        for pattern in ["/api/(?!admin)(.*)", "/slow/(?:(?!b)a|(?!c)a)*z"] {
            let regex = PathMatch::Regex(PathRegex::with_look_around(pattern).unwrap());
            router.add(None, regex, Route::new("ahead", Action::Respond(StatusCode::OK)).into());
        }
        let (slow, long) = (format!("/slow/{}", "a".repeat(60)), format!("/api/{}", "a".repeat(5000)));
        let paths = ["/API/users", "/api/admin", "/api/%41dmin", &slow, &long, &long[4..]];
        assert_eq!(
            paths.map(|path| chosen(&router, "any", path)),
            ["ahead", "/", "/", "refused", "refused", "/"]
        );
    }

    #[test]
    fn the_first_route_keeps_a_path() {
        let mut router = router(&["/a", "/b"]);
        let late = Route::new("late", Action::Respond(StatusCode::OK));
        assert!(!router.add(None, PathMatch::prefix("/a/"), late.into()));
        assert_eq!(chosen(&router, "any", "/a"), "/a");
    }

    #[test]
    fn a_path_whose_readings_part_ways_is_refused() {
        let router = router(&["/", "/admin"]);
        for path in [
            "/x/../admin",
            "/x/%2e%2E/admin",
            "/x%2f..%2Fadmin",
            "/x/..;/admin",
            "/x\\..\\admin",
            "/x%5c..%5cadmin",
            "//admin",
            "/./admin",
            "/admin;x",
            "/admin%2fx",
            "/admin%00",
            "/admin/../x",
            "/x/../admin/%2e%2e/x",
            "/x/../admin//../x",
            "/pub/..;/admin/..%3b/../x",
            "/p/..//admin//../x",
            "/%3b/admin",
            "/admin%3b/x",
            "/;%2fx/admin%2fy",
            "/;\\x/admin\\y",
            "/%3b%5cx/admin%5cy",
            "/;%2fx\\admin%2fy",
            "//x/admin",
            "/\\x/admin",
        ] {
            assert_eq!(chosen(&router, "any", path), "refused", "{path}");
        }
        for (path, expected) in [
            ("/%61dmin", "/admin"),
            ("/admin/a%2Fb", "/admin"),
            ("/admin/b/../c", "/admin"),
            ("/admin/a;next=%2Fb", "/admin"),
            ("/x//.y;z%", "/"),
        ] {
            assert_eq!(chosen(&router, "any", path), expected, "{path}");
        }
    }

    #[test]
    fn a_path_with_every_oddity_is_served_unless_its_readings_cost_too_much() {
        let odd = "//a/b%2e%5c%3b;x/c";
        let table = |rule: fn(u32) -> String| {
            let rules: Vec<_> = (0..100).map(rule).chain(["/".into()]).collect();
            router(&rules.iter().map(String::as_str).collect::<Vec<_>>())
        };
        assert_eq!(chosen(&table(|number| format!("~/v{number}/[a-z]+$")), "any", odd), "/");
        let unindexed = table(|number| format!("~/.*[.]v{number}$"));
        assert_eq!([odd, "/a%2F%2Fb"].map(|path| chosen(&unindexed, "any", path)), ["refused", "/"]);
        let long = format!("/files{}", odd.repeat(1000));
        assert_eq!(chosen(&router(&["/", "/files"]), "any", &long), "/files");
    }

    proptest! {
        #![proptest_config(crate::seeded(250))]

        #[test]
        fn the_index_finds_what_a_plain_search_does(
            rules in prop::collection::btree_set("=?(/[abA]{1,2}){1,3}", 1..12),
            regex in prop::sample::select(&["~/ab?", "~/a|/b", "~^/A/b*a", "~(/a)+$", "~/ab{0,2}/"][..]),
            path in "(/[abA]{1,2}){1,4}",
        ) {
            let rules: Vec<_> = rules.iter().map(String::as_str).chain([regex]).collect();
            let matching = rules.iter().rev().filter(|rule| pattern(rule).matches(path.as_bytes()));
            let expected = matching.max_by_key(|rule| pattern(rule).precedence()).unwrap_or(&"none");
            let router = router(&rules);
            prop_assert_eq!(chosen(&router, "any", &path), *expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_path_that_resolves_into_a_guarded_tree_takes_the_open_route(
            path in "((/|//|%2f|%2F)(admin|%61dmin|x|\\.|\\.\\.|%2e%2e|\\.%2E)){1,6}"
        ) {
            let decoded = path.to_lowercase().replace("%2f", "/").replace("%2e", ".").replace("%61", "a");
            let mut segments = Vec::new();
            for segment in decoded.split('/') {
                match segment {
                    "" | "." => {}
                    ".." => drop(segments.pop()),
                    _ => segments.push(segment),
                }
            }
            let right = if segments.first() == Some(&"admin") { "/admin" } else { "/" };
            let router = router(&["/", "/admin"]);
            let has_dots = decoded.split('/').any(|segment| segment.starts_with('.'));
            let is_plain = !has_dots && !path.contains("//") && !path.to_lowercase().contains("%2f");
            for (path, may_be_refused) in [(format!("/.{path}"), true), (path, !is_plain)] {
                let chosen = chosen(&router, "any", &path);
                prop_assert!(chosen == right || may_be_refused && chosen == "refused", "{path}: {chosen}");
            }
        }
    }
}
