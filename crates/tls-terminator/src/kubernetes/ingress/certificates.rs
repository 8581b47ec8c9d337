//! Which certificate each name is served with.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::sites::{ANY_HOST, Sites, describe};
use super::{Credentials, Entry, Reason, Report, insert};
use crate::kubernetes::Args;
use crate::kubernetes::cluster::{Cluster, Key};
use crate::names::{self, NameMap};
use crate::tls::{Certificates, Identity};

pub(super) struct Served<'a> {
    pub(super) by_name: NameMap<Certificates>,
    /// The hosts that some Ingress wants TLS for, whether or not its Secret is usable.
    /// Another Ingress's wildcard does not count: it would redirect hosts that never asked for it.
    pub(super) secure: HashSet<&'a str>,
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
    let mut served = Served { by_name: NameMap::default(), secure: HashSet::new() };
    let mut chosen = BTreeMap::<&str, Choice<'_>>::new();
    for entry in entries {
        for (host, identity) in offers(entry, cluster, credentials, report) {
            let site = sites.get(host).filter(|site| site.is_exclusive());
            if site.is_some_and(|site| site.members[0].entry.key.namespace != entry.key.namespace) {
                continue;
            }
            served.secure.insert(host);
            let Some(identity) = identity else { continue };
            let winner =
                chosen.entry(host).or_insert(Choice { identity: Arc::clone(&identity), ingress: entry.key });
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
    for (host, choice) in chosen {
        insert(&mut served.by_name, host, vec![choice.identity]);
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
    let (mut listed, mut covered) = (Vec::new(), Vec::new());
    for tls in &spec.tls {
        let secret = tls.secret_name.as_ref().map(|name| entry.key.sibling(name));
        let identity = secret.and_then(|secret| identity(entry.key, &secret, cluster, credentials, report));
        let is_for =
            |host: &str| identity.iter().flat_map(|it| &it.names).any(|name| names::matches(name, host));
        for host in &tls.hosts {
            if let Some(identity) = identity.as_ref().filter(|_| !is_for(host)) {
                let message = format!("Secret {}: the certificate is not valid for {host}", identity.origin);
                report.add(entry.key, Reason::BadCertificate, message);
            }
            listed.push((&**host, identity.clone()));
        }
        let covers = |host: &&str| match *host {
            ANY_HOST => tls.hosts.is_empty(),
            _ if tls.hosts.is_empty() && identity.is_none() => true,
            _ => is_for(host) || tls.hosts.iter().any(|pattern| names::matches(pattern, host)),
        };
        covered.extend(super::sites::hosts(entry).filter(covers).map(|host| (host, identity.clone())));
    }
    listed.append(&mut covered);
    listed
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
