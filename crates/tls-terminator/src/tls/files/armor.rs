//! Takes the PEM or base64 off a file. OpenSSL's own reader passes over a block that it finds odd, and
//! would so take half a file for a whole one.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use zeroize::Zeroizing;

use super::der::{self, Item, Kind};
use super::text::plain_ascii;
use crate::tls::SetupError;

const BEGIN: &str = "BEGIN ";
const END: &str = "END ";
/// A block with one of these in its label must be readable. Any other is somebody else's.
const OUR_LABELS: &[&str] = &["CERTIFICATE", "PRIVATE KEY", "CRL", "PKCS", "OCSP"];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Everything in a file, in order.
pub(super) fn items(bytes: &[u8]) -> Result<Vec<Item>, SetupError> {
    if der::is_der(bytes) {
        return der::split(bytes).ok_or_else(|| truncated("its DER data stops early"));
    }
    let text = plain_ascii(bytes);
    if text.trim().is_empty() {
        return Err(SetupError("it is empty".into()));
    }
    if marker(&text, BEGIN).is_none()
        // Bare base64 of DER, or of PEM as in a Kubernetes manifest. It shrinks, so this ends.
        && let Some(inner) = decode_base64(&text).filter(|inner| !inner.trim_ascii().is_empty())
    {
        // Any word is base64 of something, which may look empty when the file is not.
        return if plain_ascii(&inner).trim().is_empty() { Ok(Vec::new()) } else { items(&inner) };
    }
    blocks(&text)
}

/// Skips the space, quotes and mail quoting that pasting adds.
pub(super) fn decode_base64(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    let mut digits = Zeroizing::new(Vec::with_capacity(text.len()));
    for piece in text.as_bytes().split(|byte| matches!(byte, 0..=b' ' | b'"' | b'\'' | b',' | b'>')) {
        digits.extend_from_slice(piece);
    }
    let mut bytes = Zeroizing::new(Vec::with_capacity(digits.len() + 3));
    BASE64.decode_vec(&*digits, &mut bytes).ok()?;
    Some(bytes)
}

fn blocks(mut text: &str) -> Result<Vec<Item>, SetupError> {
    let mut items = Vec::new();
    while let Some(begin) = marker(text, BEGIN) {
        items.extend(stray_data(begin.before)?);
        let label = begin.label;
        let end = marker(begin.after, END).filter(|end| marker(end.before, BEGIN).is_none());
        if begin.is_commented_out() {
            if label.contains("CRL") && end.as_ref().is_some_and(|end| !end.is_commented_out()) {
                return Err(SetupError(format!("the BEGIN line of a {label} block is inside a comment")));
            }
            // To the next marker only, in case this is a remark and no block.
            text = end.map_or(begin.after, |end| end.after);
            continue;
        }
        let end = end.ok_or_else(|| truncated(&format!("a {label} block has no END line")))?;
        match block(label, end.before) {
            Some(found) => items.extend(found),
            None if is_ours(label) => {
                return Err(SetupError(format!("a {label} block is damaged or truncated")));
            }
            None => items.push(Item { note: label.to_owned(), ..Item::new(Kind::Other, &[]) }),
        }
        text = end.after;
    }
    items.extend(stray_data(text)?);
    let last_line = text.rsplit(['\n', '\r']).next().unwrap_or_default().trim_start();
    if !last_line.is_empty() && ("-----BEGIN ".starts_with(last_line) || last_line.starts_with("-----BEGIN "))
    {
        return Err(truncated("it stops in a BEGIN line"));
    }
    Ok(items)
}

fn block(label: &str, body: &str) -> Option<Vec<Item>> {
    if label.starts_with("OPENSSH") {
        return Some(vec![Item::new(Kind::SshKey, &[])]);
    }
    if let Some((_, rest)) = body.split_once("DEK-Info:") {
        let (dek_info, body) = rest.trim_start().split_once(char::is_whitespace)?;
        let item = Item::new(Kind::EncryptedPem, &decode_base64(body)?);
        return Some(vec![Item { note: dek_info.to_owned(), ..item }]);
    }
    let items = der::split(&decode_base64(body)?)?;
    // To pass over a certificate that is garbled beyond recognition would shorten a chain.
    items.first().is_some_and(|first| first.kind != Kind::Other).then_some(items)
}

/// An item for DER or its bare base64 between blocks, as when files of two formats were joined.
fn stray_data(between: &str) -> Result<Option<Item>, SetupError> {
    const OBJECT_IDENTIFIER: char = '\x06';
    let is_base64 = |line: &str| line.starts_with("MI") && line.len() >= 60 && !line.contains(' ');
    match marker(between, END) {
        Some(end) if is_ours(end.label) && !end.is_commented_out() => {
            Err(truncated(&format!("a {} block has no BEGIN line", end.label)))
        }
        _ if between.contains(OBJECT_IDENTIFIER)
            || between.split(['\n', '\r']).map(str::trim).any(is_base64) =>
        {
            Ok(Some(Item::new(Kind::Other, &[])))
        }
        _ => Ok(None),
    }
}

fn is_ours(label: &str) -> bool {
    !label.starts_with("PGP") && OUR_LABELS.iter().any(|ours| label.contains(ours))
}

fn truncated(sign: &str) -> SetupError {
    SetupError(format!("it is truncated: {sign}"))
}

/// A BEGIN or END line, with however many dashes survived.
struct Marker<'a> {
    before: &'a str,
    label: &'a str,
    after: &'a str,
}

impl Marker<'_> {
    fn is_commented_out(&self) -> bool {
        self.before.rsplit(['\n', '\r']).next().is_some_and(|line| line.trim_start().starts_with('#'))
    }
}

fn marker<'a>(text: &'a str, word: &str) -> Option<Marker<'a>> {
    /// Longer than any label in use, and short enough to quote in an error.
    const MAX_LABEL: usize = 40;
    text.match_indices(word).find_map(|(at, _)| {
        let before = text[..at].trim_end_matches(' ').strip_suffix('-')?.trim_end_matches('-');
        let rest = &text[at + word.len()..];
        let in_label = |byte: &u8| byte.is_ascii_alphanumeric() || b" #.".contains(byte);
        let (label, rest) = rest.split_at(rest.bytes().take(MAX_LABEL).take_while(in_label).count());
        let mut dashes = rest.len() - rest.trim_start_matches('-').len();
        // Where files were joined without a line end, the next marker needs a dash too.
        dashes -= usize::from(dashes > 1 && rest[dashes..].starts_with(BEGIN));
        (dashes > 0).then(|| Marker { before, label: label.trim(), after: &rest[dashes..] })
    })
}
