//! Groups of upstream addresses, given in place or by name.

use std::sync::Arc;

use http::uri::{Authority, PathAndQuery};

use super::loader::Loader;
use super::section::{Field, Section};
use super::{Error, schema, values};
use crate::address::Address;
use crate::route::{Affinity, Backend, BackendTls, Protocol};
use crate::upstream::{HealthCheck, Question, Upstream, UpstreamSpec};

/// For failures or passes in a row.
const MAX_STREAK: u32 = 1_000_000;
/// Of a gRPC service's name, in a health check.
const MAX_SERVICE: usize = 127;
const MAX_CONNS: usize = 1_000_000;
const OWN_SETTINGS: &[schema::Group] = &[schema::GROUP, schema::UPSTREAM_TLS, schema::BACKEND];

impl Loader<'_> {
    pub(super) fn name_upstream(&mut self, mut table: Section) -> Result<(), Error> {
        let name = values::label(&table.title).map_err(|cause| table.error(cause))?;
        let addresses = table.require("addresses")?;
        let backend = self.group(name.clone(), &addresses, &mut table)?;
        self.named_upstreams.insert(name, backend);
        table.finish()
    }

    /// The section's `upstream`, to relay bytes to. Addresses given in place take `name`.
    pub(super) fn relay_upstream(
        &mut self,
        section: &mut Section,
        name: &str,
    ) -> Result<Option<Backend>, Error> {
        const WHY: &str = "it is for HTTP mode, and these connections are relayed as they are";
        section.refuse_groups(&[schema::BACKEND], WHY)?;
        match self.upstream(section, name)? {
            Some(Backend { upstream, affinity: Some(_), .. }) => {
                Err(section.error(format_args!("upstream {:?} has affinity: {WHY}", upstream.spec.name)))
            }
            Some(Backend { upstream, protocol: Protocol::Http2, .. }) => {
                Err(section.error(format_args!("upstream {:?} has HTTP/2: {WHY}", upstream.spec.name)))
            }
            backend => Ok(backend),
        }
    }

    /// The section's `upstream`, to send requests to.
    pub(super) fn backend(&mut self, section: &mut Section, name: &str) -> Result<Option<Backend>, Error> {
        let backend = self.upstream(section, name)?;
        let connector = backend.as_ref().and_then(|backend| Some(&backend.tls.as_ref()?.connector));
        self.lends_identity |= connector.is_some_and(|connector| connector.is_for_spiffe());
        if connector.is_some_and(|connector| !connector.protocols().is_empty()) {
            let (alpn, protocol) = (section.spell("upstream_alpn"), section.spell("upstream_protocol"));
            return Err(section.error(format_args!("{alpn} is for TCP mode; HTTP mode goes by {protocol}")));
        }
        Ok(backend)
    }

    fn upstream(&mut self, section: &mut Section, name: &str) -> Result<Option<Backend>, Error> {
        let Some(field) = section.take("upstream") else {
            let why = format_args!("it needs {} beside it", section.spell("upstream"));
            return section.refuse_groups(OWN_SETTINGS, why).map(|()| None);
        };
        let backend = match &field.values[..] {
            [] => return Err(field.error("it is empty")),
            [table] if !table.contains(':') && !self.named_upstreams.is_empty() => {
                let unknown = || {
                    field.error(format_args!("{table:?} is neither HOST:PORT nor an [upstream.NAME] table"))
                };
                let backend = self.named_upstreams.get(table).cloned().ok_or_else(unknown)?;
                section.refuse_groups(OWN_SETTINGS, format_args!("it belongs in [upstream.{table}]"))?;
                backend
            }
            _ => self.group(name.to_owned(), &field, section)?,
        };
        self.enlist(&backend.upstream, &field)?;
        Ok(Some(backend))
    }

    /// Has its addresses checked and counted.
    pub(super) fn enlist(&mut self, upstream: &Arc<Upstream>, field: &Field) -> Result<(), Error> {
        let first = self.upstreams.entry(upstream.spec.name.clone()).or_insert_with(|| Arc::clone(upstream));
        if !Arc::ptr_eq(first, upstream) {
            return Err(field.error(format_args!("two upstreams would be named {:?}", upstream.spec.name)));
        }
        Ok(())
    }

    pub(super) fn group(
        &mut self,
        name: String,
        addresses: &Field,
        section: &mut Section,
    ) -> Result<Backend, Error> {
        let mut spec = UpstreamSpec::new(name, distinct(addresses, &[])?);
        if let Some(backups) = section.take("backup") {
            spec.backups = distinct(&backups, &spec.addresses)?;
        }
        spec.max_conns = section.get("max_conns", values::number(0..=MAX_CONNS))?.filter(|most| *most > 0);
        if spec.max_conns.is_none() {
            section.refuse_without(&["queue_timeout"], "max_conns")?;
        }
        section.set("queue_timeout", &mut spec.queue_timeout, values::delay)?;
        section.set("balance", &mut spec.balance, values::choice)?;
        section.set("connect_timeout", &mut spec.connect_timeout, values::timeout)?;
        spec.send_proxy = section.get("send_proxy", values::choice)?;
        section.set("max_fails", &mut spec.max_fails, values::number(0..=MAX_STREAK))?;
        section.set("fail_timeout", &mut spec.fail_timeout, values::timeout)?;
        let protocol = section.get("upstream_protocol", values::choice)?.unwrap_or_default();
        let tls = self.backend_tls(section, &[&spec.addresses[..], &spec.backups].concat())?;
        spec.health_check = health_check(section, protocol, tls.clone())?;
        let affinity = self.affinity(section)?.map(Arc::new);
        Ok(Backend { protocol, tls, affinity, ..Backend::new(Upstream::new(spec)) })
    }

    fn affinity(&mut self, section: &mut Section) -> Result<Option<Affinity>, Error> {
        let name = |text: &str| {
            values::header_name(text).map(|_| text.to_owned()).map_err(|_| "it is no cookie name")
        };
        let Some(name) = section.get("affinity_cookie", name)? else {
            section.refuse_without(
                &["affinity_path", "affinity_max_age", "affinity_same_site"],
                "affinity_cookie",
            )?;
            return section
                .take("hash_by")
                .map(|field| self.key(&field, None).map(Affinity::Hash))
                .transpose();
        };
        section.refuse(&["hash_by"], "give one of hash_by and affinity_cookie")?;
        let path = section
            .get("affinity_path", |text| values::url_path(text).map(|path| path.replace(';', "%3B")))?;
        let mut attributes = format!("; Path={}", path.as_deref().unwrap_or("/"));
        let max_age = section.get("affinity_max_age", values::max_age)?;
        attributes.extend(max_age.map(|time| format!("; Max-Age={}", time.as_secs())));
        let same_site = section.get("affinity_same_site", |text| {
            let known = ["Strict", "Lax", "None"].into_iter().find(|known| known.eq_ignore_ascii_case(text));
            known.ok_or_else(|| format!("{text:?} is not one of strict, lax, none"))
        })?;
        attributes.extend(same_site.map(|policy| format!("; SameSite={policy}")));
        Ok(Some(Affinity::Cookie { name, attributes }))
    }
}

