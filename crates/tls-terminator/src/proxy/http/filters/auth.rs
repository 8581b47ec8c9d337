//! Lets in those who pass a route's password file and its auth service, or if that is enough, one of them.

use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::access::is_in;
use super::headers::is_among;
use super::response::Stop;
use super::{basic_auth, external_auth};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::headers;
use crate::route::{Auth, Filter};

pub(super) async fn check(rule: &Auth, cx: &mut Context<'_>) -> Result<(), Stop> {
    let verdict = judge(rule, cx).await;
    // However it went, so that neither the upstream nor a variable takes the client's word.
    if let Some(external) = &rule.external {
        headers::strip(&mut cx.head.headers, |name| is_among(&external.copied, name));
    }
    let vouched = verdict?;
    if rule.basic.is_some() && (cx.notes.user.is_some() || !rule.is_any_enough) {
        cx.head.headers.remove(AUTHORIZATION);
    }
    cx.head.headers.extend(vouched);
    Ok(())
}

/// The headers that the auth service has set.
async fn judge(rule: &Auth, cx: &mut Context<'_>) -> Result<HeaderMap, Stop> {
    let lists = || {
        let filters = cx.route.route.filters.iter();
        filters.filter_map(
            |filter| if let Filter::Access(access) = filter { access.allow.as_deref() } else { None },
        )
    };
    if rule.is_any_enough && lists().next().is_some() && lists().all(|allowed| is_in(allowed, cx.origin)) {
        return Ok(HeaderMap::new());
    }
    let mut refusal = None;
    if let Some(basic) = &rule.basic {
        match (basic_auth::check(basic, cx).await, rule.is_any_enough) {
            (Ok(()), true) => return Ok(HeaderMap::new()),
            (Ok(()), false) => {}
            (Err(stop), true) => refusal = Some(stop),
            (Err(stop), false) => return Err(stop),
        }
    }
    match &rule.external {
        // Without a page to sign in at, the client is asked for its password.
        Some(external) => external_auth::check(external, cx)
            .await
            .map_err(|stop| refusal.filter(|_| external.signin.is_none()).unwrap_or(stop)),
        None => refusal.map_or(Ok(HeaderMap::new()), Err),
    }
}
