//! One revocation list, in a form that is small and quick to search. What it cannot act on, it refuses.

use std::cmp::Ordering;
use std::sync::OnceLock;

use openssl::nid::Nid;
use openssl::sha::sha256;
use openssl::x509::{X509Crl, X509Name, X509NameRef, X509Ref, X509RevokedRef};

use super::damaged;
use super::der::{Kind, children, elements};
use crate::tls::SetupError;
use crate::tls::ffi::{clear_errors, unix_time};
use crate::tls::names::distinguished_name;
use crate::tls::x509::{self, Extension};

/// A bit for each reason to revoke, as in RFC 5280's `ReasonFlags`.
pub(in crate::tls) type Reasons = u16;
pub(in crate::tls) const ALL_REASONS: Reasons = 0x7f80;

const DIRECTORY_NAME: u8 = 0xa4;
const HOLD: &[u8] = &[0x0a, 1, 6];
const REMOVE_FROM_CRL: &[u8] = &[0x0a, 1, 8];
/// A CA has one key, or two while it changes them.
const REMEMBERED_SIGNERS: usize = 4;

type Digest = [u8; 32];

pub(crate) struct Crl {
    /// The file or Secret that it came from.
    pub(in crate::tls) origin: String,
    pub(in crate::tls) digest: Digest,
    /// Seconds since 1970.
    pub(in crate::tls) this_update: i64,
    pub(in crate::tls) next_update: i64,
    pub(in crate::tls) number: Option<Number>,
    /// For a delta CRL, the oldest full list that it completes.
    pub(in crate::tls) base: Option<Number>,
    /// It says that its CA publishes delta CRLs too.
    pub(in crate::tls) announces_deltas: bool,
    pub(in crate::tls) scope: Scope,
    pub(in crate::tls) key_id: Option<Vec<u8>>,
    /// Sorted. A digest gives serial numbers of any length one size.
    entries: Box<[(SerialDigest, Entry)]>,
    /// Without its entries.
    signed: X509Crl,
    /// Keys that the signature was tried with, so that a long list is hashed once and not in each handshake.
    signers: [OnceLock<(Digest, bool)>; REMEMBERED_SIGNERS],
}

type SerialDigest = [u8; 20];

/// An integer's length and then its bytes, which compare as it does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::tls) struct Number(usize, Vec<u8>);

/// Most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::tls) enum Entry {
    Revoked,
    Held,
    Released,
}

/// Which of its CA's certificates a list speaks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::tls) struct Scope {
    /// Its distribution point's names, each a tag and content. With none, it is every point's.
    names: Vec<(u8, Vec<u8>)>,
    /// `Some(true)` for CAs only, `Some(false)` for all others only.
    only_cas: Option<bool>,
    reasons: Reasons,
}

impl Crl {
    pub(super) fn parse(origin: &str, der: &[u8]) -> Result<Self, SetupError> {
        let signed = X509Crl::from_der(der).map_err(|_| damaged(Kind::Crl))?;
        let issuer: String = distinguished_name(signed.issuer_name()).chars().take(64).collect();
        let mut crl = Self {
            origin: origin.to_owned(),
            digest: sha256(der),
            this_update: unix_time(signed.last_update())?,
            next_update: signed.next_update().map_or(Ok(i64::MAX), unix_time)?,
            number: None,
            base: None,
            announces_deltas: false,
            scope: Scope { names: Vec::new(), only_cas: None, reasons: ALL_REASONS },
            key_id: None,
            entries: Box::default(),
            signed,
            signers: Default::default(),
        };
        let read = crl.read_extensions().and_then(|()| crl.read_entries());
        read.map(|()| crl).map_err(|why| SetupError(format!("the CRL of {issuer:?} {why}")))
    }

    pub(in crate::tls) fn issuer(&self) -> &X509NameRef {
        self.signed.issuer_name()
    }

    pub(in crate::tls) fn entry(&self, certificate: &X509Ref) -> Option<Entry> {
        // A serial number that cannot be read cannot be shown to be absent.
        let Some(serial) = serial_digest(certificate.serial_number()) else { return Some(Entry::Revoked) };
        let first = self.entries.partition_point(|(listed, _)| *listed < serial);
        self.entries.get(first).filter(|(listed, _)| *listed == serial).map(|(_, entry)| *entry)
    }

