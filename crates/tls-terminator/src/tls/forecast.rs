//! Foresees from a ClientHello what crypto libssl will ask for, by libssl's own rules.
//!
//! A wrong forecast costs time and nothing else: libssl still makes every choice.

use std::sync::Arc;

use qat_crypto::provider::{ExchangeAhead, Jobs};
use qat_crypto::{Dispatcher, Group, Operation};

use super::hello::Offer;
use super::{Identity, Policy, SetupError, providers};

/// libssl reads no more of a client's groups and key shares than these.
const MAX_GROUPS: usize = 128;
const MAX_SHARES: usize = 16;
/// Before it, libssl takes the client's first share that the server allows.
const FIRST_OPENSSL_WITH_TIERS: i64 = 0x3050_0000;

/// IANA's numbers for what a [`Policy`] may name.
const CODES: &[(&str, u16)] = &[
    ("TLS_AES_128_GCM_SHA256", 0x1301),
    ("TLS_AES_256_GCM_SHA384", 0x1302),
    ("TLS_CHACHA20_POLY1305_SHA256", 0x1303),
    ("P-256", P256),
    ("P-384", P384),
    ("P-521", 0x0019),
    ("X25519", X25519),
    ("X448", 0x001e),
    ("SecP256r1MLKEM768", 0x11eb),
    ("X25519MLKEM768", X25519_ML_KEM),
    ("SecP384r1MLKEM1024", 0x11ed),
];
const P256: u16 = 0x0017;
const P384: u16 = 0x0018;
const X25519: u16 = 0x001d;
const X25519_ML_KEM: u16 = 0x11ec;
/// Hybrid groups, which only TLS 1.3 has, are numbered from here.
const FIRST_HYBRID: u16 = 0x1100;

/// A listener's side of the negotiation.
pub(super) struct Preferences {
    /// Best first. A group of one tier is worth a HelloRetryRequest, rather than a share of a later tier.
    tiers: Vec<Vec<u16>>,
    /// Empty without TLS 1.3.
    tls13_suites: Vec<u16>,
}

/// The key exchange that a handshake will have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exchange<'a> {
    /// With this share of the hello's, in this group.
    Now(u16, &'a [u8]),
    /// In this group, once the client has answered: in TLS 1.2, or after a HelloRetryRequest.
    Later(u16),
    /// The handshake fails, or has no use for a group.
    Never,
}

pub(super) struct Forecast<'a> {
    pub(super) exchange: Exchange<'a>,
    is_tls13: bool,
    /// Nearly every session that is offered is taken.
    resumes: bool,
}

impl Preferences {
    pub(super) fn of(policy: &Policy) -> Result<Self, SetupError> {
        let (groups, tls13_suites) = policy.tls13_lists()?;
        let code = |name| CODES.iter().find(|(known, _)| *known == name).map(|(_, code)| *code);
        let codes = |list| str::split(list, ':').filter_map(code).collect();
        Ok(Self { tiers: groups.split('/').map(codes).collect(), tls13_suites: codes(&tls13_suites) })
    }

