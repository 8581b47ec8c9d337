//! The CAs that a list of references leads to, parsed once for as long as they are unchanged.

use std::sync::Arc;

use super::condition::Fault;
use super::{Input, permission};
use crate::kubernetes::cluster::{self, Key};
use crate::kubernetes::gateway::objects::Kind;
use crate::kubernetes::gateway::objects::gateway::Reference;
use crate::kubernetes::memo::Memo;
use crate::kubernetes::report::Report;
use crate::tls::files::{Role, Trust};
use crate::tls::{ClientAuth, ClientAuthSpec};

pub(super) type Digest = [u8; 32];

#[derive(Default)]
pub(super) struct Authorities {
    verdicts: Memo<Digest, Result<(), String>>,
    policies: Memo<(Vec<Digest>, bool), Result<Arc<ClientAuth>, String>>,
}

/// What one reference leads to.
pub(super) struct Source<'a> {
    origin: String,
    pub(super) digest: Digest,
    authorities: &'a [u8],
    crls: Option<&'a [u8]>,
}

/// The sources that can be used, and what is wrong with the first that cannot.
pub(super) struct Sources<'a> {
    pub(super) usable: Vec<Source<'a>>,
    pub(super) fault: Option<Fault>,
    /// One that cannot be used has CRLs, whose CA another may hold too.
    lacks_crls: bool,
}

impl Authorities {
    /// `wrong_kind` is the reason that this field's specification gives to a kind that we do not know.
    pub(super) fn sources<'a>(
        &mut self,
        input: Input<'a>,
        (from, references): ((Kind, &Key), &[Reference]),
        wrong_kind: &'static str,
        report: &mut Report,
    ) -> Sources<'a> {
        let mut sources = Sources { usable: Vec::new(), fault: None, lacks_crls: false };
        for reference in references {
            let source =
                Source::find(input, from, reference, wrong_kind, report).and_then(|source| {
                    match self.verdicts.get_or_make(source.digest, || source.add_to(&mut Trust::default())) {
                        Ok(()) => Ok(source),
                        Err(cause) => {
                            sources.lacks_crls |= source.crls.is_some();
                            Err(Fault::new("InvalidCACertificateRef", format!("{}: {cause}", source.origin)))
                        }
                    }
                });
            match source {
                Ok(source) => sources.usable.push(source),
                Err(fault) => drop(sources.fault.get_or_insert(fault)),
            }
        }
        sources
    }

    pub(super) fn client_auth(
        &mut self,
        sources: &Sources<'_>,
        lets_anyone_in: bool,
    ) -> Result<Arc<ClientAuth>, String> {
        if sources.lacks_crls {
            return Err("a CRL cannot be read, so revoked clients could not be told apart".into());
        }
        let make = || {
            let spec = ClientAuthSpec {
                optional: lets_anyone_in,
                forgiving: lets_anyone_in,
                trust: sources.trust()?,
                ..Default::default()
            };
            let policy = ClientAuth::new(spec).map_err(|error| error.to_string())?;
            policy.warnings().for_each(|warning| tracing::warn!("{warning}"));
            Ok(policy)
        };
        self.policies.get_or_make((sources.digests(), lets_anyone_in), make).clone()
    }

    pub(super) fn in_use(&self) -> impl Iterator<Item = &Arc<ClientAuth>> {
        self.policies.used().flatten()
    }

    pub(super) fn sweep(&mut self) {
        self.verdicts.sweep();
        self.policies.sweep();
    }
}

impl Sources<'_> {
    pub(super) fn digests(&self) -> Vec<Digest> {
        self.usable.iter().map(|source| source.digest).collect()
    }

    /// Never empty.
    pub(super) fn trust(&self) -> Result<Trust, String> {
        let mut trust = Trust::default();
        self.usable.iter().try_for_each(|source| source.add_to(&mut trust))?;
        if trust.authorities.is_empty() {
            return Err("none of the caCertificateRefs can be used".into());
        }
        Ok(trust)
    }
}

impl<'a> Source<'a> {
    fn find(
        input: Input<'a>,
        from: (Kind, &Key),
        to: &Reference,
        wrong_kind: &'static str,
        report: &mut Report,
    ) -> Result<Self, Fault> {
        let Some(kind) = ["ConfigMap", "Secret"].into_iter().find(|kind| to.is("", kind)) else {
            return Err(Fault::new(wrong_kind, format!("{} is neither a ConfigMap nor a Secret", to.name)));
        };
        let key = permission::reach(input.objects, from, to)?;
        let origin = format!("{kind} {key}");
        let missing =
            Fault::new("InvalidCACertificateRef", format!("{origin} is not found, or has no ca.crt"));
        let found = if kind == "Secret" {
            report.uses(cluster::Kind::Secret, &key);
            let secret = input.cluster.secrets.get(&key);
            secret.and_then(|secret| {
                Some((secret.digest, secret.field("ca.crt").ok()?, secret.field("ca.crl").ok()))
            })
        } else {
            let bundle = input.objects.bundles.get(&key);
            bundle.map(|it| (it.digest, &*it.authorities, it.crls.as_deref()))
        };
        found.map(|(digest, authorities, crls)| Self { origin, digest, authorities, crls }).ok_or(missing)
    }

    fn add_to(&self, trust: &mut Trust) -> Result<(), String> {
        let mut add = |role, field, bytes| {
            trust.add(role, &self.origin, bytes).map_err(|error| format!("{field}: {error}"))
        };
        add(Role::Authorities, "ca.crt", self.authorities)?;
        self.crls.map_or(Ok(()), |crls| add(Role::Crls, "ca.crl", crls))
    }
}
