//! Which of a listener's routes hold for which host.

use std::collections::HashMap;
use std::sync::Arc;

use crate::route::{Action, PathMatch, Route};

type Rule = (PathMatch, Arc<Route>);

/// Routes as they were written: under a name, under a wildcard, or under `None` for every host.
#[derive(Default)]
pub(super) struct Rules {
    by_host: HashMap<Option<String>, Vec<Rule>>,
    by_path: HashMap<(Option<String>, PathMatch), Vec<Arc<Route>>>,
}

impl Rules {
    pub(super) fn add(
        &mut self,
        host: Option<&str>,
        path: PathMatch,
        route: &Arc<Route>,
    ) -> Result<(), String> {
        let alike = self.by_path.entry((host.map(str::to_owned), path.clone())).or_default();
        if let Some(first) = alike.iter().find(|other| other.conditions == route.conditions) {
            return Err(format!("the route {} already has this host and path", first.name));
        }
        alike.push(Arc::clone(route));
        self.by_host.entry(host.map(str::to_owned)).or_default().push((path, Arc::clone(route)));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_host.is_empty()
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = Option<&str>> {
        self.by_host.keys().map(Option::as_deref)
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = &Route> {
        self.by_host.values().flatten().map(|(_, route)| &**route)
    }

    /// The host's own, and the wider ones for the paths that those leave open. It is an error for the
    /// host's own to hide one that keeps out more clients than the `listener`'s route does.
    pub(super) fn in_force(&self, host: Option<&str>, listener: &Route) -> Result<Vec<&Rule>, String> {
        let wildcard = host.and_then(|host| host.split_once('.')).map(|(_, parent)| format!("*.{parent}"));
        let mut levels = vec![host.map(str::to_owned), wildcard, None];
        levels.dedup();
        let mut in_force: Vec<&Rule> = Vec::new();
        for level in levels.iter().filter_map(|level| self.by_host.get(level)) {
            let narrower = in_force.clone();
            for rule @ (path, route) in level {
                if narrower.iter().any(|(own, other)| own == path && other.conditions == route.conditions) {
                    continue;
                }
                match narrower.iter().find(|(own, other)| other.conditions.is_empty() && covers(own, path)) {
                    Some((_, own)) if is_a_guard(route, listener) => {
                        return Err(format!(
                            "for {}, the route {} hides {}, which restricts access; \
                             give that host a route with the same path, or narrow the hosts",
                            host.unwrap_or_default(),
                            own.name,
                            route.name
                        ));
                    }
                    Some(_) => {}
                    None => in_force.push(rule),
                }
            }
        }
        Ok(in_force)
    }
}

fn covers(wide: &PathMatch, narrow: &PathMatch) -> bool {
    match (wide, narrow) {
        (PathMatch::Prefix(prefix), PathMatch::Prefix(path) | PathMatch::Exact(path)) => {
            matches!(path.strip_prefix(&**prefix), Some([] | [b'/', ..]))
        }
        (PathMatch::Prefix(prefix), PathMatch::Regex(_)) => prefix.is_empty(),
        _ => wide == narrow,
    }
}

fn is_a_guard(route: &Route, listener: &Route) -> bool {
    route.filters.access() != listener.filters.access()
        || route
            .filters
            .auth()
            .is_some_and(|own| !listener.filters.auth().is_some_and(|all| Arc::ptr_eq(own, all)))
        || matches!(route.action, Action::Respond(status) | Action::Answer(status, _) if status.as_u16() >= 400)
}
