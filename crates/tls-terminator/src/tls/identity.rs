//! A server certificate with its chain and key, and the choice of one by name.

use std::net::IpAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::ssl::{Ssl, SslContext, SslRef};
use openssl::stack::Stack;
use openssl::x509::{X509, X509Ref};
use qat_crypto::{EcKey, Group};

use super::error::{SetupError, first_reason};
use super::ffi::{self, unix_now, unix_time};
use super::names::distinguished_name;
use super::ocsp::Staple;
use super::policy::{ML_DSA, Policy};
use super::providers;
use crate::names::{self, NameMap};

const DAY: i64 = 86_400;
/// Short-lived certificates get a sixth of their life instead, or they would always warn.
const EXPIRY_NOTICE: i64 = 14 * DAY;

pub(crate) struct Identity {
    /// The file or Secret that it came from.
    pub(crate) origin: String,
    /// Its DNS names, normalized; the common name if there are none.
    pub(crate) names: Vec<Box<str>>,
    /// Seconds since 1970.
    pub(crate) not_after: i64,
    pub(crate) not_before: i64,
    addresses: Vec<IpAddr>,
    pub(super) key_type: Id,
    /// The curve of an ECDSA key that our provider signs with.
    pub(super) curve: Option<Group>,
    leaf: X509,
    chain: Stack<X509>,
    key: PKey<Private>,
    pub(super) staple: Option<Staple>,
    last_warned: AtomicI64,
}

/// What one name is served with: at most one certificate for each type of key.
pub(crate) type Certificates = Vec<Arc<Identity>>;

impl Identity {
    /// `chain` runs from the leaf's issuer towards the root.
    pub(crate) fn new(
        origin: String,
        leaf: X509,
        chain: Vec<X509>,
        key: PKey<Private>,
    ) -> Result<Self, SetupError> {
        Self::build(origin, leaf, chain, key, providers::are_ours())
    }

    /// Unless `offload`, the key stays with the provider that holds it.
    pub(super) fn build(
        origin: String,
        leaf: X509,
        chain: Vec<X509>,
        key: PKey<Private>,
        offload: bool,
    ) -> Result<Self, SetupError> {
        let public = leaf.public_key()?;
        if !public.public_eq(&key) {
            ffi::clear_errors();
            return Err(SetupError("the key does not match the certificate".into()));
        }
        let mut issuers = Stack::new()?;
        chain.into_iter().try_for_each(|issuer| issuers.push(issuer))?;
        static TRIAL: LazyLock<Result<SslContext, SetupError>> =
            LazyLock::new(|| Ok(Policy::default().context_builder()?.build()));
        let trial = TRIAL.as_ref().map_err(SetupError::clone)?;
        let ml_dsa = ML_DSA.iter().find(|(name, _)| ffi::is_key_of(&public, name));
        let identity = Self {
            origin,
            names: names_of(&leaf),
            addresses: addresses_of(&leaf),
            not_before: unix_time(leaf.not_before())?,
            not_after: unix_time(leaf.not_after())?,
            key_type: ml_dsa.map_or(public.id(), |(_, id)| *id),
            curve: EcKey::new(&key).ok().filter(|_| offload).map(|key| key.group()),
            key: if offload { qat_crypto::provider::wrap_key(&key)? } else { key },
            leaf,
            chain: issuers,
            staple: None,
            last_warned: 0.into(),
        };
        // What libssl would refuse in every handshake is refused here, once.
        let mut ssl = Ssl::new(trial)?;
        identity.install(&mut ssl).map_err(|errors| unusable(&errors))?;
        Ok(identity)
    }

    pub(crate) fn leaf(&self) -> &X509Ref {
        &self.leaf
    }

    /// Its DNS names, addresses and URIs. Each is the certificate's own text, and may hold any character.
    pub(crate) fn all_names(&self) -> Vec<String> {
        let alternatives = self.leaf.subject_alt_names();
        let uris = alternatives.iter().flatten().filter_map(|name| name.uri().map(str::to_owned));
        let names = self.names.iter().map(ToString::to_string);
        names.chain(self.addresses.iter().map(ToString::to_string)).chain(uris).collect()
    }

    pub(crate) fn issuer(&self) -> String {
        distinguished_name(self.leaf.issuer_name())
    }

    /// Such as `RSA-2048`.
    pub(crate) fn key_description(&self) -> String {
        let sized = |kind| format!("{kind}-{}", self.leaf.public_key().map_or(0, |key| key.bits()));
        match (self.key_type, ML_DSA.iter().find(|(_, id)| *id == self.key_type)) {
            (_, Some((name, _))) => name.to_string_lossy().into_owned(),
            (Id::EC, _) => sized("ECDSA"),
            (Id::ED25519, _) => "Ed25519".to_owned(),
            (Id::ED448, _) => "Ed448".to_owned(),
            (Id::RSA | Id::RSA_PSS, _) => sized("RSA"),
            _ => sized("other"),
        }
    }

    pub(crate) fn is_stapled(&self) -> bool {
        self.staple.as_ref().is_some_and(|staple| staple.fresh().is_some())
    }

