//! Who may serve what on each host.
//!
//! Ingresses share a host freely, path by path. Client certificates and passthrough, though, are
//! settled in the handshake, for the whole host. The namespace of the host's oldest Ingress decides
//! them, and an Ingress that asks for anything else is not served there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Credentials, Entry, Reason, Report};
use crate::kubernetes::cluster::Cluster;
use crate::tls::ClientAuth;

/// The site of rules that name no host.
pub(super) const ANY_HOST: &str = "";

pub(super) type Sites<'a> = BTreeMap<&'a str, Site<'a>>;

pub(super) struct Site<'a> {
    /// Oldest first, and never empty.
    pub(super) members: Vec<Member<'a>>,
    guard: Guard,
    /// The Ingress whose backend gets the host's TLS untouched.
    pub(super) passthrough: Option<&'a Entry<'a>>,
}

pub(super) struct Member<'a> {
    pub(super) entry: &'a Entry<'a>,
    /// If not, it keeps its paths and they get 403, or a broader path would take their requests.
    pub(super) is_served: bool,
    /// As in ingress-nginx, one Ingress turns every path of the host into a regular expression,
    /// but here only those of its own namespace.
    pub(super) uses_regex: bool,
    /// Its namespace's oldest Ingress with `auth-tls` annotations, which apply where it has none itself.
    pub(super) guarded_by: Option<&'a Entry<'a>>,
}

#[derive(Clone, Default)]
enum Guard {
    #[default]
    Open,
    Certificates(Arc<ClientAuth>),
    /// Something should guard the host, and cannot.
    Broken,
}

/// What one namespace wants of one host.
#[derive(Default)]
struct Wishes<'a> {
    guard: Guard,
    guarded_by: Option<&'a Entry<'a>>,
    uses_regex: bool,
    restricts: bool,
}

type Claim<'a> = (&'a Entry<'a>, Guard);

pub(super) fn plan<'a>(
    entries: &'a [Entry<'a>],
    cluster: &Cluster,
    credentials: &mut Credentials,
    report: &mut Report,
) -> Sites<'a> {
    let mut claims = BTreeMap::<_, Vec<Claim<'a>>>::new();
    for entry in entries {
        let guard = Guard::of(entry, cluster, credentials, report);
        for host in hosts(entry) {
            let claims = claims.entry(host).or_default();
            if claims.last().is_none_or(|(last, _)| last.key != entry.key) {
                claims.push((entry, guard.clone()));
            }
        }
    }
    claims.into_iter().map(|(host, claims)| (host, Site::new(host, &claims, report))).collect()
}

/// The Ingress whose default backend takes the requests that nothing else matches.
///
/// It is then reachable under any name, so one with a restriction anywhere on its hosts does not qualify.
pub(super) fn catch_all<'a>(entries: &'a [Entry<'a>], sites: &Sites<'a>) -> Option<&'a Entry<'a>> {
    let is_open = |host: &str| sites.get(host).is_none_or(Site::is_open);
    let qualifies = |entry: &&Entry<'a>| {
        entry.ingress.spec.default_backend.is_some()
            && hosts(entry).all(is_open)
            && !entry.annotations.ssl_passthrough
    };
    let candidates = entries.iter().filter(qualifies);
    candidates.min_by_key(|entry| !entry.ingress.spec.rules.is_empty())
}

pub(super) fn hosts<'a>(entry: &Entry<'a>) -> impl Iterator<Item = &'a str> {
    let rules = &entry.ingress.spec.rules;
    rules.iter().map(|rule| &*rule.host).chain(rules.is_empty().then_some(ANY_HOST))
}

/// For messages.
pub(super) fn describe(host: &str) -> &str {
    if host == ANY_HOST { "*" } else { host }
}

