//! Certificates, keys, CRLs and the like from the bytes of a file or Secret, however they were saved.
//!
//! Nothing here opens a file. An error gives the cause alone: the caller knows the file's name.

mod armor;
mod crl;
mod der;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
pub mod fuzz_tickets;
mod identity;
mod keys;
mod text;
mod tickets;
mod trust;

use openssl::ocsp::OcspResponse;
use openssl::pkcs7::Pkcs7;
use openssl::x509::X509;

pub(crate) use self::crl::Crl;
pub(super) use self::crl::{ALL_REASONS, Entry};
pub(super) use self::der::without_element;
use self::der::{Item, Kind};
pub(crate) use self::identity::{Fault, identity, identity_by_uri};
pub(crate) use self::text::decode_text;
pub(crate) use self::tickets::ticket_keys;
pub(crate) use self::trust::{Role, Trust};
use super::SetupError;

/// The DER of the first OCSP response in a file.
pub(crate) fn ocsp_response(bytes: &[u8]) -> Result<Vec<u8>, SetupError> {
    let items = armor::items(bytes)?;
    let response = items.iter().find(|item| item.kind == Kind::OcspResponse);
    let der = response.ok_or_else(|| lacks("OCSP response", &items))?.der.to_vec();
    OcspResponse::from_der(&der).map(|_| der).map_err(|_| damaged(Kind::OcspResponse))
}

fn certificates_in(item: &Item) -> Result<Vec<X509>, SetupError> {
    match item.kind {
        Kind::Certificate => X509::from_der(&item.der).map(|certificate| vec![certificate]),
        Kind::Pkcs7 => Pkcs7::from_der(&item.der).map(|bundle| {
            let certificates = bundle.signed().and_then(|signed| signed.certificates());
            certificates.into_iter().flatten().map(ToOwned::to_owned).collect()
        }),
        _ => Ok(Vec::new()),
    }
    .map_err(|_| damaged(item.kind))
}

/// Says what the file holds instead, which is usually the whole explanation.
fn lacks(wanted: &str, items: &[Item]) -> SetupError {
    let request = items.iter().find(|item| item.kind == Kind::Request && wanted == "certificate");
    SetupError(match request.or_else(|| items.iter().find(|item| item.kind != Kind::Other)) {
        Some(item) => format!("it holds {}, but no {wanted}", item.kind.description()),
        None => format!("it holds no {wanted} in PEM, DER or any other known format"),
    })
}

fn damaged(kind: Kind) -> SetupError {
    SetupError(format!("it holds {} that is damaged", kind.description()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use test_support::{Authority, KeyType};

    use super::*;

    fn authorities(bytes: &[u8]) -> Result<Vec<X509>, SetupError> {
        let mut trust = Trust::default();
        trust.add(Role::Authorities, "", bytes).map(|()| trust.authorities)
    }

    fn two_authorities() -> String {
        [Authority::root(), Authority::root()]
            .map(|ca| std::fs::read_to_string(&ca.cert_path).unwrap())
            .concat()
    }

    #[test]
    fn a_file_cut_anywhere_but_at_the_end_of_a_block_is_refused() {
        let whole = two_authorities();
        for length in 0..whole.len() {
            let part = &whole[..length];
            let at_an_end = part.trim_end().trim_end_matches('-').ends_with("END CERTIFICATE")
                && part.trim_end().ends_with('-');
            assert_eq!(authorities(part.as_bytes()).is_ok(), at_an_end, "{part}");
        }
    }

    #[test]
    fn a_block_that_is_commented_out_is_not_trusted() {
        let retired: String = two_authorities().lines().map(|line| format!("# {line}\n")).collect();
        assert_eq!(authorities((retired + &two_authorities()).as_bytes()).unwrap().len(), 2);
    }

    #[test]
    fn a_damaged_byte_gives_at_worst_a_one_line_error() {
        let pem = Authority::root().localhost(KeyType::P256).bundle_pem();
        let der: Vec<u8> =
            armor::items(pem.as_ref()).unwrap().iter().flat_map(|item| item.der.to_vec()).collect();
        let files: [&[u8]; 2] = [pem.as_ref(), &der];
        proptest!(crate::seeded(500), |(file in 0..2usize, at: prop::sample::Index, byte: u8)| {
            let mut bytes = files[file].to_vec();
            *at.get_mut(&mut bytes) = byte;
            if let Err(error) = identity(String::new(), &bytes, None, Some(b"")) {
                prop_assert!(!error.to_string().contains('\n'));
            }
            prop_assert!(Trust::default().add(Role::Crls, "", &bytes).is_err() && ocsp_response(&bytes).is_err());
        });
    }
}
