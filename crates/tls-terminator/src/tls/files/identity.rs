//! Finds the server's certificate, its key and its chain among whatever one or two files hold.

use std::cell::RefCell;
use std::collections::HashMap;

use openssl::asn1::Asn1Time;
use openssl::pkey::{PKey, Private};
use openssl::x509::{X509, X509VerifyResult};

use super::der::{Item, Kind};
use super::{armor, certificates_in, keys, lacks};
use crate::tls::{Identity, KeyUri, SetupError, ffi, x509};

/// Sorting them out takes quadratic time. Enough for a system's CA bundle appended by mistake.
const MAX_ITEMS: usize = 256;
/// More issuers than the certificates of one server have between them.
const MAX_SHARED_ISSUERS: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct IdentityError {
    pub(crate) fault: Fault,
    cause: SetupError,
}

/// Where the cause lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Certificate,
    Key,
    /// Each is sound, but they do not belong together.
    Pair,
    /// A sound file of another kind, such as a CA's certificate.
    NotForServing,
}

/// Without `key`, the key is in `certificate`. Without even an empty `passphrase` nothing is decrypted,
/// PKCS#12 included, so that whoever supplies the bytes cannot choose how long that takes.
pub(crate) fn identity(
    origin: String,
    certificate: &[u8],
    key: Option<&[u8]>,
    passphrase: Option<&[u8]>,
) -> Result<Identity, IdentityError> {
    let mut first = Contents::read(certificate, passphrase).map_err(blame(Fault::Certificate))?;
    let mut second = key.map(|key| Contents::read(key, passphrase)).transpose().map_err(blame(Fault::Key))?;
    let mut certificates = std::mem::take(&mut first.certificates);
    if let Some(second) = second.as_mut().filter(|_| !certificates.is_empty() || first.has_key()) {
        certificates.append(&mut second.certificates);
    }
    if certificates.is_empty() {
        let is_stranger = !first.has_key() && first.items.iter().any(|item| item.kind != Kind::Request);
        let fault = if is_stranger { Fault::NotForServing } else { Fault::Certificate };
        return Err(blame(fault)(lacks("certificate", &first.items)));
    }
    let (holder, fault) = match second {
        Some(second) if second.has_key() || !first.has_key() => (second, Fault::Key),
        None if !first.has_key() && certificates.iter().all(is_only_a_ca) => (first, Fault::NotForServing),
        _ => (first, Fault::Certificate),
    };
    let keys = holder.into_keys(passphrase).map_err(blame(fault))?;
    let (leaf, key) = pair(keys, &certificates)?;
    let chain = chain_of(&leaf, certificates);
    Identity::new(origin, leaf, chain, key).map_err(blame(Fault::Certificate))
}

/// With a key that stays in its provider. `passphrase` is also the PIN.
pub(crate) fn identity_by_uri(
    origin: String,
    certificate: &[u8],
    key: &KeyUri,
    passphrase: &[u8],
) -> Result<Identity, IdentityError> {
    let file = Contents::read(certificate, Some(passphrase)).map_err(blame(Fault::Certificate))?;
    if file.certificates.is_empty() {
        return Err(blame(Fault::Certificate)(lacks("certificate", &file.items)));
    }
    let (leaf, key) = pair(vec![key.open(passphrase).map_err(blame(Fault::Key))?], &file.certificates)?;
    let chain = chain_of(&leaf, file.certificates);
    Identity::build(origin, leaf, chain, key, false).map_err(blame(Fault::Certificate))
}

fn pair(keys: Vec<PKey<Private>>, certificates: &[X509]) -> Result<(X509, PKey<Private>), IdentityError> {
    let pair = keys.into_iter().find_map(|key| Some((leaf_for(&key, certificates)?, key)));
    // A comparison of unlike keys leaves errors that the next OpenSSL call would report as its own.
    ffi::clear_errors();
    pair.ok_or_else(|| blame(Fault::Pair)(SetupError("the key does not match the certificate".into())))
}

fn blame(fault: Fault) -> impl Fn(SetupError) -> IdentityError {
    move |cause| IdentityError { fault, cause }
}

struct Contents {
    items: Vec<Item>,
    certificates: Vec<X509>,
    bundled_keys: Vec<PKey<Private>>,
}

