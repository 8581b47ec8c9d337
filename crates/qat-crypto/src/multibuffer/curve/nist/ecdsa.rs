//! One batch of ECDSA signatures (FIPS 186-5, 6.4.1).

use openssl::sha::Sha512;

use super::Nist;
use crate::Error;
use crate::multibuffer::curve::inverse::invert_all;
use crate::multibuffer::curve::residue::{Modulus, Residue, Words};
use crate::multibuffer::curve::{CAPACITY, Multiplier, invert_z};
use crate::multibuffer::secrecy;
use crate::multibuffer::words::{from_big_endian, to_big_endian};
use crate::software::ecdsa::encode_signature;

/// Fresh for each batch.
pub(in crate::multibuffer::curve) type Entropy = [u8; 32];

/// Both are big-endian, and as long as the order.
#[derive(Clone, Copy)]
pub(in crate::multibuffer) struct Signing<'a> {
    pub(in crate::multibuffer) key: &'a [u8],
    pub(in crate::multibuffer) digest: &'a [u8],
}

/// A hash of fresh randomness, the job's place, its key and its digest. Should the randomness ever repeat, as in a
/// cloned machine, a nonce still repeats only for the very same signature. Reducing 512 bits leaves a bias of at
/// most `2^-128`.
pub(in crate::multibuffer::curve) fn nonce<C: Nist>(entropy: &Entropy, place: u8, job: Signing<'_>) -> Words {
    let mut hash = Sha512::new();
    for part in [entropy, &[place][..], job.key, job.digest] {
        hash.update(part);
    }
    let hash = hash.finish();
    let (high, low) = hash.split_at(hash.len() - C::Order::BYTES);
    (Residue::<C::Order>::new(from_big_endian(high)) + Residue::reduced(from_big_endian(low), false)).0
}

/// Appends a signature in DER for each job, given its nonce.
pub(in crate::multibuffer::curve) fn sign<C: Nist>(
    multiplier: &Multiplier,
    jobs: &[Signing<'_>],
    nonces: &[Words],
    signatures: &mut Vec<Result<Vec<u8>, Error>>,
) {
    let mut points = [[[0; _]; _]; CAPACITY];
    let points = &mut points[..jobs.len()];
    multiplier.base(nonces, points);
    invert_z::<C::Prime>(points);

    let mut inverses = [Residue::<C::Order>::ZERO; CAPACITY];
    for (inverse, &nonce) in inverses.iter_mut().zip(nonces) {
        *inverse = Residue::new(nonce);
    }
    invert_all(&mut inverses[..jobs.len()], &mut [Residue::ZERO; CAPACITY]);

    for ((job, &mut [x, _, z_inverse]), inverse) in jobs.iter().zip(points).zip(inverses) {
        // A raw number times one in Montgomery's form is raw again.
        let raw = |number: Words| Residue::<C::Order>::reduced(number, false);
        let r = raw((Residue::<C::Prime>::raw(x) * Residue::raw(z_inverse)).value());
        let s = inverse * (raw(from_big_endian(job.digest)) + r * Residue::new(from_big_endian(job.key)));
        let [r, s] = secrecy::declassify::<_, [Words; 2]>([r.0, s.0]).map(|number| {
            let mut bytes = [0; size_of::<Words>()];
            to_big_endian(&mut bytes, &number);
            bytes
        });
        signatures.push(encode_signature(&r, &s).ok_or(Error::Internal("ECDSA signing")));
    }
}
