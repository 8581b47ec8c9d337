//! RSA signature encodings (RFC 8017, section 9) and OpenSSL's scalar arithmetic.

use aws_lc_rs::digest::{self, Context};
use openssl::rsa::Padding;

use crate::{Error, Hash, RsaKey, RsaPadding, Secret};

const KEY_TOO_SMALL: Error = Error::InvalidInput("the RSA key is too small for this digest");

/// The raw private operation. OpenSSL blinds it, and checks the CRT result with the public key.
pub(crate) fn private(key: &RsaKey, block: &[u8]) -> Result<Secret, Error> {
    let mut result = Secret::new(vec![0; key.size()]);
    key.rsa().private_decrypt(block, &mut result, Padding::NONE)?;
    Ok(result)
}

/// The modulus-sized block whose private operation is the signature of `digest`.
pub(crate) fn encode(key: &RsaKey, padding: RsaPadding, hash: Hash, digest: &[u8]) -> Result<Secret, Error> {
    if digest.len() != hash.output_len() {
        return Err(Error::InvalidInput("the digest's length is not that of the hash"));
    }
    let mut block = Secret::new(vec![0; key.size()]);
    match padding {
        RsaPadding::Pkcs1 => encode_pkcs1(&mut block, hash, digest)?,
        RsaPadding::Pss => encode_pss(&mut block, key.bits(), hash, digest)?,
    }
    Ok(block)
}

fn encode_pkcs1(block: &mut [u8], hash: Hash, digest: &[u8]) -> Result<(), Error> {
    let sha2 = |arc: u8| vec![0x60, 0x86, 0x48, 0x01, 0x65, 0x03, 0x04, 0x02, arc];
    let oid = match hash {
        Hash::Sha1 => vec![0x2b, 0x0e, 0x03, 0x02, 0x1a],
        Hash::Sha224 => sha2(4),
        Hash::Sha256 => sha2(1),
        Hash::Sha384 => sha2(2),
        Hash::Sha512 => sha2(3),
    };
    // DigestInfo: SEQUENCE { SEQUENCE { OID, NULL }, OCTET STRING }
    let (oid_len, digest_len) = (oid.len() as u8, digest.len() as u8);
    let opening = [0x30, oid_len + digest_len + 8, 0x30, oid_len + 4, 0x06, oid_len];
    let info = [&opening[..], &oid, &[0x05, 0x00, 0x04, digest_len], digest].concat();
    pad_pkcs1(block, &info)
}

/// Fills a block of zeros with the padding for signatures, followed by `info`.
pub(crate) fn pad_pkcs1(block: &mut [u8], info: &[u8]) -> Result<(), Error> {
    let start = block.len().checked_sub(info.len()).filter(|&start| start >= 11).ok_or(KEY_TOO_SMALL)?;
    block[1] = 0x01;
    block[2..start - 1].fill(0xff);
    block[start..].copy_from_slice(info);
    Ok(())
}

fn encode_pss(block: &mut [u8], modulus_bits: usize, hash: Hash, digest: &[u8]) -> Result<(), Error> {
    let (bits, hash_len) = (modulus_bits.saturating_sub(1), digest.len());
    let length = bits.div_ceil(8);
    if length < 2 * hash_len + 2 {
        return Err(KEY_TOO_SMALL);
    }
    let skipped = block.len() - length;
    let (masked, trailer) = block[skipped..].split_at_mut(length - hash_len - 1);
    let salt_start = masked.len() - hash_len;
    masked[salt_start - 1] = 0x01;
    super::fill_random(&mut masked[salt_start..])?;

    let seed = hash_of(hash, &[&[0; 8], digest, &masked[salt_start..]]);
    for (counter, chunk) in (0u32..).zip(masked.chunks_mut(hash_len)) {
        let mask = hash_of(hash, &[seed.as_ref(), &counter.to_be_bytes()]);
        chunk.iter_mut().zip(mask.as_ref()).for_each(|(byte, mask)| *byte ^= mask);
    }
    masked[0] &= 0xff >> (8 * length - bits);
    trailer[..hash_len].copy_from_slice(seed.as_ref());
    trailer[hash_len] = 0xbc;
    Ok(())
}

fn hash_of(hash: Hash, parts: &[&[u8]]) -> digest::Digest {
    let mut context = Context::new(super::symmetric::hmac_algorithm(hash).digest_algorithm());
    parts.iter().for_each(|part| context.update(part));
    context.finish()
}
