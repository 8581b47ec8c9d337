//! Asks a service whether a request may pass, as ingress-nginx does.

use http::header::{CONTENT_LENGTH, LOCATION, SET_COOKIE, TRAILER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::auth_cache::Question;
use super::headers::replace;
use super::remote;
use super::response::{Response, Stop};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::Failure;
use crate::route::{Auth, ExternalAuth, Setting, Template, Variable, parameters, percent_encode};

/// The headers to copy to the request. Only a 2xx lets it pass.
pub(super) async fn check(rule: &ExternalAuth, cx: &mut Context<'_>) -> Result<HeaderMap, Stop> {
    let (status, answer) = ask(rule, cx).await?;
    cx.notes.auth_cookies.extend(answer.get_all(SET_COOKIE).iter().cloned());
    let mut response = match (status, &rule.signin) {
        (status, _) if status.is_success() => {
            let copied = answer.iter().filter(|(name, _)| rule.copied.contains(name));
            return Ok(copied.map(|(name, value)| (name.clone(), value.clone())).collect());
        }
        (StatusCode::UNAUTHORIZED, Some(signin)) => to_signin(signin, &rule.signin_parameter, cx),
        (StatusCode::UNAUTHORIZED, None) => Stop::from(Failure::NeedsLogin).into(),
        (StatusCode::FORBIDDEN, _) => return Err(Failure::AuthRefused.into()),
        _ => return Err(Failure::AuthFailed.into()),
    };
    for challenge in answer.get_all(WWW_AUTHENTICATE) {
        response.head.headers.append(WWW_AUTHENTICATE, challenge.clone());
    }
    Err(Stop::Respond(response.into()))
}

async fn ask(rule: &ExternalAuth, cx: &Context<'_>) -> Result<(StatusCode, HeaderMap), Failure> {
    let mut head = remote::head(&rule.remote, rule.method.clone(), describe(cx), cx)?;
    let question = rule.cache.as_ref().and_then(|cache| Question::new(cache, cx));
    if let Some(known) = question.as_ref().and_then(|question| question.recall(&head.headers)) {
        return Ok(known);
    }
    // The call uses the headers up.
    let question = question.map(|question| (question, head.headers.clone()));
    let asked = remote::ask(&rule.remote, cx.session, cx.origin, &mut head, None, rule.timeout);
    let answer = tokio::time::timeout(rule.timeout, asked).await;
    let (answer, body) = answer.ok().and_then(Result::ok).ok_or(Failure::AuthFailed)?;
    remote::discard_later(body);
    if let Some((question, sent)) = question {
        question.remember(&sent, &answer, &rule.copied);
    }
    Ok((answer.status, answer.headers))
}

/// The service may have renewed a session. A page of errors could be cached, and gets none unless asked.
pub(super) fn add_cookies(rule: &Auth, cx: &mut Context<'_>, response: &mut Response) {
    let is_wanted = response.head.status.as_u16() < 400
        || rule.external.as_ref().is_some_and(|external| external.always_sets_cookie);
    for cookie in cx.notes.auth_cookies.drain(..).filter(|_| is_wanted) {
        response.head.headers.append(SET_COOKIE, cookie);
    }
}

/// The client's headers, and what it asked for under each name that auth services read.
fn describe(cx: &Context<'_>) -> HeaderMap {
    let mut fields = cx.head.headers.clone();
    fields.remove(CONTENT_LENGTH);
    fields.remove(TRAILER);
    let (target, method) = (cx.value(&Variable::RequestUri), cx.value(&Variable::Method));
    for (name, value) in [
        ("x-original-url", &cx.url()[..]),
        ("x-original-uri", &target),
        ("x-forwarded-uri", &target),
        ("x-auth-request-redirect", &target),
        ("x-original-method", &method),
        ("x-forwarded-method", &method),
        ("x-request-id", cx.request_id().as_bytes()),
        ("x-sent-from", b"tls-terminator"),
    ] {
        replace(&mut fields, &http::HeaderName::from_static(name), HeaderValue::from_bytes(value).ok());
    }
    fields
}

fn to_signin(signin: &Template, parameter: &str, cx: &Context<'_>) -> Response {
    let mut url = cx.fill(signin, Setting::Url);
    let text = String::from_utf8_lossy(&url).into_owned();
    let query = text.split_once('?').map(|(_, query)| query);
    if !parameters(query).any(|(name, _)| name == parameter) {
        url.extend(format!("{}{parameter}=", if query.is_some() { '&' } else { '?' }).bytes());
        percent_encode(&mut url, &cx.url(), b"");
    }
    let mut response = Response::refusal(Failure::NeedsLogin, StatusCode::FOUND);
    response.head.headers.extend(url.try_into().ok().map(|url| (LOCATION, url)));
    response
}