    /// `protocols` is the listener's ALPN list, and `identities` are the certificates for the client's name.
    pub(super) fn forecast<'a>(
        &self,
        offer: &Offer<'a>,
        protocols: &[String],
        identities: &[Arc<Identity>],
    ) -> Forecast<'a> {
        let is_tls13 = offer.has_tls13 && !self.tls13_suites.is_empty();
        let resumes = if is_tls13 { offer.has_psk } else { offer.has_ticket };
        let is_ours = |name: &[u8]| protocols.iter().any(|ours| ours.as_bytes() == name);
        let shares_protocol = protocols.is_empty()
            || offer.protocols.is_none_or(|theirs| Offer::protocol_names(theirs).any(is_ours));
        let can_sign = || identities.iter().any(|identity| can_sign_tls13(identity, offer));
        let exchange = match is_tls13 {
            true if shares_protocol && (resumes || can_sign()) => self.tls13_exchange(offer),
            false if shares_protocol && !resumes => self.tls12_exchange(offer),
            _ => Exchange::Never,
        };
        Forecast { exchange, is_tls13, resumes }
    }

    fn tls13_exchange<'a>(&self, offer: &Offer<'a>) -> Exchange<'a> {
        let (groups, shares) = (offer.groups.first(MAX_GROUPS), || offer.shares().take(MAX_SHARES));
        if !self.tls13_suites.iter().any(|&suite| offer.suites.contains(suite))
            || !shares().all(|(group, _)| groups.contains(group))
        {
            return Exchange::Never;
        }
        let in_tier = |tier: &Vec<u16>| {
            let share = match openssl::version::number() >= FIRST_OPENSSL_WITH_TIERS {
                true => tier.iter().find_map(|&ours| shares().find(|&(group, _)| group == ours)),
                false => shares().find(|(group, _)| tier.contains(group)),
            };
            let retry =
                || tier.iter().find(|&&ours| groups.contains(ours)).map(|&ours| Exchange::Later(ours));
            share.map(|(group, share)| Exchange::Now(group, share)).or_else(retry)
        };
        self.tiers.iter().find_map(in_tier).unwrap_or(Exchange::Never)
    }

    fn tls12_exchange(&self, offer: &Offer<'_>) -> Exchange<'static> {
        let mut ours = self.tiers.iter().flatten().copied();
        ours.find(|&ours| ours < FIRST_HYBRID && offer.groups.contains(ours))
            .map_or(Exchange::Never, Exchange::Later)
    }
}

impl<'a> Forecast<'a> {
    /// Does the key exchange now, if the hello allows it and our provider will be the one asked for it.
    pub(super) async fn work_ahead(&self, jobs: &'a Jobs) -> Option<ExchangeAhead<'a>> {
        match self.exchange {
            Exchange::Now(group, share) if providers::are_ours() => jobs.exchange_ahead(group, share).await,
            _ => None,
        }
    }

    /// Whether to run the handshake in a job. One that will not pause is spared that, and the FIPS module the small
    /// stack of one.
    pub(super) fn may_pause(&self, dispatcher: &Dispatcher, identities: &[Arc<Identity>]) -> bool {
        if !cfg!(feature = "vendored") {
            // OpenSSL's configuration may have activated any provider.
            return !providers::are_fips();
        }
        let defers =
            |operation, curve: Option<Group>| curve.is_some_and(|it| dispatcher.defers_now(operation, it));
        let signs = |identity: &Arc<Identity>| match identity.is_rsa() {
            // When ticket keys are lost, every client that offers a session needs a signature, all at once.
            true => [Operation::RsaSign, Operation::RsaDecrypt].into_iter().any(|it| dispatcher.offloads(it)),
            false => !self.resumes && defers(Operation::EcdsaSign, identity.curve),
        };
        let curve = match self.exchange {
            Exchange::Later(X25519 | X25519_ML_KEM) => Some(Group::X25519),
            Exchange::Later(P256) => Some(Group::P256),
            Exchange::Later(P384) => Some(Group::P384),
            _ => None,
        };
        identities.iter().any(signs)
            || defers(Operation::EcdhDerive, curve)
            || defers(Operation::EcdhKeygen, curve)
            || dispatcher.offloads(if self.is_tls13 { Operation::Hkdf } else { Operation::Prf })
    }
}

/// Only a key that our provider signs with is ever ruled out.
fn can_sign_tls13(identity: &Identity, offer: &Offer<'_>) -> bool {
    let schemes: &[u16] = match identity.curve {
        Some(Group::P256) => &[0x0403],
        Some(Group::P384) => &[0x0503],
        _ if identity.is_rsa() => &[0x0804, 0x0805, 0x0806],
        _ => return true,
    };
    schemes.iter().any(|&scheme| offer.signatures.contains(scheme))
}
