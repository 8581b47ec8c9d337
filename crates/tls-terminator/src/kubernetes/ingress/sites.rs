//! Who may serve what on each host.
//!
//! Ingresses share a host freely, path by path. Client certificates and passthrough, though, are
//! settled in the handshake, for the whole host. The namespace of the host's oldest Ingress decides
//! them, and an Ingress that asks for anything else is not served there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::entries::{ANY_HOST, Entry, describe};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::credentials::Credentials;
use crate::kubernetes::report::{Reason, Report};
use crate::tls::ClientAuth;

pub(super) type Sites<'a> = BTreeMap<&'a str, Site<'a>>;

pub(super) struct Site<'a> {
    /// Oldest first, and never empty.
    pub(super) members: Vec<Member<'a>>,
    pub(super) canaries: Vec<&'a Entry<'a>>,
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
    pub(super) host_wide: HostWide<'a>,
}

/// The Ingresses whose annotations for a whole host reach one namespace: the owner's, and then its own.
#[derive(Clone, Copy, Default)]
pub(super) struct HostWide<'a> {
    pub(super) snippets: [Option<&'a Entry<'a>>; 2],
    pub(super) app_root: Option<&'a Entry<'a>>,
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
    snippet: Option<&'a Entry<'a>>,
    app_root: Option<&'a Entry<'a>>,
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
    let is_canary = |entry: &&Entry<'_>| entry.annotations().canary.is_some();
    for entry in entries.iter().filter(|entry| !is_canary(entry)) {
        let guard = Guard::of(entry, cluster, credentials, report);
        for host in entry.hosts() {
            let claims = claims.entry(host).or_default();
            if claims.last().is_none_or(|(last, _)| last.key != entry.key) {
                claims.push((entry, guard.clone()));
            }
        }
    }
    let mut sites: Sites<'a> =
        claims.into_iter().map(|(host, claims)| (host, Site::new(host, &claims, report))).collect();
    for canary in entries.iter().filter(is_canary) {
        for host in canary.hosts() {
            match sites.get_mut(host).filter(|_| !canary.ingress.spec.rules.is_empty()) {
                Some(site) if site.canaries.last().is_some_and(|last| last.key == canary.key) => {}
                Some(site) => site.canaries.push(canary),
                None => {
                    let message = format!("host {}: this canary has no Ingress to join", describe(host));
                    report.add(canary.key, Reason::NotServed, message);
                }
            }
        }
    }
    sites
}

impl<'a> Site<'a> {
    fn new(host: &str, claims: &[Claim<'a>], report: &mut Report) -> Self {
        let mut wishes = BTreeMap::<&str, Wishes<'a>>::new();
        for claim in claims {
            wishes.entry(&claim.0.key.namespace).or_default().add(host, claim, report);
        }
        let owner = &claims[0].0.key.namespace;
        let owners = &wishes[&**owner];
        // Relayed bytes would pass by every restriction.
        let may_relay = host != ANY_HOST && !owners.restricts;
        let relays =
            |entry: &&Entry<'_>| entry.annotations().ssl_passthrough && entry.key.namespace == *owner;
        let passthrough = claims.iter().map(|claim| claim.0).find(relays).filter(|_| may_relay);
        let mut site =
            Self { members: Vec::new(), canaries: Vec::new(), guard: owners.guard.clone(), passthrough };
        for (entry, own_guard) in claims {
            let wishes = &wishes[&*entry.key.namespace];
            let has_own = !matches!((own_guard, &wishes.guard), (Guard::Open, _) | (_, Guard::Broken));
            let is_owners = entry.key.namespace == *owner;
            // Whatever holds for the host, its certificate must be renewed.
            let objection = site
                .objection(entry, if has_own { own_guard } else { &wishes.guard })
                .filter(|_| !(is_owners && entry.reading.is_solver));
            let is_refused = entry.annotations().is_refused || matches!(own_guard, Guard::Broken);
            if let Some(objection) = objection.filter(|_| !is_refused) {
                report.add(entry.key, Reason::NotServed, format!("host {}: {objection}", describe(host)));
            }
            // A stranger must not be able to shut paths of a guarded host.
            if objection.is_none() || is_owners || !site.is_exclusive() {
                site.members.push(Member {
                    entry,
                    is_served: objection.is_none() && !is_refused,
                    uses_regex: wishes.uses_regex,
                    guarded_by: wishes.guarded_by,
                    host_wide: HostWide {
                        snippets: [owners.snippet, wishes.snippet.filter(|_| !is_owners)],
                        app_root: owners.app_root.or(wishes.app_root),
                    },
                });
            }
        }
        site
    }

    fn objection(&self, entry: &Entry<'_>, wanted: &Guard) -> Option<&'static str> {
        match (self.passthrough, wanted, &self.guard) {
            (Some(relayed), ..) if relayed.key == entry.key => None,
            (Some(_), ..) => Some("another Ingress passes its TLS through"),
            _ if entry.annotations().ssl_passthrough => Some(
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

    /// Those of the namespace that decides for the host.
    pub(super) fn owners(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.entry.key.namespace == self.members[0].entry.key.namespace)
    }

    /// Differs whenever the Ingresses, or what was decided about them, do.
    pub(super) fn signature(&self) -> impl Iterator<Item = u64> {
        let serial = |entry: Option<&Entry<'_>>| entry.map_or(0, |entry| entry.reading.serial);
        let members = self.members.iter().flat_map(move |it| {
            let HostWide { snippets: [owners, own], app_root } = it.host_wide;
            let serials = [Some(it.entry), it.guarded_by, owners, own, app_root].map(serial);
            serials.into_iter().chain([it.is_served, it.uses_regex].map(u64::from))
        });
        let canaries = self.canaries.iter().map(|canary| canary.reading.serial);
        members.chain(canaries).chain([
            serial(self.passthrough),
            self.policy().is_some().into(),
            self.members.len() as u64,
        ])
    }
}

impl Guard {
    fn of(entry: &Entry<'_>, cluster: &Cluster, credentials: &mut Credentials, report: &mut Report) -> Self {
        match &entry.annotations().client_certificates.policy {
            _ if entry.annotations().closes_hosts => Self::Broken,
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
    fn add(&mut self, host: &str, (entry, guard): &Claim<'a>, report: &mut Report) {
        let annotations = entry.annotations();
        self.uses_regex |= entry.wants_regex(host);
        self.restricts |= annotations.restricts && !entry.reading.is_solver;
        if annotations.app_root.is_some() {
            self.app_root.get_or_insert(entry);
        }
        if annotations.server_snippet.is_some() {
            let first = *self.snippet.get_or_insert(entry);
            let text = |entry: &Entry<'a>| entry.ingress.annotations.get("server-snippet");
            if text(first) != text(entry) {
                let message = format!(
                    "host {}: the server-snippet of the older Ingress {} applies",
                    describe(host),
                    first.key
                );
                report.add(entry.key, Reason::Conflict, message);
            }
        }
        if matches!((&self.guard, guard), (Guard::Open, Guard::Certificates(_)) | (_, Guard::Broken)) {
            (self.guard, self.guarded_by) = (guard.clone(), Some(*entry));
        }
    }
}
