//! A file for each filter, with a step for the request, for the response, or for both.
//!
//! A step that awaits more than a moment belongs in `Box::pin`, or its state is part of every request's.

mod access;
mod body_limit;
mod client_cert;
mod compressor;
mod gzip;
mod headers;
pub(crate) mod redirect;
mod response;
mod rewrite;

pub(crate) use self::headers::on_interim;
pub(crate) use self::response::{Payload, Response, Stop};
use super::context::Context;
use crate::route::Filter;

/// In the route's order, until one answers.
pub(crate) async fn on_request(cx: &mut Context<'_>) -> Result<(), Stop> {
    for filter in cx.route.route.filters.iter() {
        match filter {
            Filter::Access(rule) => access::check(rule, cx.origin)?,
            Filter::BodyLimit(limit) => body_limit::apply(*limit, &mut cx.body)?,
            Filter::ClientCert(rule) => client_cert::apply(rule, &cx.session.client, &mut cx.head.headers)?,
            Filter::Gzip(_) => gzip::note_wishes(cx),
            Filter::Rewrite(rule) => rewrite::apply(rule, cx)?,
            Filter::RequestHeaders(edits) => headers::edit_request(edits, cx),
            Filter::Hsts(_) | Filter::ResponseHeaders(_) => {}
        }
    }
    Ok(())
}

/// In the same order, for every response of the route: our own too, so a filter's request step may not have run.
pub(crate) async fn on_response(cx: &mut Context<'_>, response: &mut Response) {
    for filter in cx.route.route.filters.iter() {
        match filter {
            Filter::Gzip(rule) => gzip::apply(rule, cx, response),
            Filter::Hsts(value) => headers::add_hsts(value, cx.origin, &mut response.head.headers),
            Filter::ResponseHeaders(edits) => edits.apply(&mut response.head.headers),
            Filter::Access(_)
            | Filter::BodyLimit(_)
            | Filter::ClientCert(_)
            | Filter::Rewrite(_)
            | Filter::RequestHeaders(_) => {}
        }
    }
}