    /// Whether `issuer`, which has the list's name, is not ruled out by its key's identifier.
    pub(in crate::tls) fn may_be_from(&self, issuer: &X509Ref) -> bool {
        self.key_id.as_ref().zip(issuer.subject_key_id()).is_none_or(|(ours, its)| ours == its.as_slice())
    }

    pub(in crate::tls) fn is_signed_by(&self, issuer: &X509Ref) -> bool {
        let Ok(id) = issuer.to_der().map(|der| sha256(&der)) else { return false };
        let verify = || {
            let is_signed = issuer.public_key().and_then(|key| self.signed.verify(&key)).unwrap_or(false);
            clear_errors();
            (id, is_signed)
        };
        let known = self.signers.iter().map(|slot| *slot.get_or_init(verify)).find(|(tried, _)| *tried == id);
        known.unwrap_or_else(verify).1
    }

    fn read_extensions(&mut self) -> Result<(), String> {
        let mut seen = Vec::new();
        for extension in x509::crl_extensions(&self.signed) {
            let (nid, der) = (extension.id.nid(), extension.der);
            let unreadable = || format!("has a damaged extension, {}", extension.id);
            match nid {
                Nid::CRL_NUMBER => self.number = Some(number(der).ok_or_else(unreadable)?),
                Nid::DELTA_CRL => self.base = Some(number(der).ok_or_else(unreadable)?),
                Nid::FRESHEST_CRL => self.announces_deltas = true,
                Nid::ISSUING_DISTRIBUTION_POINT => {
                    self.scope.read(&children(der).ok_or_else(unreadable)?)?;
                }
                Nid::AUTHORITY_KEY_IDENTIFIER => {
                    let fields = children(der).ok_or_else(unreadable)?;
                    self.key_id = fields.iter().find(|(tag, _)| *tag == 0x80).map(|(_, id)| id.to_vec());
                }
                _ => {
                    pass_over(&extension)?;
                    continue;
                }
            }
            if seen.contains(&nid) {
                return Err(format!("has the extension {} twice", extension.id));
            }
            seen.push(nid);
        }
        match (&self.base, &self.number) {
            (Some(_), None) => Err("is a delta CRL without a CRL number".into()),
            _ => Ok(()),
        }
    }

    fn read_entries(&mut self) -> Result<(), String> {
        let mut entries = Vec::with_capacity(self.signed.get_revoked().map_or(0, |entries| entries.len()));
        while let Some(listed) = x509::pop_entry(&mut self.signed) {
            let serial = serial_digest(listed.serial_number()).ok_or("has a damaged serial number")?;
            entries.push((serial, entry(&listed)?));
        }
        entries.sort_unstable();
        self.entries = entries.into();
        Ok(())
    }
}

impl Scope {
    /// The reasons for which the list vouches for `certificate`, if it does not name it.
    pub(in crate::tls) fn reasons_for(&self, certificate: &X509Ref) -> Reasons {
        if self.only_cas.is_some_and(|only_cas| only_cas != x509::is_ca(certificate)) {
            return 0;
        }
        if self.names.is_empty() {
            return self.reasons;
        }
        let (mut covered, issuer) = (0, certificate.issuer_name().to_der().unwrap_or_default());
        for extension in x509::certificate_extensions(certificate) {
            let parts = children(extension.der).unwrap_or_default();
            match extension.id.nid() {
                Nid::CRL_DISTRIBUTION_POINTS => {
                    covered |= parts.iter().fold(0, |all, (_, point)| all | self.reasons_at(point, &issuer));
                }
                Nid::ISSUER_ALT_NAME if self.has_any_of(&parts) => covered = ALL_REASONS,
                _ => {}
            }
        }
        // RFC 5280, section 6.3.3: the issuer's own name stands for a distribution point too.
        if self.has_any_of(&[(DIRECTORY_NAME, &issuer)]) {
            covered = ALL_REASONS;
        }
        covered & self.reasons
    }

