//! Answers that send the client elsewhere.

use http::header::LOCATION;
use http::{StatusCode, Uri};

use super::response::{Response, Stop};
use crate::proxy::http::message::Failure;

/// A plain listener does this before anything else, and also for a request that has no route.
pub(crate) fn to_https(host: &str, port: u16, target: &Uri) -> Stop {
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let target = if target.path() == "*" { &Uri::default() } else { target };
    let Ok(location) = format!("https://{host}{port}{target}").try_into() else {
        return Failure::BadPath.into();
    };
    let mut response = Response::page(StatusCode::PERMANENT_REDIRECT);
    response.head.headers.insert(LOCATION, location);
    Stop::Respond(response.into())
}
