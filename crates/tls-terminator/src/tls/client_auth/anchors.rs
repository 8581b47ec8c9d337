//! The CAs that a peer's chain must reach: one set for all, or each SPIFFE trust domain's own.

use std::collections::{BTreeMap, HashMap};

use openssl::error::ErrorStack;
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509Ref, X509VerifyResult};

use super::Fault;
use crate::tls::x509;

pub(super) enum Anchors {
    Common(X509Store),
    /// Pooled, one domain's CA could issue the IDs of another.
    ByDomain(HashMap<String, X509Store>),
}

impl Anchors {
    pub(super) fn common(authorities: &[X509]) -> Result<Self, ErrorStack> {
        // With a root present chains must reach it, or its CRL could not revoke an intermediate.
        let has_root =
            authorities.iter().any(|authority| authority.issued(authority) == X509VerifyResult::OK);
        store(authorities, has_root).map(Self::Common)
    }

    pub(super) fn by_domain(bundles: &BTreeMap<String, Vec<X509>>) -> Result<Self, ErrorStack> {
        let stores = bundles.iter().map(|(domain, bundle)| Ok((domain.clone(), store(bundle, false)?)));
        stores.collect::<Result<_, _>>().map(Self::ByDomain)
    }

    pub(super) fn of(&self, leaf: &X509Ref) -> Result<&X509Store, Fault> {
        match self {
            Self::Common(store) => Ok(store),
            Self::ByDomain(stores) => {
                let (_, domain) = spiffe_id(leaf).ok_or(Fault(openssl_sys::X509_V_ERR_INVALID_PURPOSE))?;
                stores.get(&domain).ok_or(Fault(openssl_sys::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY))
            }
        }
    }
}

/// Its ID and that ID's trust domain, if `leaf` is what SPIFFE demands of a workload's certificate.
pub(crate) fn spiffe_id(leaf: &X509Ref) -> Option<(String, String)> {
    let alternatives = leaf.subject_alt_names()?;
    let mut uris = alternatives.iter().filter(|name| x509::is_uri(name));
    let id = uris
        .next()?
        .uri()
        .filter(|_| uris.next().is_none() && !x509::is_ca(leaf) && !x509::is_for_issuing(leaf))?;
    Some((id.to_owned(), trust_domain(id)?.to_owned()))
}

/// `None` unless `id` is a workload's.
pub(crate) fn trust_domain(id: &str) -> Option<&str> {
    let is_word = |word: &str| {
        !["", ".", ".."].contains(&word)
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    };
    let (domain, path) = id.strip_prefix("spiffe://")?.split_once('/')?;
    let is_sound = is_word(domain) && !domain.contains(char::is_uppercase) && path.split('/').all(is_word);
    is_sound.then_some(domain)
}

fn store(authorities: &[X509], needs_root: bool) -> Result<X509Store, ErrorStack> {
    let mut store = X509StoreBuilder::new()?;
    authorities.iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
    if !needs_root {
        store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    }
    Ok(store.build())
}

#[cfg(test)]
mod tests {
    use super::trust_domain;

    #[test]
    fn an_id_has_one_spelling() {
        assert_eq!(trust_domain("spiffe://corp.example/ns/Web_1"), Some("corp.example"));
        for rest in [
            "corp",
            "corp/",
            "Corp/a",
            "a@corp/a",
            "corp:1/a",
            "corp/a/",
            "corp/../a",
            "corp/%61",
            "corp/a?b",
            "/a",
        ] {
            assert_eq!(trust_domain(&format!("spiffe://{rest}")), None, "{rest}");
        }
    }
}