impl Contents {
    fn read(bytes: &[u8], passphrase: Option<&[u8]>) -> Result<Self, SetupError> {
        let items = armor::items(bytes)?;
        let (mut certificates, mut bundled_keys) = (Vec::new(), Vec::new());
        for item in items.iter().take(MAX_ITEMS) {
            match item.kind {
                Kind::Pkcs12 => {
                    let bundle = keys::pkcs12(item, passphrase)?;
                    certificates.extend(bundle.cert.into_iter().chain(bundle.ca.into_iter().flatten()));
                    bundled_keys.extend(bundle.pkey);
                }
                Kind::Certificate if !certificates.is_empty() => certificates.extend(shared_issuer(item)?),
                _ => certificates.extend(certificates_in(item)?),
            }
        }
        if items.len().max(certificates.len()) > MAX_ITEMS {
            return Err(SetupError(format!("it holds more than {MAX_ITEMS} certificates and keys")));
        }
        Ok(Self { items, certificates, bundled_keys })
    }

    fn has_key(&self) -> bool {
        !self.bundled_keys.is_empty() || self.items.iter().any(|item| item.kind.is_key())
    }

    fn into_keys(self, passphrase: Option<&[u8]>) -> Result<Vec<PKey<Private>>, SetupError> {
        let (mut keys, mut failure) = (self.bundled_keys, None);
        for item in self.items.iter().filter(|item| item.kind.is_key()) {
            match keys::private_key(item, passphrase) {
                Ok(key) => keys.push(key),
                Err(error) => failure = Some(error),
            }
        }
        if keys.is_empty() {
            Err(failure.unwrap_or_else(|| lacks("private key", &self.items)))
        } else {
            Ok(keys)
        }
    }
}

/// Thousands of certificates have the same few issuers, which are then parsed and held once.
fn shared_issuer(item: &Item) -> Result<Vec<X509>, SetupError> {
    thread_local! {
        static SEEN: RefCell<HashMap<Vec<u8>, Vec<X509>>> = RefCell::default();
    }
    SEEN.with_borrow_mut(|seen| {
        if let Some(issuer) = seen.get(&*item.der) {
            return Ok(issuer.clone());
        }
        if seen.len() == MAX_SHARED_ISSUERS {
            seen.clear();
        }
        let issuer = certificates_in(item)?;
        seen.insert(item.der.to_vec(), issuer.clone());
        Ok(issuer)
    })
}

/// Of several for one key, as when a renewal was appended, the one that is valid now and for longest.
fn leaf_for(key: &PKey<Private>, certificates: &[X509]) -> Option<X509> {
    let has_key = |certificate: &&X509| certificate.public_key().is_ok_and(|public| public.public_eq(key));
    // A CA's key given by mistake must not turn the CA into the server.
    let is_an_issuer = |candidate: &X509| {
        let is_subject = |other: &X509| issued(candidate, other) && !issued(other, other);
        certificates.iter().any(is_subject)
    };
    let now = Asn1Time::days_from_now(0).ok()?;
    let rank = |leaf: &&X509| (leaf.not_before() <= now, ffi::unix_time(leaf.not_after()).ok());
    certificates.iter().filter(has_key).filter(|leaf| !is_an_issuer(leaf)).max_by_key(rank).cloned()
}

/// Each certificate's issuer after it, and then any cross-signed alternatives.
fn chain_of(leaf: &X509, mut rest: Vec<X509>) -> Vec<X509> {
    let mut chain = vec![leaf.clone()];
    loop {
        rest.retain(|certificate| chain.last() != Some(certificate));
        let mut subjects = chain.iter().rev().filter(|subject| !issued(subject, subject));
        match subjects.find_map(|subject| rest.iter().find(|issuer| issued(issuer, subject))) {
            Some(issuer) => chain.push(issuer.clone()),
            None => return chain.split_off(1),
        }
    }
}

fn issued(issuer: &X509, subject: &X509) -> bool {
    issuer.issued(subject) == X509VerifyResult::OK
}

fn is_only_a_ca(certificate: &X509) -> bool {
    certificate.subject_alt_names().is_none() && x509::is_ca(certificate)
}
