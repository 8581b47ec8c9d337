//! The headers that belong to one connection, and those that frame a body.

use std::io;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, Entry, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::fields::malformed;

/// The elements of a comma-separated header, across all of its lines.
pub(crate) fn list<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    let elements = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    elements.filter(|element| !element.is_empty())
}

pub(crate) fn lists(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    list(headers, name).any(|element| element.eq_ignore_ascii_case(word.as_bytes()))
}

/// Removes the hop-by-hop headers, those that `Connection` names, and any that are `unwanted`.
pub(crate) fn strip(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let mut has_connection = false;
    let mut doomed = Vec::new();
    for (name, value) in headers.iter() {
        if name == CONNECTION {
            has_connection = true;
            if value != "keep-alive" {
                let named = value
                    .as_bytes()
                    .split(|byte| *byte == b',')
                    .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
                // We routed by the host, so the upstream must get it.
                doomed.extend(named.filter(|name| name != HOST));
            }
        } else if is_hop_by_hop(name.as_str()) || unwanted(name.as_str()) {
            doomed.push(name.clone());
        }
    }
    for name in doomed.into_iter().chain(has_connection.then_some(CONNECTION)) {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "http2-settings"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// We undo `chunked` only, and drop the header that would tell of any other coding.
pub(crate) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    let mut lines = headers.get_all(TRANSFER_ENCODING).into_iter();
    lines
        .next()
        .is_some_and(|first| !first.as_bytes().eq_ignore_ascii_case(b"chunked") || lines.next().is_some())
}

/// An error if its values are malformed, or differ.
pub(crate) fn stated_length(fields: &HeaderMap) -> io::Result<Option<u64>> {
    let lines = fields.get_all(CONTENT_LENGTH).into_iter();
    let mut lengths = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(|text| {
        let text = str::from_utf8(text.trim_ascii()).ok().filter(|text| !text.starts_with('+'))?;
        text.parse().ok().filter(|length| i64::try_from(*length).is_ok())
    });
    match lengths.next() {
        None => Ok(None),
        Some(first @ Some(_)) if lengths.all(|other| other == first) => Ok(first),
        Some(_) => Err(malformed("an invalid Content-Length")),
    }
}

/// Makes `Content-Length` say what we took the length to be, once and in plain digits.
pub(crate) fn restate_length(headers: &mut HeaderMap, length: Option<u64>) {
    let Entry::Occupied(mut entry) = headers.entry(CONTENT_LENGTH) else { return };
    let is_plain =
        matches!(entry.get().as_bytes(), [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit));
    match length {
        Some(1..) if is_plain && entry.iter().nth(1).is_none() => {}
        Some(length) => drop(entry.insert(length.into())),
        None => drop(entry.remove()),
    }
}

/// The protocols that an HTTP/1.1 request offers to switch to.
///
/// Never HTTP or TLS, which would carry further requests past our routes and header rules.
pub(crate) fn upgrade_offer(headers: &HeaderMap) -> Option<HeaderValue> {
    let offer = headers.get(UPGRADE)?;
    let carries_http = list(headers, &UPGRADE).any(|protocol| {
        let protocol = protocol.to_ascii_lowercase();
        [&b"h2"[..], b"http/", b"tls"].iter().any(|prefix| protocol.starts_with(prefix))
    });
    (lists(headers, &CONNECTION, "upgrade") && !carries_http).then(|| offer.clone())
}

pub(crate) fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// HTTP/2 clients send each cookie on its own, and servers may read only one line.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    let lines = headers.get_all(COOKIE);
    if lines.iter().nth(1).is_some() {
        let joined = lines.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
        if let Ok(joined) = HeaderValue::from_bytes(&joined) {
            headers.insert(COOKIE, joined);
        }
    }
}
