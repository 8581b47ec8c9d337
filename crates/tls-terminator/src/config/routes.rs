//! HTTP mode: a listener's limits and routes.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::StatusCode;

use super::listener::{ClientPolicies, Host};
use super::loader::Loader;
use super::route_settings::Scope;
use super::rules::Rules;
use super::section::Section;
use super::{Error, auth, conditions, schema, values};
use crate::route::{
    Action, Filter, Limits, PathMatch, PathRegex, PrefixRewrite, Rewrite, Route, Router, Settings, Stage,
};
use crate::upstream::Upstream;

/// For streams and weights: far above any use, and far below an overflow when they are summed.
const MAX_COUNT: u32 = 1_000_000;
const ONE_REWRITE: &str = "a route has one of rewrite, strip_prefix and replace_prefix";

impl Loader<'_> {
    pub(super) fn router(
        &mut self,
        section: &mut Section,
        listener: &str,
        hosts: &mut [Host],
        policies: &ClientPolicies,
        is_plain: bool,
    ) -> Result<Router, Error> {
        let mut router = Router::new(settings(section, is_plain)?);
        let backend = self.backend(section, listener)?;
        let has_upstream = backend.is_some();
        let action =
            backend.map_or(Action::Respond(StatusCode::NOT_FOUND), |backend| Action::Proxy(vec![backend]));
        let mut default = Route::new(listener, action);
        default.filters.extend(auth::withheld(section));
        self.adjust(&mut default, section, &Scope { is_plain, pattern: None, identity: listener })?;

        let mut rules = Rules::default();
        for (table, number) in section.tables("route").into_iter().zip(1..) {
            let name = format!("{listener}/route-{number}");
            self.route(
                table,
                Route { name: name.into(), ..default.clone() },
                listener,
                is_plain,
                &mut rules,
            )?;
        }
        for host in hosts.iter_mut().filter(|host| !host.is_passthrough) {
            let Some(backend) = self.backend(&mut host.section, &host.label)? else { continue };
            let action = Action::Proxy(vec![backend]);
            let route = Arc::new(Route { name: host.label.as_str().into(), action, ..default.clone() });
            for name in &host.names {
                rules
                    .add(Some(name), PathMatch::prefix("/"), &route)
                    .map_err(|cause| host.section.error(cause))?;
            }
        }
        if rules.is_empty() && !has_upstream && !default.redirect_to_https {
            return Err(section.missing("upstream"));
        }
        let has_hsts = rules.routes().chain([&default]).any(|route| route.filters.get(Stage::Hsts).is_some());
        if is_plain && has_hsts {
            self.warnings.insert(format!("listener {listener} is plain, and hsts is sent only over HTTPS"));
        }
        router.settings.redirect_to_https = default.redirect_to_https && rules.is_empty();
        let terminated = hosts.iter().filter(|host| !host.is_passthrough).flat_map(|host| &host.names);
        let names: BTreeSet<_> =
            terminated.map(|name| Some(name.as_str())).chain(rules.hosts()).chain([None]).collect();
        let mut uses = Vec::new();
        for name in names {
            let mut fallback = Some(&default);
            for (path, route) in rules.in_force(name, &default).map_err(|cause| section.error(cause))? {
                router.add(name, path.clone(), Arc::clone(route));
                uses.extend(upstreams(route).map(|upstream| (name, upstream)));
                fallback =
                    fallback.filter(|_| *path != PathMatch::prefix("/") || !route.conditions.is_empty());
            }
            uses.extend(fallback.into_iter().flat_map(upstreams).map(|upstream| (name, upstream)));
        }
        self.warn_about_shared_addresses(listener, policies, uses.into_iter());
        let has_pages =
            [Stage::ErrorPages, Stage::Maintenance].iter().any(|stage| default.filters.get(*stage).is_some());
        router.default_route =
            (has_upstream || default.redirect_to_https || has_pages).then(|| default.into());
        Ok(router)
    }

    /// `route` starts as the listener's own.
    fn route(
        &mut self,
        mut table: Section,
        mut route: Route,
        listener: &str,
        is_plain: bool,
        rules: &mut Rules,
    ) -> Result<(), Error> {
        let identity = format!("{listener} {}", conditions::as_written(&table));
        route.conditions = conditions::read(&mut table)?;
        table.set("name", &mut route.name, |name| values::label(name).map(Arc::from))?;
        let hosts = match table.has("hosts") {
            true => table.require("hosts")?.each(values::host)?.into_iter().map(Some).collect(),
            false => vec![None],
        };
        let path = path(&mut table)?;
        let pattern = if let PathMatch::Regex(regex) = &path { Some(regex) } else { None };
        let rewrite = table.get("rewrite", |target| match pattern {
            None if target.contains('$') => Err("$1 and the like need path_regex".to_owned()),
            _ => Rewrite::new(pattern.cloned(), target),
        })?;
        route.filters.extend(rewrite.map(Filter::Rewrite));
        if let Some(rewrite) = prefix_rewrite(&mut table, &path)? {
            if route.filters.get(Stage::Rewrite).is_some() {
                return Err(table.error(ONE_REWRITE));
            }
            route.filters.extend([Filter::PrefixRewrite(rewrite)]);
        }
        self.adjust(&mut route, &mut table, &Scope { is_plain, pattern, identity: &identity })?;
        match self.action(&mut table, &route.name, pattern)? {
            Some(action) => route.action = action,
            None if matches!(route.action, Action::Proxy(_)) || route.redirect_to_https => {}
            None => return Err(table.missing("upstream")),
        }
        let route = Arc::new(route);
        for host in &hosts {
            rules.add(host.as_deref(), path.clone(), &route).map_err(|cause| table.error(cause))?;
        }
        table.finish()
    }

    fn action(
        &mut self,
        table: &mut Section,
        name: &str,
        pattern: Option<&PathRegex>,
    ) -> Result<Option<Action>, Error> {
        if let Some(answer) = self.answer(table, pattern)? {
            table.refuse(&["upstream", "backend"], "a route with a status answers by itself")?;
            return Ok(Some(answer));
        }
        let mut backends = Vec::new();
        for (mut section, number) in table.tables("backend").into_iter().zip(1..) {
            table.refuse_groups(&[schema::UPSTREAM], "beside backend tables, it belongs in one of them")?;
            let backend = self.backend(&mut section, &format!("{name}/backend-{number}"))?;
            let mut backend = backend.ok_or_else(|| section.missing("upstream"))?;
            section.set("weight", &mut backend.weight, values::number(0..=MAX_COUNT))?;
            section.finish()?;
            backends.push(backend);
        }
        backends.extend(self.backend(table, name)?);
        Ok((!backends.is_empty()).then_some(Action::Proxy(backends)))
    }
}

