//! A file for each filter, with a step for the request, for the response, or for both.
//!
//! A step that awaits more than a moment belongs in `Box::pin`, or its state is part of every request's.

mod access;
mod auth;
mod auth_cache;
mod basic_auth;
mod body_limit;
mod client_cert;
mod compressor;
mod cors;
mod external_auth;
mod gzip;
mod headers;
mod limit;
pub(crate) mod mirror;
mod pace;
mod pages;
pub(crate) mod redirect;
mod relocate;
mod remote;
mod request_id;
mod response;
mod rewrite;
mod script;

pub(crate) use self::headers::{is_decided_by, on_interim};
pub(crate) use self::pages::answer;
pub(crate) use self::request_id::identify;
pub(crate) use self::response::{Payload, Response, Stop};
use super::context::Context;
use crate::route::Filter;

/// In the route's order, until one answers.
pub(crate) async fn on_request(cx: &mut Context<'_>) -> Result<(), Stop> {
    for filter in cx.route.route.filters.iter() {
        match filter {
            Filter::Withhold(names) => headers::withhold(names, &mut cx.head.headers),
            Filter::RequestId(rule) => request_id::pass_on(rule, cx),
            Filter::Cors(rule) => cors::preflight(rule, cx)?,
            Filter::HostRules(rules) | Filter::Rules(rules) => script::follow(rules, cx)?,
            Filter::ToHttps { port, status } => redirect::if_plain(*port, *status, cx)?,
            Filter::Steer(rule) => script::steer(rule, cx),
            Filter::Relocate(_) | Filter::SuccessHeaders(_) | Filter::Pace(_) => {}
            Filter::Limit(rule) => {
                let Some(delay) = limit::count(rule, cx)? else { continue };
                Box::pin(tokio::time::sleep(delay)).await;
            }
            Filter::Access(rule) => access::check(rule, cx)?,
            Filter::Maintenance(rule) => pages::check_maintenance(rule, cx)?,
            Filter::BodyLimit(limit) => body_limit::apply(*limit, &mut cx.body)?,
            Filter::ClientCert(rule) => client_cert::apply(rule, &cx.session.client, &mut cx.head.headers)?,
            Filter::Auth(rule) => Box::pin(auth::check(rule, cx)).await?,
            Filter::Gzip(_) => gzip::note_wishes(cx),
            Filter::Rewrite(rule) => rewrite::apply(cx, |path, query| rule.apply(path, query))?,
            Filter::PrefixRewrite(rule) => rewrite::apply(cx, |path, query| rule.apply(path, query))?,
            Filter::RequestHeaders(edits) | Filter::InputHeaders(edits) => headers::edit_request(edits, cx),
            Filter::ErrorPages(_) | Filter::Mirror(_) | Filter::Hsts(_) | Filter::ResponseHeaders(_) => {}
        }
    }
    Ok(())
}

/// In the same order, for every response of the route: our own too, so a filter's request step may not have run.
pub(crate) async fn on_response(cx: &mut Context<'_>, response: &mut Response) {
    for filter in cx.route.route.filters.iter() {
        cx.notes.status = Some(response.head.status);
        match filter {
            Filter::ErrorPages(pages) => {
                if let Some(page) = pages::error_page(pages, response) {
                    Box::pin(pages::replace(page, cx, response)).await;
                }
            }
            Filter::RequestId(rule) if rule.echoes => {
                drop(response.head.headers.insert(&rule.header, cx.request_id().clone()))
            }
            Filter::Cors(rule) => cors::apply(rule, cx, &mut response.head.headers),
            Filter::Auth(rule) => external_auth::add_cookies(rule, cx, response),
            Filter::Relocate(rule) if matches!(response.body, Payload::Upstream(_)) => {
                relocate::apply(rule, cx, &mut response.head.headers)
            }
            Filter::SuccessHeaders(edits)
                if matches!(response.head.status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308) =>
            {
                headers::apply(edits, cx, &mut response.head.headers)
            }
            Filter::Gzip(rule) => gzip::apply(rule, cx, response),
            Filter::Hsts(value) => headers::add_hsts(value, cx.origin, &mut response.head.headers),
            Filter::ResponseHeaders(edits) => headers::apply(edits, cx, &mut response.head.headers),
            Filter::Pace(rule) => pace::apply(*rule, response),
            _ => {}
        }
    }
}
