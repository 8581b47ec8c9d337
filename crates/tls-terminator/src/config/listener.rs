//! One listener: its address, its TLS, and what each name is given.

use std::collections::HashSet;
use std::sync::Arc;

use super::clients::Clients;
use super::loader::Loader;
use super::section::{Place, Section};
use super::{Error, guard, schema, values};
use crate::address::Address;
use crate::names::NameMap;
use crate::proxy::postgres;
use crate::snapshot::{HTTP_PROTOCOLS, Listener, Service, Starttls};
use crate::tls::{Acceptor, AcceptorSpec, ClientAuth, Identity, Records};

const MAX_RECORDS_IN_FLIGHT: usize = 64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    Tcp,
    Http,
}

/// A `[[listener.host]]` table. Each step takes its own keys from `section`.
pub(super) struct Host {
    pub(super) names: Vec<String>,
    /// What addresses given in place are called.
    pub(super) label: String,
    pub(super) is_passthrough: bool,
    pub(super) section: Section,
}

pub(super) type ClientPolicies = NameMap<Option<Arc<ClientAuth>>>;

impl Loader<'_> {
    pub(super) fn listener(&mut self, mut section: Section, number: usize) -> Result<Listener, Error> {
        let name = self.listener_name(&mut section, number)?;
        let address = self.listen_address(&mut section, &name)?;
        let mode = section.get("mode", values::choice)?.unwrap_or(Mode::Tcp);
        if mode == Mode::Tcp {
            section.refuse_groups(
                &[schema::HTTP, schema::ROUTING, schema::FILTERS],
                "it is for HTTP mode, and the mode is tcp",
            )?;
        }
        let has_allow_list = section.has("allow_from");
        let guard = guard::read(&mut section, &address, mode == Mode::Tcp)?;
        let is_plain = section.switch("plain")?;
        if is_plain {
            let why = "a plain listener has no TLS";
            section.refuse_groups(
                &[schema::CERTIFICATE, schema::ACME, schema::POLICY, schema::TLS, schema::CLIENT],
                why,
            )?;
            section.refuse(&["early_data", "passthrough", "host"], why)?;
        }
        let mut hosts = hosts(&mut section, &name)?;
        let client_auth = self.client_policies(&mut section, &mut hosts)?;
        let passthrough = self.passthrough(&mut section, &name, &mut hosts, &client_auth)?;
        let passes_the_rest = passthrough.default.is_some();
        if passthrough.values().any(Option::is_some) {
            section.refuse(
                &["allow_from", "deny_from"],
                "it would not apply to the listener's passthrough names",
            )?;
        }
        let starttls = starttls(&mut section, mode, passthrough.values().any(Option::is_some))?;
        let passes_all =
            hosts.iter().all(|host| host.is_passthrough) && (passes_the_rest || !hosts.is_empty());

        let mut upstream_tls = NameMap::default();
        let service = match mode {
            Mode::Tcp => {
                let relays;
                (relays, upstream_tls) = self.relays(&mut section, &name, &mut hosts, &client_auth)?;
                Service::Tcp(relays)
            }
            Mode::Http => {
                Service::Http(self.router(&mut section, &name, &mut hosts, &client_auth, is_plain)?.into())
            }
        };
        if !passes_all && matches!(&service, Service::Tcp(relays) if relays.values().next().is_none()) {
            return Err(section.missing("upstream"));
        }
        let lends_identity =
            std::mem::take(&mut self.lends_identity) || upstream_tls.values().any(Option::is_some);
        if is_plain && lends_identity && !has_allow_list {
            guard::demand_loopback(&section, &address)?;
        }
        let terminates = !passes_all || matches!(&service, Service::Tcp(relays) if relays.default.is_some());
        let (mut tls, orders) = (None, section.has("acme"));
        if !is_plain {
            let alpn = starttls.iter().map(|Starttls::Postgres| postgres::PROTOCOL.to_owned()).collect();
            let spec = AcceptorSpec { listener: name.clone(), alpn, client_auth, ..AcceptorSpec::default() };
            let spiffe = section.switched_on("spiffe")?;
            // First, so that it is the default: it often has no name that a client could ask for.
            let svid = spiffe.as_ref().map(|field| self.spiffe_identity(field)).transpose()?;
            let mut identities = Vec::from_iter(svid.flatten());
            identities.extend(self.certificates(&mut section)?);
            identities.extend(self.acme(&mut section)?);
            let has_certificates = orders || spiffe.is_some() || !identities.is_empty();
            if !has_certificates && (terminates || mode == Mode::Http) {
                return Err(section.missing("cert"));
            }
            if has_certificates && !terminates && mode == Mode::Tcp {
                return Err(section.error("this listener has certificates, but no upstream for their names"));
            }
            tls = Some(self.acceptor(&mut section, &mut hosts, spec, &identities, mode)?);
        }

        let mut listener = Listener {
            starttls,
            upstream_tls,
            passthrough,
            guard,
            ..Listener::new(name, address, tls, service)
        };
        listener.challenges = orders.then(Arc::default);
        listener.accept_proxy = section.list("accept_proxy", values::network)?;
        section.set("handshake_timeout", &mut listener.timeouts.handshake, values::timeout)?;
        section.set("idle_timeout", &mut listener.timeouts.idle, values::timeout)?;
        listener.access_log = section.switch("access_log")?;
        hosts.into_iter().try_for_each(|host| host.section.finish())?;
        section.finish().map(|()| listener)
    }

    fn listener_name(&mut self, section: &mut Section, number: usize) -> Result<String, Error> {
        let name = section.get("name", values::label)?.unwrap_or_else(|| match section.place {
            Place::File { .. } => format!("listener-{number}"),
            Place::Flag | Place::Variable => "default".to_owned(),
        });
        if !self.listener_names.insert(name.clone()) {
            return Err(section.error(format_args!("two listeners are named {name:?}")));
        }
        Ok(name)
    }

    fn listen_address(&mut self, section: &mut Section, name: &str) -> Result<Address, Error> {
        let field = section.require("listen")?;
        let address = field.addresses()?.remove(0);
        if let Some((theirs, owner)) = self.addresses.iter().find(|(other, _)| collide(other, &address)) {
            return Err(field.error(format_args!("{address} is taken by {owner}, which listens on {theirs}")));
        }
        self.addresses.push((address.clone(), name.to_owned()));
        Ok(address)
    }

    /// Only a host that speaks of clients has an entry, so no other setting can shadow a policy.
    fn client_policies(
        &mut self,
        section: &mut Section,
        hosts: &mut [Host],
    ) -> Result<ClientPolicies, Error> {
        let listener = self.clients(section, &Clients::default())?;
        let mut policies = NameMap::new(listener.policy.clone());
        for host in hosts {
            if let Some(policy) = self.clients(&mut host.section, &listener)?.policy {
                host.names.iter().for_each(|name| drop(policies.insert(name, policy.clone())));
            }
        }
        Ok(policies)
    }

    fn acceptor(
        &mut self,
        section: &mut Section,
        hosts: &mut [Host],
        mut spec: AcceptorSpec,
        identities: &[Arc<Identity>],
        mode: Mode,
    ) -> Result<Acceptor, Error> {
        spec.certificates = Identity::by_name(identities, section.switch("strict_sni")?);
        spec.early_data = section.switch("early_data")?;
        spec.records = section.get("records", values::choice)?;
        if spec.records == Some(Records::Openssl) {
            section.refuse(&["records_in_flight"], "it is for pipelined records")?;
        }
        spec.records_in_flight =
            section.get("records_in_flight", values::number(1..=MAX_RECORDS_IN_FLIGHT))?;
        let protocols = section.list("alpn", |protocol| match mode {
            Mode::Http if !HTTP_PROTOCOLS.contains(&protocol) => {
                Err(format!("HTTP mode speaks {}, not {protocol:?}", HTTP_PROTOCOLS.join(", ")))
            }
            _ => values::protocol(protocol),
        })?;
        spec.alpn.extend(protocols);
        if mode == Mode::Http && spec.alpn.is_empty() {
            spec.alpn = HTTP_PROTOCOLS.map(str::to_owned).into();
        }
        self.policies(section, hosts, &mut spec)?;
        Acceptor::new(spec).map_err(|cause| section.error(cause))
    }
}

