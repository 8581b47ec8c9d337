//! What a set of CRLs says about a chain that has been verified.
//!
//! OpenSSL's own check hashes a whole list in each handshake, heeds one list where there are several, and passes over
//! a delta CRL that its base does not announce.

use std::cmp::Ordering;

use openssl::stack::StackRef;
use openssl::x509::{X509, X509NameRef, X509Ref, X509VerifyResult};
use openssl_sys as sys;

use super::Fault;
use crate::tls::dates::{Dated, Kind};
use crate::tls::files::{ALL_REASONS, Crl, Entry};
use crate::tls::names::distinguished_name;
use crate::tls::{SetupError, x509};

/// In the order of their issuers' names.
pub(super) struct Revocations(Vec<Series>);

/// The lists of one key for one scope, oldest first. Each makes those before it out of date.
struct Series {
    lists: Vec<Crl>,
    /// A CA in the file is known to have signed them all, so they are no concern of another with its name.
    has_known_signer: bool,
}

impl Revocations {
    pub(super) fn new(mut lists: Vec<Crl>, authorities: &[X509]) -> Result<Self, SetupError> {
        // By the key that signed them where we have it, since a CA that changes keys may keep its name.
        let mut signed = Vec::with_capacity(lists.len());
        for list in lists.drain(..) {
            signed.push((signer(&list, authorities)?, list));
        }
        let series_order = |(a_signer, a): &(_, Crl), (b_signer, b): &(_, Crl)| {
            let key = |signer: &Option<Vec<u8>>, list: &Crl| signer.clone().or_else(|| list.key_id.clone());
            compare(a.issuer(), b.issuer())
                .then_with(|| (key(a_signer, a), &a.scope).cmp(&(key(b_signer, b), &b.scope)))
        };
        signed.sort_by(|a, b| series_order(a, b).then_with(|| age(&a.1).cmp(&age(&b.1))));
        let lengths: Vec<_> = signed.chunk_by(|a, b| series_order(a, b).is_eq()).map(<[_]>::len).collect();
        let mut signed = signed.into_iter().peekable();
        let series = lengths.into_iter().map(|length| {
            let has_known_signer = signed.peek().is_some_and(|(signer, _)| signer.is_some());
            Series::new(signed.by_ref().take(length).map(|(_, list)| list).collect(), has_known_signer)
        });
        series.collect::<Result<_, _>>().map(Self)
    }

    /// Until when the answer holds. Any list that is given is applied, and the peer's own issuer may need one.
    pub(super) fn check(
        &self,
        verified: &StackRef<X509>,
        authorities: &[X509],
        issuer_needs_one: bool,
        now: i64,
    ) -> Result<i64, Fault> {
        let mut until = i64::MAX;
        if self.0.is_empty() {
            return Ok(until);
        }
        let chain = extended(verified, authorities);
        for (depth, certificate) in chain.iter().enumerate() {
            let named = self.named(certificate.issuer_name());
            let found = match chain.get(depth + 1) {
                Some(issuer) => check(named, certificate, issuer, now)?,
                None if is_root(certificate) => Some(i64::MAX),
                None => None,
            };
            // Lists in its issuer's name that the issuer's key does not prove, as after a change of keys, may refuse
            // but not vouch.
            if found.is_none() && named.iter().any(|series| series.revokes(certificate, now)) {
                return Err(Fault(sys::X509_V_ERR_CERT_REVOKED));
            }
            let found = found.or((depth > 0 || !issuer_needs_one).then_some(i64::MAX));
            until = until.min(found.ok_or(Fault(sys::X509_V_ERR_UNABLE_TO_GET_CRL))?);
        }
        Ok(until)
    }

    /// The lists whose expiry would lock clients out.
    pub(super) fn dates(&self, now: i64) -> impl Iterator<Item = Dated> {
        self.0.iter().flat_map(move |series| {
            let in_force = series.in_force(now).or_else(|| series.in_force(i64::MAX));
            in_force.into_iter().flatten().map(|list| {
                let kind = if list.base.is_some() { Kind::DeltaCrl } else { Kind::Crl };
                let name = distinguished_name(list.issuer());
                Dated::new(kind, list.origin.clone(), name, list.this_update..list.next_update)
            })
        })
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let alone = self.0.iter().filter(|series| series.lists.iter().all(|list| list.base.is_none()));
        alone.filter_map(|series| series.lists.last()).filter(|list| list.announces_deltas).map(|list| {
            format!("{} has delta CRLs, and none is loaded: later revocations are not seen", describe(list))
        })
    }

    fn named(&self, issuer: &X509NameRef) -> &[Series] {
        let order = |series: &Series| compare(series.lists[0].issuer(), issuer);
        let rest = &self.0[self.0.partition_point(|series| order(series).is_lt())..];
        &rest[..rest.partition_point(|series| order(series).is_eq())]
    }
}

/// Without a root, a chain ends at the first CA that is in the file, though its issuers may be there too.
fn extended<'a>(verified: &'a StackRef<X509>, authorities: &'a [X509]) -> Vec<&'a X509Ref> {
    let mut chain: Vec<&X509Ref> = verified.iter().collect();
    while let Some(top) = chain.last().filter(|top| !is_root(top)) {
        let has_issued = |ca: &&X509| {
            ca.issued(top) == X509VerifyResult::OK
                && !chain.contains(&&***ca)
                && ca.public_key().and_then(|key| top.verify(&key)).unwrap_or(false)
        };
        let Some(issuer) = authorities.iter().find(has_issued) else { break };
        chain.push(issuer);
    }
    chain
}

