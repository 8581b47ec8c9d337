//! Which client certificates are let in. A SPIFFE upstream is judged in the same way.

mod anchors;
mod hook;
mod revocation;
mod verdicts;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::sha::{Sha256, sha256};
use openssl::ssl::{SslRef, SslVerifyMode};
use openssl::stack::{Stack, StackRef};
use openssl::x509::{X509, X509Ref, X509StoreContext, X509VerifyResult};

use self::anchors::Anchors;
pub(crate) use self::anchors::{spiffe_id, trust_domain};
pub(super) use self::hook::{attach, claimed_subject, holds_until, prepare};
use self::revocation::Revocations;
use self::verdicts::Case;
use super::client_identity::ClientIdentity;
use super::dates::Dated;
use super::error::SetupError;
use super::ffi::{clear_errors, unix_now, unix_time};
use super::files::{Crl, Trust};
use super::x509;
use crate::names;
use crate::near::Near;

/// A handshake has checked the sizes of an open connection's keys already.
const ANY_SECURITY_LEVEL: u32 = 0;
/// Past this the names would make the handshake too large for some clients, so none is sent.
const MAX_ADVERTISED_AUTHORITIES: usize = 64;

/// Equal for two policies that let the same clients in.
pub(crate) type Fingerprint = [u8; 32];

#[derive(Default)]
pub(crate) struct ClientAuthSpec {
    /// A client may give no certificate. One that it does give is checked all the same.
    pub(crate) optional: bool,
    /// A client whose certificate fails is let in too, as if it had given none.
    pub(crate) forgiving: bool,
    /// If it has any CRL, the issuer of each client certificate must have a current one.
    pub(crate) trust: Trust,
    pub(crate) allow: Allow,
    /// The most intermediate certificates between a client and an authority.
    pub(crate) max_depth: Option<u32>,
    /// Each trust domain's CAs, if peers must have SPIFFE IDs. `trust` then has them all, and CRLs are optional.
    pub(crate) bundles: Option<BTreeMap<String, Vec<X509>>>,
    pub(crate) is_for_upstreams: bool,
}

/// One match on any list is enough. With all lists empty, any verified client is let in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Allow {
    /// Names, or `*.` and a parent name.
    pub(crate) dns: Vec<String>,
    /// Whole URIs, or a prefix that ends in `/*`.
    pub(crate) uris: Vec<String>,
    pub(crate) common_names: Vec<String>,
}

pub(crate) struct ClientAuth {
    /// Less its CRLs.
    spec: ClientAuthSpec,
    anchors: Anchors,
    revocations: Revocations,
    pub(crate) fingerprint: Fingerprint,
    /// Of its CAs and CRLs.
    pub(crate) dates: Vec<Dated>,
}

/// Why a chain is refused, as one of OpenSSL's `X509_V_ERR` codes.
#[derive(Clone, Copy, Debug)]
struct Fault(c_int);

impl Fault {
    const INTERNAL: Self = Self(openssl_sys::X509_V_ERR_UNSPECIFIED);
}

impl From<ErrorStack> for Fault {
    fn from(_: ErrorStack) -> Self {
        Self::INTERNAL
    }
}

impl ClientAuth {
    pub(crate) fn new(mut spec: ClientAuthSpec) -> Result<Arc<Self>, SetupError> {
        if spec.trust.authorities.is_empty() && spec.bundles.is_none() {
            return Err(SetupError("there is no CA certificate to check clients against".into()));
        }
        spec.allow.dns.iter_mut().for_each(|name| *name = names::normalize(name).into());
        let fingerprint = fingerprint(&spec)?;
        let crls: Vec<Crl> = std::mem::take(&mut spec.trust.crls);
        let mut dates = std::mem::take(&mut spec.trust.dates);
        let authorities = &spec.trust.authorities;
        let anchors =
            spec.bundles.as_ref().map_or_else(|| Anchors::common(authorities), Anchors::by_domain)?;
        let revocations = Revocations::new(crls, authorities)?;
        dates.extend(revocations.dates(unix_now()));
        Ok(Arc::new(Self { spec, anchors, revocations, fingerprint, dates }))
    }

