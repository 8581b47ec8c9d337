//! Lists of the client addresses that a route lets in and keeps out.

use ipnet::IpNet;

use crate::proxy::http::context::{Context, Origin};
use crate::proxy::http::message::Failure;
use crate::route::Access;

/// A client whose address is unknown passes no list.
pub(super) fn check(Access { allow, deny }: &Access, cx: &Context<'_>) -> Result<(), Failure> {
    let may_log_in = || cx.route.route.filters.auth().is_some_and(|auth| auth.is_any_enough);
    let is_allowed = allow.as_ref().is_none_or(|allow| is_in(allow, cx.origin) || may_log_in());
    let is_denied = !deny.is_empty() && (cx.origin.address.is_none() || is_in(deny, cx.origin));
    if is_allowed && !is_denied { Ok(()) } else { Err(Failure::Forbidden) }
}

pub(super) fn is_in(networks: &[IpNet], origin: Origin) -> bool {
    origin.address.is_some_and(|address| networks.iter().any(|network| network.contains(&address)))
}
