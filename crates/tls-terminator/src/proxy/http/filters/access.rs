//! Lists of the client addresses that a route lets in and keeps out.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::proxy::http::context::Origin;
use crate::proxy::http::message::Failure;
use crate::route::Access;

/// A client whose address is unknown passes no list.
pub(super) fn check(Access { allow, deny }: &Access, origin: Origin) -> Result<(), Failure> {
    let is_in =
        |networks: &[IpNet], address: IpAddr| networks.iter().any(|network| network.contains(&address));
    let is_allowed = origin.address.is_some_and(|address| {
        allow.as_ref().is_none_or(|allow| is_in(allow, address)) && !is_in(deny, address)
    });
    if is_allowed { Ok(()) } else { Err(Failure::Forbidden) }
}
