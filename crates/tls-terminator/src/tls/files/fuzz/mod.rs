//! The fuzz target for certificate and key files.

mod samples;

use base64::prelude::{BASE64_STANDARD, Engine};

pub use self::samples::seeds;
use super::der::{self, Kind};
use super::{Role, Trust, armor, decode_text, identity, ocsp_response};

const PASSPHRASE: &str = "secret";

/// A file means the same in any encoding, a cut adds nothing to it, and a refusal is one printable line.
pub fn check(file: &[u8]) {
    assert_eq!(decode_text(file).capacity(), 3 * file.len(), "growing left a copy behind");
    let Some(items) = read(file) else { return };
    check_encodings(file, &items);
    if file.is_ascii() && file.starts_with(b"-----BEGIN ") {
        for cut in [file.len() / 3, file.len() / 2, file.len() - 7] {
            assert!(read(&file[..cut]).is_none_or(|part| items.starts_with(&part)), "cut at {cut}");
        }
    }

    let passphrase = is_quick_to_decrypt(&items).then_some(PASSPHRASE.as_bytes());
    let load =
        |key| identity(String::new(), file, key, passphrase).map(|found| (found.names, found.not_after));
    match load(None) {
        Ok(alone) => assert_eq!(load(Some(file)).unwrap(), alone, "it differs as its own key file"),
        Err(error) => assert_printable(error),
    }
    let refusals = [Role::Authorities, Role::Crls].map(|role| Trust::default().add(role, "", file).err());
    refusals.into_iter().flatten().chain(ocsp_response(file).err()).for_each(assert_printable);
}

fn check_encodings(file: &[u8], items: &[(Kind, Vec<u8>)]) {
    let base64 = BASE64_STANDARD.encode(file).into_bytes();
    let mut twins = Vec::from_iter((!der::is_der(&base64)).then_some(base64));
    if let Some(text) = str::from_utf8(file).ok().filter(|text| !der::is_der(file) && !text.contains('\0')) {
        let text = format!("\u{feff}{text}");
        twins.extend([
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
            text.into_bytes(),
        ]);
    }
    let is_der = |kind| !matches!(kind, Kind::Other | Kind::SshKey | Kind::EncryptedPem);
    if !items.is_empty() && items.iter().all(|(kind, _)| is_der(*kind)) {
        twins.push(items.iter().flat_map(|(_, der)| pem("CERTIFICATE", der)).collect());
    }
    for (number, twin) in twins.iter().enumerate() {
        assert_eq!(read(twin).as_deref(), Some(items), "encoding {number}");
    }
}

fn read(file: &[u8]) -> Option<Vec<(Kind, Vec<u8>)>> {
    let items = armor::items(file).map_err(assert_printable).ok()?;
    Some(items.iter().map(|item| (item.kind, item.der.to_vec())).collect())
}

/// A file chooses its own iteration counts, so this is false if anything in it could be an INTEGER above 2,303.
fn is_quick_to_decrypt(items: &[(Kind, Vec<u8>)]) -> bool {
    let is_large = |bytes: &[u8]| match bytes {
        // OpenSSL's default, 2,048.
        [2, 2, 8, 0] => false,
        _ => matches!(bytes, [_, 2, 2, 9..=0xff] | [_, 2, 3..=8 | 0x81..=0x88, _]),
    };
    let mut derived = items.iter().filter(|(kind, _)| matches!(kind, Kind::Pkcs12 | Kind::EncryptedPkcs8));
    !derived.any(|(_, der)| der.windows(4).any(is_large))
}

fn pem(label: &str, der: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der)).into()
}

fn assert_printable(error: impl ToString) {
    let text = error.to_string();
    assert!(!text.is_empty() && text.len() < 200 && !text.contains(char::is_control), "{text:?}");
}
