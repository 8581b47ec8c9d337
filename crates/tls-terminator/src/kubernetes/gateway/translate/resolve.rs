//! From a backend's name to its upstream, protocol and TLS, once in each translation however many routes ask.

use std::collections::HashMap;
use std::sync::Arc;

use super::Input;
use super::condition::Fault;
use super::permission;
use super::plan::Plan;
use super::policies::{Connectors, Policies};
use super::same::Same;
use super::trust::Authorities;
use crate::kubernetes::backends::{Backends, Services};
use crate::kubernetes::cluster::{Key, Port};
use crate::kubernetes::credentials::Credentials;
use crate::kubernetes::gateway::objects::Kind;
use crate::kubernetes::gateway::objects::gateway::Reference;
use crate::kubernetes::report::Report;
use crate::route::BackendTls;
use crate::tls::{Identity, SetupError};
use crate::upstream::Upstream;

/// The values of a Service port's `appProtocol` that mean HTTP/2: Kubernetes's own, and those that meshes use.
const HTTP2: [&str; 4] = ["kubernetes.io/h2c", "h2c", "http2", "grpc"];

/// What is slow to make, or holds pooled connections, and so outlives a translation.
pub(super) struct Kept {
    pub(super) backends: Backends,
    pub(super) credentials: Credentials,
    pub(super) authorities: Authorities,
    pub(super) connectors: Connectors,
}

pub(super) struct Resolver<'a> {
    pub(super) input: Input<'a>,
    pub(super) kept: &'a mut Kept,
    pub(super) report: Report,
    pub(super) policies: Policies<'a>,
    /// For each Gateway: what it shows its backends, and what is wrong with that.
    pub(super) identities: Vec<(Option<Arc<Identity>>, Option<Fault>)>,
    services: Services<'a>,
    known: HashMap<Use, Resolved>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Use {
    pub(super) gateway: Option<usize>,
    pub(super) service: Key,
    pub(super) port: u16,
}

pub(super) type Resolved = Result<Found, Fault>;

#[derive(Clone, PartialEq)]
pub(super) struct Found {
    pub(super) upstream: Same<Arc<Upstream>>,
    pub(super) is_http2: bool,
    /// An error if its policy cannot be applied. It must then get nothing, least of all plaintext.
    pub(super) tls: Result<Option<Same<Arc<BackendTls>>>, Fault>,
}

impl Kept {
    pub(super) fn new() -> Result<Self, SetupError> {
        let (authorities, connectors) = Default::default();
        Ok(Self { backends: Backends::new()?, credentials: Credentials::new()?, authorities, connectors })
    }

    pub(super) fn sweep(&mut self) {
        self.backends.sweep();
        self.credentials.sweep();
        self.authorities.sweep();
        self.connectors.sweep();
    }
}

impl<'a> Resolver<'a> {
    pub(super) fn new(input: Input<'a>, plan: &Plan<'_>, kept: &'a mut Kept) -> Self {
        kept.backends.fence.admin_port = input.args.admin_port();
        let mut report = Report::default();
        let policies = Policies::new(input, &mut kept.authorities, &mut report);
        let services = Services::new(input.cluster, input.args.allow_external_names);
        let mut resolver =
            Self { input, kept, report, policies, identities: Vec::new(), services, known: HashMap::new() };
        for gateway in &plan.gateways {
            let reference = gateway.object.spec.tls.backend.client_certificate_ref.as_ref();
            let from = (Kind::Gateway, gateway.key);
            let found = reference.map(|to| resolver.certificate(from, to, "InvalidClientCertificateRef"));
            resolver.identities.push(found.unwrap_or_default());
        }
        resolver
    }

    /// A Secret that breaks leaves its last good certificate in use, but a grant that is withdrawn does not.
    pub(super) fn certificate(
        &mut self,
        from: (Kind, &Key),
        to: &Reference,
        reason: &'static str,
    ) -> (Option<Arc<Identity>>, Option<Fault>) {
        let key = match permission::reach(self.input.objects, from, to) {
            Ok(key) if to.is("", "Secret") => key,
            Ok(key) => return (None, Some(Fault::new(reason, format!("{key} is not a Secret")))),
            Err(fault) => return (None, Some(fault)),
        };
        let found = self.kept.credentials.certificate(self.input.cluster, &key, &mut self.report);
        (found.last_good.clone(), found.fault.as_ref().map(|fault| Fault::new(reason, fault)))
    }

    pub(super) fn backend(&mut self, wanted: &Use) -> &Resolved {
        if !self.known.contains_key(wanted) {
            let found = self.find(wanted);
            self.known.insert(wanted.clone(), found);
        }
        &self.known[wanted]
    }

    fn find(&mut self, Use { gateway, service, port }: &Use) -> Resolved {
        let number = Port { name: None, number: *port };
        let upstream =
            self.kept.backends.upstream(&self.services, (service, &number), None, &mut self.report);
        let upstream = upstream.map_err(|cause| Fault::new("BackendNotFound", cause))?;
        let ports = self.input.cluster.services.get(service).into_iter().flat_map(|service| &service.ports);
        let port = ports.into_iter().find(|it| it.port == *port);
        let identity = gateway.and_then(|gateway| self.identities[gateway].0.as_ref());
        let policy = self.policies.governing(service, port.map_or("", |port| &port.name), *gateway);
        Ok(Found {
            upstream: Same(upstream),
            is_http2: port
                .is_some_and(|port| HTTP2.iter().any(|name| port.app_protocol.eq_ignore_ascii_case(name))),
            tls: policy.map(|policy| policy?.tls(identity, &mut self.kept.connectors).map(Same)).transpose(),
        })
    }
}
