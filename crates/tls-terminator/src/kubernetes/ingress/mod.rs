//! From Ingresses to a snapshot, without I/O or a clock.
//!
//! `sites` decides who may serve what on each host. `routes` and `certificates` then build it, from
//! `backends` and `credentials`, which know nothing of Ingress.

mod annotations;
mod certificates;
mod routes;
mod sites;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use self::annotations::Annotations;
use self::routes::{Patterns, Routes};
use super::backends::{Backends, Services};
use super::cluster::{Cluster, Ingress, Key, Kind};
use super::credentials::Credentials;
use super::memo::Memo;
use super::report::{Reason, Report};
use super::{Args, ticket_keys};
use crate::names::NameMap;
use crate::route::{Router, Settings};
use crate::snapshot::{HTTP_PROTOCOLS, Limits, Listener, Service, Snapshot};
use crate::tls::{Acceptor, AcceptorSpec, SetupError};

const HTTPS: &str = "https";
const HTTP: &str = "http";
/// Of one Ingress. Each path gets its own copy of the source ranges.
const MOST_PATHS: usize = 1000;

/// Remembers what is slow to make, and each Secret's last good certificate.
pub(super) struct Translator {
    limits: Limits,
    ticket_secret: Key,
    credentials: Credentials,
    backends: Backends,
    patterns: Patterns,
}

/// An Ingress of our class.
struct Entry<'a> {
    key: &'a Key,
    ingress: &'a Ingress,
    annotations: Annotations,
    path_count: usize,
}

impl Translator {
    pub(super) fn new(limits: Limits, ticket_secret: Key) -> Result<Self, SetupError> {
        let (credentials, backends) = (Credentials::new()?, Backends::new()?);
        Ok(Self { limits, ticket_secret, credentials, backends, patterns: Patterns::default() })
    }

    /// No object in the cluster can make this fail: what is wrong with one goes into the report.
    pub(super) fn translate(&mut self, cluster: &Cluster, args: &Args) -> (Result<Snapshot, String>, Report) {
        let mut report = Report::default();
        let snapshot = self.snapshot(cluster, args, &mut report).map_err(|error| error.to_string());
        self.credentials.sweep();
        self.backends.sweep();
        self.patterns.sweep();
        (snapshot, report)
    }

    fn snapshot(
        &mut self,
        cluster: &Cluster,
        args: &Args,
        report: &mut Report,
    ) -> Result<Snapshot, SetupError> {
        let entries = entries(cluster, args, report);
        let sites = sites::plan(&entries, cluster, &mut self.credentials, report);
        let served = certificates::choose(&entries, &sites, cluster, args, &mut self.credentials, report);
        let mut settings = Settings { https_port: args.https_port, ..Settings::default() };
        settings.trusted_proxies.clone_from(&args.trusted_proxies);
        // These maps have a key for each host that the router has, so a request's routes and its
        // policy always come from the same site.
        let (mut client_auth, mut passthrough) = (NameMap::default(), NameMap::default());
        let mut router = Router::new(settings);
        let (backends, patterns) = (&mut self.backends, &mut self.patterns);
        let services = Services::new(cluster, args.allow_external_names);
        let mut routes = Routes { services, args, backends, patterns, report, router: &mut router };
        let catch_all = sites::catch_all(&entries, &sites);
        for (host, site) in &sites {
            let relay = routes.add_site(host, site, served.secure.contains(host), catch_all);
            insert(&mut passthrough, host, relay);
            insert(&mut client_auth, host, site.policy());
            insert(&mut routes.router.settings.needs_client_certificate, host, site.policy().is_some());
        }
        routes.add_catch_all(catch_all);

        let acceptor = Acceptor::new(AcceptorSpec {
            listener: HTTPS.into(),
            alpn: HTTP_PROTOCOLS.map(str::to_owned).into(),
            certificates: served.by_name,
            client_auth,
            ..AcceptorSpec::default()
        })?;
        let router = Arc::new(router);
        let listener = |name: &str, address, tls| Listener {
            accept_proxy: args.accept_proxy.clone(),
            access_log: args.access_log,
            ..Listener::new(name.into(), address, tls, Service::Http(Arc::clone(&router)))
        };
        let https = Listener { passthrough, ..listener(HTTPS, args.listen.clone(), Some(acceptor)) };
        report.uses(Kind::Secret, &self.ticket_secret);
        Ok(Snapshot {
            listeners: vec![https.into(), listener(HTTP, args.listen_http.clone(), None).into()],
            upstreams: self.backends.in_use(),
            certificates: self.credentials.in_use(),
            dates: self.credentials.dates(),
            limits: self.limits,
            ticket_keys: cluster.secrets.get(&self.ticket_secret).and_then(ticket_keys::parse).map(Arc::new),
            ..Snapshot::default()
        })
    }
}

/// Oldest first. Ages are whole seconds, so the name breaks a tie, the same way on every replica.
fn entries<'a>(cluster: &'a Cluster, args: &Args, report: &mut Report) -> Vec<Entry<'a>> {
    let classes = || cluster.classes.iter().filter(|(_, class)| class.controller == args.controller_name);
    let names: HashSet<&str> = classes().map(|(key, _)| &*key.name).collect();
    let is_default = classes().any(|(_, class)| class.is_default);
    let is_ours = |ingress: &Ingress| match (&ingress.spec.ingress_class_name, &ingress.class_annotation) {
        (Some(class), _) => names.contains(&**class),
        (None, Some(class)) => names.contains(&**class) || *class == args.ingress_class,
        (None, None) => is_default,
    };
    let mut entries = Vec::new();
    for (key, ingress) in cluster.ingresses.iter().filter(|(_, ingress)| is_ours(ingress)) {
        report.ingresses.insert(key.clone());
        let mut annotations = Annotations::read(key, &ingress.annotations, report);
        let path_count = ingress.path_count();
        if path_count > MOST_PATHS {
            // Its paths get no routes, so no sibling may be left to take their requests.
            (annotations.is_refused, annotations.closes_hosts) = (true, true);
            let message =
                format!("it has over {MOST_PATHS} paths; this namespace is not served on its hosts");
            report.add(key, Reason::NotServed, message);
        }
        if !annotations.is_canary {
            entries.push(Entry { key, ingress, annotations, path_count });
        }
    }
    entries.sort_by_key(|entry| entry.ingress.created);
    entries
}

fn insert<T>(map: &mut NameMap<T>, host: &str, value: T) {
    match host {
        sites::ANY_HOST => map.default = Some(value),
        host => drop(map.insert(host, value)),
    }
}
