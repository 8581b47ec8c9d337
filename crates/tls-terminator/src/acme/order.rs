//! One attempt to get a certificate. Each step is stored, so an attempt that is cut short is not begun again.

use std::cell::Cell;
use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::StatusCode;
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeStatus, ChallengeType, Error, Identifier,
    NewOrder, Order, OrderStatus, RetryPolicy,
};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::stack::Stack;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509Ref, X509Req};
use zeroize::Zeroizing;

use super::account;
use super::authority::{Authority, failed, is, is_final, problem};
use super::certificate::{self, CERTIFICATE_FILE};
use super::records::{OpenChallenge, OpenOrder, Record};
use super::schedule::Kind;
use super::settings::{Challenge, Wish};
use super::storage::Locked;
use crate::tls::{Identity, unix_now};

/// Seconds for which a challenge is answered, should nobody be left to take it down.
const CHALLENGE_LIFE: i64 = 15 * 60;
/// The library gives up at the third rejected nonce in a row. That is no failure, so we go on this many times.
const MAX_RESUMPTIONS: usize = 32;
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(180));

pub(super) struct Attempt<'a> {
    pub(super) wish: &'a Wish,
    pub(super) authority: &'a Authority,
    pub(super) locked: &'a Locked,
    pub(super) replaced: Option<&'a Identity>,
    /// So far. Each moves on to the next kind of challenge.
    pub(super) refusals: u32,
    /// Set where the error does not say what kind of setback it is.
    pub(super) setback: Cell<Option<Kind>>,
}

