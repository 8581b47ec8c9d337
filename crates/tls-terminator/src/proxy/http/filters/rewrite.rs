//! Gives a request another path.

use http::uri::PathAndQuery;

use crate::proxy::http::context::Context;
use crate::proxy::http::message::Failure;
use crate::route::{Action, BadPath};

/// `rewrite` is given the path and the query.
pub(super) fn apply(
    cx: &mut Context<'_>,
    rewrite: impl Fn(&str, Option<&str>) -> Result<PathAndQuery, BadPath>,
) -> Result<(), Failure> {
    if matches!(cx.route.route.action, Action::Respond(_)) {
        return Ok(());
    }
    let target = rewrite(cx.head.uri.path(), cx.head.uri.query()).map_err(|_| Failure::BadPath)?;
    let as_sent = std::mem::replace(&mut cx.head.uri, target.into());
    cx.notes.unrewritten.get_or_insert_with(|| as_sent.into());
    Ok(())
}
