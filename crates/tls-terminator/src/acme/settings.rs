//! What is asked for, and of whom.

use std::path::PathBuf;
use std::sync::Arc;

use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::x509::X509;
use zeroize::Zeroizing;

use super::certificate::Managed;

/// One name's certificate, and how to get it.
#[derive(Clone)]
pub(crate) struct Wish {
    pub(crate) certificate: Arc<Managed>,
    pub(crate) settings: Arc<Settings>,
    /// Best first. After a refusal the next is tried.
    pub(crate) challenges: Vec<Challenge>,
}

#[derive(PartialEq)]
pub(crate) struct Settings {
    /// The authority's URL.
    pub(crate) directory: String,
    /// What its HTTPS is verified with. With none, the system's are.
    pub(crate) roots: Vec<X509>,
    pub(crate) storage: PathBuf,
    pub(crate) email: Option<String>,
    pub(crate) binding: Option<Binding>,
    pub(crate) profile: Option<String>,
    pub(crate) key_type: KeyType,
    /// The seconds to wait after the first refusal.
    pub(crate) retry: i64,
}

/// An external account binding, which ties a new account to a customer of the authority.
#[derive(PartialEq)]
pub(crate) struct Binding {
    pub(crate) id: String,
    pub(crate) key: Zeroizing<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Challenge {
    #[value(name = "tls-alpn-01")]
    TlsAlpn,
    #[value(name = "http-01")]
    Http,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum KeyType {
    #[default]
    P256,
    P384,
    Rsa2048,
    Rsa3072,
    Rsa4096,
}

impl PartialEq for Wish {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.certificate, &other.certificate)
            && (&self.settings, &self.challenges) == (&other.settings, &other.challenges)
    }
}

impl KeyType {
    pub(super) fn generate(self) -> Result<PKey<Private>, ErrorStack> {
        let on = |curve| PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(curve)?)?);
        match self {
            Self::P256 => on(Nid::X9_62_PRIME256V1),
            Self::P384 => on(Nid::SECP384R1),
            Self::Rsa2048 => PKey::from_rsa(Rsa::generate(2048)?),
            Self::Rsa3072 => PKey::from_rsa(Rsa::generate(3072)?),
            Self::Rsa4096 => PKey::from_rsa(Rsa::generate(4096)?),
        }
    }
}
