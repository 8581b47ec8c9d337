//! Which certificate each name is served with.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::entries::{ANY_HOST, Entry, describe};
use super::insert;
use super::sites::Sites;
use crate::kubernetes::Args;
use crate::kubernetes::cluster::{Cluster, Key};
use crate::kubernetes::credentials::Credentials;
use crate::kubernetes::report::{Reason, Report};
use crate::names::{self, NameMap};
use crate::tls::{Certificates, Identity};

pub(super) struct Served<'a> {
    pub(super) by_name: NameMap<Certificates>,
    /// The hosts that some Ingress wants TLS for, whether or not its Secret is usable.
    /// Another Ingress's wildcard does not count: it would redirect hosts that never asked for it.
    pub(super) secure: HashSet<&'a str>,
    chosen: HashMap<&'a str, Choice<'a>>,
}

impl Served<'_> {
    /// Gives an alias its host's certificate, if that covers it and it has none of its own.
    pub(super) fn lend(&mut self, host: &str, alias: &str) {
        let covers =
            |all: &&Certificates| all.iter().flat_map(|it| &it.names).any(|name| names::matches(name, alias));
        if let Some(certificates) = self.by_name.get_named(host).filter(covers).cloned()
            && !self.chosen.contains_key(alias)
        {
            self.by_name.insert(alias, certificates);
        }
    }
}

struct Choice<'a> {
    identity: Arc<Identity>,
    ingress: &'a Key,
}

/// The oldest Ingress with a usable certificate for a name wins it.
pub(super) fn choose<'a>(
    entries: &[Entry<'a>],
    sites: &Sites<'_>,
    cluster: &Cluster,
    args: &Args,
    credentials: &mut Credentials,
    report: &mut Report,
) -> Served<'a> {
    let (secure, chosen) = (HashSet::with_capacity(sites.len()), HashMap::with_capacity(sites.len()));
    let mut served = Served { by_name: NameMap::default(), secure, chosen };
    // Only a few hosts are closed to other namespaces, and only their owners may give them a certificate.
    let exclusive = sites.iter().filter(|(_, site)| site.is_exclusive());
    let owners: HashMap<_, _> =
        exclusive.map(|(host, site)| (*host, &site.members[0].entry.key.namespace)).collect();
    for entry in entries.iter().filter(|entry| !entry.reading.is_oversized) {
        for (host, identity) in offers(entry, cluster, credentials, report) {
            if owners.get(host).is_some_and(|owner| **owner != entry.key.namespace) {
                continue;
            }
            served.secure.insert(host);
            let Some(identity) = identity else { continue };
            let winner = served
                .chosen
                .entry(host)
                .or_insert(Choice { identity: Arc::clone(&identity), ingress: entry.key });
            if winner.ingress != entry.key && !Arc::ptr_eq(&winner.identity, &identity) {
                let message = format!(
                    "host {}: the certificate of the older Ingress {} is served",
                    describe(host),
                    winner.ingress
                );
                report.add(entry.key, Reason::Conflict, message);
            }
        }
    }
    served.by_name.default = Some(vec![Arc::clone(&credentials.placeholder)]);
    for (host, choice) in &served.chosen {
        insert(&mut served.by_name, host, vec![Arc::clone(&choice.identity)]);
    }
    if let Some(key) = &args.default_certificate {
        let certificate = credentials.certificate(cluster, key, report);
        report.default_certificate.clone_from(&certificate.fault);
        certificate
            .last_good
            .iter()
            .for_each(|identity| served.by_name.default = Some(vec![identity.clone()]));
    }
    served
}

/// The hosts that `spec.tls` lists, then the hosts of rules that it covers without listing them.
fn offers<'a>(
    entry: &Entry<'a>,
    cluster: &Cluster,
    credentials: &mut Credentials,
    report: &mut Report,
) -> Vec<(&'a str, Option<Arc<Identity>>)> {
    let spec = &entry.ingress.spec;
    let (mut offers, mut identities) = (Vec::new(), Vec::new());
    let is_for =
        |identity: &Arc<Identity>, host: &str| identity.names.iter().any(|name| names::matches(name, host));
    for tls in &spec.tls {
        let secret = tls.secret_name.as_ref().map(|name| entry.key.sibling(name));
        let identity = secret.and_then(|secret| identity(entry.key, &secret, cluster, credentials, report));
        for host in &tls.hosts {
            let valid = identity.clone().filter(|identity| is_for(identity, host));
            if let (Some(Identity { origin, .. }), None) = (identity.as_deref(), &valid) {
                let message = format!(
                    "Secret {origin}: the certificate is not valid for {host}, and is not served for it"
                );
                report.add(entry.key, Reason::BadCertificate, message);
            }
            offers.push((&**host, valid));
        }
        identities.push(identity);
    }
    for host in entry.hosts() {
        if offers.iter().any(|(offered, identity)| *offered == host && identity.is_some()) {
            continue;
        }
        let (mut is_wanted, mut found) = (false, None);
        for (tls, identity) in spec.tls.iter().zip(&identities) {
            let fits = |identity: &&Arc<Identity>| {
                if host == ANY_HOST { tls.hosts.is_empty() } else { is_for(identity, host) }
            };
            found = found.or_else(|| identity.as_ref().filter(fits));
            is_wanted |= tls.hosts.is_empty() && identity.is_none()
                || tls.hosts.iter().any(|pattern| names::matches(pattern, host));
        }
        offers.extend((is_wanted || found.is_some()).then(|| (host, found.cloned())));
    }
    offers
}

fn identity(
    ingress: &Key,
    secret: &Key,
    cluster: &Cluster,
    credentials: &mut Credentials,
    report: &mut Report,
) -> Option<Arc<Identity>> {
    let certificate = credentials.certificate(cluster, secret, report);
    if let Some(fault) = &certificate.fault {
        let serving = if certificate.last_good.is_some() { "its last good" } else { "the default" };
        report.add(ingress, Reason::BadCertificate, format!("{fault}; {serving} certificate is served"));
    }
    certificate.last_good.clone()
}