fn starttls(section: &mut Section, mode: Mode, has_passthrough: bool) -> Result<Option<Starttls>, Error> {
    if mode == Mode::Http {
        section.refuse(&["starttls"], "it is for TCP mode")?;
    } else if has_passthrough {
        section
            .refuse(&["starttls"], "the upstream of a passthrough name would not get the request for TLS")?;
    } else if section.has("starttls") {
        section.refuse(&["alpn"], format_args!("{} sets it", section.spell("starttls")))?;
    }
    section.get("starttls", values::choice)
}

fn hosts(section: &mut Section, listener: &str) -> Result<Vec<Host>, Error> {
    let mut taken = HashSet::new();
    let host = |mut section: Section| {
        let field = section.require("names")?;
        let names = field.each(values::host)?;
        if let Some(name) = names.iter().find(|name| !taken.insert((*name).clone())) {
            return Err(field.error(format_args!("{name} is listed twice")));
        }
        let label = format!("{listener}/{}", names[0]);
        Ok(Host { names, label, is_passthrough: section.switch("passthrough")?, section })
    };
    section.tables("host").into_iter().map(host).collect()
}

/// Whether binding one would keep the other from being bound.
fn collide(a: &Address, b: &Address) -> bool {
    let covers = |wide: &Address, narrow: &Address| match (wide, narrow) {
        (Address::Port(_), _) => true,
        (Address::Ip(wide), Address::Ip(narrow)) => {
            wide.ip().is_unspecified() && wide.is_ipv4() == narrow.is_ipv4()
        }
        _ => false,
    };
    a.port() != Some(0) && (a == b || a.port() == b.port() && (covers(a, b) || covers(b, a)))
}
