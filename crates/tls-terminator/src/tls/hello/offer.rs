//! What a ClientHello offers. libssl is the judge of these lists: here, one that is malformed is just cut short.

use std::iter;

use super::{extensions, split_body, vector};

const SUPPORTED_GROUPS: u16 = 10;
const SIGNATURE_ALGORITHMS: u16 = 13;
const ALPN: u16 = 16;
const SESSION_TICKET: u16 = 35;
const PRE_SHARED_KEY: u16 = 41;
const SUPPORTED_VERSIONS: u16 = 43;
const KEY_SHARE: u16 = 51;
const TLS_1_3: u16 = 0x0304;

#[derive(Default)]
pub(in crate::tls) struct Offer<'a> {
    pub(in crate::tls) suites: Codes<'a>,
    pub(in crate::tls) groups: Codes<'a>,
    pub(in crate::tls) signatures: Codes<'a>,
    /// In ALPN's wire format.
    pub(in crate::tls) protocols: Option<&'a [u8]>,
    pub(in crate::tls) has_tls13: bool,
    /// Whether it holds a TLS 1.3 ticket.
    pub(in crate::tls) has_psk: bool,
    /// Whether it holds a TLS 1.2 ticket. A session ID says nothing, since Go and others make one up.
    pub(in crate::tls) has_ticket: bool,
    shares: &'a [u8],
}

/// A list of 16-bit code points.
#[derive(Clone, Copy, Default)]
pub(in crate::tls) struct Codes<'a>(&'a [[u8; 2]]);

impl<'a> Offer<'a> {
    pub(super) fn of(body: &'a [u8]) -> Self {
        let Some((_session, suites, list)) = split_body(body) else { return Self::default() };
        let mut offer = Self { suites: Codes::of(suites), ..Self::default() };
        for (kind, data) in extensions(list).flatten() {
            let list = |width| vector(&mut { data }, width).unwrap_or_default();
            match kind {
                SUPPORTED_GROUPS => offer.groups = Codes::of(list(2)),
                SIGNATURE_ALGORITHMS => offer.signatures = Codes::of(list(2)),
                ALPN => offer.protocols = Some(list(2)),
                SESSION_TICKET => offer.has_ticket = !data.is_empty(),
                PRE_SHARED_KEY => offer.has_psk = true,
                SUPPORTED_VERSIONS => offer.has_tls13 = Codes::of(list(1)).contains(TLS_1_3),
                KEY_SHARE => offer.shares = list(2),
                _ => {}
            }
        }
        offer
    }

    /// Each key share, after its group. They are laid out as extensions are.
    pub(in crate::tls) fn shares(&self) -> impl Iterator<Item = (u16, &'a [u8])> + use<'a> {
        extensions(self.shares).flatten()
    }

    pub(in crate::tls) fn protocol_names(mut wire: &[u8]) -> impl Iterator<Item = &[u8]> {
        iter::from_fn(move || vector(&mut wire, 1))
    }
}

impl<'a> Codes<'a> {
    fn of(list: &'a [u8]) -> Self {
        Self(list.as_chunks().0)
    }

    pub(in crate::tls) fn contains(self, code: u16) -> bool {
        self.0.contains(&code.to_be_bytes())
    }

    pub(in crate::tls) fn first(self, count: usize) -> Self {
        Self(&self.0[..count.min(self.0.len())])
    }
}
