//! One ID for a request: in the access log, at the upstream and in the response.

use super::headers::replace;
use crate::proxy::http::context::Context;
use crate::route::{Filter, RequestId, Stage};

/// Room for a UUID, a trace context or a cloud balancer's ID.
const MAX_LENGTH: usize = 128;

/// Settles the ID before anything can answer. One that the request brings is kept only if it is a single plain word.
pub(crate) fn identify(cx: &Context<'_>) {
    let Some(Filter::RequestId(rule)) = cx.route.route.filters.get(Stage::RequestId) else { return };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=+/".contains(byte);
    let mut brought = cx.head.headers.get_all(&rule.header).into_iter();
    if let (true, Some(id), None) = (rule.keeps, brought.next(), brought.next())
        && (1..=MAX_LENGTH).contains(&id.len())
        && id.as_bytes().iter().all(is_plain)
    {
        cx.notes.request_id.get_or_init(|| id.clone());
    }
    cx.request_id();
}

pub(super) fn pass_on(rule: &RequestId, cx: &mut Context<'_>) {
    let id = cx.request_id().clone();
    replace(&mut cx.head.headers, &rule.header, Some(id));
}
