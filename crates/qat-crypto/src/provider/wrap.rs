//! Makes wrapped keys.

use openssl::pkey::{Id, PKey, PKeyRef, Private};

use super::key::{self, PrivateHalf};
use super::registry;
use crate::{EcKey, Error, RsaKey};

/// Gives a key for an `SslContext` or `Ssl` whose private operations go through the dispatcher.
///
/// The result does what a TLS server needs and no more: it cannot be exported or serialised. A key of a kind
/// that the dispatcher does not serve comes back as it is, and OpenSSL serves it.
///
/// `EVP_PKEY_dup` gives a copy that shares no reference count with it, for a thread that uses the key heavily.
///
/// # Errors
/// As [`install`](super::install), or if OpenSSL cannot read the key's public half.
pub fn wrap_key(key: &PKeyRef<Private>) -> Result<PKey<Private>, Error> {
    let context = registry::key_context()?;
    let served = match key.id() {
        Id::RSA => RsaKey::new(key).ok().map(|key| (c"RSA", PrivateHalf::Rsa(key))),
        Id::EC => EcKey::new(key).ok().map(|key| {
            // With thousands of certificates, many a handshake would be its key's first.
            crate::software::ecdsa::import(&key);
            (c"EC", PrivateHalf::Ec(key))
        }),
        _ => None,
    };
    let Some((name, private)) = served else { return Ok(key.to_owned()) };
    Ok(key::build(context, name, private, key)?)
}