    fn reasons_at(&self, point: &[u8], issuer: &[u8]) -> Reasons {
        let (mut is_ours, mut covered) = (false, ALL_REASONS);
        for (tag, content) in elements(point).unwrap_or_default() {
            match tag {
                0xa0 => is_ours = self.has_any_of(&point_names(content).unwrap_or_default()),
                0x81 => covered = reasons(content),
                0xa2 if elements(content).is_some_and(|names| has(&names, DIRECTORY_NAME, issuer)) => {}
                // Somebody else issues that point's lists.
                _ => return 0,
            }
        }
        if is_ours { covered } else { 0 }
    }

    fn has_any_of(&self, names: &[(u8, &[u8])]) -> bool {
        self.names.iter().any(|(tag, name)| has(names, *tag, name))
    }

    fn read(&mut self, fields: &[(u8, &[u8])]) -> Result<(), &'static str> {
        const DAMAGED: &str = "has a damaged issuing distribution point";
        for &(tag, content) in fields {
            match (tag, content) {
                (0xa0, _) => {
                    let names = point_names(content).filter(|names| !names.is_empty()).ok_or(DAMAGED)?;
                    self.names = names.into_iter().map(|(tag, name)| (tag, name.to_vec())).collect();
                }
                (0x83, _) => self.reasons = reasons(content),
                (_, [0]) => {}
                (0x81 | 0x82, _) if self.only_cas.is_none() => self.only_cas = Some(tag == 0x82),
                (0x84, _) => return Err("is an indirect CRL, which we cannot apply; use each CA's own"),
                (0x85, _) => return Err("is for attribute certificates only, which TLS does not use"),
                _ => return Err(DAMAGED),
            }
        }
        Ok(())
    }
}

/// A directory name may be spelt in several ways.
fn has(names: &[(u8, &[u8])], tag: u8, name: &[u8]) -> bool {
    let is_same_directory = |other| match (X509Name::from_der(name), X509Name::from_der(other)) {
        (Ok(name), Ok(other)) => name.try_cmp(&other).is_ok_and(Ordering::is_eq),
        _ => false,
    };
    let mut of_its_kind = names.iter().filter(|(kind, _)| *kind == tag);
    of_its_kind.any(|(_, other)| *other == name || tag == DIRECTORY_NAME && is_same_directory(other))
}

fn entry(listed: &X509RevokedRef) -> Result<Entry, String> {
    let mut entry = Entry::Revoked;
    for extension in x509::entry_extensions(listed) {
        match (extension.id.nid(), extension.der) {
            (Nid::CRL_REASON, HOLD) => entry = Entry::Held,
            (Nid::CRL_REASON, REMOVE_FROM_CRL) => entry = Entry::Released,
            (Nid::CRL_REASON, _) => {}
            (Nid::CERTIFICATE_ISSUER, _) => {
                return Err("is an indirect CRL: an entry has a certificate issuer of its own".into());
            }
            _ => pass_over(&extension)?,
        }
    }
    Ok(entry)
}

/// RFC 5280 lets an issuer say, by marking an extension critical, that the list is misread without it.
fn pass_over(extension: &Extension<'_>) -> Result<(), String> {
    match extension.is_critical {
        true => {
            Err(format!("has a critical extension that we cannot apply: {:.60}", extension.id.to_string()))
        }
        false => Ok(()),
    }
}

fn serial_digest(serial: &openssl::asn1::Asn1IntegerRef) -> Option<SerialDigest> {
    let serial = serial.to_bn().ok()?;
    sha256(&[&[u8::from(serial.is_negative())][..], &serial.to_vec()].concat()).first_chunk().copied()
}

fn number(der: &[u8]) -> Option<Number> {
    let [(0x02, digits)] = elements(der)?[..] else { return None };
    let digits: Vec<u8> = digits.iter().copied().skip_while(|digit| *digit == 0).collect();
    Some(Number(digits.len(), digits))
}

/// Full names, or one that is relative to the issuer's.
fn point_names(choice: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    match elements(choice)?[..] {
        [(0xa0, names)] => elements(names),
        [relative] => Some(vec![relative]),
        _ => None,
    }
}

/// From a bit string, whose first byte counts the unused bits.
fn reasons(bits: &[u8]) -> Reasons {
    Reasons::from_be_bytes([1, 2].map(|index| bits.get(index).copied().unwrap_or(0))) & ALL_REASONS
}
