//! Files of CAs and of CRLs. A block that could keep a client out is applied or refused, never passed over.

use openssl::pkcs7::Pkcs7;
use openssl::x509::X509;

use super::crl::Crl;
use super::der::{Item, Kind};
use super::{armor, certificates_in, damaged, lacks};
use crate::tls::{Dated, SetupError, x509};

/// What a file was named as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Authorities,
    Crls,
    Both,
}

#[derive(Default)]
pub(crate) struct Trust {
    pub(crate) authorities: Vec<X509>,
    pub(crate) crls: Vec<Crl>,
    /// Of the authorities.
    pub(crate) dates: Vec<Dated>,
}

impl Trust {
    /// The file must hold at least one of what it was named as. `origin` names it in later messages.
    pub(crate) fn add(&mut self, role: Role, origin: &str, bytes: &[u8]) -> Result<(), SetupError> {
        let items = armor::items(bytes)?;
        let (mut authorities, mut crls) = (Vec::new(), Vec::new());
        for item in &items {
            match item.kind {
                Kind::Certificate => {
                    authorities.push(x509::parse_with_trust(&item.der).map_err(|_| damaged(item.kind))?);
                }
                Kind::Crl => crls.push(Crl::parse(origin, &item.der)?),
                Kind::Pkcs7 => {
                    authorities.extend(certificates_in(item)?);
                    for der in bundled_crls(item).ok_or_else(|| damaged(item.kind))? {
                        crls.push(Crl::parse(origin, &der)?);
                    }
                }
                _ => {}
            }
        }
        if role != Role::Crls && authorities.is_empty() {
            return Err(lacks("certificate", &items));
        }
        if role != Role::Authorities && crls.is_empty() {
            return Err(lacks("CRL", &items));
        }
        match items.iter().find(|item| is_out_of_place(item, role)) {
            Some(item) if item.kind == Kind::Other && item.note.is_empty() => {
                return Err(unused("stray DER or base64", "convert it to PEM, or give it a file of its own"));
            }
            Some(item) if item.kind == Kind::Other => {
                return Err(unused(&format!("a {} block", item.note), "remove it"));
            }
            Some(item) => return Err(unused(item.kind.description(), "remove it")),
            None if role == Role::Authorities && !crls.is_empty() => {
                return Err(unused("a CRL", "remove it, or for clients name this file as the CRL file too"));
            }
            None if role == Role::Crls && !authorities.is_empty() => {
                return Err(unused("a certificate", "remove it, or name this file as a CA file too"));
            }
            None => {}
        }
        self.dates.extend(Dated::authorities(origin, &authorities)?);
        self.authorities.extend(authorities);
        self.crls.extend(crls);
        Ok(())
    }
}

/// A CA is often saved with its key or its parameters, which say nothing of any peer.
fn is_out_of_place(item: &Item, role: Role) -> bool {
    match item.kind {
        Kind::Other if item.note.is_empty() => true,
        Kind::Certificate | Kind::Crl | Kind::Pkcs7 => false,
        Kind::OcspResponse | Kind::Pkcs12 => true,
        _ => role == Role::Crls,
    }
}

fn bundled_crls(item: &Item) -> Option<Vec<Vec<u8>>> {
    x509::bundled_crls(Pkcs7::from_der(&item.der).ok()?.signed()?).ok()
}

fn unused(what: &str, remedy: &str) -> SetupError {
    SetupError(format!("it also holds {what}, which would have no effect here; {remedy}"))
}
