//! Sends like requests to one address: by a cookie that names it, or by a hash.

use http::HeaderMap;
use http::header::SET_COOKIE;

use crate::proxy::http::context::Context;
use crate::route::{Affinity, Backend, cookies};
use crate::upstream::{Endpoint, Wish, stable_hash};

/// The backend that has the address in the client's cookie, if one has and it is healthy.
pub(super) fn backend(cx: &Context<'_>) -> Option<usize> {
    cx.route.backends().iter().position(|backend| {
        matches!(backend.affinity.as_deref(), Some(Affinity::Cookie { .. }))
            && named(backend, wish(backend, cx)).is_some()
    })
}

pub(super) fn wish(backend: &Backend, cx: &Context<'_>) -> Wish {
    let wish = match backend.affinity.as_deref() {
        None => None,
        Some(Affinity::Hash(key)) => cx.key(key).map(|key| Wish::Hash(stable_hash(&key))),
        Some(Affinity::Cookie { name, .. }) => cookies(cx.headers_as_sent(), name)
            .find_map(|value| u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok())
            .map(Wish::Endpoint),
    };
    wish.unwrap_or(Wish::Any)
}

/// A client whose address was only busy keeps it.
pub(super) fn remember(
    backend: &Backend,
    wish: Wish,
    used: &Endpoint,
    is_https: bool,
    response: &mut HeaderMap,
) {
    if let Some(Affinity::Cookie { name, attributes }) = backend.affinity.as_deref()
        && wish != Wish::Endpoint(used.mark)
        && named(backend, wish).is_none_or(|own| backend.upstream.has_room(own))
    {
        let secure = if is_https && !attributes.ends_with("; Secure") { "; Secure" } else { "" };
        if let Ok(cookie) = format!("{name}={:016x}{attributes}; HttpOnly{secure}", used.mark).try_into() {
            response.append(SET_COOKIE, cookie);
        }
    }
}

fn named(backend: &Backend, wish: Wish) -> Option<&Endpoint> {
    let mut endpoints = backend.upstream.endpoints.iter().map(|endpoint| &**endpoint);
    endpoints.find(|endpoint| wish == Wish::Endpoint(endpoint.mark) && endpoint.is_healthy())
}
