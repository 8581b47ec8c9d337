//! A route's edits to headers, and keeping a client from writing those that the route sets.

use http::header::STRICT_TRANSPORT_SECURITY;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::proxy::http::context::{Context, Origin};
use crate::proxy::http::message::headers;
use crate::route::{Filter, HeaderEdits, Route, Value};

pub(super) fn edit_request(edits: &HeaderEdits, cx: &mut Context<'_>) {
    if cx.route.has_variables && cx.notes.unedited.is_none() {
        cx.notes.unedited = Some(cx.head.headers.clone().into());
    }
    let mut fields = std::mem::take(&mut cx.head.headers);
    headers::strip(&mut fields, |name| is_misspelt(edits, name));
    apply(edits, cx, &mut fields);
    cx.head.headers = fields;
}

pub(super) fn apply(edits: &HeaderEdits, cx: &Context<'_>, fields: &mut HeaderMap) {
    let fill = |name, value: &Value| match value {
        Value::Fixed(value) => Some(value.clone()),
        Value::Filled(template) => cx.fill_header(name, template),
    };
    for name in &edits.remove {
        fields.remove(name);
    }
    for (name, value) in &edits.set {
        match fill(name, value) {
            Some(value) => fields.insert(name, value),
            None => fields.remove(name),
        };
    }
    for (name, value) in &edits.add {
        if let Some(value) = fill(name, value) {
            fields.append(name, value);
        }
    }
}

/// Whether an upstream could take `name` for an edited header that it is not. A route may edit `X_A` and leave `X-A`.
fn is_misspelt(edits: &HeaderEdits, name: &str) -> bool {
    let is_other = |ours: &HeaderName| ours != name && is_spelling(ours, name);
    let is_usual = || name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    edits.filled().any(is_other) || edits.names().any(is_other) && !is_usual()
}

/// But for the forwarding headers that we have written ourselves.
pub(super) fn withhold(names: &[HeaderName], fields: &mut HeaderMap) {
    const OURS: [&str; 5] =
        ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-client-cert", "x-real-ip"];
    headers::strip(fields, |name| is_among(names, name) && !OURS.contains(&name));
}

/// In place of what the client sent under any spelling of `name`.
pub(super) fn replace(fields: &mut HeaderMap, name: &HeaderName, value: Option<HeaderValue>) {
    headers::strip(fields, |other| is_spelling(name, other));
    if let Some(value) = value {
        fields.insert(name, value);
    }
}

pub(super) fn is_among(names: &[HeaderName], name: &str) -> bool {
    names.iter().any(|ours| is_spelling(ours, name))
}

/// CGI and its heirs read all punctuation alike.
pub(super) fn is_spelling(ours: &HeaderName, theirs: &str) -> bool {
    let letter = |byte: u8| byte.is_ascii_alphanumeric().then_some(byte);
    ours.as_str().len() == theirs.len() && ours.as_str().bytes().map(letter).eq(theirs.bytes().map(letter))
}

/// Whether the route decides this header of a request. Such are dropped from the trailers, since some servers merge
/// those into the headers.
pub(crate) fn is_decided_by(route: &Route, name: &str) -> bool {
    route.filters.iter().any(|filter| match filter {
        Filter::RequestHeaders(edits) | Filter::InputHeaders(edits) => {
            edits.touches(name) || is_misspelt(edits, name)
        }
        Filter::Withhold(names) => is_among(names, name),
        Filter::Auth(auth) => auth.external.as_ref().is_some_and(|external| is_among(&external.copied, name)),
        Filter::RequestId(rule) => is_spelling(&rule.header, name),
        _ => false,
    })
}

/// What a route hides or replaces in its responses must not show in a 103 before them.
pub(crate) fn on_interim(route: &Route, fields: &mut HeaderMap) {
    for filter in route.filters.iter() {
        if let Filter::ResponseHeaders(edits) = filter {
            headers::strip(fields, |name| edits.touches(name));
        }
    }
}

pub(super) fn add_hsts(value: &HeaderValue, origin: Origin, response: &mut HeaderMap) {
    if origin.is_https {
        response.insert(STRICT_TRANSPORT_SECURITY, value.clone());
    }
}
