//! Known answers for the scalar code, and the scalar code as the judge of other backends.

use std::sync::OnceLock;

use aws_lc_rs::digest::{Digest, SHA256, SHA384};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use flate2::{Decompress, FlushDecompress, Status};
use openssl::bn::{BigNum, BigNumContext};
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use subtle::ConstantTimeEq;

use super::curves::{self, hex};
use super::rsa_check::PublicKey;
use crate::work::{Message, Work};
use crate::{Aead, AeadKey, EcKey, Error, Group, Operation, RsaKey, Secret};

/// An operation with the algorithm and key size that select a device's routine for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Variant(Operation, [usize; 2]);

impl Variant {
    pub(crate) fn of(work: &Work) -> Self {
        let details = match work {
            Work::Rsa { key, .. } => [key.bits(), 0],
            Work::Ecdsa { key, .. } => [key.group() as usize, 0],
            Work::Keygen { group, .. } | Work::Exchange { group, .. } => [*group as usize, 0],
            Work::Derive { ours, .. } => [ours.group() as usize, 0],
            Work::Seal(message) | Work::Open(message) => [message.key.algorithm() as usize, 0],
            Work::CbcHmac { key, .. } => [key.0.hash as usize, key.0.cipher_key.len()],
            Work::Prf { hash, .. } | Work::HkdfExtract { hash, .. } => [*hash as usize, 0],
            Work::HkdfExpand { hash, .. } => [*hash as usize, 1],
            Work::Deflate { last, .. } => [usize::from(*last), 0],
        };
        Self(work.operation(), details)
    }
}

/// Whether `result` is right for `work`.
pub(crate) fn agrees(work: &Work, result: &[u8]) -> bool {
    match work {
        Work::Rsa { key, block, .. } => {
            PublicKey::new(key).is_some_and(|public| public.recovers(result, block))
        }
        Work::Ecdsa { key, digest } => verifies(key, digest, result),
        Work::Deflate { chunk, last } => inflates_to(result, *last, chunk),
        _ => super::run(work.clone()).is_ok_and(|expected| expected.ct_eq(result).into()),
    }
}

fn verifies(key: &EcKey, digest: &[u8], signature: &[u8]) -> bool {
    let (algorithm, width) = match key.group() {
        Group::P384 => (&ECDSA_P384_SHA384_ASN1, &SHA384),
        _ => (&ECDSA_P256_SHA256_ASN1, &SHA256),
    };
    let public = UnparsedPublicKey::new(algorithm, &key.0.point);
    Digest::import_less_safe(digest, width)
        .and_then(|digest| public.verify_digest(&digest, signature))
        .is_ok()
}

/// Also shows that a chunk which is not the last ends on a byte boundary, by joining an empty final block to it.
fn inflates_to(compressed: &[u8], last: bool, chunk: &[u8]) -> bool {
    let stream = [compressed, if last { &[] } else { &[0x03, 0x00] }].concat();
    let (mut inflater, mut output) = (Decompress::new(false), Vec::with_capacity(chunk.len() + 1));
    let status = inflater.decompress_vec(&stream, &mut output, FlushDecompress::Finish);
    matches!(status, Ok(Status::StreamEnd)) && inflater.total_in() == stream.len() as u64 && output == chunk
}

/// Runs one algorithm from each body of assembly that the scalar libraries choose by CPU.
pub(crate) fn known_answer_test() -> Result<(), Error> {
    // RFC 7748, section 5.2: the first step of the iterated test.
    let nine = hex::<32>("0900000000000000000000000000000000000000000000000000000000000000");
    let x25519 = hex::<32>("422c8e7a6227d7bca1350b3e2bb7279f7897b87bb6854b783c60e80311ae3079");
    // The GCM specification's second test case: key, nonce and text are all zeros.
    let gcm = hex::<32>("0388dace60b6a392f328c2b971b2fe78ab6e47d42cec13bdf53a67b21257bddf");

    let [rsa, seal, _] = samples()?;
    let is_right = agrees(&rsa, &super::run(rsa.clone())?)
        && *super::run(seal)? == gcm
        && *curves::derive(Group::X25519, &nine, &nine)? == x25519
        && curves_are_consistent(Group::P256)?
        && curves_are_consistent(Group::P384)?;
    is_right.then_some(()).ok_or(Error::Internal("the known-answer test"))
}

