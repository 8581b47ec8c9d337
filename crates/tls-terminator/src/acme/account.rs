//! The account at one authority, which all names and replicas share.
//!
//! The library would make the key itself, and hand it over only after registering it. A kill between the two would lose
//! the account, and with it a binding that is good only once. So the key is stored first, and registered here.

use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::Request;
use http::header::{CONTENT_TYPE, LOCATION};
use instant_acme::{Account, BodyWrapper, Error};
use openssl::pkey::PKey;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::authority::{Authority, Directory, failed, is};
use super::records::Registration;
use super::settings::{KeyType, Settings};
use super::storage::{Folder, Locked};

const KEY_FILE: &str = "account.key";

/// Registers it if need be.
pub(super) async fn open(authority: &Authority, settings: &Settings) -> Result<Account, Error> {
    let folder = folder(settings);
    let locked = folder.lock().await.map_err(failed)?;
    let (key, is_new) = key(&folder, &locked)?;
    let contact: Vec<_> = settings.email.iter().map(|email| format!("mailto:{email}")).collect();
    let registration = match folder.load::<Registration>() {
        Some(registration) => registration,
        None => {
            let directory = authority.directory(&settings.directory).await?;
            let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key).map_err(failed)?;
            let url = Registrar { authority, directory, pair }.register(settings, &contact, is_new).await?;
            let registration = Registration { url, email: settings.email.clone() };
            locked.save(&registration).map_err(failed)?;
            tracing::info!(account = registration.url, "ACME account registered");
            registration
        }
    };
    let builder = Account::builder_with_http(Box::new(authority.clone()));
    let account =
        builder.from_parts(registration.url.clone(), key[..].into(), settings.directory.clone()).await?;
    if registration.email != settings.email {
        // No reason to go without a certificate.
        match account.update_contacts(&contact.iter().map(String::as_str).collect::<Vec<_>>()).await {
            Ok(()) => locked
                .save(&Registration { email: settings.email.clone(), ..registration })
                .map_err(failed)?,
            Err(error) => {
                tracing::warn!(error = error.to_string(), "cannot change the ACME account's e-mail address")
            }
        }
    }
    Ok(account)
}

/// For when the authority no longer knows it. Its key is registered again.
pub(super) async fn forget(settings: &Settings) -> Result<(), Error> {
    folder(settings).lock().await.and_then(|locked| locked.remove::<Registration>()).map_err(failed)
}

fn folder(settings: &Settings) -> Folder {
    Folder::root(&settings.storage).authority(&settings.directory)
}

/// In PKCS#8, and whether it has just been made. A damaged one is never written over.
fn key(folder: &Folder, locked: &Locked) -> Result<(Zeroizing<Vec<u8>>, bool), Error> {
    if let Some(pem) = folder.read(KEY_FILE).map_err(failed)? {
        let file = folder.path(KEY_FILE);
        let damaged =
            || failed(format_args!("{}: it holds no P-256 key; restore or delete it", file.display()));
        return Ok((parse_key(&pem).ok_or_else(damaged)?, false));
    }
    let key = KeyType::P256.generate().map_err(failed)?;
    locked.remove::<Registration>().map_err(failed)?;
    locked
        .write(KEY_FILE, &Zeroizing::new(key.private_key_to_pem_pkcs8().map_err(failed)?))
        .map_err(failed)?;
    Ok((key.private_key_to_pkcs8().map_err(failed)?.into(), true))
}

pub(super) fn parse_key(pem: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let key = PKey::private_key_from_pem_passphrase(pem, b"").ok()?;
    let der = Zeroizing::new(key.private_key_to_pkcs8().ok()?);
    EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &der).is_ok().then_some(der)
}

struct Registrar<'a> {
    authority: &'a Authority,
    directory: Directory,
    pair: EcdsaKeyPair,
}

impl Registrar<'_> {
    /// Returns the account's URL.
    async fn register(&self, settings: &Settings, contact: &[String], is_new: bool) -> Result<String, Error> {
        if !is_new {
            match self.ask(&json!({ "onlyReturnExisting": true })).await {
                Err(error) if is(&error, "accountDoesNotExist") => {}
                found => return found,
            }
        }
        let mut request = json!({ "termsOfServiceAgreed": true, "contact": contact });
        if let Some(binding) = &settings.binding {
            let header = json!({ "alg": "HS256", "kid": binding.id, "url": self.directory.new_account });
            let key = hmac::Key::new(hmac::HMAC_SHA256, &binding.key);
            request["externalAccountBinding"] =
                signed(&header, &self.public_key(), |text| Ok(hmac::sign(&key, text)))?;
        }
        self.ask(&request).await
    }

    async fn ask(&self, payload: &Value) -> Result<String, Error> {
        let Directory { new_nonce, new_account, .. } = &self.directory;
        let fresh = self.authority.call(Request::head(new_nonce).body(BodyWrapper::default())?).await?;
        let nonce =
            fresh.headers().get("replay-nonce").and_then(|nonce| nonce.to_str().ok()).ok_or("a nonce")?;
        let header = json!({ "alg": "ES256", "jwk": self.public_key(), "nonce": nonce, "url": new_account });
        let body =
            signed(&header, payload, |text| self.pair.sign(&SystemRandom::new(), text).map_err(failed))?;
        let request = Request::post(new_account).header(CONTENT_TYPE, "application/jose+json");
        let answer = self.authority.call(request.body(body.to_string().into_bytes().into())?).await?;
        let url = answer.headers().get(LOCATION).and_then(|url| url.to_str().ok());
        Ok(url.ok_or("the account's URL")?.to_owned())
    }

    fn public_key(&self) -> Value {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half));
        json!({ "crv": "P-256", "kty": "EC", "x": x, "y": y })
    }
}

/// A JSON Web Signature, in its flattened form.
fn signed<S: AsRef<[u8]>>(
    header: &Value,
    payload: &Value,
    sign: impl FnOnce(&[u8]) -> Result<S, Error>,
) -> Result<Value, Error> {
    let [protected, payload] = [header, payload].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signature = BASE64_URL_SAFE_NO_PAD.encode(sign(format!("{protected}.{payload}").as_bytes())?);
    Ok(json!({ "protected": protected, "payload": payload, "signature": signature }))
}
