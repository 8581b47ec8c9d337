//! A route's own answers: redirects and bodies, in the upstream's place, for errors and during maintenance.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_LANGUAGE, ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, RETRY_AFTER,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::access::is_in;
use super::remote;
use super::response::{Payload, Response, Stop};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::Failure;
use crate::route::{ErrorPage, Maintenance, Page, PageSource, PageStatus, Remote, Variable};

pub(crate) fn answer(status: StatusCode, page: &Page, cx: &Context<'_>) -> Response {
    let mut response = Response::page(status);
    let fields = &mut response.head.headers;
    let (media_type, body) = match page {
        Page::Redirect(url) => {
            fields.insert(LOCATION, cx.fill_header(&LOCATION, url).unwrap_or(HeaderValue::from_static("/")));
            return response;
        }
        Page::Text { media_type, text, setting } => {
            if text.as_text().is_none() {
                // Or a browser could take a client's text for HTML.
                fields.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            }
            (media_type, Bytes::from(cx.fill(text, *setting)))
        }
        Page::File { media_type, bytes } => (media_type, bytes.clone()),
    };
    if let Ok(media_type) = media_type.parse() {
        fields.insert(CONTENT_TYPE, media_type);
    }
    fields.insert(CONTENT_LENGTH, body.len().into());
    Response { body: Payload::Filtered(Box::new(body)), ..response }
}

pub(super) fn check_maintenance(rule: &Maintenance, cx: &Context<'_>) -> Result<(), Stop> {
    if is_in(&rule.exempt, cx.origin) {
        return Ok(());
    }
    let mut response = answer(Failure::Maintenance.status(), &rule.page, cx);
    response.head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Err(Stop::Respond(Response { failure: Some(Failure::Maintenance), ..response }.into()))
}

pub(super) fn error_page<'a>(pages: &'a [Arc<ErrorPage>], response: &Response) -> Option<&'a ErrorPage> {
    let fits = |page: &&ErrorPage| {
        let may_replace = match response.body {
            Payload::Page(_) => response.failure != Some(Failure::BadBody),
            Payload::Upstream(_) => page.intercepts,
            Payload::Filtered(_) => false,
        };
        may_replace && page.replaces.iter().any(|range| range.contains(&response.head.status.as_u16()))
    };
    pages.iter().map(Arc::as_ref).find(fits)
}

/// If the page cannot be had, the response stays as it is.
pub(super) async fn replace(rule: &ErrorPage, cx: &Context<'_>, response: &mut Response) {
    let old = &response.head;
    let status = if let PageStatus::Fixed(status) = rule.status { status } else { old.status };
    let mut page = match &rule.source {
        PageSource::Own(page) => answer(status, page, cx),
        PageSource::Remote(remote) => match fetch(remote, old.status, cx).await {
            Ok(page) if rule.status == PageStatus::Fetched => page,
            Ok(mut page) if page.head.status == StatusCode::OK || page.head.status == old.status => {
                // These describe the page, and would have a cache keep the error.
                for name in ["etag", "last-modified", "expires", "cache-control", "accept-ranges"] {
                    page.head.headers.remove(name);
                }
                page.head.status = status;
                page.head.extensions.clear();
                page
            }
            _ => return,
        },
    };
    for (name, value) in
        old.headers.iter().filter(|(name, _)| [WWW_AUTHENTICATE, RETRY_AFTER, ALLOW].contains(name))
    {
        page.head.headers.append(name, value.clone());
    }
    *response = Response { failure: response.failure, ..page };
}

/// With the headers that ingress-nginx gives its default backend, and none of the client's credentials.
async fn fetch(remote: &Remote, status: StatusCode, cx: &Context<'_>) -> Result<Response, Failure> {
    let sent = |name| cx.headers_as_sent().get(name).cloned();
    let fields = [
        ("x-code", Some(status.as_u16().into())),
        ("x-format", sent(ACCEPT)),
        ("accept", sent(ACCEPT)),
        ("accept-language", sent(ACCEPT_LANGUAGE)),
        ("x-original-uri", HeaderValue::from_bytes(&cx.value(&Variable::RequestUri)).ok()),
        ("x-request-id", Some(cx.request_id().clone())),
    ];
    let fields =
        fields.into_iter().filter_map(|(name, value)| Some((http::HeaderName::from_static(name), value?)));
    let mut head = remote::head(remote, Method::GET, HeaderMap::from_iter(fields), cx)?;
    let timeout = cx.route.route.read_timeout;
    let (head, body) = remote::ask(remote, cx.session, cx.origin, &mut head, None, timeout).await?;
    Ok(Response::new(head, Payload::Upstream(body)))
}
