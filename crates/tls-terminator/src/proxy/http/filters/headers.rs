//! A route's edits to headers.

use std::rc::Rc;

use http::header::STRICT_TRANSPORT_SECURITY;
use http::{HeaderMap, HeaderValue};

use crate::proxy::http::context::{Context, Origin};
use crate::proxy::http::message::{headers, inspect};
use crate::route::{Filter, HeaderEdits, Route};

/// What is edited is dropped from the trailers, since some servers merge those into the headers.
pub(super) fn edit_request(edits: &HeaderEdits, cx: &mut Context<'_>) {
    edits.apply(&mut cx.head.headers);
    let local = Rc::clone(cx.route);
    inspect(&mut cx.body, move |frame| {
        for filter in local.route.filters.iter() {
            if let (Filter::RequestHeaders(edits), Some(trailers)) = (filter, frame.trailers_mut()) {
                headers::strip(trailers, |name| edits.touches(name));
            }
        }
        Ok(())
    });
}

/// What a route hides or replaces in its responses must not show in a 103 before them.
pub(crate) fn on_interim(route: &Route, fields: &mut HeaderMap) {
    for filter in route.filters.iter() {
        if let Filter::ResponseHeaders(edits) = filter {
            headers::strip(fields, |name| edits.touches(name));
        }
    }
}

pub(super) fn add_hsts(value: &HeaderValue, origin: Origin, response: &mut HeaderMap) {
    if origin.is_https {
        response.insert(STRICT_TRANSPORT_SECURITY, value.clone());
    }
}
