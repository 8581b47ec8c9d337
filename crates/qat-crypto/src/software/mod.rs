//! Every operation in scalar code, from well-kept libraries. None of it goes through an OpenSSL provider,
//! so this crate's own provider is never re-entered.

pub(crate) mod curves;
mod deflate;
pub(crate) mod ecdsa;
mod random;
pub(crate) mod reference;
pub(crate) mod rsa;
pub(crate) mod rsa_check;
pub(crate) mod symmetric;

pub(crate) use self::random::fill_random;
use crate::work::{Message, Work};
use crate::{Error, Secret};

/// Does the work on this thread.
pub(crate) fn run(work: Work) -> Result<Secret, Error> {
    match work {
        Work::Rsa { key, block, .. } => rsa::private(&key, &block),
        Work::Ecdsa { key, digest } => ecdsa::sign(&key, &digest).map(Secret::new),
        Work::Keygen { group, scalar } => curves::key_pair(group, &scalar),
        Work::Derive { ours, peer } => curves::derive(ours.group(), ours.scalar(), &peer),
        Work::Exchange { group, scalar, peer } => curves::exchange(group, &scalar, &peer),
        Work::Seal(Message { key, nonce, aad, mut data }) => {
            let tag = key.seal_in_place(nonce, &aad, &mut data)?;
            data.reserve_exact(tag.len());
            data.extend_from_slice(&tag);
            Ok(data.into())
        }
        Work::Open(Message { key, nonce, aad, mut data }) => {
            let length = key.open_in_place(nonce, &aad, &mut data)?.len();
            data.truncate(length);
            Ok(data.into())
        }
        Work::CbcHmac { key, iv, header, text } => {
            symmetric::cbc_hmac(&key, iv, &header, text).map(Secret::new)
        }
        Work::Prf { hash, secret, label, seed, length } => {
            symmetric::prf(hash, &secret, &label, &seed, length)
        }
        Work::HkdfExtract { hash, salt, key } => Ok(symmetric::hkdf_extract(hash, &salt, &key)),
        Work::HkdfExpand { hash, key, info, length } => symmetric::hkdf_expand(hash, &key, &info, length),
        Work::Deflate { chunk, last } => deflate::compress(&chunk, last).map(Secret::new),
    }
}