fn is_root(certificate: &X509Ref) -> bool {
    certificate.issued(certificate) == X509VerifyResult::OK
}

/// `None` if `issuer` has no list.
fn check(named: &[Series], certificate: &X509Ref, issuer: &X509Ref, now: i64) -> Result<Option<i64>, Fault> {
    let (mut covered, mut until, mut fault) = (0, i64::MAX, None);
    for series in named {
        if !series.has_known_signer && !series.lists[0].may_be_from(issuer) {
            continue;
        }
        if !series.lists.iter().all(|list| list.is_signed_by(issuer)) {
            match series.has_known_signer {
                true => continue,
                false => return Err(Fault(sys::X509_V_ERR_CRL_SIGNATURE_FAILURE)),
            }
        }
        if !x509::may_sign_crls(issuer) {
            return Err(Fault(sys::X509_V_ERR_KEYUSAGE_NO_CRL_SIGN));
        }
        if series.revokes(certificate, now) {
            return Err(Fault(sys::X509_V_ERR_CERT_REVOKED));
        }
        let reasons = series.lists[0].scope.reasons_for(certificate);
        let expiry = series.in_force(now).and_then(|lists| lists.map(|list| list.next_update).min());
        let why_not_covered = match expiry {
            _ if reasons == 0 => fault.unwrap_or(sys::X509_V_ERR_DIFFERENT_CRL_SCOPE),
            None => sys::X509_V_ERR_CRL_NOT_YET_VALID,
            Some(expiry) if expiry < now => sys::X509_V_ERR_CRL_HAS_EXPIRED,
            Some(expiry) => {
                (covered, until) = (covered | reasons, until.min(expiry));
                fault.unwrap_or(sys::X509_V_ERR_DIFFERENT_CRL_SCOPE)
            }
        };
        fault = Some(why_not_covered);
    }
    fault.map(|fault| if covered == ALL_REASONS { Ok(until) } else { Err(Fault(fault)) }).transpose()
}

impl Series {
    fn new(lists: Vec<Crl>, has_known_signer: bool) -> Result<Self, SetupError> {
        let newest_full = lists.iter().filter(|list| list.base.is_none()).map(|list| &list.number).max();
        match lists.iter().find(|list| list.base.is_some() && Some(&list.base) > newest_full) {
            Some(delta) => Err(refusal(delta, "is a delta CRL, and its base CRL is not loaded")),
            None => Ok(Self { lists, has_known_signer }),
        }
    }

    /// Any list may revoke. Only a hold is lifted, by a later list that has come into force.
    fn revokes(&self, certificate: &X509Ref, now: i64) -> bool {
        let mut held_by: Option<&Crl> = None;
        for list in &self.lists {
            match list.entry(certificate) {
                Some(Entry::Revoked) => return true,
                Some(Entry::Held) => held_by = Some(list),
                None if list.base.is_some() => {}
                Some(Entry::Released) | None => {
                    held_by.take_if(|holder| list.this_update <= now && age(holder) < age(list));
                }
            }
        }
        held_by.is_some()
    }

    /// The newest full list, and the newest delta if that is newer still.
    fn in_force(&self, now: i64) -> Option<impl Iterator<Item = &Crl>> {
        let mut issued = self.lists.iter().rev().filter(|list| list.this_update <= now).peekable();
        let delta = issued.next_if(|list| list.base.is_some());
        let full = issued.find(|list| list.base.is_none())?;
        Some([full].into_iter().chain(delta))
    }
}

/// A full list holds all that a delta with its number does.
fn age(list: &Crl) -> impl Ord {
    (&list.number, list.base.is_none(), list.this_update)
}

/// The public key of the CA in the file that signed `list`. With none, it may be that of a CA that clients send.
fn signer(list: &Crl, authorities: &[X509]) -> Result<Option<Vec<u8>>, SetupError> {
    let named = || authorities.iter().filter(|ca| compare(ca.subject_name(), list.issuer()).is_eq());
    match named().filter(|ca| list.is_signed_by(ca)).max_by_key(|ca| x509::may_sign_crls(ca)) {
        Some(ca) if x509::may_sign_crls(ca) => Ok(Some(ca.public_key()?.public_key_to_der()?)),
        Some(_) => Err(refusal(list, "is from a CA whose key usage does not allow signing CRLs")),
        None if named().any(|ca| list.may_be_from(ca)) => {
            Err(refusal(list, "has a signature that the CA of that name did not make"))
        }
        None => Ok(None),
    }
}

/// Names that parsed always compare.
fn compare(a: &X509NameRef, b: &X509NameRef) -> Ordering {
    a.try_cmp(b).unwrap_or(Ordering::Equal)
}

fn describe(list: &Crl) -> String {
    format!("{}: the CRL of {:?}", list.origin, distinguished_name(list.issuer()))
}

fn refusal(list: &Crl, why: &str) -> SetupError {
    SetupError(format!("{} {why}", describe(list)))
}
