//! Certificates and client policies out of Secrets, each parsed once for as long as it is unchanged.

use std::sync::Arc;

use super::cluster::{Cluster, Key, Kind, Secret};
use super::memo::Memo;
use super::report::Report;
use crate::tls::files::Role;
use crate::tls::{ClientAuth, ClientAuthSpec, Dated, Identity, SetupError, files, self_signed};

/// Nobody trusts it, so its expiry should alarm nobody.
const PLACEHOLDER_DAYS: u32 = 3650;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClientPolicy {
    pub(super) secret: Key,
    pub(super) optional: bool,
    pub(super) max_depth: u32,
}

pub(super) struct Credentials {
    /// For names that have no certificate, so that a client gets as far as an error that explains itself.
    pub(super) placeholder: Arc<Identity>,
    certificates: Memo<Key, Certificate>,
    policies: Memo<(ClientPolicy, [u8; 32]), Result<Arc<ClientAuth>, String>>,
}

#[derive(Default)]
pub(super) struct Certificate {
    /// It outlasts a Secret that breaks or vanishes, for as long as something refers to that Secret.
    pub(super) last_good: Option<Arc<Identity>>,
    /// What is wrong with the Secret now.
    pub(super) fault: Option<String>,
    digest: Option<[u8; 32]>,
}

impl Credentials {
    pub(super) fn new() -> Result<Self, SetupError> {
        let (certificate, key) = self_signed(PLACEHOLDER_DAYS)?;
        let placeholder = Arc::new(Identity::new("self-signed".into(), certificate, Vec::new(), key)?);
        Ok(Self { placeholder, certificates: Memo::default(), policies: Memo::default() })
    }

    pub(super) fn certificate(&mut self, cluster: &Cluster, key: &Key, report: &mut Report) -> &Certificate {
        let certificate = self.certificates.get_or_make(key.clone(), Certificate::default);
        let secret = find(cluster, key, report);
        let digest = secret.map(|secret| secret.digest);
        if digest.is_none() || digest != certificate.digest {
            let parsed = secret.ok_or_else(|| missing("tls.crt")).and_then(|secret| identity(key, secret));
            let fault = parsed.map(|identity| certificate.last_good = Some(Arc::new(identity))).err();
            certificate.fault = fault.map(|cause| format!("Secret {key}: {cause}"));
            certificate.digest = digest;
        }
        certificate
    }

    /// An old CA is never kept: it may be the very one that was withdrawn.
    pub(super) fn client_auth(
        &mut self,
        cluster: &Cluster,
        policy: &ClientPolicy,
        report: &mut Report,
    ) -> Result<Arc<ClientAuth>, String> {
        let parsed =
            find(cluster, &policy.secret, report).ok_or_else(|| missing("ca.crt")).and_then(|secret| {
                self.policies
                    .get_or_make((policy.clone(), secret.digest), || client_auth(policy, secret))
                    .clone()
            });
        parsed.map_err(|cause| format!("Secret {}: {cause}", policy.secret))
    }

    pub(super) fn in_use(&self) -> Vec<Arc<Identity>> {
        self.certificates.used().filter_map(|certificate| certificate.last_good.clone()).collect()
    }

    pub(super) fn dates(&self) -> Vec<Dated> {
        self.policies.used().flatten().flat_map(|policy| policy.dates.iter().cloned()).collect()
    }

    pub(super) fn sweep(&mut self) {
        self.certificates.sweep();
        self.policies.sweep();
    }
}

pub(super) fn find<'a>(cluster: &'a Cluster, key: &Key, report: &mut Report) -> Option<&'a Secret> {
    report.uses(Kind::Secret, key);
    cluster.secrets.get(key)
}

fn missing(field: &str) -> String {
    format!("it is not found, or has no {field}")
}

pub(super) fn identity(key: &Key, secret: &Secret) -> Result<Identity, String> {
    let parsed =
        files::identity(key.to_string(), secret.field("tls.crt")?, Some(secret.field("tls.key")?), None);
    parsed.map_err(|error| match error.fault {
        files::Fault::Key => format!("tls.key: {error}"),
        files::Fault::Pair => error.to_string(),
        _ => format!("tls.crt: {error}"),
    })
}

fn client_auth(policy: &ClientPolicy, secret: &Secret) -> Result<Arc<ClientAuth>, String> {
    let mut spec =
        ClientAuthSpec { optional: policy.optional, max_depth: Some(policy.max_depth), ..Default::default() };
    let mut add = |role, field, bytes| {
        spec.trust.add(role, &policy.secret.to_string(), bytes).map_err(|error| format!("{field}: {error}"))
    };
    match (secret.field("ca.crt")?, secret.field("ca.crl").ok()) {
        (both, Some(same)) if both == same => add(Role::Both, "ca.crt", both)?,
        (authorities, crls) => {
            add(Role::Authorities, "ca.crt", authorities)?;
            crls.map(|crls| add(Role::Crls, "ca.crl", crls)).transpose()?;
        }
    }
    let policy = ClientAuth::new(spec).map_err(|error| error.to_string())?;
    policy.warnings().for_each(|warning| tracing::warn!("{warning}"));
    Ok(policy)
}