fn distinct(field: &Field, others: &[Address]) -> Result<Vec<Address>, Error> {
    let addresses = field.addresses()?;
    for (index, address) in addresses.iter().enumerate() {
        if address.port() == Some(0) {
            return Err(field.error(format_args!("{address} has port 0, where nothing can listen")));
        } else if addresses[..index].contains(address) || others.contains(address) {
            return Err(field.error(format_args!("{address} is given twice")));
        }
    }
    Ok(addresses)
}

fn health_check(
    section: &mut Section,
    protocol: Protocol,
    tls: Option<Arc<BackendTls>>,
) -> Result<Option<HealthCheck>, Error> {
    let Some(question) = section.get("health_check", |text| question(text, protocol))? else {
        let why = format_args!("it needs {}", section.spell("health_check"));
        return section
            .refuse(&["health_host", "health_interval", "health_timeout", "health_rise", "health_fall"], why)
            .map(|()| None);
    };
    if question == Question::Connect {
        section.refuse(&["health_host"], "a check by tcp sends no request")?;
    }
    let mut check = HealthCheck::new(question, protocol, tls);
    check.host = section.get("health_host", |text| match text.parse::<Authority>() {
        Ok(_) if !text.contains(['@', '*']) => Ok(text.to_owned()),
        _ => Err(format!("{text:?} is not a host name, with or without a port")),
    })?;
    section.set("health_interval", &mut check.interval, values::timeout)?;
    section.set("health_timeout", &mut check.timeout, values::timeout)?;
    section.set("health_rise", &mut check.rise, values::number(1..=MAX_STREAK))?;
    section.set("health_fall", &mut check.fall, values::number(1..=MAX_STREAK))?;
    Ok(Some(check))
}

fn question(text: &str, protocol: Protocol) -> Result<Question, String> {
    let (kind, service) = text.split_once(':').unwrap_or((text, ""));
    if text.eq_ignore_ascii_case("tcp") {
        Ok(Question::Connect)
    } else if !kind.eq_ignore_ascii_case("grpc") {
        let path = values::url_path(text).ok().filter(|path| path.parse::<PathAndQuery>().is_ok());
        let text = text.split('?').next().unwrap_or_default();
        path.map(Question::Path)
            .ok_or_else(|| format!("{text:?} is neither tcp nor a path such as /healthz, nor grpc"))
    } else if protocol != Protocol::Http2 {
        Err("a check by grpc needs HTTP mode, and http2 as the upstream's protocol".to_owned())
    } else if service.len() > MAX_SERVICE {
        Err(format!("the service's name is longer than {MAX_SERVICE} bytes"))
    } else {
        Ok(Question::Grpc(service.to_owned()))
    }
}
