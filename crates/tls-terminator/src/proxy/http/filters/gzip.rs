//! gzip for responses: which ones, and what their headers then say.

use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY,
};
use http::{HeaderMap, HeaderValue, StatusCode, Version, response};

use super::compressor::Compressor;
use super::response::{Payload, Response};
use crate::proxy::http::context::{Context, GzipWishes};
use crate::proxy::http::message::headers::{list, lists};
use crate::route::Gzip;

pub(super) fn note_wishes(cx: &mut Context<'_>) {
    let headers = &cx.head.headers;
    // HTTP/1.0 has no way to tell a whole body of unknown length from a cut one.
    let may_transform = cx.head.version > Version::HTTP_10 && !lists(headers, &CACHE_CONTROL, "no-transform");
    cx.notes.gzip = GzipWishes {
        accepts_gzip: may_transform && accepts_gzip(headers),
        holds_weak_etag: list(headers, &IF_NONE_MATCH).any(|tag| tag.starts_with(b"W/")),
    };
}

/// Our own pages are left alone.
pub(super) fn apply(rule: &Gzip, cx: &Context<'_>, response: &mut Response) {
    let is_passed_on = !matches!(response.body, Payload::Page(_)) && !response.head.status.is_informational();
    if is_passed_on && negotiate(rule, cx.notes.gzip, &mut response.head) {
        let source = std::mem::take(&mut response.body);
        response.body = Payload::Filtered(Compressor::new(source, cx.session.worker.dispatcher.clone()));
    }
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let weight = |wanted: &str| {
        list(headers, &ACCEPT_ENCODING).find_map(|element| {
            let mut parts = str::from_utf8(element).ok()?.split(';').map(str::trim);
            parts.next().filter(|coding| coding.eq_ignore_ascii_case(wanted))?;
            let weight = parts.find_map(|part| part.strip_prefix("q=").or(part.strip_prefix("Q=")));
            Some(weight.map_or(1.0, |weight| weight.parse().unwrap_or(0.0_f32)))
        })
    };
    let gzip = weight("gzip").or_else(|| weight("x-gzip")).or_else(|| weight("*")).unwrap_or(0.0);
    gzip > 0.0 && weight("identity").is_none_or(|identity| gzip >= identity)
}

/// Edits the headers, and says whether the body must be compressed to match.
fn negotiate(rule: &Gzip, wishes: GzipWishes, response: &mut response::Parts) -> bool {
    let headers = &mut response.headers;
    let is_unchanged = response.status == StatusCode::NOT_MODIFIED;
    if !is_unchanged && !is_compressible(rule, response.status, headers) {
        return false;
    }
    if !lists(headers, &VARY, "accept-encoding") && !lists(headers, &VARY, "*") {
        headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
    // A 304 must name the tag that the client has.
    if !wishes.accepts_gzip || is_unchanged && !wishes.holds_weak_etag {
        return false;
    }
    if let Some(tag) = headers.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
    if is_unchanged {
        return false;
    }
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    for name in [
        CONTENT_LENGTH.as_str(),
        ACCEPT_RANGES.as_str(),
        "content-md5",
        "content-digest",
        "repr-digest",
        "digest",
    ] {
        headers.remove(name);
    }
    true
}

fn is_compressible(rule: &Gzip, status: StatusCode, headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let media_type = text(CONTENT_TYPE).and_then(|text| text.split(';').next()).unwrap_or_default().trim();
    let is_listed = rule.content_types.iter().any(|listed| match listed.strip_suffix("/*") {
        Some(kind) => {
            media_type.split_once('/').is_some_and(|(ours, _)| kind == "*" || ours.eq_ignore_ascii_case(kind))
        }
        None => media_type.eq_ignore_ascii_case(listed),
    });
    is_listed
        && !matches!(status.as_u16(), 204..=206)
        && text(CONTENT_LENGTH)
            .and_then(|text| text.parse().ok())
            .is_none_or(|length: u64| length >= rule.min_bytes.max(1))
        && list(headers, &CONTENT_ENCODING).all(|coding| coding.eq_ignore_ascii_case(b"identity"))
        && !headers.contains_key(CONTENT_RANGE)
        && !lists(headers, &CACHE_CONTROL, "no-transform")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_decide_whether_gzip_is_wanted() {
        let accepts =
            |value| accepts_gzip(&HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(value))]));
        for value in ["gzip", "br, GZIP ; q=0.001", "*", "x-gzip", "identity;q=0.5, gzip", "*;q=0, gzip"] {
            assert!(accepts(value), "{value}");
        }
        for value in
            ["", "br", "gzip;q=0", "gzip;Q=0.000, *", "*;q=0", "gzip;q=0.5, identity", "gzip;q=x", "gzipped"]
        {
            assert!(!accepts(value), "{value}");
        }
    }
}
