//! Another path for the upstream.

use crate::proxy::http::context::Context;
use crate::proxy::http::message::Failure;
use crate::route::Rewrite;

pub(super) fn apply(rule: &Rewrite, cx: &mut Context<'_>) -> Result<(), Failure> {
    if !cx.route.backends().is_empty() {
        let target = &mut cx.head.uri;
        *target = rule.apply(target.path(), target.query()).map_err(|_| Failure::BadPath)?.into();
    }
    Ok(())
}
