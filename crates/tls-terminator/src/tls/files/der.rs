//! Tells what a piece of DER is by its outline, so that no label or file name has to be believed.

use zeroize::Zeroizing;

const INTEGER: u8 = 0x02;
const BITS: u8 = 0x03;
const OCTETS: u8 = 0x04;
const OID: u8 = 0x06;
const ENUMERATED: u8 = 0x0a;
const UTF8: u8 = 0x0c;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
const TAGGED_0: u8 = 0xa0;
/// In place of a length: BER, which some tools write for PKCS#7 and PKCS#12.
const INDEFINITE: u8 = 0x80;

pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) der: Zeroizing<Vec<u8>>,
    /// For [`Kind::EncryptedPem`], the cipher and IV from its header. For [`Kind::Other`], its PEM label.
    pub(super) note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Certificate,
    Request,
    Crl,
    Key,
    EncryptedPkcs8,
    EncryptedPem,
    PublicKey,
    SshKey,
    Pkcs7,
    Pkcs12,
    OcspResponse,
    Other,
}

impl Item {
    pub(super) fn new(kind: Kind, der: &[u8]) -> Self {
        Self { kind, der: Zeroizing::new(der.to_vec()), note: String::new() }
    }
}

impl Kind {
    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Certificate => "a certificate",
            Self::Request => "a certificate request (CSR), which is what a CA is sent",
            Self::Crl => "a CRL",
            Self::Key | Self::EncryptedPkcs8 | Self::EncryptedPem => "a private key",
            Self::PublicKey => "a public key",
            Self::SshKey => "a key in OpenSSH's format",
            Self::Pkcs7 => "a PKCS#7 bundle",
            Self::Pkcs12 => "a PKCS#12 bundle",
            Self::OcspResponse => "an OCSP response",
            Self::Other => "data of an unknown kind",
        }
    }

    pub(super) fn is_key(self) -> bool {
        matches!(self, Self::Key | Self::EncryptedPkcs8 | Self::EncryptedPem)
    }
}

/// Whether `bytes` start as DER does, rather than as text that starts with a zero digit.
pub(super) fn is_der(bytes: &[u8]) -> bool {
    match bytes {
        [SEQUENCE, INDEFINITE..=0x84, ..] | [SEQUENCE, _, INTEGER | ENUMERATED, 1, ..] => true,
        [SEQUENCE, length, rest @ ..] => usize::from(*length) == rest.len(),
        _ => false,
    }
}

/// The items that `bytes` hold end to end, or `None` if the last is incomplete.
pub(super) fn split(mut bytes: &[u8]) -> Option<Vec<Item>> {
    let mut items = Vec::new();
    loop {
        match bytes {
            [] => return Some(items),
            [0 | b'\n' | b'\r' | b' ', rest @ ..] => bytes = rest,
            [SEQUENCE, INDEFINITE, first, ..] => {
                let rest = after_indefinite(bytes)?;
                let kind = if *first == OID { Kind::Pkcs7 } else { Kind::Pkcs12 };
                items.push(Item::new(kind, &bytes[..bytes.len() - rest.len()]));
                bytes = rest;
            }
            _ => {
                let (tag, content, rest) = element(bytes)?;
                let kind = if tag == SEQUENCE { classify(content) } else { Kind::Other };
                let rest = match element(rest) {
                    Some((SEQUENCE, uses, after)) if kind == Kind::Certificate && is_trust(uses) => after,
                    _ => rest,
                };
                items.push(Item::new(kind, &bytes[..bytes.len() - rest.len()]));
                bytes = rest;
            }
        }
    }
}

/// What follows an element that has no length, but two zeros at its end.
fn after_indefinite(mut bytes: &[u8]) -> Option<&[u8]> {
    let mut depth = 0_usize;
    loop {
        (bytes, depth) = match bytes {
            [0, 0, rest @ ..] => (rest, depth.checked_sub(1)?),
            [_, INDEFINITE, rest @ ..] => (rest, depth + 1),
            _ => (element(bytes)?.2, depth),
        };
        if depth == 0 {
            return Some(bytes);
        }
    }
}