fn upstreams(route: &Route) -> impl Iterator<Item = &Upstream> {
    let backends = if let Action::Proxy(backends) = &route.action { &backends[..] } else { &[] };
    backends.iter().map(|backend| &*backend.upstream)
}

fn path(table: &mut Section) -> Result<PathMatch, Error> {
    let literal = |text: &str| match text.contains(['*', '?', '#']) {
        true => Err(format!(
            "{text:?} would be matched literally; a path covers all that is under it, without a query"
        )),
        false => values::url_path(text),
    };
    let mut given = [
        table.get("path", literal)?.map(|path| PathMatch::prefix(&path)),
        table.get("exact_path", literal)?.map(|path| PathMatch::exact(&path)),
        table.get("path_regex", PathRegex::new)?.map(PathMatch::Regex),
    ]
    .into_iter()
    .flatten();
    match (given.next(), given.next()) {
        (path, None) => Ok(path.unwrap_or_else(|| PathMatch::prefix("/"))),
        _ => Err(table.error("a route has one of path, exact_path and path_regex")),
    }
}

fn prefix_rewrite(table: &mut Section, path: &PathMatch) -> Result<Option<PrefixRewrite>, Error> {
    let segments = |text: &str| match text.parse::<http::uri::PathAndQuery>() {
        Ok(_) if !text.contains(['?', '#']) => {
            values::url_path(text).map(|path| path.trim_end_matches('/').to_owned())
        }
        _ => Err(format!("{text:?} is not a URL path, such as /api")),
    };
    let replacement = match (table.switch("strip_prefix")?, table.get("replace_prefix", segments)?) {
        (false, None) => return Ok(None),
        (true, Some(_)) => return Err(table.error(ONE_REWRITE)),
        (_, replacement) => replacement.unwrap_or_default(),
    };
    let PathMatch::Prefix(prefix) = path else {
        return Err(
            table.error("strip_prefix and replace_prefix need path; use rewrite with the other kinds")
        );
    };
    Ok(Some(PrefixRewrite { prefix: prefix.clone(), replacement }))
}

fn settings(section: &mut Section, is_plain: bool) -> Result<Settings, Error> {
    let mut settings = Settings {
        trusted_proxies: section.list("trusted_proxies", values::network)?,
        preserve_header_case: section.switch("preserve_header_case")?,
        ..Settings::default()
    };
    if is_plain {
        section.set("https_port", &mut settings.https_port, values::number(1..=u16::MAX))?;
    }
    let limits = &mut settings.limits;
    section.set("max_header_size", &mut limits.header_bytes, values::size(Limits::HEADER_BYTES))?;
    section.set("max_header_count", &mut limits.header_count, values::number(Limits::HEADER_COUNT))?;
    section.set("header_timeout", &mut limits.header_timeout, values::timeout)?;
    section.set("body_timeout", &mut limits.body_timeout, values::timeout)?;
    section.set("keep_alive_timeout", &mut limits.keep_alive_timeout, values::timeout)?;
    section.set("max_streams", &mut limits.concurrent_streams, values::number(1..=MAX_COUNT))?;
    section.set("max_stream_resets", &mut limits.stream_resets, values::number(1..=MAX_COUNT))?;
    Ok(settings)
}
