//! Client certificates, presented in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use test_support::{Authority, KeyType};

#[derive(Debug)]
pub(crate) struct Callers {
    certificates: Vec<Arc<CertifiedKey>>,
    turn: AtomicUsize,
}

impl Callers {
    /// Each has a P-256 key of its own, and a SPIFFE ID as a mesh would give it.
    pub(crate) fn new(authority: &Authority, count: usize) -> Self {
        let issue = |number| {
            let key = KeyType::P256.generate();
            let leaf = authority.leaf("caller").uri(&format!("spiffe://bench/caller/{number}"));
            let signer = any_ecdsa_type(&PrivateKeyDer::Pkcs8(key.private_key_to_pkcs8().unwrap().into()));
            Arc::new(CertifiedKey::new(
                vec![leaf.sign(&key).unwrap().to_der().unwrap().into()],
                signer.unwrap(),
            ))
        };
        Self { certificates: (0..count).map(issue).collect(), turn: 0.into() }
    }
}

impl ResolvesClientCert for Callers {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.certificates.get(self.turn.fetch_add(1, Ordering::Relaxed) % self.certificates.len()).cloned()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
