//! The listeners that share one port of a Gateway, and their routes, as one listener of a snapshot.

use std::rc::Rc;
use std::sync::Arc;

use super::attach::Attachment;
use super::plan::{Plan, Protocol};
use super::routes::{Served, Translated};
use super::same::Same;
use super::secure::Security;
use crate::address::Address;
use crate::kubernetes::Args;
use crate::names::NameMap;
use crate::route::{Router, Settings};
use crate::snapshot::{HTTP_PROTOCOLS, Listener, Service};
use crate::tls::{Acceptor, AcceptorSpec, Certificates, SetupError};
use crate::upstream::Upstream;

/// All that a port is built from. While it stays equal, so does the listener.
#[derive(Default, PartialEq)]
pub(super) struct Port {
    pub(super) revision: u64,
    /// By their indices in the plan.
    pub(super) listeners: Vec<(usize, Security)>,
    /// Those that are in conflict, or of a protocol that we lack.
    pub(super) unusable: Vec<usize>,
    /// Oldest first, each with the index of its placement here.
    pub(super) routes: Vec<(Same<Rc<Translated>>, usize)>,
}

/// What each name leads to, in one of the ways that a port can serve.
#[derive(Default)]
struct Tables {
    router: Router,
    terminated: NameMap<Arc<Upstream>>,
    passed: NameMap<Option<Arc<Upstream>>>,
    certificates: NameMap<Certificates>,
}

impl Port {
    pub(super) fn build(
        &self,
        name: String,
        address: Address,
        plan: &Plan<'_>,
        args: &Args,
    ) -> Result<Listener, SetupError> {
        // Even a listener that cannot serve keeps its names from a broader one.
        let mut owners = NameMap::spanning();
        for index in self.unusable.iter().chain(self.listeners.iter().map(|(index, _)| index)) {
            owners.set(pattern(&plan.listeners[*index].spec.hostname), *index);
        }
        let settings = Settings { trusted_proxies: args.trusted_proxies.clone(), ..Settings::default() };
        let mut tables = Tables {
            router: Router::fenced(settings, owners.clone()),
            terminated: NameMap::spanning(),
            passed: NameMap::spanning(),
            certificates: NameMap::spanning(),
        };
        for index in &self.unusable {
            tables.passed.set(pattern(&plan.listeners[*index].spec.hostname), Some(Upstream::nowhere()));
        }
        let (mut serving, mut protocols, mut clients) = (Vec::new(), Vec::new(), None);
        for (index, security) in &self.listeners {
            let listener = &plan.listeners[*index];
            let (host, can_serve) = (pattern(&listener.spec.hostname), security.can_serve(listener));
            let ends_here = can_serve && listener.protocol != Some(Protocol::Passthrough);
            tables.passed.set(host, (!ends_here).then(Upstream::nowhere));
            tables.terminated.set(host, Upstream::nowhere());
            protocols.extend(listener.protocol);
            if can_serve {
                serving.push(*index);
                tables.add_certificates(host, security, |name| owners.get(Some(name)) == Some(index));
                clients = clients.or(security.clients.clone());
            }
        }
        // The oldest route is added last where the last wins, and first where the first does.
        let placements = self.routes.iter().map(|(route, placement)| &route.0.placements[*placement]);
        let placements =
            placements.filter(|(attachment, _)| serving.binary_search(&attachment.listener).is_ok());
        for (attachment, served) in placements.clone() {
            let Served::Requests(routes) = served else { continue };
            for host in hosts(attachment, &owners) {
                tables.router.add_all(host, routes);
            }
        }
        for (attachment, served) in placements.rev() {
            let Served::Connections(upstream) = served else { continue };
            for host in hosts(attachment, &owners) {
                match plan.listeners[attachment.listener].protocol {
                    Some(Protocol::Passthrough) => tables.passed.set(host, Some(upstream.clone())),
                    _ => tables.terminated.set(host, upstream.clone()),
                }
            }
        }
        let is_http = protocols.iter().any(|protocol| matches!(protocol, Protocol::Http | Protocol::Https));
        if !protocols.contains(&Protocol::Https) {
            tables.passed.default.get_or_insert_with(|| Some(Upstream::nowhere()));
        }
        let spec = AcceptorSpec {
            listener: name.clone(),
            alpn: HTTP_PROTOCOLS.iter().filter(|_| is_http).map(|name| (*name).to_owned()).collect(),
            certificates: tables.certificates,
            client_auth: NameMap::new(Some(clients.map(|policy| policy.0))),
            ..AcceptorSpec::default()
        };
        let tls = (!protocols.contains(&Protocol::Http)).then(|| Acceptor::new(spec)).transpose()?;
        let service =
            if is_http { Service::Http(tables.router.into()) } else { Service::Tcp(tables.terminated) };
        Ok(Listener {
            passthrough: tables.passed,
            accept_proxy: args.accept_proxy.clone(),
            access_log: args.access_log,
            is_optional: true,
            ..Listener::new(name, address, tls, service)
        })
    }
}

/// Takes a closed port's place for one snapshot, so that the connections which it still has stop being served.
pub(super) fn closed(old: &Listener) -> Listener {
    let nothing = Service::Tcp(NameMap::default());
    Listener { is_optional: true, ..Listener::new(old.name.clone(), old.address.clone(), None, nothing) }
}

impl Tables {
    /// Each certificate serves those of its names that are the listener's. Any other name gets the first of each type.
    fn add_certificates(&mut self, host: Option<&str>, security: &Security, is_own: impl Fn(&str) -> bool) {
        let identities = || security.certificates.iter().map(|identity| &identity.0);
        for identity in identities() {
            for name in identity.names.iter().filter(|name| is_own(name)) {
                identity.join(self.certificates.get_or_insert_with(name, Vec::new));
            }
        }
        if !security.certificates.is_empty()
            && host.is_none_or(|host| !identities().flat_map(|it| &it.names).any(|name| **name == *host))
        {
            let is_for_host = |names: &[Box<str>]| {
                names.iter().any(|name| host.is_some_and(|host| crate::names::matches(name, host)))
            };
            let any_is = identities().any(|identity| is_for_host(&identity.names));
            let mut chosen = Vec::new();
            identities()
                .filter(|it| !any_is || is_for_host(&it.names))
                .for_each(|identity| identity.join(&mut chosen));
            self.certificates.set(host, chosen);
        }
    }
}

fn pattern(host: &str) -> Option<&str> {
    Some(host).filter(|host| !host.is_empty())
}

/// Less those that a more specific listener has.
fn hosts<'a>(
    attachment: &'a Attachment,
    owners: &'a NameMap<usize>,
) -> impl Iterator<Item = Option<&'a str>> {
    attachment
        .hosts
        .iter()
        .map(|host| pattern(host))
        .filter(|host| owners.get(*host) == Some(&attachment.listener))
}