impl<'a> Site<'a> {
    fn new(host: &str, claims: &[Claim<'a>], report: &mut Report) -> Self {
        let mut wishes = BTreeMap::<&str, Wishes<'a>>::new();
        for claim in claims {
            wishes.entry(&claim.0.key.namespace).or_default().add(claim);
        }
        let owner = &claims[0].0.key.namespace;
        let owners = &wishes[&**owner];
        // Relayed bytes would pass by every restriction.
        let may_relay = host != ANY_HOST && !owners.restricts;
        let relays = |entry: &&Entry<'_>| entry.annotations.ssl_passthrough && entry.key.namespace == *owner;
        let passthrough = claims.iter().map(|claim| claim.0).find(relays).filter(|_| may_relay);
        let mut site = Self { members: Vec::new(), guard: owners.guard.clone(), passthrough };
        for (entry, own_guard) in claims {
            let wishes = &wishes[&*entry.key.namespace];
            let has_own = !matches!((own_guard, &wishes.guard), (Guard::Open, _) | (_, Guard::Broken));
            let objection = site.objection(entry, if has_own { own_guard } else { &wishes.guard });
            let is_refused = entry.annotations.is_refused || matches!(own_guard, Guard::Broken);
            if let Some(objection) = objection.filter(|_| !is_refused) {
                report.add(entry.key, Reason::NotServed, format!("host {}: {objection}", describe(host)));
            }
            // A stranger must not be able to shut paths of a guarded host.
            if objection.is_none() || entry.key.namespace == *owner || !site.is_exclusive() {
                site.members.push(Member {
                    entry,
                    is_served: objection.is_none() && !is_refused,
                    uses_regex: wishes.uses_regex,
                    guarded_by: wishes.guarded_by,
                });
            }
        }
        site
    }

    fn objection(&self, entry: &Entry<'_>, wanted: &Guard) -> Option<&'static str> {
        match (self.passthrough, wanted, &self.guard) {
            (Some(relayed), ..) if relayed.key == entry.key => None,
            (Some(_), ..) => Some("another Ingress passes its TLS through"),
            _ if entry.annotations.ssl_passthrough => Some(
                "ssl-passthrough needs a named host that is this namespace's, with no access control on it",
            ),
            (_, Guard::Open, Guard::Open) => None,
            (_, Guard::Certificates(a), Guard::Certificates(b)) if a.fingerprint == b.fingerprint => None,
            (_, Guard::Broken, _) | (_, _, Guard::Broken) => {
                Some("another Ingress sets access control for the whole host, and it cannot be applied")
            }
            _ => Some("an older Ingress has a different policy on client certificates"),
        }
    }

    pub(super) fn policy(&self) -> Option<Arc<ClientAuth>> {
        match &self.guard {
            Guard::Certificates(policy) => Some(Arc::clone(policy)),
            Guard::Open | Guard::Broken => None,
        }
    }

    /// Whether the host is closed to namespaces that do not share its owner's policy.
    pub(super) fn is_exclusive(&self) -> bool {
        self.passthrough.is_some() || !matches!(self.guard, Guard::Open)
    }

    fn is_open(&self) -> bool {
        let is_open = |member: &Member<'_>| member.is_served && !member.entry.annotations.restricts();
        !self.is_exclusive() && self.members.iter().all(is_open)
    }
}

impl<'a> Member<'a> {
    /// The catch-all, on a host that is not its own.
    pub(super) fn unguarded(entry: &'a Entry<'a>) -> Self {
        Self { entry, is_served: true, uses_regex: false, guarded_by: None }
    }
}

impl Guard {
    fn of(entry: &Entry<'_>, cluster: &Cluster, credentials: &mut Credentials, report: &mut Report) -> Self {
        match &entry.annotations.client_policy {
            _ if entry.annotations.closes_hosts => Self::Broken,
            None => Self::Open,
            Some(policy) => credentials.client_auth(cluster, policy, report).map_or_else(
                |cause| {
                    let message =
                        format!("auth-tls-secret: {cause}; this namespace's paths on its hosts get 403");
                    report.add(entry.key, Reason::NotServed, message);
                    Self::Broken
                },
                Self::Certificates,
            ),
        }
    }
}

impl<'a> Wishes<'a> {
    fn add(&mut self, (entry, guard): &Claim<'a>) {
        let annotations = &entry.annotations;
        self.uses_regex |= annotations.use_regex || annotations.rewrite_target.is_some();
        self.restricts |= annotations.restricts();
        if matches!((&self.guard, guard), (Guard::Open, Guard::Certificates(_)) | (_, Guard::Broken)) {
            (self.guard, self.guarded_by) = (guard.clone(), Some(*entry));
        }
    }
}
