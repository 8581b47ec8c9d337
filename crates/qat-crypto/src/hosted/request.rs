//! Operations on keys that another program holds, and which may be anything.

use openssl::pkey::PKey;
use openssl::rsa::Rsa;

use crate::software::{self, curves};
use crate::work::Work;
use crate::{EcKey, Ephemeral, Error, Group, Hash, Operation, RsaKey, RsaPadding, Secret};

/// An operation with its inputs.
#[derive(Clone, Copy)]
pub enum Request<'a> {
    /// Signs a digest.
    RsaDigest(&'a RsaKey, RsaPadding, Hash, &'a [u8]),
    /// Signs bytes with the padding of PKCS#1 v1.5 and no DigestInfo.
    RsaBytes(&'a RsaKey, &'a [u8]),
    /// Signs a digest of any length, giving DER.
    Ecdsa(&'a EcKey, &'a [u8]),
    /// Gives a new scalar followed by its public key.
    Keygen(Group),
    /// Gives the secret that a scalar shares with a peer's key.
    Derive(Group, &'a [u8], &'a [u8]),
}

impl Request<'_> {
    pub(super) fn into_work(self) -> Result<Work, Error> {
        let signing =
            |key: &RsaKey, block| Work::Rsa { operation: Operation::RsaSign, key: key.clone(), block };
        Ok(match self {
            Self::RsaDigest(key, padding, hash, digest) => {
                signing(key, software::rsa::encode(key, padding, hash, digest)?)
            }
            Self::RsaBytes(key, bytes) => {
                let mut block = Secret::new(vec![0; key.size()]);
                software::rsa::pad_pkcs1(&mut block, bytes)?;
                signing(key, block)
            }
            Self::Ecdsa(key, digest) => {
                Work::Ecdsa { key: key.clone(), digest: software::ecdsa::fit_digest(key.group(), digest) }
            }
            Self::Keygen(group) => Work::Keygen { group, scalar: curves::random_scalar(group)? },
            Self::Derive(group, scalar, peer) => {
                let mut scalar = Secret::new(scalar.to_vec());
                if !curves::make_scalar(group, &mut scalar) || peer.len() != group.public_key_len() {
                    return Err(Error::InvalidInput("a key has the wrong length or range"));
                }
                Work::Derive { ours: Ephemeral::from_pair(group, scalar), peer: peer.to_vec() }
            }
        })
    }
}

/// `None` unless lanes and devices take the key.
pub fn rsa_key(key: Rsa<openssl::pkey::Private>) -> Option<RsaKey> {
    RsaKey::new(&*PKey::from_rsa(key).ok()?).ok().filter(|key| key.0.is_regular)
}

/// `None` unless the big-endian scalar is in range, and the uncompressed point is its public key.
pub fn ecdsa_key(group: Group, scalar: Secret, point: Vec<u8>) -> Option<EcKey> {
    let is_well_formed = group != Group::X25519 && scalar.len() == group.secret_len();
    Some(EcKey::from_parts(group, scalar, point))
        .filter(|key| is_well_formed && software::ecdsa::import(key).is_some())
}
