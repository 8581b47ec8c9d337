//! An Ingress of our class, and what is worked out only once for each version of it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::annotations::Annotations;
use super::defaults::{ACME_CHALLENGE, Defaults};
use crate::kubernetes::cluster::{Ingress, Key, Path};
use crate::kubernetes::report::{Reason, Report};
use crate::route::PathRegex;

/// The site of rules that name no host.
pub(super) const ANY_HOST: &str = "";
/// Of one Ingress. Each path gets its own copy of the source ranges.
const MOST_PATHS: usize = 1000;
/// Of one Ingress, and not counting repeats or plain text. Each may take 0.3 MB, and milliseconds to compile.
const MOST_REGEXES: usize = 100;

pub(super) struct Entry<'a> {
    pub(super) key: &'a Key,
    pub(super) ingress: &'a Ingress,
    pub(super) reading: Rc<Reading>,
}

pub(super) struct Reading {
    /// No other reading has it, so what was built from this one can be told from what was not.
    pub(super) serial: u64,
    pub(super) annotations: Annotations,
    pub(super) report: Report,
    pub(super) is_oversized: bool,
    /// It has nothing but ACME challenges, as cert-manager's own Ingresses do.
    pub(super) is_solver: bool,
    has_too_many_regexes: bool,
    regexes: RefCell<HashMap<String, Result<PathRegex, String>>>,
}

impl Reading {
    pub(super) fn new(key: &Key, ingress: &Ingress, defaults: &Defaults, serial: u64) -> Self {
        let mut report = Report::default();
        let mut annotations = Annotations::read(key, &ingress.annotations, defaults, &mut report);
        let tls_names: usize = ingress.spec.tls.iter().map(|tls| tls.hosts.len().max(1)).sum();
        let is_oversized = ingress.path_count().max(tls_names) > MOST_PATHS;
        if is_oversized {
            // Its paths get no routes, so no sibling may be left to take their requests.
            (annotations.is_refused, annotations.closes_hosts, annotations.restricts) = (true, true, true);
            let message = format!(
                "it has over {MOST_PATHS} paths or TLS names; this namespace is not served on its hosts"
            );
            report.add(key, Reason::NotServed, message);
        }
        let spec = &ingress.spec;
        let paths = || spec.rules.iter().flat_map(|rule| &rule.http.paths).map(text_of);
        let is_solver = paths().next().is_some()
            && paths().all(is_challenge)
            && spec.default_backend.is_none()
            && !annotations.closes_hosts
            && !annotations.ssl_passthrough
            && annotations.client_certificates.policy.is_none();
        let regexes: HashSet<_> = paths().filter(|path| !is_plain(path)).collect();
        let has_too_many_regexes = regexes.len() > MOST_REGEXES;
        Self {
            serial,
            annotations,
            report,
            is_oversized,
            is_solver,
            has_too_many_regexes,
            regexes: RefCell::default(),
        }
    }

    /// `None` for a path that matches the same as plain text.
    pub(super) fn regex(&self, path: &str) -> Result<Option<PathRegex>, String> {
        let asked_for_it = self.annotations.use_regex || self.annotations.rewrite_target.is_some();
        match self.has_too_many_regexes {
            _ if is_plain(path) => return Ok(None),
            // A sibling's annotation must not break an Ingress whose dots were only ever dots.
            true if !asked_for_it && is_plain(&path.replace('.', "")) => return Ok(None),
            true => return Err(format!("the Ingress has over {MOST_REGEXES} regular expressions")),
            false => {}
        }
        let mut known = self.regexes.borrow_mut();
        known.entry(path.to_owned()).or_insert_with(|| PathRegex::with_look_around(path)).clone().map(Some)
    }
}

impl<'a> Entry<'a> {
    pub(super) fn annotations(&self) -> &Annotations {
        &self.reading.annotations
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let rules = &self.ingress.spec.rules;
        rules.iter().map(|rule| &*rule.host).chain(rules.is_empty().then_some(ANY_HOST))
    }

    pub(super) fn paths<'h>(&self, host: &'h str) -> impl Iterator<Item = &'a Path> + use<'a, 'h> {
        let rules = if self.reading.is_oversized { &[][..] } else { &self.ingress.spec.rules };
        rules.iter().filter(move |rule| rule.host == host).flat_map(|rule| &rule.http.paths)
    }

    /// As in ingress-nginx, a target that equals the path rewrites nothing.
    pub(super) fn rewrite_target(&self, path: &str) -> Option<&str> {
        self.annotations().rewrite_target.as_deref().filter(|target| *target != path && !is_challenge(path))
    }

    pub(super) fn wants_regex(&self, host: &str) -> bool {
        let annotations = self.annotations();
        annotations.use_regex
            || annotations.rewrite_target.is_some()
                && self.paths(host).any(|path| self.rewrite_target(text_of(path)).is_some())
    }
}

pub(super) fn text_of(path: &Path) -> &str {
    if path.path.is_empty() { "/" } else { &path.path }
}

/// Such a path is never a pattern, so it cannot match anything but challenges.
pub(super) fn is_challenge(path: &str) -> bool {
    let is_in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let token = path
        .strip_prefix(ACME_CHALLENGE)
        .and_then(|rest| rest.strip_prefix('/').or(rest.is_empty().then_some("")));
    token.is_some_and(|token| token.bytes().all(is_in_token))
}

pub(super) fn is_plain(path: &str) -> bool {
    !path.contains(|letter| r"\.+*?()|[]{}^$".contains(letter))
}

/// For messages.
pub(super) fn describe(host: &str) -> &str {
    if host == ANY_HOST { "*" } else { host }
}
