//! BackendTLSPolicy: which one governs a Service's port, the TLS that it asks for, and its status.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::Input;
use super::condition::{Fault, Wish, condition};
use super::plan::Plan;
use super::trust::{Authorities, Sources};
use crate::kubernetes::cluster::Key;
use crate::kubernetes::gateway::objects::gateway::{self as spec, AltName, Reference};
use crate::kubernetes::gateway::objects::{GROUP, Id, Kind, Object};
use crate::kubernetes::memo::Memo;
use crate::kubernetes::report::Report;
use crate::route::BackendTls;
use crate::tls::{Connector, Identity, PeerName};

/// By a policy's UID, generation and CAs, and the address of the identity, which the value keeps alive.
pub(super) type Connectors =
    Memo<(Rc<str>, i64, Vec<[u8; 32]>, Option<*const Identity>), Result<Arc<BackendTls>, Fault>>;

pub(super) struct Policies<'a> {
    /// Oldest first.
    all: Vec<Policy<'a>>,
    /// For each Service, the policies that name it, each with the name of a port or none.
    targeting: HashMap<Key, Vec<(usize, Option<&'a str>)>>,
}

pub(super) struct Policy<'a> {
    key: &'a Key,
    object: &'a Object<spec::Policy>,
    sources: Sources<'a>,
    /// Why it is not accepted.
    refusal: Option<Fault>,
    /// It names a port that its Service lacks.
    is_astray: bool,
    /// Those with a route to one of its Services.
    gateways: BTreeSet<usize>,
}

impl<'a> Policies<'a> {
    pub(super) fn new(input: Input<'a>, authorities: &mut Authorities, report: &mut Report) -> Self {
        let mut objects: Vec<_> = input.objects.policies.iter().collect();
        objects.sort_by_key(|(_, object)| object.created);
        let mut policies = Self { all: Vec::new(), targeting: HashMap::new() };
        for (key, object) in objects {
            let references = ((Kind::Policy, key), &object.spec.validation.ca_certificate_refs[..]);
            let sources = authorities.sources(input, references, "InvalidKind", report);
            let (mut refusal, mut is_astray) = (None, false);
            for target in object.spec.target_refs.iter().filter(|target| target.is("", "Service")) {
                let (service, port) = (key.sibling(&target.name), target.section_name.as_deref());
                let missing = missing_port(input, &service, target);
                is_astray |= missing.is_some();
                refusal = refusal.or(missing);
                let rivals = policies.targeting.entry(service).or_default();
                if let Some((winner, _)) =
                    rivals.iter().find(|(other, it)| *it == port && *other < policies.all.len())
                {
                    let message = format!("{} is older, and has the same target", policies.all[*winner].key);
                    refusal = Some(Fault::new("Conflicted", message));
                }
                rivals.push((policies.all.len(), port));
            }
            policies.all.push(Policy { key, object, sources, refusal, is_astray, gateways: BTreeSet::new() });
        }
        policies
    }

    /// One that names the port beats one for the whole Service. One that names a missing port may have meant this one.
    pub(super) fn governing(
        &mut self,
        service: &Key,
        port: &str,
        gateway: Option<usize>,
    ) -> Option<Result<&mut Policy<'a>, Fault>> {
        let rivals = self.targeting.get(service)?;
        rivals.iter().for_each(|(policy, _)| self.all[*policy].gateways.extend(gateway));
        let first = |wanted| rivals.iter().find(|(_, it)| *it == wanted);
        let astray = || rivals.iter().find(|(policy, _)| self.all[*policy].is_astray);
        let (policy, named) = *first(Some(port)).or(first(None)).or_else(astray)?;
        let policy = &mut self.all[policy];
        Some(if named.is_none_or(|named| named == port) { Ok(policy) } else { Err(policy.failure()) })
    }

    pub(super) fn wishes<'p>(&'p self, plan: &'p Plan<'_>) -> impl Iterator<Item = (Id, Rc<Wish>)> {
        self.all.iter().map(|policy| {
            let conditions = [
                condition("Accepted", policy.refusal.as_ref()),
                condition("ResolvedRefs", policy.sources.fault.as_ref()),
            ];
            let ancestor = |gateway: &usize| {
                let Key { namespace, name } = plan.gateways[*gateway].key;
                let gateway =
                    json!({ "group": GROUP, "kind": "Gateway", "namespace": **namespace, "name": **name });
                json!({ "ancestorRef": gateway, "conditions": conditions })
            };
            let status = json!({ "ancestors": policy.gateways.iter().map(ancestor).collect::<Vec<_>>() });
            ((Kind::Policy, policy.key.clone()), Wish::new(policy.object, &status))
        })
    }
}

impl Policy<'_> {
    pub(super) fn tls(
        &mut self,
        identity: Option<&Arc<Identity>>,
        connectors: &mut Connectors,
    ) -> Result<Arc<BackendTls>, Fault> {
        let key = (
            self.object.uid.clone(),
            self.object.generation,
            self.sources.digests(),
            identity.map(Arc::as_ptr),
        );
        let made = connectors.get_or_make(key, || {
            let server_name = self.object.spec.validation.hostname.clone();
            Ok(Arc::new(BackendTls {
                connector: self.connector()?.presenting(identity.cloned()),
                server_name,
            }))
        });
        made.clone().map_err(|fault| {
            self.refusal.get_or_insert(fault);
            self.failure()
        })
    }

    fn failure(&self) -> Fault {
        Fault::new("BackendNotFound", format!("the BackendTLSPolicy {} cannot be applied", self.key))
    }

    fn connector(&self) -> Result<Connector, Fault> {
        let validation = &self.object.spec.validation;
        let invalid = |message: String| Fault::new("Invalid", message);
        let authorities = match &*validation.well_known {
            "" => {
                self.sources.trust().map_err(|cause| Fault::new("NoValidCACertificate", cause))?.authorities
            }
            "System" => Vec::new(),
            other => return Err(invalid(format!("wellKnownCACertificates cannot be {other}"))),
        };
        let name = |name: &AltName| match &*name.r#type {
            "Hostname" => Ok(PeerName::Dns(name.hostname.clone())),
            "URI" => Ok(PeerName::Uri(name.uri.clone())),
            other => Err(invalid(format!("a subjectAltName cannot be a {other}"))),
        };
        let names = validation.subject_alt_names.iter().map(name).collect::<Result<_, _>>()?;
        Ok(Connector::new(authorities).map_err(|error| invalid(error.to_string()))?.expecting(names))
    }
}

fn missing_port(input: Input<'_>, service: &Key, target: &Reference) -> Option<Fault> {
    let (name, ports) = (target.section_name.as_deref()?, &input.cluster.services.get(service)?.ports);
    let is_missing = ports.iter().all(|port| port.name != name);
    is_missing.then(|| Fault::new("TargetNotFound", format!("Service {service} has no port {name}")))
}