fn classify(content: &[u8]) -> Kind {
    match tags(content)[..] {
        [SEQUENCE, SEQUENCE, BITS] => match tags(element(content).map_or(&[], |(_, signed, _)| signed))[..] {
            [INTEGER, SEQUENCE, SEQUENCE] | [INTEGER, SEQUENCE, SEQUENCE, TAGGED_0] => Kind::Request,
            [INTEGER, SEQUENCE, SEQUENCE, UTC_TIME | GENERALIZED_TIME, ..] | [SEQUENCE, ..] => Kind::Crl,
            _ => Kind::Certificate,
        },
        // PKCS#8, SEC1 and PKCS#1.
        [INTEGER, SEQUENCE, OCTETS, ..]
        | [INTEGER, OCTETS, ..]
        | [INTEGER, INTEGER, INTEGER, INTEGER, ..] => Kind::Key,
        [SEQUENCE, OCTETS] => Kind::EncryptedPkcs8,
        [SEQUENCE, BITS] => Kind::PublicKey,
        [INTEGER, SEQUENCE] | [INTEGER, SEQUENCE, SEQUENCE] => Kind::Pkcs12,
        [OID, TAGGED_0] => Kind::Pkcs7,
        [ENUMERATED, ..] => Kind::OcspResponse,
        _ => Kind::Other,
    }
}

/// Whether this is what a TRUSTED CERTIFICATE has after the certificate: the uses to trust it for, or not to.
fn is_trust(content: &[u8]) -> bool {
    let has_uses = element(content).is_none_or(|(tag, uses, _)| {
        // With an alias or a key identifier first, it lists none.
        matches!(tag, UTF8 | OCTETS)
            || matches!(tag, SEQUENCE | TAGGED_0) && tags(uses).iter().all(|tag| *tag == OID)
    });
    has_uses && !tags(content).contains(&BITS)
}

/// The sequence that `der` is, less its elements that have `tag`. It may hold a secret.
pub(crate) fn without_element(der: &[u8], tag: u8) -> Option<Zeroizing<Vec<u8>>> {
    let (SEQUENCE, mut content, []) = element(der)? else { return None };
    let mut kept = Zeroizing::new(Vec::with_capacity(content.len() + 4));
    kept.extend([SEQUENCE, INDEFINITE + 2, 0, 0]);
    while !content.is_empty() {
        let (found, _, rest) = element(content)?;
        kept.extend(if found == tag { &[] } else { &content[..content.len() - rest.len()] });
        content = rest;
    }
    let length = u16::try_from(kept.len() - 4).ok()?;
    kept[2..4].copy_from_slice(&length.to_be_bytes());
    Some(kept)
}

/// The tag and content of each element in the sequence that `der` is.
pub(super) fn children(der: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let (SEQUENCE, content, []) = element(der)? else { return None };
    elements(content)
}

/// The tag and content of each element that `bytes` hold end to end.
pub(super) fn elements(mut bytes: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let mut elements = Vec::new();
    while !bytes.is_empty() {
        let (tag, content, rest) = element(bytes)?;
        elements.push((tag, content));
        bytes = rest;
    }
    Some(elements)
}

/// The tags of the first few elements: enough to tell the kinds apart.
fn tags(mut content: &[u8]) -> Vec<u8> {
    let next = || {
        let (tag, _, rest) = element(content)?;
        content = rest;
        Some(tag)
    };
    std::iter::from_fn(next).take(5).collect()
}

/// The first element's tag and content, and what follows it.
fn element(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&[tag, first], rest) = bytes.split_first_chunk()?;
    let (length, rest) = match first {
        0..=0x7f => (usize::from(first), rest),
        0x81..=0x84 => {
            let (digits, rest) = rest.split_at_checked(usize::from(first - INDEFINITE))?;
            (digits.iter().fold(0, |length, digit| length << 8 | usize::from(*digit)), rest)
        }
        _ => return None,
    };
    let (content, rest) = rest.split_at_checked(length)?;
    Some((tag, content, rest))
}
