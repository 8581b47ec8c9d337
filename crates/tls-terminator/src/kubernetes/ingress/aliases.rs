//! The names that `server-alias` and `from-to-www-redirect` add to a host.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use http::StatusCode;

use super::entries::ANY_HOST;
use super::sites::Sites;
use crate::kubernetes::report::{Reason, Report};
use crate::route::{Action, Index, Page, PathMatch, Route, Template};

pub(super) struct Alias<'a> {
    pub(super) host: &'a str,
    /// Its own, if it only redirects. Otherwise it is served as the host is, guards and all.
    pub(super) routes: Option<Arc<Index>>,
}

/// A real host beats either kind. Only the namespace that owns a host may give it other names.
pub(super) fn plan<'a>(
    sites: &Sites<'a>,
    status: StatusCode,
    report: &mut Report,
) -> BTreeMap<String, Alias<'a>> {
    let (mut aliases, mut seen) = (BTreeMap::new(), HashSet::new());
    let named = sites.iter().filter(|(host, _)| **host != ANY_HOST);
    let mut claims: Vec<_> =
        named.flat_map(|(host, site)| site.owners().map(|member| (*host, member.entry))).collect();
    claims.retain(|(_, entry)| !entry.annotations().aliases.is_empty() || entry.annotations().redirects_twin);
    claims.sort_by_key(|(_, entry)| (entry.ingress.created, entry.key));
    for (host, entry) in claims {
        // Of an Ingress's several hosts, the first gets them.
        let names = &entry.annotations().aliases;
        let is_first = !names.is_empty() && seen.insert(entry.key);
        for name in names.iter().take_while(|_| is_first).filter(|name| *name != host) {
            if sites.contains_key(&**name) {
                report.add(entry.key, Reason::Conflict, format!("server-alias: {name} is a host of its own"));
            } else if aliases.entry(name.clone()).or_insert(Alias { host, routes: None }).host != host {
                report.add(entry.key, Reason::Conflict, format!("server-alias: an older Ingress has {name}"));
            }
        }
        if entry.annotations().redirects_twin && !host.starts_with('*') {
            let twin = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), str::to_owned);
            if !sites.contains_key(&*twin) {
                let page = Page::Redirect(Template::parse(&format!("$scheme://{host}$request_uri"), None).0);
                let mut routes = Index::default();
                routes.add(
                    PathMatch::prefix("/"),
                    Route::new(&entry.key.to_string(), Action::Answer(status, page.into())).into(),
                );
                aliases.entry(twin).or_insert(Alias { host, routes: Some(routes.into()) });
            }
        }
    }
    aliases
}
