//! Private keys and PKCS#12 bundles, encrypted or not. Nothing here lets OpenSSL prompt.

use std::sync::OnceLock;

use openssl::base64::encode_block;
use openssl::error::ErrorStack;
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;

use super::damaged;
use super::der::{Item, Kind};
use crate::tls::{SetupError, providers};

pub(super) fn private_key(item: &Item, passphrase: Option<&[u8]>) -> Result<PKey<Private>, SetupError> {
    let supply = |passphrase: &[u8], buffer: &mut [u8]| {
        let length = passphrase.len().min(buffer.len());
        buffer[..length].copy_from_slice(&passphrase[..length]);
        Ok(length)
    };
    match item.kind {
        Kind::EncryptedPkcs8 => decrypt(item.kind, passphrase, |passphrase| {
            PKey::private_key_from_pkcs8_callback(&item.der, |buffer| supply(passphrase, buffer))
        }),
        Kind::EncryptedPem => decrypt(item.kind, passphrase, |passphrase| {
            let read_as = |algorithm| {
                let pem = encrypted_pem(algorithm, item);
                PKey::private_key_from_pem_callback(pem.as_bytes(), |buffer| supply(passphrase, buffer))
            };
            read_as("RSA").or_else(|_| read_as("EC"))
        }),
        _ => PKey::private_key_from_der(&item.der).map_err(|_| damaged(item.kind)),
    }
}

pub(super) fn pkcs12(item: &Item, passphrase: Option<&[u8]>) -> Result<ParsedPkcs12_2, SetupError> {
    let bundle = Pkcs12::from_der(&item.der).map_err(|_| damaged(item.kind))?;
    decrypt(item.kind, passphrase, |passphrase| {
        // A NUL would make the binding panic. A bundle may have no passphrase though its neighbours do.
        let text = str::from_utf8(passphrase).ok().filter(|text| !text.contains('\0'));
        bundle.parse2(text.unwrap_or_default()).or_else(|_| bundle.parse2(""))
    })
}

fn decrypt<T>(
    kind: Kind,
    passphrase: Option<&[u8]>,
    attempt: impl Fn(&[u8]) -> Result<T, ErrorStack>,
) -> Result<T, SetupError> {
    let refusal = |why| SetupError(format!("it holds {} that is encrypted, and {why}", kind.description()));
    let passphrase = passphrase.ok_or_else(|| refusal("only plain keys are taken here"))?;
    attempt(passphrase).or_else(|_| {
        let has_old_ciphers = !providers::are_fips() && load_old_ciphers();
        // Windows' `echo secret > file` leaves a space at the end.
        attempt(passphrase).or_else(|_| attempt(passphrase.trim_ascii())).map_err(|_| {
            match (passphrase, has_old_ciphers) {
                ([], _) => refusal("no passphrase was given"),
                (_, true) => refusal("the passphrase is wrong"),
                _ if providers::are_fips() => {
                    refusal("the passphrase is wrong, or FIPS mode forbids its format")
                }
                (_, false) => {
                    refusal("the passphrase is wrong, or its cipher needs OpenSSL's legacy provider")
                }
            }
        })
    })
}

/// RC2 and single DES, on first need. No TLS suite that we offer can reach them.
fn load_old_ciphers() -> bool {
    static LEGACY: OnceLock<Option<Provider>> = OnceLock::new();
    LEGACY.get_or_init(|| Provider::try_load(None, "legacy", true).ok()).is_some()
}

fn encrypted_pem(algorithm: &str, item: &Item) -> String {
    let lines: Vec<String> = item.der.chunks(48).map(encode_block).collect();
    let (label, dek_info, body) = (format!("{algorithm} PRIVATE KEY"), &item.note, lines.join("\n"));
    format!(
        "-----BEGIN {label}-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: {dek_info}\n\n{body}\n-----END {label}-----\n"
    )
}
