//! A listener's lists of client addresses, and its limits for each address.

use super::section::Section;
use super::{Error, limits, values};
use crate::address::Address;
use crate::guard::{Guard, Pace};

const MAX_CONNECTIONS: u32 = 100_000_000;
/// With the slowest rate, a whole burst is still a time that the clock can hold.
const MAX_BURST: u32 = 1_000_000;
const PER_ADDRESS: [&str; 2] = ["max_connections_per_address", "handshake_rate_per_address"];

/// In HTTP mode the lists are left to the routes, which answer 403.
pub(super) fn read(section: &mut Section, address: &Address, takes_lists: bool) -> Result<Guard, Error> {
    let mut guard = Guard::default();
    if matches!(address, Address::Unix(_)) && !section.has("accept_proxy") {
        let why = "the clients of a Unix socket have no address";
        section.refuse(&PER_ADDRESS, why)?;
        section.refuse(if takes_lists { &["allow_from", "deny_from"] } else { &[] }, why)?;
    }
    if takes_lists {
        guard.allow = section.take("allow_from").map(|field| field.each(values::network)).transpose()?;
        guard.deny = section.list("deny_from", values::network)?;
    }
    if PER_ADDRESS.iter().any(|limit| section.has(limit)) {
        guard.exempt = section.list("per_address_exempt", values::network)?;
    }
    guard.connections = section.get("max_connections_per_address", values::number(1..=MAX_CONNECTIONS))?;
    match section.get("handshake_rate_per_address", limits::rate)? {
        Some(per_second) => {
            let burst = section.get("handshake_burst_per_address", values::number(1..=MAX_BURST))?;
            let burst = burst.unwrap_or((per_second.ceil() as u32).max(10));
            guard.handshakes = Some(Pace { per_second, burst });
        }
        None => section.refuse_without(&["handshake_burst_per_address"], "handshake_rate_per_address")?,
    }
    Ok(guard)
}

/// For a plain listener that leads to a TLS upstream, and has no list of who may use it.
pub(super) fn demand_loopback(section: &Section, address: &Address) -> Result<(), Error> {
    match address {
        Address::Unix(_) => Ok(()),
        Address::Ip(address) if address.ip().to_canonical().is_loopback() => Ok(()),
        Address::Host { name, .. } if name == "localhost" => Ok(()),
        _ => Err(section.error(format_args!(
            "whoever connects to {address} would reach the upstream as us; listen on 127.0.0.1, or give {}",
            section.spell("allow_from")
        ))),
    }
}
