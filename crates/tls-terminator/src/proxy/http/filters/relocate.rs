//! Rewrites the upstream's own names in its redirects and cookies.

use http::header::{LOCATION, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use crate::proxy::http::context::Context;
use crate::route::{Relocation, Setting};

pub(super) fn apply(rule: &Relocation, cx: &Context<'_>, fields: &mut HeaderMap) {
    if let Some((from, to)) = &rule.location
        && let Some(location) = fields.get_mut(LOCATION)
        && let Some(rest) = location.as_bytes().strip_prefix(from.as_bytes())
        && let Ok(moved) = HeaderValue::from_bytes(&[&cx.fill(to, Setting::Url), rest].concat())
    {
        *location = moved;
    }
    if let http::header::Entry::Occupied(mut cookies) = fields.entry(SET_COOKIE) {
        for cookie in cookies.iter_mut() {
            let parts = cookie.as_bytes().split(|byte| *byte == b';').enumerate();
            // The first part is the cookie itself, whatever its name.
            let moved =
                |(index, part)| attribute(rule, cx, part).filter(|_| index > 0).unwrap_or(part.into());
            if let Ok(moved) = HeaderValue::from_bytes(&parts.map(moved).collect::<Vec<_>>().join(&b';')) {
                *cookie = moved;
            }
        }
    }
}

/// `None` if it stays.
fn attribute(rule: &Relocation, cx: &Context<'_>, part: &[u8]) -> Option<Vec<u8>> {
    let (name, value) = str::from_utf8(part).ok()?.split_once('=')?;
    let (to, rest) = match (&*name.trim().to_ascii_lowercase(), &rule.cookie_domain, &rule.cookie_path) {
        ("domain", Some((from, to)), _) => value
            .trim_start_matches('.')
            .eq_ignore_ascii_case(from.trim_start_matches('.'))
            .then_some((to, ""))?,
        ("path", _, Some((from, to))) => (to, value.strip_prefix(from)?),
        _ => return None,
    };
    Some([name.as_bytes(), b"=", &cx.fill(to, Setting::Cookie), rest.as_bytes()].concat())
}