    /// Staples this DER OCSP response for as long as it is fresh.
    pub(crate) fn with_ocsp(mut self, response: Vec<u8>) -> Result<Self, SetupError> {
        self.staple = Some(Staple::new(response, &self.leaf)?);
        Ok(self)
    }

    /// Files each certificate under its names and addresses. Unless `strict`, the first one's name is the default.
    pub(crate) fn by_name(identities: &[Arc<Self>], strict: bool) -> NameMap<Certificates> {
        let mut by_name = NameMap::<Certificates>::default();
        for identity in identities {
            let addresses = identity.addresses.iter().map(|address| address.to_string().into());
            for name in identity.names.iter().cloned().chain(addresses) {
                identity.join(by_name.get_or_insert_with(&name, Vec::new));
            }
        }
        if !strict && let Some(first) = identities.first() {
            let default = by_name.default.insert(Vec::new());
            let twins = identities.iter().filter(|other| other.names.first() == first.names.first());
            twins.for_each(|identity| identity.join(default));
        }
        by_name
    }

    /// Of two with one type of key, the one that is valid now and for longest serves.
    pub(crate) fn join(self: &Arc<Self>, certificates: &mut Certificates) {
        let rank = |identity: &Self| (identity.not_before <= unix_now(), identity.not_after);
        match certificates.iter_mut().find(|rival| rival.key_type == self.key_type) {
            Some(rival) if rank(self) > rank(rival) => *rival = Arc::clone(self),
            Some(_) => {}
            None => certificates.push(Arc::clone(self)),
        }
    }

    /// Logs what is wrong with its dates, at most once a day.
    pub(crate) fn warn_about_dates(&self) {
        let now = unix_now();
        let left = self.not_after - now;
        let problem = if left < 0 {
            format!("certificate expired on {}", self.leaf.not_after())
        } else if now < self.not_before {
            format!("certificate is not valid before {}", self.leaf.not_before())
        } else if left < EXPIRY_NOTICE.min((self.not_after - self.not_before) / 6) {
            format!("certificate expires on {}", self.leaf.not_after())
        } else if self.staple.as_ref().is_some_and(|staple| staple.fresh().is_none()) {
            "the OCSP response is stale and is not stapled".to_owned()
        } else {
            return;
        };
        if now - self.last_warned.load(Ordering::Relaxed) >= DAY {
            self.last_warned.store(now, Ordering::Relaxed);
            tracing::warn!(certificate = self.origin, "{problem}");
        }
    }

    /// The same certificates and key, in objects whose reference counts and locks are their own.
    pub(super) fn duplicate(&self) -> Result<Self, ErrorStack> {
        let parse_again = |certificate: &X509Ref| X509::from_der(&certificate.to_der()?);
        let mut chain = Stack::new()?;
        self.chain.iter().try_for_each(|issuer| chain.push(parse_again(issuer)?))?;
        // Another provider's key may stand for a session with a token, of which there are few.
        let key = if providers::are_ours() { ffi::duplicate_key(&self.key)? } else { self.key.clone() };
        Ok(Self {
            origin: self.origin.clone(),
            names: self.names.clone(),
            addresses: self.addresses.clone(),
            leaf: parse_again(&self.leaf)?,
            chain,
            key,
            staple: self.staple.clone(),
            last_warned: 0.into(),
            ..*self
        })
    }

    pub(super) fn install(&self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        ffi::use_certificate(ssl, &self.leaf, &self.key, &self.chain)
    }

    pub(super) fn is_rsa(&self) -> bool {
        self.key_type == Id::RSA
    }

    pub(super) fn is(&self, leaf: &X509Ref) -> bool {
        std::ptr::eq::<X509Ref>(&*self.leaf, leaf)
    }
}

fn names_of(leaf: &X509Ref) -> Vec<Box<str>> {
    let alternatives = leaf.subject_alt_names();
    let dns: Vec<_> =
        alternatives.iter().flatten().filter_map(|name| name.dnsname().map(names::normalize)).collect();
    if !dns.is_empty() {
        return dns;
    }
    let common = leaf.subject_name().entries_by_nid(Nid::COMMONNAME);
    common.filter_map(|entry| Some(names::normalize(&entry.data().to_string().ok()?))).collect()
}

fn addresses_of(leaf: &X509Ref) -> Vec<IpAddr> {
    let address = |bytes: &[u8]| {
        <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    };
    let alternatives = leaf.subject_alt_names();
    alternatives
        .iter()
        .flatten()
        .filter_map(|name| Some(address(name.ipaddress()?)?.to_canonical()))
        .collect()
}

fn unusable(errors: &ErrorStack) -> SetupError {
    SetupError(match first_reason(errors) {
        "ee key too small" => "the key is too small: RSA needs 2048 bits, and a curve 224".into(),
        "ca key too small" => "an issuer's key in the chain is too small: RSA needs 2048 bits".into(),
        "ca md too weak" => "a certificate is signed with SHA-1 or MD5, which clients refuse".into(),
        reason => format!("TLS cannot use this certificate: {reason}"),
    })
}
