//! What one message of the agent gives us.

use std::collections::BTreeMap;
use std::sync::Arc;

use openssl::sha::{Sha256, sha256};
use openssl::x509::X509;

use super::api::{Entry, Response};
use crate::tls::files::{self, Role, Trust};
use crate::tls::{ClientAuth, ClientAuthSpec, Identity, SetupError, spiffe_id, unix_now};

/// An X.509 SPIFFE Verifiable Identity Document, with what to verify peers by.
pub(crate) struct Svid {
    pub(crate) id: String,
    pub(crate) trust_domain: String,
    pub(crate) identity: Arc<Identity>,
    /// Each trust domain's CAs.
    pub(crate) bundles: BTreeMap<String, Vec<X509>>,
    crls: Vec<Vec<u8>>,
    /// Of the bundles and the CRLs.
    pub(crate) trust_digest: [u8; 32],
}

impl Svid {
    pub(super) fn new(entry: &Entry, response: &Response) -> Result<Self, String> {
        let identity = files::identity(entry.id.clone(), &entry.chain, Some(&entry.key), None);
        let identity = identity.map_err(|cause| format!("its certificate: {cause}"))?;
        let id = spiffe_id(identity.leaf()).filter(|(id, _)| *id == entry.id);
        let (id, trust_domain) = id.ok_or("its certificate is no SVID of the ID that it comes with")?;
        if identity.not_after <= unix_now() {
            return Err("its certificate has expired".to_owned());
        }
        let mut bundles = BTreeMap::new();
        for (domain, bundle) in &response.federated_bundles {
            let domain = domain.strip_prefix("spiffe://").unwrap_or(domain).trim_end_matches('/');
            // Another domain's mistake must not hold up our own renewal.
            match authorities(bundle) {
                Ok(authorities) => drop(bundles.insert(domain.to_owned(), authorities)),
                Err(cause) => {
                    tracing::warn!(domain, cause = cause.to_string(), "a federated bundle is left out")
                }
            }
        }
        // Last, so that no federated bundle takes its place.
        let own = authorities(&entry.bundle).map_err(|cause| format!("its bundle: {cause}"))?;
        bundles.insert(trust_domain.clone(), own);
        let federated =
            response.federated_bundles.iter().flat_map(|(domain, bundle)| [domain.as_bytes(), bundle]);
        let mut digest = Sha256::new();
        for part in [trust_domain.as_bytes(), &entry.bundle].into_iter().chain(federated) {
            digest.update(&sha256(part));
        }
        response.crls.iter().for_each(|crl| digest.update(&sha256(crl)));
        let (identity, crls, trust_digest) = (identity.into(), response.crls.clone(), digest.finish());
        let svid = Self { id, trust_domain, identity, bundles, crls, trust_digest };
        // What a load would refuse is refused here, where the last identity is then still watched for its expiry.
        let trial = |trust| ClientAuth::new(ClientAuthSpec { trust, ..ClientAuthSpec::default() });
        if !svid.crls.is_empty() {
            svid.trust().and_then(trial).map_err(|cause| format!("a CRL: {cause}"))?;
        }
        Ok(svid)
    }

    /// The CRLs, and every domain's CAs to check their signatures with.
    pub(crate) fn trust(&self) -> Result<Trust, SetupError> {
        let mut trust = Trust::default();
        self.crls.iter().try_for_each(|crl| trust.add(Role::Crls, "the Workload API", crl))?;
        trust.authorities = self.bundles.values().flatten().cloned().collect();
        Ok(trust)
    }
}

fn authorities(bundle: &[u8]) -> Result<Vec<X509>, SetupError> {
    let mut trust = Trust::default();
    trust.add(Role::Authorities, "", bundle).map(|()| trust.authorities)
}
