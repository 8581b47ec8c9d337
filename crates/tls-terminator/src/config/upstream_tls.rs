//! TLS to an upstream: how it is verified, and what it is shown.

use std::sync::Arc;

use super::clients::uri_pattern;
use super::files::{LARGE_FILE, digest_of};
use super::loader::Loader;
use super::section::{Field, Section};
use super::{Error, schema, values};
use crate::address::Address;
use crate::route::BackendTls;
use crate::tls::files::{Role, Trust};
use crate::tls::{Allow, ClientAuthSpec, Connector, PeerName};

impl Loader<'_> {
    pub(super) fn backend_tls(
        &mut self,
        section: &mut Section,
        addresses: &[Address],
    ) -> Result<Option<Arc<BackendTls>>, Error> {
        if let Some(field) = section.switched_on("upstream_spiffe")? {
            return self.spiffe_tls(&field, section, addresses).map(Some);
        }
        let has_ca = section.has("upstream_ca");
        if !section.get("upstream_tls", values::switch)?.unwrap_or(has_ca || section.has("upstream_cert")) {
            let why = format_args!("it needs {}", section.spell("upstream_tls"));
            return section.refuse_groups(&[schema::UPSTREAM_TLS], why).map(|()| None);
        }
        let server_name =
            section.get("upstream_server_name", server_name)?.or_else(|| common_host(addresses));
        let expected = expected_names(section)?;
        let server_name = server_name.or_else(|| (!expected.is_empty()).then(String::new));
        let server_name = server_name.ok_or_else(|| section.missing("upstream_server_name"))?;
        let protocols = section.list("upstream_alpn", values::protocol)?;
        let ca = has_ca.then(|| section.require("upstream_ca")).transpose()?;
        let ca_files = ca.as_ref().map_or(Ok(Vec::new()), |ca| self.cache.disk.open_all(ca, LARGE_FILE))?;
        let identity = self.upstream_identity(section)?;
        let files = (ca.as_ref().map(Field::paths), identity.as_ref().map(|own| &own.origin));
        let slot = format!("{:?}", (&server_name, &expected, &protocols, files));
        // While its files are the same, so is the `Arc`; and the memo keeps the old one's address from being taken.
        let shown = digest_of(identity.iter().map(|own| Arc::as_ptr(own).addr().to_le_bytes()));
        let from = digest_of(ca_files.iter().map(|file| file.digest).chain([shown]));
        let make = || {
            let mut trust = Trust::default();
            for (file, ca) in ca_files.into_iter().zip(ca.iter().cycle()) {
                file.add_to(&mut trust, ca, Role::Authorities)?;
            }
            let connector = Connector::new(trust.authorities)
                .map_err(|cause| section.error(format_args!("{}: {cause}", section.spell("upstream_tls"))))?;
            let connector = connector.presenting(identity).expecting(expected).offering(protocols).resuming();
            Ok((Arc::new(BackendTls { connector, server_name }), trust.dates))
        };
        let (tls, dates) = self.cache.backend_tls.get(slot, from, make)?;
        self.snapshot.dates.extend(dates);
        Ok(Some(tls))
    }

    fn spiffe_tls(
        &mut self,
        field: &Field,
        section: &mut Section,
        addresses: &[Address],
    ) -> Result<Arc<BackendTls>, Error> {
        let why = "a SPIFFE upstream is verified by the agent's bundles and its URI, and shown the agent's certificate";
        section.refuse(&["upstream_ca", "upstream_allow_dns", "upstream_cert", "upstream_key"], why)?;
        if section.get("upstream_tls", values::switch)? == Some(false) {
            return Err(field.error("TLS is switched off beside it"));
        }
        let allow =
            Allow { uris: section.require("upstream_allow_uri")?.each(uri_pattern)?, ..Allow::default() };
        let server_name =
            section.get("upstream_server_name", server_name)?.or_else(|| common_host(addresses));
        let (server_name, protocols) =
            (server_name.unwrap_or_default(), section.list("upstream_alpn", values::protocol)?);
        let slot = format!("spiffe {:?}", (&server_name, &allow, &protocols));
        let policy = self
            .spiffe_policy(field, ClientAuthSpec { allow, is_for_upstreams: true, ..Default::default() })?;
        let identity = self.spiffe_identity(field)?;
        let shown = digest_of(identity.iter().map(|own| Arc::as_ptr(own).addr().to_le_bytes()));
        let made = self.cache.backend_tls.get(slot, digest_of([policy.fingerprint, shown]), || {
            let connector = Connector::judging_by(policy).map_err(|cause| field.error(cause))?;
            let connector = connector.presenting(identity).offering(protocols).resuming();
            Ok((Arc::new(BackendTls { connector, server_name }), Vec::new()))
        });
        made.map(|(tls, _)| tls)
    }
}

fn expected_names(section: &mut Section) -> Result<Vec<PeerName>, Error> {
    let uri = |uri: String| if uri.ends_with("/*") { PeerName::UriUnder(uri) } else { PeerName::Uri(uri) };
    let is_list = |field: &&Field| field.key.name.starts_with("upstream_allow_");
    let mut lists = section.fields.iter().filter(is_list);
    if let Some(first) = lists.clone().next().filter(|_| lists.all(|list| list.values.is_empty())) {
        return Err(
            first.error("with an empty list the server name would be verified; leave it out for that")
        );
    }
    let mut names = section.list("upstream_allow_dns", |text| values::host(text).map(PeerName::Dns))?;
    names.extend(section.list("upstream_allow_uri", |text| uri_pattern(text).map(uri))?);
    Ok(names)
}

fn server_name(text: &str) -> Result<String, String> {
    match text.parse::<std::net::IpAddr>() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) if text.contains('*') => Err(format!("{text:?} is a pattern, not one name")),
        Err(_) => values::host(text),
    }
}

fn common_host(addresses: &[Address]) -> Option<String> {
    let mut hosts = addresses.iter().map(|address| match address {
        Address::Ip(address) => Some(address.ip().to_string()),
        Address::Host { name, .. } => Some(name.trim_end_matches('.').to_owned()),
        Address::Port(_) => Some("localhost".to_owned()),
        Address::Unix(_) => None,
    });
    let first = hosts.next()?;
    hosts.all(|host| host == first).then_some(first)?
}