    /// What may let in a client that its CA has revoked.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.revocations.warnings()
    }

    /// The caller keeps the policy alive until the handshake ends.
    pub(super) fn install(policy: &Near<Self>, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        let authorities = &policy.spec.trust.authorities;
        if authorities.len() <= MAX_ADVERTISED_AUTHORITIES {
            authorities.iter().try_for_each(|authority| ssl.add_client_ca(authority))?;
        }
        let mut mode = SslVerifyMode::PEER;
        mode.set(SslVerifyMode::FAIL_IF_NO_PEER_CERT, !policy.spec.optional);
        ssl.set_verify(mode);
        hook::attach(ssl, policy)
    }

    /// Until when the checks that this handshake's client passed would pass again.
    pub(super) fn holds_until(&self, ssl: &SslRef) -> Option<i64> {
        hook::holds_until(ssl)
    }

    /// Whether a client that proved its key under another policy would pass this one.
    pub(super) fn admits(&self, client: Option<&ClientIdentity>) -> bool {
        let Some(client) = client else { return self.spec.optional };
        let judge = || {
            let mut sent = Stack::new()?;
            client.intermediates.iter().try_for_each(|der| sent.push(X509::from_der(der)?))?;
            self.judge(&*X509::from_der(&client.der)?, &sent, ANY_SECURITY_LEVEL)
        };
        judge().is_ok()
    }

    /// Until when the chain would pass again: the first expiry among its certificates and their CRLs.
    fn judge(&self, leaf: &X509Ref, sent: &StackRef<X509>, security_level: u32) -> Result<i64, Fault> {
        let (case, now) = (Case::new(&self.fingerprint, security_level, leaf, sent)?, unix_now());
        if let Some(until) = case.recall(now) {
            return Ok(until);
        }
        let purpose = if self.spec.is_for_upstreams { c"ssl_server" } else { c"ssl_client" };
        let verified = X509StoreContext::new()?.init(self.anchors.of(leaf)?, leaf, sent, |context| {
            let passed = x509::verify_as_peer(context, purpose, self.spec.max_depth, security_level)?;
            Ok(match context.chain() {
                Some(chain) if passed => self.standing(chain, now),
                _ if context.error() == X509VerifyResult::OK => Err(Fault::INTERNAL),
                _ => Err(Fault::of(context.error())),
            })
        });
        clear_errors();
        let until = verified??;
        if self.spec.allow != Allow::default() && !self.spec.allow.admits(&ClientIdentity::of(leaf)?) {
            return Err(Fault::of(X509VerifyResult::APPLICATION_VERIFICATION));
        }
        case.remember(now..until);
        Ok(until)
    }

    fn standing(&self, chain: &StackRef<X509>, now: i64) -> Result<i64, Fault> {
        let mut ends = chain.iter().map(|certificate| unix_time(certificate.not_after()));
        let listed_until =
            self.revocations.check(chain, &self.spec.trust.authorities, self.spec.bundles.is_none(), now)?;
        ends.try_fold(listed_until, |until, end| Ok(until.min(end?)))
    }
}

impl Allow {
    fn admits(&self, client: &ClientIdentity) -> bool {
        let by_name =
            |name: &String| self.dns.iter().any(|pattern| names::matches(pattern, &names::normalize(name)));
        client.dns_names.iter().any(by_name)
            || client.uris.iter().any(|uri| self.uris.iter().any(|pattern| uri_matches(pattern, uri)))
            || client.common_name.as_ref().is_some_and(|name| self.common_names.contains(name))
    }
}

pub(super) fn uri_matches(pattern: &str, uri: &str) -> bool {
    match pattern.strip_suffix('*').filter(|prefix| prefix.ends_with('/')) {
        Some(prefix) => uri.strip_prefix(prefix).is_some_and(|rest| {
            !rest.is_empty() && !rest.contains('%') && rest.split('/').all(|segment| segment != "..")
        }),
        None => pattern == uri,
    }
}

fn fingerprint(spec: &ClientAuthSpec) -> Result<Fingerprint, ErrorStack> {
    let texts = |list: &[String]| list.iter().map(|text| text.as_bytes().to_vec()).collect();
    let forgiving = if spec.forgiving { " forgiving" } else { "" };
    let mut terms = vec![format!("{} {:?}{forgiving}", spec.optional, spec.max_depth).into_bytes()];
    terms.extend(spec.is_for_upstreams.then(|| b"upstreams".to_vec()));
    terms.extend(spec.bundles.is_some().then(|| b"spiffe".to_vec()));
    for (domain, bundle) in spec.bundles.iter().flatten() {
        for authority in bundle {
            terms.push([&sha256(domain.as_bytes())[..], &authority.to_der()?].concat());
        }
    }
    let lists: [Vec<Vec<u8>>; 6] = [
        terms,
        spec.trust
            .authorities
            .iter()
            .map(|authority| x509::encode_with_trust(authority))
            .collect::<Result<_, _>>()?,
        spec.trust.crls.iter().map(|crl| crl.digest.to_vec()).collect(),
        texts(&spec.allow.dns),
        texts(&spec.allow.uris),
        texts(&spec.allow.common_names),
    ];
    let mut hash = Sha256::new();
    for mut list in lists {
        list.sort();
        hash.update(&(list.len() as u64).to_be_bytes());
        list.iter().for_each(|item| hash_field(&mut hash, item));
    }
    Ok(hash.finish())
}

/// With its length, so that no two lists of fields hash alike.
pub(crate) fn hash_field(hash: &mut Sha256, field: &[u8]) {
    hash.update(&(field.len() as u64).to_be_bytes());
    hash.update(field);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_wildcard_stays_under_its_prefix() {
        let admits = |uri| uri_matches("spiffe://corp/ns/web/*", uri);
        assert!(admits("spiffe://corp/ns/web/sa/api"));
        for uri in ["spiffe://corp/ns/web/", "spiffe://corp/ns/webhooks/x", "spiffe://corp/ns/web/../db"] {
            assert!(!admits(uri), "{uri}");
        }
        assert!(!uri_matches("spiffe://corp*", "spiffe://corp.evil/x"));
    }
}
