//! A file of each kind, with new keys.

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkcs7::{Pkcs7, Pkcs7Flags};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::stack::Stack;
use openssl::symm::Cipher;
use openssl::x509::{X509, X509Name, X509Req};

use super::{PASSPHRASE, is_quick_to_decrypt, pem, read};
use crate::tls::self_signed;

/// With no issuer and a false signature, which OpenSSL parses all the same.
const CRL: &[u8] = b"\x30\x2b\x30\x1a\x30\x05\x06\x03\x2b\x65\x70\x30\x00\x18\x0f20300101000000Z\
    \x30\x05\x06\x03\x2b\x65\x70\x03\x06\x00empty";
/// It says to try later.
const OCSP_RESPONSE: &[u8] = b"\x30\x03\x0a\x01\x03";

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    // Ciphertext can look like a large iteration count.
    let is_usable = |files: &Vec<Vec<u8>>| files.iter().all(|file| is_quick_to_decrypt(&read(file).unwrap()));
    (0..20).map(|_| files().unwrap()).find(is_usable).expect("a sample would never be decrypted")
}

fn files() -> Result<Vec<Vec<u8>>, ErrorStack> {
    let (issuer, issuer_key) = self_signed(1)?;
    let curve_key = EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?;
    let key = PKey::from_ec_key(curve_key.clone())?;
    let leaf = issue(&key, &issuer, &issuer_key)?;
    let (leaf_pem, cipher, passphrase) = (leaf.to_pem()?, Cipher::aes_256_cbc(), PASSPHRASE.as_bytes());
    let bundle = [leaf_pem.clone(), issuer.to_pem()?, key.private_key_to_pem_pkcs8()?].concat();
    let text = String::from_utf8_lossy(&bundle);
    let mut request = X509Req::builder()?;
    request.set_pubkey(&key)?;
    request.sign(&key, MessageDigest::sha256())?;
    Ok(vec![
        [&leaf_pem[..], &curve_key.private_key_to_pem_passphrase(cipher, passphrase)?].concat(),
        [leaf.to_der()?, key.private_key_to_pkcs8_passphrase(cipher, passphrase)?].concat(),
        [leaf.to_der()?, curve_key.private_key_to_der()?].concat(),
        [issuer.to_der()?, issuer_key.rsa()?.private_key_to_der()?].concat(),
        Pkcs12::builder().cert(&leaf).pkey(&key).key_iter(2).mac_iter(2).build2(PASSPHRASE)?.to_der()?,
        Pkcs7::sign(&leaf, &key, &*Stack::new()?, &[], Pkcs7Flags::NOATTR)?.to_der()?,
        request.build().to_pem()?,
        key.public_key_to_pem()?,
        text.replace('\n', "\\n").replace('-', "\u{2013}").into(),
        text.replacen("-----BEGIN", "# -----BEGIN", 1).into(),
        bundle.clone(),
        pem("OPENSSH PRIVATE KEY", b"openssh-key-v1"),
        pem("X509 CRL", CRL),
        OCSP_RESPONSE.into(),
    ])
}

fn issue(key: &PKey<Private>, issuer: &X509, issuer_key: &PKey<Private>) -> Result<X509, ErrorStack> {
    let mut name = X509Name::builder()?;
    name.append_entry_by_text("CN", "leaf.test")?;
    let mut leaf = X509::builder()?;
    leaf.set_subject_name(&name.build())?;
    leaf.set_issuer_name(issuer.subject_name())?;
    leaf.set_pubkey(key)?;
    leaf.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    leaf.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    leaf.sign(issuer_key, MessageDigest::sha256())?;
    Ok(leaf.build())
}

#[test]
fn the_samples_with_a_certificate_and_its_key_load() {
    let load =
        |file: &&Vec<u8>| super::identity(String::new(), file, None, Some(PASSPHRASE.as_bytes())).is_ok();
    assert_eq!(seeds().iter().filter(load).count(), 7);
    assert!(super::Trust::default().add(super::Role::Crls, "", CRL).is_ok());
    assert!(super::ocsp_response(OCSP_RESPONSE).is_ok());
}
