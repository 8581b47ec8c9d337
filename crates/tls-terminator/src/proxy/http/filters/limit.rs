//! How often a client may ask, and how much at once.

use std::net::IpAddr;
use std::time::Duration;

use http::header::RETRY_AFTER;

use super::access::is_in;
use super::response::{Response, Stop};
use crate::proxy::http::context::{Context, Key};
use crate::proxy::http::message::Failure;
use crate::route::{Limit, Measure, Variable};

/// How long the request must first wait, if at all.
pub(super) fn count(rule: &Limit, cx: &mut Context<'_>) -> Result<Option<Duration>, Stop> {
    if is_in(&rule.exempt, cx.origin) {
        return Ok(None);
    }
    let client = cx.origin.address.map(subscriber);
    let value = |variable: &Variable| match (variable, client) {
        (Variable::RemoteAddr, Some(client)) => client.to_le_bytes().to_vec().into(),
        _ => cx.value(variable),
    };
    // To leave a key out must not be a way round the limit.
    let chosen = rule.key.as_ref().and_then(|key| key.key(value)).ok_or(client);
    let key = Key::of((&rule.zone, chosen));
    let (failure, wait) = match rule.measure {
        Measure::Rate { per_second, burst, delays } => match key.pour(per_second, burst) {
            Ok(wait) => {
                cx.notes.poured.push(key);
                return Ok(Some(wait).filter(|wait| delays && !wait.is_zero()));
            }
            Err(wait) => (Failure::RateLimited, wait),
        },
        Measure::AtOnce(most) => match key.enter(most) {
            Some(place) => {
                cx.notes.places.push(place);
                return Ok(None);
            }
            None => (Failure::TooManyAtOnce, Duration::ZERO),
        },
    };
    // A client that is over its own limit must not use up one that it shares.
    cx.notes.poured.drain(..).for_each(Key::refund);
    let mut response = Response::refusal(failure, rule.status);
    response.head.headers.insert(RETRY_AFTER, (wait.as_secs() + 1).into());
    Err(Stop::Respond(response.into()))
}

/// An IPv6 client has a whole /64 to choose from.
pub(super) fn subscriber(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits() >> 64 << 64,
    }
}
