//! From Ingresses to a snapshot, without a clock or a call to the cluster.
//!
//! Each Ingress's `annotations` are read over the `defaults`. `sites` decides who may serve what on each host, and
//! `paths`, `route` and `certificates` then build it. An Ingress is read again, and a host built again, only when
//! something that went into it has changed.

mod aliases;
mod annotations;
mod builder;
mod certificates;
mod classes;
mod defaults;
mod entries;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod materials;
mod paths;
mod route;
mod sites;
mod snippet;
mod tcp;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use self::builder::Builder;
use self::classes::{Claim, Classes};
use self::defaults::{Defaults, KnownMaps};
use self::entries::{ANY_HOST, Entry, Reading};
use self::materials::Materials;
use self::paths::Built;
use super::backends::{Backends, Services};
use super::cluster::{Change, Cluster, Key, Kind};
use super::credentials::Credentials;
use super::memo::Memo;
use super::report::{Reason, Report};
use super::{Args, ticket_keys};
use crate::names::NameMap;
use crate::route::Router;
use crate::snapshot::{HTTP_PROTOCOLS, Limits, Listener, Service, Snapshot};
use crate::tls::{Acceptor, AcceptorSpec, SetupError};

const HTTPS: &str = "https";
const HTTP: &str = "http";

/// Remembers what is slow to make, and each Secret's last good certificate.
pub(super) struct Translator {
    limits: Limits,
    ticket_secret: Key,
    credentials: Credentials,
    backends: Backends,
    materials: Materials,
    classes: Classes,
    known_maps: KnownMaps,
    /// How far the cluster's journal has been read.
    position: usize,
    defaults: Option<Rc<(Defaults, Report)>>,
    readings: Memo<Key, Option<Rc<Reading>>>,
    last_serial: u64,
    hosts: Memo<String, Option<(Signature, Built)>>,
    /// Whatever their class, as for a check.
    takes_all: bool,
}

/// Of a site, and whether it is secure.
type Signature = (Vec<u64>, bool);

/// What has changed since the last translation. `None` if anything may have.
struct Changes<'a>(Option<HashSet<&'a Change>>);

impl Translator {
    pub(super) fn new(limits: Limits, ticket_secret: Key) -> Result<Self, SetupError> {
        let (credentials, backends) = (Credentials::new()?, Backends::new()?);
        let (materials, classes, known_maps, readings, hosts) = Default::default();
        Ok(Self {
            limits,
            ticket_secret,
            credentials,
            backends,
            materials,
            classes,
            known_maps,
            position: 0,
            defaults: None,
            readings,
            last_serial: 0,
            hosts,
            takes_all: false,
        })
    }

    /// For a snapshot that will not be served.
    pub(super) fn dry_run(takes_all: bool) -> Result<Self, SetupError> {
        Ok(Self { takes_all, ..Self::new(Limits::default(), Key::new("", ""))? })
    }

    /// No object in the cluster can make this fail: what is wrong with one goes into the report.
    pub(super) fn translate(&mut self, cluster: &Cluster, args: &Args) -> (Result<Snapshot, String>, Report) {
        let mut report = Report::default();
        let snapshot = self.snapshot(cluster, args, &mut report);
        self.credentials.sweep();
        self.backends.sweep();
        self.materials.sweep();
        self.readings.sweep();
        self.hosts.sweep();
        (snapshot, report)
    }