impl Attempt<'_> {
    /// Ends with the certificate in storage.
    pub(super) async fn run(&self) -> Result<(), Error> {
        let (mut resumptions, mut has_registered_again) = (0, false);
        loop {
            match self.advance().await {
                Err(error) if is(&error, "badNonce") && resumptions < MAX_RESUMPTIONS => resumptions += 1,
                Err(error) if is(&error, "accountDoesNotExist") && !has_registered_again => {
                    has_registered_again = true;
                    account::forget(&self.wish.settings).await?;
                }
                Err(error) if !is_final(&error) => return Err(error),
                ended => {
                    let _ = (self.locked.remove::<OpenChallenge>(), self.locked.remove::<OpenOrder>());
                    return ended;
                }
            }
        }
    }

    async fn advance(&self) -> Result<(), Error> {
        let account = account::open(self.authority, &self.wish.settings).await?;
        let (mut order, key) = match self.resume(&account).await? {
            Some(resumed) => resumed,
            None => self.begin(&account).await?,
        };
        if order.state().status == OrderStatus::Pending {
            self.take_up_challenges(&mut order).await?;
            let polled = order.poll_ready(&POLLING).await;
            if order.state().status == OrderStatus::Invalid {
                return Err(why_invalid(&mut order).await);
            }
            polled?;
        }
        if order.state().status == OrderStatus::Ready {
            order.finalize_csr(&signing_request(self.name(), &key).map_err(failed)?).await?;
        }
        let chain = order.poll_certificate(&POLLING).await?;
        let key = Zeroizing::new(key.private_key_to_pem_pkcs8().map_err(failed)?);
        let file = Zeroizing::new([chain.trim_end().as_bytes(), b"\n", &key].concat());
        let unusable = |cause: &str| {
            self.setback.set(Some(Kind::Wasted));
            problem(StatusCode::BAD_REQUEST, format!("the new certificate is no use: {cause}"))
        };
        if certificate::parse(self.name(), &file).map_err(|cause| unusable(&cause))?.not_after <= unix_now() {
            return Err(unusable("it has expired, by this host's clock"));
        }
        self.locked.write(CERTIFICATE_FILE, &file).map_err(failed)
    }

    async fn resume(&self, account: &Account) -> Result<Option<(Order, PKey<Private>)>, Error> {
        let Some(open) = self.wish.certificate.folder.load::<OpenOrder>() else { return Ok(None) };
        let key = PKey::private_key_from_pem_passphrase(open.key.as_bytes(), b"").ok();
        // A kill may have left the record of the order that gave the present certificate.
        let present = self.replaced.and_then(|identity| identity.leaf().public_key().ok());
        let key = key.filter(|key| present.is_none_or(|present| !present.public_eq(key)));
        let Some((url, key)) = open.url.clone().zip(key) else { return Ok(None) };
        match account.order(url).await {
            Ok(mut order) => {
                if order.state().status != OrderStatus::Invalid {
                    return Ok(Some((order, key)));
                }
                self.setback.set(Some(Kind::Abandoned));
                Err(why_invalid(&mut order).await)
            }
            Err(error) if is_final(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn begin(&self, account: &Account) -> Result<(Order, PKey<Private>), Error> {
        let key_type = self.wish.settings.key_type;
        let key = tokio::task::spawn_blocking(move || key_type.generate())
            .await
            .map_err(failed)?
            .map_err(failed)?;
        let pem = String::from_utf8(key.private_key_to_pem_pkcs8().map_err(failed)?).map_err(failed)?;
        let mut open = OpenOrder { url: None, key: pem };
        // First, so that nothing is ordered that could not be stored.
        self.locked.save(&open).map_err(failed)?;
        let name =
            [self.name().parse().map_or_else(|_| Identifier::Dns(self.name().to_owned()), Identifier::Ip)];
        let request = || match &self.wish.settings.profile {
            Some(profile) => NewOrder::new(&name).profile(profile),
            None => NewOrder::new(&name),
        };
        let replacement = match self.replaced.and_then(|identity| identifier(identity.leaf())) {
            Some(replaced) => Some(account.new_order(&request().replaces(replaced)).await),
            None => None,
        };
        let order = match replacement {
            Some(Ok(order)) => order,
            Some(Err(error)) if !may_be_for_the_old_certificate(&error) => return Err(error),
            _ => account.new_order(&request()).await?,
        };
        open.url = Some(order.url().to_owned());
        self.locked.save(&open).map_err(failed).map(|()| (order, key))
    }

    async fn take_up_challenges(&self, order: &mut Order) -> Result<(), Error> {
        let mut ours: Vec<_> = self.wish.challenges.iter().map(|challenge| type_of(*challenge)).collect();
        let turn = self.refusals as usize % ours.len().max(1);
        ours.rotate_left(turn);
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let offered = &authorization.challenges;
            let begun =
                offered.iter().find(|it| it.status == ChallengeStatus::Processing).map(|it| &it.r#type);
            let kind = begun
                .or_else(|| ours.iter().find(|ours| offered.iter().any(|it| it.r#type == **ours)))
                .cloned();
            let refusal = |why: &str| problem(StatusCode::BAD_REQUEST, why.to_owned());
            let challenge = kind.and_then(|kind| authorization.challenge(kind));
            let mut challenge =
                challenge.ok_or_else(|| refusal("no challenge is offered that we can answer"))?;
            let key_authorization = challenge.key_authorization().as_str().to_owned();
            let open = OpenChallenge { key_authorization, expires: unix_now() + CHALLENGE_LIFE };
            if !open.is_sound() {
                return Err(refusal("the challenge's token is malformed"));
            }
            self.locked.save(&open).map_err(failed)?;
            if challenge.status == ChallengeStatus::Pending {
                challenge.set_ready().await?;
            }
        }
        Ok(())
    }

    fn name(&self) -> &str {
        &self.wish.certificate.name
    }
}

/// What renewal information knows a certificate by (RFC 9773).
pub(super) fn identifier(leaf: &X509Ref) -> Option<CertificateIdentifier<'static>> {
    let mut serial = leaf.serial_number().to_bn().ok()?.to_vec();
    // As DER has it.
    if serial.first().is_none_or(|first| *first >= 0x80) {
        serial.insert(0, 0);
    }
    Some(CertificateIdentifier {
        authority_key_identifier: BASE64_URL_SAFE_NO_PAD.encode(leaf.authority_key_id()?.as_slice()).into(),
        serial: BASE64_URL_SAFE_NO_PAD.encode(serial).into(),
    })
}

/// Authorities differ in how they say that they do not know it, that it is replaced already, or that they cannot tell.
fn may_be_for_the_old_certificate(error: &Error) -> bool {
    match error {
        Error::Api(_) => is_final(error) || is(error, "serverInternal"),
        Error::Other(cause) => cause.to_string().starts_with("replaces field mismatch"),
        error => matches!(error, Error::Unsupported(_)),
    }
}

/// The challenge's own error says most.
async fn why_invalid(order: &mut Order) -> Error {
    let mut cause = order.state().error.clone();
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        let challenges = authorization.refresh().await.map_or(&[][..], |state| &state.challenges);
        cause = challenges.iter().find_map(|challenge| challenge.error.clone()).or(cause);
    }
    let detail = cause.map(|cause| cause.detail.clone().unwrap_or_else(|| cause.to_string()));
    problem(
        StatusCode::BAD_REQUEST,
        format!("validation failed: {}", detail.as_deref().unwrap_or("no reason given")),
    )
}

fn type_of(challenge: Challenge) -> ChallengeType {
    match challenge {
        Challenge::TlsAlpn => ChallengeType::TlsAlpn01,
        Challenge::Http => ChallengeType::Http01,
    }
}

fn signing_request(name: &str, key: &PKey<Private>) -> Result<Vec<u8>, ErrorStack> {
    let (mut request, mut names, mut extensions) =
        (X509Req::builder()?, SubjectAlternativeName::new(), Stack::new()?);
    let names = if name.parse::<IpAddr>().is_ok() { names.ip(name) } else { names.dns(name) };
    extensions.push(names.build(&request.x509v3_context(None))?)?;
    request.add_extensions(&extensions)?;
    request.set_pubkey(key)?;
    request.sign(key, MessageDigest::sha256())?;
    request.build().to_der()
}
