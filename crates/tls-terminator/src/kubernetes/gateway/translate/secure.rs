//! The certificates that a Gateway shows, and those that it asks of clients.

use std::sync::Arc;

use super::condition::Fault;
use super::plan::{Gateway, Listener, Protocol};
use super::resolve::Resolver;
use super::same::Same;
use crate::kubernetes::gateway::objects::Kind;
use crate::kubernetes::gateway::objects::gateway::ClientValidation;
use crate::tls::{ClientAuth, Identity};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Security {
    pub(super) certificates: Vec<Same<Arc<Identity>>>,
    pub(super) clients: Option<Same<Arc<ClientAuth>>>,
    pub(super) unresolved: Option<Fault>,
    /// It is to check clients, and cannot.
    pub(super) refusal: Option<Fault>,
}

impl Security {
    pub(super) fn of(listener: &Listener<'_>, gateway: &Gateway<'_>, resolver: &mut Resolver<'_>) -> Self {
        let mut security = Self::default();
        if !matches!(listener.protocol, Some(Protocol::Https | Protocol::Terminate)) {
            return security;
        }
        if let Some(validation) = validation(listener, gateway) {
            let references = ((Kind::Gateway, gateway.key), &validation.ca_certificate_refs[..]);
            let authorities = &mut resolver.kept.authorities;
            let sources = authorities.sources(
                resolver.input,
                references,
                "InvalidCACertificateKind",
                &mut resolver.report,
            );
            match authorities.client_auth(&sources, validation.lets_anyone_in()) {
                Ok(policy) => security.clients = Some(Same(policy)),
                Err(cause) => security.refusal = Some(Fault::new("NoValidCACertificate", cause)),
            }
            security.unresolved = sources.fault;
        }
        for reference in &listener.spec.tls.certificate_refs {
            let (identity, fault) = resolver.certificate(listener.owner, reference, "InvalidCertificateRef");
            security.certificates.extend(identity.map(Same));
            security.unresolved = security.unresolved.take().or(fault);
        }
        if security.certificates.is_empty() {
            security
                .unresolved
                .get_or_insert(Fault::new("InvalidCertificateRef", "it has no certificateRefs"));
        }
        security
    }

    pub(super) fn can_serve(&self, listener: &Listener<'_>) -> bool {
        match listener.usable_protocol() {
            Some(Protocol::Http | Protocol::Passthrough) => true,
            Some(Protocol::Https | Protocol::Terminate) => {
                self.refusal.is_none() && !self.certificates.is_empty()
            }
            None => false,
        }
    }
}

/// The default is for HTTPS alone, but one that names a port is surely meant for whatever ends TLS there.
fn validation<'a>(listener: &Listener<'_>, gateway: &Gateway<'a>) -> Option<&'a ClientValidation> {
    let frontend = &gateway.object.spec.tls.frontend;
    let of_port = frontend.per_port.iter().find(|it| it.port == listener.spec.port).map(|it| &it.tls);
    of_port.or((listener.protocol == Some(Protocol::Https)).then_some(&frontend.default))?.validation.as_ref()
}
