//! Answers that send the client elsewhere.

use http::header::LOCATION;
use http::{StatusCode, Uri};

use super::response::{Response, Stop};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::Failure;
use crate::route::Variable;

/// A plain listener does this before anything else, and also for a request that has no route.
pub(crate) fn to_https(host: &str, port: u16, target: &Uri, status: StatusCode) -> Stop {
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let target = if target.path() == "*" { &Uri::default() } else { target };
    let Ok(location) = format!("https://{host}{port}{target}").try_into() else {
        return Failure::BadPath.into();
    };
    let mut response = Response::page(status);
    response.head.headers.insert(LOCATION, location);
    Stop::Respond(response.into())
}

/// The same as a filter.
pub(super) fn if_plain(port: u16, status: StatusCode, cx: &Context<'_>) -> Result<(), Stop> {
    if cx.origin.is_https || cx.session.client.tls.is_some() {
        return Ok(());
    }
    Err(to_https(&String::from_utf8_lossy(&cx.value(&Variable::Host)), port, cx.target_as_sent(), status))
}
