//! Which agent gives us an identity, and the policies that are made of its bundles.

use std::path::Path;
use std::sync::{Arc, Weak};

use super::files::digest_of;
use super::loader::Loader;
use super::section::{Field, Section};
use super::{Error, schema};
use crate::address::Address;
use crate::spiffe::{Svid, Workload};
use crate::tls::{self, ClientAuth, ClientAuthSpec, Identity};

const SOCKET_VARIABLE: &str = "SPIFFE_ENDPOINT_SOCKET";

impl Loader<'_> {
    /// What is shown to peers. `field` is the setting that asks for it.
    pub(super) fn spiffe_identity(&mut self, field: &Field) -> Result<Option<Arc<Identity>>, Error> {
        let identity = self.svid(field)?.map(|svid| Arc::clone(&svid.identity));
        self.snapshot.certificates.extend(identity.clone());
        Ok(identity)
    }

    /// Without an allow-list it lets in our own trust domain, and without an identity nobody.
    pub(super) fn spiffe_policy(
        &mut self,
        field: &Field,
        mut spec: ClientAuthSpec,
    ) -> Result<Arc<ClientAuth>, Error> {
        let svid = self.svid(field)?;
        let slot =
            format!("spiffe {:?}", (spec.is_for_upstreams, spec.optional, &spec.allow, spec.max_depth));
        self.cache.client_policies.get(slot, digest_of(svid.iter().map(|svid| svid.trust_digest)), || {
            spec.bundles = Some(svid.as_ref().map(|svid| svid.bundles.clone()).unwrap_or_default());
            if let Some(svid) = &svid {
                spec.trust = svid.trust().map_err(|cause| field.error(cause))?;
                if spec.allow.uris.is_empty() {
                    spec.allow.uris.push(format!("spiffe://{}/*", svid.trust_domain));
                }
            }
            ClientAuth::new(spec).map_err(|cause| field.error(cause))
        })
    }

    fn svid(&mut self, field: &Field) -> Result<Option<Arc<Svid>>, Error> {
        if self.snapshot.supplies.workload.is_none() {
            let (agent, wanted) = (agent(&mut self.spiffe, field)?, self.spiffe.get("spiffe_id", id)?);
            let known = &mut self.cache.workloads;
            known.retain(|workload| workload.strong_count() > 0);
            let same = known
                .iter()
                .filter_map(Weak::upgrade)
                .find(|it| (&it.agent, &it.wanted) == (&agent, &wanted));
            let workload = same.unwrap_or_else(|| {
                let workload = Workload::new(agent, wanted);
                known.push(Arc::downgrade(&workload));
                workload
            });
            self.snapshot.supplies.awaits_identity = !workload.state().has_had_one;
            self.snapshot.supplies.workload = Some(workload);
        }
        Ok(self.snapshot.supplies.workload.as_ref().and_then(|workload| workload.state().svid))
    }
}

fn agent(settings: &mut Section, asker: &Field) -> Result<Address, Error> {
    if let Some(field) = settings.take("spiffe_socket") {
        let address = field.one(socket)?;
        return Ok(Field { values: vec![address], ..field }.addresses()?.remove(0));
    }
    let variable = std::env::var(SOCKET_VARIABLE).ok().filter(|text| !text.trim().is_empty());
    let flag = schema::flag_of("spiffe_socket");
    let text = variable
        .ok_or_else(|| asker.error(format_args!("name the agent with {flag} or {SOCKET_VARIABLE}")))?;
    let address = socket(text.trim()).and_then(|address| address.parse().map_err(|error| format!("{error}")));
    address.map_err(|cause| Error::new(format_args!("{SOCKET_VARIABLE}: {cause}")))
}

/// From SPIFFE's way of writing it to ours.
fn socket(text: &str) -> Result<String, String> {
    if let Some(address) = text.strip_prefix("tcp://") {
        let is_sound = address.parse::<std::net::SocketAddr>().is_ok();
        return is_sound.then(|| address.to_owned()).ok_or_else(|| format!("{text:?} is not tcp://IP:PORT"));
    }
    match text.strip_prefix("unix://") {
        Some(path) if Path::new(path).is_absolute() => Ok(format!("unix:{path}")),
        Some(path) => Err(format!("{text:?} lacks a slash: write unix:///{path}")),
        None if text.contains("://") => Err(format!("{text:?} is neither unix:///PATH nor tcp://IP:PORT")),
        None => Ok(format!("unix:{}", text.strip_prefix("unix:").unwrap_or(text))),
    }
}

fn id(text: &str) -> Result<String, String> {
    let id = tls::trust_domain(text).map(|_| text.to_owned());
    id.ok_or_else(|| format!("{text:?} is not a SPIFFE ID, such as spiffe://example.com/web"))
}