    fn snapshot(&mut self, cluster: &Cluster, args: &Args, report: &mut Report) -> Result<Snapshot, String> {
        let mut changes = Changes(cluster.journal.catch_up(&mut self.position));
        let shared = self.defaults(cluster, args, &mut changes)?;
        let defaults = &shared.0;
        report.absorb(&shared.1);
        let entries = self.entries(cluster, args, defaults, &changes, report);
        let sites = sites::plan(&entries, cluster, &mut self.credentials, report);
        let mut served = certificates::choose(&entries, &sites, cluster, args, &mut self.credentials, report);
        let services = Services::new(cluster, args.allow_external_names);
        // Unless they are empty, these maps have a key for each host that the router has, so a request's routes and
        // its policy always come from the same site.
        let has_policies = sites.values().any(|site| site.policy().is_some());
        let has_relays = sites.values().any(|site| site.passthrough.is_some());
        let (mut client_auth, mut passthrough) = (NameMap::default(), NameMap::default());
        let mut router = Router::new(defaults.settings.clone());
        let mut put = |host: &str, routes, policy: Option<_>, relay| {
            router.put(Some(host).filter(|host| *host != ANY_HOST), routes);
            if has_policies {
                insert(&mut router.settings.needs_client_certificate, host, policy.is_some());
                insert(&mut client_auth, host, policy);
            }
            if has_relays {
                insert(&mut passthrough, host, relay);
            }
        };
        let unclaimed = (!sites.contains_key(ANY_HOST)).then_some((ANY_HOST, None));
        for (host, site) in sites.iter().map(|(host, site)| (*host, Some(site))).chain(unclaimed) {
            let is_secure = served.secure.contains(host) || site.is_some_and(|site| site.is_exclusive());
            let signature = (site.into_iter().flat_map(|site| site.signature()).collect(), is_secure);
            let slot = self.hosts.get_or_make(host.to_owned(), || None);
            slot.take_if(|(old, built)| *old != signature || changes.touch(&built.report));
            let (_, built) = slot.get_or_insert_with(|| {
                let (backends, materials) = (&mut self.backends, &mut self.materials);
                let (services, (report, upstreams)) = (&services, Default::default());
                let builder = Builder {
                    cluster,
                    services,
                    args,
                    defaults,
                    backends,
                    materials,
                    host,
                    is_secure,
                    report,
                    upstreams,
                };
                (signature, builder.build(site))
            });
            built.upstreams.iter().for_each(|upstream| self.backends.keep(upstream));
            report.absorb(&built.report);
            put(host, Arc::clone(&built.routes), site.and_then(|site| site.policy()), built.relay.clone());
        }
        for (name, alias) in aliases::plan(&sites, defaults.redirect_status, report) {
            served.lend(alias.host, &name);
            match (alias.routes, self.hosts.get_or_make(alias.host.to_owned(), || None)) {
                (Some(routes), _) => put(&name, routes, None, None),
                (None, Some((_, built))) => {
                    put(&name, Arc::clone(&built.routes), sites[alias.host].policy(), built.relay.clone())
                }
                (None, None) => {}
            }
        }
        if defaults.refuses_unknown_names {
            // A host that is served keeps the default certificate, if it has no other.
            let default = served.by_name.default.take();
            for (host, default) in sites.keys().filter(|host| **host != ANY_HOST).zip(default.iter().cycle())
            {
                if served.by_name.get_named(host).is_none() {
                    served.by_name.insert(host, default.clone());
                }
            }
        }

        let acceptor = Acceptor::new(AcceptorSpec {
            listener: HTTPS.into(),
            policy: defaults.policy.clone(),
            alpn: HTTP_PROTOCOLS.map(str::to_owned).into(),
            certificates: served.by_name,
            client_auth,
            ..AcceptorSpec::default()
        });
        let acceptor = acceptor.map_err(|error| error.to_string())?;
        let router = Arc::new(router);
        let listener = |name: &str, address, tls| Listener {
            accept_proxy: defaults.accept_proxy.clone(),
            access_log: args.access_log,
            ..Listener::new(name.into(), address, tls, Service::Http(Arc::clone(&router)))
        };
        let https = Listener { passthrough, ..listener(HTTPS, args.listen.clone(), Some(acceptor)) };
        let mut listeners = vec![https.into(), listener(HTTP, args.listen_http.clone(), None).into()];
        if let Some(map) =
            args.tcp_services.as_ref().and_then(|key| self.known_maps.get(cluster, key, report))
        {
            if defaults.guards_streams {
                report.notice(
                    "--tcp-services: no port is opened, since stream-snippet may control access".into(),
                );
            } else {
                listeners.extend(tcp::listeners(&map, args, &services, &mut self.backends, report));
            }
        }
        report.uses(Kind::Secret, &self.ticket_secret);
        Ok(Snapshot {
            listeners,
            upstreams: self.backends.in_use(),
            certificates: self.credentials.in_use(),
            dates: self.credentials.dates(),
            limits: self.limits,
            ticket_keys: cluster.secrets.get(&self.ticket_secret).and_then(ticket_keys::parse).map(Arc::new),
            ..Snapshot::default()
        })
    }

    /// New defaults change everything.
    fn defaults(
        &mut self,
        cluster: &Cluster,
        args: &Args,
        changes: &mut Changes<'_>,
    ) -> Result<Rc<(Defaults, Report)>, String> {
        if let Some(known) = self.defaults.as_ref().filter(|known| !changes.touch(&known.1)) {
            return Ok(Rc::clone(known));
        }
        changes.0 = None;
        self.backends.fence.admin_port = args.admin_port();
        let mut report = Report::default();
        let defaults = Defaults::read(cluster, args, &mut self.known_maps, &mut report)?;
        Ok(Rc::clone(self.defaults.insert(Rc::new((defaults, report)))))
    }

    /// Oldest first. Ages are whole seconds, so the name breaks a tie, the same way on every replica.
    fn entries<'a>(
        &mut self,
        cluster: &'a Cluster,
        args: &Args,
        defaults: &Defaults,
        changes: &Changes<'_>,
        report: &mut Report,
    ) -> Vec<Entry<'a>> {
        self.classes.follow(cluster, args);
        let mut entries = Vec::with_capacity(cluster.ingresses.len());
        report.ingresses.reserve(cluster.ingresses.len());
        for (key, ingress) in &cluster.ingresses {
            match self.classes.claim(ingress, args) {
                Claim::Theirs if !self.takes_all => continue,
                Claim::Theirs | Claim::Ours => {}
                Claim::Orphaned(class) => {
                    let message =
                        format!("the IngressClass {class} does not exist; this Ingress is still served");
                    report.add(key, Reason::MissingClass, message);
                }
            }
            let slot = self.readings.get_or_make(key.clone(), || None);
            slot.take_if(|_| changes.has(&(Kind::Ingress, key.clone())));
            let reading = slot.get_or_insert_with(|| {
                self.last_serial += 1;
                Rc::new(Reading::new(key, ingress, defaults, self.last_serial))
            });
            report.ingresses.insert(key.clone());
            report.absorb(&reading.report);
            entries.push(Entry { key, ingress, reading: Rc::clone(reading) });
        }
        entries.sort_by_key(|entry| entry.ingress.created);
        entries
    }
}

impl Changes<'_> {
    fn has(&self, change: &Change) -> bool {
        self.0.as_ref().is_none_or(|changes| changes.contains(change))
    }

    fn touch(&self, report: &Report) -> bool {
        self.0.is_none() || report.used().any(|used| self.has(used))
    }
}

fn insert<T>(map: &mut NameMap<T>, host: &str, value: T) {
    match host {
        ANY_HOST => map.default = Some(value),
        host => drop(map.insert(host, value)),
    }
}