/// The fixed-base and the general multiplication are separate code: 3(5G) must be 15G.
fn curves_are_consistent(group: Group) -> Result<bool, Error> {
    let width = group.secret_len();
    let scalar = |value: u8| [vec![0; width - 1], vec![value]].concat();
    let (five, fifteen) = (curves::key_pair(group, &scalar(5))?, curves::key_pair(group, &scalar(15))?);
    Ok(*curves::derive(group, &scalar(3), &five[width..])? == fifteen[width + 1..][..width])
}

/// Fixed work for each of a device's services: RSA-2048, AES-GCM and deflate.
pub(crate) fn samples() -> Result<[Work; 3], Error> {
    let key = test_key()?;
    let block = Secret::new((0..key.size()).map(|index| index as u8).collect());
    let zeros = AeadKey::new(Aead::Aes128Gcm, &[0; 16])?;
    Ok([
        Work::Rsa { operation: Operation::RsaSign, key, block },
        Work::Seal(Message { key: zeros, nonce: [0; Aead::NONCE_LEN], aad: Vec::new(), data: vec![0; 16] }),
        Work::Deflate { chunk: b"known answer ".repeat(100), last: true },
    ])
}

/// An RSA-2048 key that is no secret: its primes are the first suitable ones after 3^646 and 5^441.
pub(crate) fn test_key() -> Result<RsaKey, Error> {
    static KEY: OnceLock<RsaKey> = OnceLock::new();
    if let Some(key) = KEY.get() {
        return Ok(key.clone());
    }
    let key = RsaKey::new(&*key_from_powers([(3, 646, 314), (5, 441, 254)])?)?;
    Ok(KEY.get_or_init(|| key).clone())
}

/// Each prime is given as a base, a power and an offset.
fn key_from_powers(primes: [(u32, u32, u32); 2]) -> Result<PKey<Private>, ErrorStack> {
    let mut context = BigNumContext::new()?;
    let [p, q] = primes.map(|(base, power, offset)| {
        let mut prime = BigNum::from_u32(1)?;
        (0..power).try_for_each(|_| prime.mul_word(base))?;
        prime.add_word(offset).map(|()| prime)
    });
    let (p, q, one, e) = (p?, q?, BigNum::from_u32(1)?, BigNum::from_u32(65537)?);
    let mut inverse = |number: &BigNum, modulus: &BigNum| {
        let mut inverse = BigNum::new()?;
        inverse.mod_inverse(number, modulus, &mut context).map(|()| inverse)
    };
    let (p_less, q_less) = (&p - &one, &q - &one);
    let d = inverse(&e, &(&p_less * &q_less))?;
    let (dp, dq, coefficient) = (inverse(&e, &p_less)?, inverse(&e, &q_less)?, inverse(&q, &p)?);
    PKey::from_rsa(Rsa::from_private_components(&p * &q, e, d, p, q, dp, dq, coefficient)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_test_key_is_a_valid_regular_key() {
        let key = test_key().unwrap();
        assert!(key.rsa().check_key().unwrap());
        assert!(key.0.is_regular && key.bits() == 2048);
        known_answer_test().unwrap();
    }

    #[test]
    fn a_result_with_one_wrong_bit_is_refused() {
        let pair = curves::key_pair(Group::P256, &[7; 32]).unwrap();
        let key = EcKey::from_parts(Group::P256, pair[..32].to_vec().into(), pair[32..].to_vec());
        let unfinished = Work::Deflate { chunk: b"abc".repeat(50), last: false };
        for work in
            samples().unwrap().into_iter().chain([Work::Ecdsa { key, digest: vec![1; 32] }, unfinished])
        {
            let mut result = crate::software::run(work.clone()).unwrap();
            assert!(agrees(&work, &result), "{}", work.operation());
            result[5] ^= 1;
            assert!(!agrees(&work, &result), "{}", work.operation());
        }
    }
}
