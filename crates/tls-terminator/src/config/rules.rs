//! Which of a listener's routes hold for which host.

use std::collections::HashMap;
use std::sync::Arc;

use crate::route::{Action, PathMatch, Route};

type Rule = (PathMatch, Arc<Route>);

/// Routes as they were written: under a name, under a wildcard, or under `None` for every host.
#[derive(Default)]
pub(super) struct Rules(HashMap<Option<String>, Vec<Rule>>);

impl Rules {
    pub(super) fn add(
        &mut self,
        host: Option<&str>,
        path: PathMatch,
        route: &Arc<Route>,
    ) -> Result<(), String> {
        let rules = self.0.entry(host.map(str::to_owned)).or_default();
        if let Some((_, first)) = rules.iter().find(|(other, _)| *other == path) {
            return Err(format!("the route {} already has this host and path", first.name));
        }
        rules.push((path, Arc::clone(route)));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.keys().map(Option::as_deref)
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = &Route> {
        self.0.values().flatten().map(|(_, route)| &**route)
    }

    /// The host's own, and the wider ones for the paths that those leave open. It is an error for the
    /// host's own to hide one that keeps out more clients than the `listener`'s route does.
    pub(super) fn in_force(&self, host: Option<&str>, listener: &Route) -> Result<Vec<&Rule>, String> {
        let wildcard = host.and_then(|host| host.split_once('.')).map(|(_, parent)| format!("*.{parent}"));
        let mut levels = vec![host.map(str::to_owned), wildcard, None];
        levels.dedup();
        let mut in_force: Vec<&Rule> = Vec::new();
        for level in levels.iter().filter_map(|level| self.0.get(level)) {
            let narrower = in_force.clone();
            for rule @ (path, route) in level {
                if narrower.iter().any(|(own, _)| own == path) {
                    continue;
                }
                match narrower.iter().find(|(own, _)| covers(own, path)) {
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
        _ => false,
    }
}

fn is_a_guard(route: &Route, listener: &Route) -> bool {
    route.filters.access() != listener.filters.access()
        || matches!(route.action, Action::Respond(status) if status.as_u16() >= 400)
}
