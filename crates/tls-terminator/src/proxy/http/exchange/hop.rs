//! What a request's hop-by-hop headers said, which are dropped before it is routed.

use http::header::{TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderValue, Version, request};

use crate::proxy::http::context::EARLY_DATA;
use crate::proxy::http::message::{Failure, headers};
use crate::route::Protocol;

#[derive(Default)]
pub(super) struct Hop {
    upgrade: Option<HeaderValue>,
    accepts_trailers: bool,
    /// RFC 8470 forbids dropping this mark, whoever set it: it can only make the upstream more careful.
    was_early: bool,
}

impl Hop {
    /// Passing over the names once is cheaper than looking up four that are seldom there.
    pub(super) fn of(head: &request::Parts, has_body: bool) -> Result<Self, Failure> {
        let (headers, mut hop) = (&head.headers, Self::default());
        for name in headers.keys() {
            match *name {
                TRANSFER_ENCODING if headers::has_unknown_coding(headers) => {
                    return Err(Failure::UnknownCoding);
                }
                UPGRADE if head.version == Version::HTTP_11 && !has_body => {
                    hop.upgrade = headers::upgrade_offer(headers)
                }
                TE => hop.accepts_trailers = headers::lists(headers, &TE, "trailers"),
                _ => hop.was_early |= name == EARLY_DATA,
            }
        }
        Ok(hop)
    }

    /// Says again what holds for the next hop too. True if that is an offer to upgrade.
    pub(super) fn pass_on(self, headers: &mut HeaderMap, protocol: Protocol) -> bool {
        if self.was_early {
            headers.insert(&EARLY_DATA, HeaderValue::from_static("1"));
        }
        if protocol == Protocol::Http1 {
            return self.upgrade.map(|protocols| headers::set_upgrade(headers, protocols)).is_some();
        }
        if self.accepts_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        false
    }
}
