//! Chooses the route of an HTTP request, without I/O.

mod filter;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod path;
mod pattern;
mod rule;
mod settings;

use std::cmp::Reverse;
use std::sync::Arc;

pub(crate) use self::filter::{Access, Filter, Filters, Gzip, HeaderEdits, Hsts, SslClient, Stage};
pub(crate) use self::pattern::{MAX_REGEX_BYTES, PathMatch, PathRegex, Rewrite};
pub(crate) use self::rule::{Action, Backend, Route};
pub(crate) use self::settings::{Limits, Settings};
use crate::names::NameMap;
pub(crate) use crate::upstream::{BackendTls, Protocol};

/// The routes and HTTP settings of one listener.
#[derive(Default)]
pub(crate) struct Router {
    /// Each host's paths, in the order in which they are tried.
    hosts: NameMap<Vec<(PathMatch, Arc<Route>)>>,
    /// For a request that no path of its host matches. Without one it gets 404.
    pub(crate) default_route: Option<Arc<Route>>,
    pub(crate) settings: Settings,
}

/// A path that is malformed, or that upstreams could take for another route's.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadPath;

impl Router {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// `host` is a name, `*.` and a name, or `None` for every host that has no routes of its own.
    ///
    /// The first route for a host and path keeps it: a later one is not added, and this is false.
    pub(crate) fn add(&mut self, host: Option<&str>, path: PathMatch, route: Arc<Route>) -> bool {
        let paths = match host {
            Some(host) => self.hosts.get_or_insert_with(host, Vec::new),
            None => self.hosts.default.get_or_insert_default(),
        };
        let rank = Reverse(path.precedence());
        let end = paths.partition_point(|(other, _)| Reverse(other.precedence()) <= rank);
        let mut equals = paths[..end].iter().rev().take_while(|(other, _)| other.precedence() == rank.0);
        let is_new = equals.all(|(other, _)| *other != path);
        if is_new {
            paths.insert(end, (path, route));
        }
        is_new
    }

    /// `host` is normalized and has no port; `path` is as the client sent it.
    ///
    /// The path goes on unchanged, and upstreams differ in how they read it. So it has a route only
    /// if every reading leads to the same one.
    pub(crate) fn find(&self, host: Option<&str>, path: &str) -> Result<Option<&Arc<Route>>, BadPath> {
        let paths = self.hosts.get(host).map_or(&[][..], Vec::as_slice);
        let route_of = |path: &[u8]| {
            let found = paths.iter().find(|(pattern, _)| pattern.matches(path));
            found.map(|(_, route)| route).or(self.default_route.as_ref())
        };
        let only_one_route = paths.iter().all(|(pattern, _)| pattern.matches_everything());
        if only_one_route || path::has_one_reading(path) {
            return Ok(route_of(path.as_bytes()));
        }
        let route = route_of(&path::normalized(path));
        let agrees = |reading: Vec<u8>| route_of(&reading).map(Arc::as_ptr) == route.map(Arc::as_ptr);
        if path::readings(path).ok_or(BadPath)?.all(agrees) { Ok(route) } else { Err(BadPath) }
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
            let path = match path.split_at(1) {
                ("=", path) => PathMatch::exact(path),
                ("~", path) => PathMatch::Regex(PathRegex::new(path).unwrap()),
                _ => PathMatch::prefix(path),
            };
            assert!(router.add(host, path, Route::new(rule, Action::Respond(StatusCode::OK)).into()));
        }
        router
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
