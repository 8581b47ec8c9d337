//! Client-certificate policies.

use std::sync::Arc;

use super::files::{Digest, LARGE_FILE, digest_of};
use super::loader::Loader;
use super::section::Section;
use super::{Error, schema, values};
use crate::tls::files::Role;
use crate::tls::{Allow, ClientAuth, ClientAuthSpec};

/// OpenSSL's own limit.
const MAX_DEPTH: u32 = 100;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Demand {
    Required,
    Optional,
    Off,
}

/// What a listener or a host says about its clients.
#[derive(Default)]
pub(super) struct Clients {
    /// `None` if it says nothing, and `Some(None)` if it asks for no certificate.
    pub(super) policy: Option<Option<Arc<ClientAuth>>>,
    /// The CA files that it has CRLs for.
    checked: Vec<Digest>,
}

impl Loader<'_> {
    /// `listener` is what the section's listener said, if the section is a host.
    pub(super) fn clients(&mut self, section: &mut Section, listener: &Clients) -> Result<Clients, Error> {
        let stated = section.fields.iter().find(|field| field.key.name == "client_auth");
        if stated.map(|field| field.one(values::choice)).transpose()? == Some(Demand::Off) {
            section.take("client_auth");
            section.refuse_groups(&[schema::CLIENT], "client certificates are switched off beside it")?;
            return Ok(Clients { policy: Some(None), checked: Vec::new() });
        }
        // On a listener that serves a SPIFFE identity, clients need one too unless it says otherwise.
        let says_otherwise = section.has("client_ca") || section.has("client_spiffe");
        let implied =
            section.fields.iter().find(|field| field.key.name == "spiffe" && !says_otherwise).cloned();
        let implied = implied.filter(|field| field.one(values::switch).is_ok_and(|is_on| is_on));
        if let Some(field) = section.switched_on("client_spiffe")?.or(implied) {
            let why = "a SPIFFE client is checked by the agent's bundles, and known by its URI";
            section.refuse(&["client_ca", "crl", "allow_dns", "allow_cn"], why)?;
            let policy = self.spiffe_policy(&field, terms(section)?)?;
            return Ok(Clients { policy: Some(Some(policy)), checked: Vec::new() });
        }
        let Some(ca) = section.take("client_ca") else {
            let why = format_args!("it needs {} beside it", section.spell("client_ca"));
            return section.refuse_groups(&[schema::CLIENT], why).map(|()| Clients::default());
        };
        let mut spec = terms(section)?;
        let crl = section.take("crl");
        let ca_files = self.cache.disk.open_all(&ca, LARGE_FILE)?;
        let crl_files =
            crl.as_ref().map_or(Ok(Vec::new()), |crl| self.cache.disk.open_all(crl, LARGE_FILE))?;
        if crl.is_none() && ca_files.iter().any(|file| listener.checked.contains(&file.digest)) {
            return Err(
                ca.error("the listener has CRLs for this CA, which a host does not inherit; give crl too")
            );
        }
        let checked = ca_files.iter().filter(|_| !crl_files.is_empty()).map(|file| file.digest).collect();

        let paths = (ca.paths(), crl.as_ref().map(|crl| crl.paths()));
        let slot = format!("{:?}", (paths, spec.optional, &spec.allow, spec.max_depth));
        let from = digest_of(ca_files.iter().chain(&crl_files).map(|file| file.digest));
        let policy = self.cache.client_policies.get(slot, from, || {
            // A file may be named as both, and is then read once.
            let (both, crl_files): (Vec<_>, Vec<_>) =
                crl_files.into_iter().partition(|crl| ca_files.iter().any(|ca| ca.digest == crl.digest));
            for file in ca_files {
                match crl.as_ref().filter(|_| both.iter().any(|crl| crl.digest == file.digest)) {
                    Some(crl) => file.add_to(&mut spec.trust, crl, Role::Both)?,
                    None => file.add_to(&mut spec.trust, &ca, Role::Authorities)?,
                }
            }
            for (file, crl) in crl_files.into_iter().zip(crl.iter().cycle()) {
                file.add_to(&mut spec.trust, crl, Role::Crls)?;
            }
            let blamed = crl.as_ref().filter(|_| !spec.trust.crls.is_empty() && !ca.values.is_empty());
            ClientAuth::new(spec).map_err(|cause| blamed.unwrap_or(&ca).error(cause))
        })?;
        self.warnings.extend(policy.warnings());
        self.snapshot.dates.extend(policy.dates.iter().cloned());
        Ok(Clients { policy: Some(Some(policy)), checked })
    }
}

fn terms(section: &mut Section) -> Result<ClientAuthSpec, Error> {
    Ok(ClientAuthSpec {
        optional: section.get("client_auth", values::choice)? == Some(Demand::Optional),
        allow: allow(section)?,
        max_depth: section.get("client_max_depth", values::number(0..=MAX_DEPTH))?,
        ..ClientAuthSpec::default()
    })
}

fn allow(section: &mut Section) -> Result<Allow, Error> {
    let empty = section.fields.iter().find(|field| {
        ["allow_dns", "allow_uri", "allow_cn"].contains(&field.key.name) && field.values.is_empty()
    });
    let empty =
        empty.map(|field| field.error("an empty list would let every client in; leave it out for that"));
    let allow = Allow {
        dns: section.list("allow_dns", values::host)?,
        uris: section.list("allow_uri", uri_pattern)?,
        common_names: section.list("allow_cn", values::text)?,
    };
    empty.filter(|_| allow == Allow::default()).map_or(Ok(allow), Err)
}

pub(super) fn uri_pattern(text: &str) -> Result<String, String> {
    let fixed = text.strip_suffix("/*").unwrap_or(text);
    let refusal =
        || format!("{text:?} is neither a URI nor one that ends in /*, such as spiffe://corp/ns/web/*");
    (fixed.contains(':') && !fixed.contains('*')).then(|| text.to_owned()).ok_or_else(refusal)
}
