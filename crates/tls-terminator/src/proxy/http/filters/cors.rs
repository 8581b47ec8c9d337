//! Tells browsers which other sites may use a route.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::response::{Response, Stop};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::headers::lists;
use crate::route::{Cors, CorsDialect};

/// Answers a preflight from an origin that is allowed. Any other request goes on.
pub(super) fn preflight(rule: &Cors, cx: &Context<'_>) -> Result<(), Stop> {
    if is_preflight(rule, cx) && (rule.dialect == CorsDialect::Gateway || allowed_origin(rule, cx).is_some())
    {
        return Err(Stop::Respond(Response::page(StatusCode::NO_CONTENT).into()));
    }
    Ok(())
}

/// In place of whatever the upstream allowed.
pub(super) fn apply(rule: &Cors, cx: &Context<'_>, response: &mut HeaderMap) {
    let theirs: Vec<_> =
        response.keys().filter(|name| name.as_str().starts_with("access-control-")).cloned().collect();
    theirs.iter().for_each(|name| drop(response.remove(name)));
    if !allows_all(rule) && !lists(response, &VARY, "origin") {
        response.append(VARY, HeaderValue::from_static("Origin"));
    }
    let Some(origin) = allowed_origin(rule, cx) else { return };
    let own = |list: &Option<String>| list.as_deref().and_then(|list| HeaderValue::from_str(list).ok());
    let asked = |name| cx.headers_as_sent().get(name).cloned();
    let mut fields = vec![
        (ACCESS_CONTROL_ALLOW_ORIGIN, Some(origin)),
        (ACCESS_CONTROL_ALLOW_CREDENTIALS, rule.credentials.then(|| HeaderValue::from_static("true"))),
        (ACCESS_CONTROL_EXPOSE_HEADERS, own(&rule.exposed)),
    ];
    if rule.dialect == CorsDialect::IngressNginx || is_preflight(rule, cx) {
        fields.extend([
            (
                ACCESS_CONTROL_ALLOW_METHODS,
                own(&rule.methods).or_else(|| asked(ACCESS_CONTROL_REQUEST_METHOD)),
            ),
            (
                ACCESS_CONTROL_ALLOW_HEADERS,
                own(&rule.headers).or_else(|| asked(ACCESS_CONTROL_REQUEST_HEADERS)),
            ),
            (ACCESS_CONTROL_MAX_AGE, Some(rule.max_age.as_secs().into())),
        ]);
    }
    response.extend(fields.into_iter().filter_map(|(name, value)| Some((name, value?))));
}

fn is_preflight(rule: &Cors, cx: &Context<'_>) -> bool {
    let asks =
        || [ORIGIN, ACCESS_CONTROL_REQUEST_METHOD].iter().all(|name| cx.headers_as_sent().contains_key(name));
    cx.head.method == Method::OPTIONS && (rule.dialect == CorsDialect::IngressNginx || asks())
}

fn allows_all(rule: &Cors) -> bool {
    // Browsers take no `*` for a request with credentials.
    let must_echo = rule.dialect == CorsDialect::Gateway && rule.credentials;
    !must_echo && rule.origins.iter().any(|origin| origin == "*")
}

fn allowed_origin(rule: &Cors, cx: &Context<'_>) -> Option<HeaderValue> {
    if allows_all(rule) {
        return Some(HeaderValue::from_static("*"));
    }
    let origin = cx.headers_as_sent().get(ORIGIN)?;
    let text = origin.to_str().ok()?.to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let covers = |allowed: &String| match allowed.split_once('*') {
        Some(("", "")) => true,
        Some((scheme, parent)) if rule.dialect == CorsDialect::Gateway => {
            let labels = text.strip_prefix(scheme).and_then(|rest| rest.strip_suffix(parent));
            labels.is_some_and(|labels| labels.split('.').all(is_label))
        }
        Some((scheme, parent)) => {
            text.strip_prefix(scheme).and_then(|rest| rest.strip_suffix(parent)).is_some_and(is_label)
        }
        None => *allowed == text,
    };
    rule.origins.iter().any(covers).then(|| origin.clone())
}
