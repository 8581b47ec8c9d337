//! The TLS 1.2 PRF and HKDF. Lengths are within the limits of [`Feature::of`](crate::qat::Feature::of).

use qat_sys as sys;

use super::{Draft, Request, SMALL_REQUEST, Sent, hash_algorithm};
use crate::Hash;
use crate::qat::callback::on_buffer;

pub(super) enum Step<'a> {
    /// With this salt.
    Extract(&'a [u8]),
    /// With this info. The device always gives one digest's worth.
    Expand(&'a [u8]),
}

pub(super) fn prf(
    draft: &Draft<'_>,
    hash: Hash,
    secret: &[u8],
    label: &[u8],
    seed: &[u8],
    length: usize,
) -> Sent {
    let mut block = draft.pool.take(SMALL_REQUEST)?;
    // The forms with a built-in label leave out the extended master secret; this one covers them all.
    let operation = sys::CpaCyKeyGenTlsOpData {
        tlsOp: sys::CPA_CY_KEY_TLS_OP_USER_DEFINED,
        secret: block.copy(secret)?.flat(),
        seed: block.copy(seed)?.flat(),
        generatedKeyLenInBytes: length as u32,
        userLabel: block.copy(label)?.flat(),
    };
    let output = block.zeros(length)?;
    let (operation, buffer) = (block.place(operation)?, block.place(output.flat())?);
    // SAFETY: every pointer is into the request's block.
    draft.submit(Request::new(block, output), |qat, handle| unsafe {
        qat.cpaCyKeyGenTls2(handle, Some(on_buffer), draft.tag, operation, hash_algorithm(hash), buffer)
    })
}

pub(super) fn hkdf(draft: &Draft<'_>, hash: Hash, key: &[u8], step: Step<'_>) -> Sent {
    let mut block = draft.pool.take(SMALL_REQUEST)?;
    let pointer = block.place(sys::CpaCyKeyGenHKDFOpData::default())?;
    // SAFETY: the structure was only now placed. It is filled where it lies, to leave no key on the stack.
    let operation = unsafe { &mut *pointer };
    operation.secretLen = key.len() as u8;
    operation.secret[..key.len()].copy_from_slice(key);
    match step {
        Step::Extract(salt) => {
            operation.hkdfKeyOp = sys::CPA_CY_HKDF_KEY_EXTRACT;
            // HMAC pads its key with zeros anyway, and an absent salt is defined as this many of them.
            operation.seedLen = hash.output_len() as u16;
            operation.seed[..salt.len()].copy_from_slice(salt);
        }
        Step::Expand(info) => {
            operation.hkdfKeyOp = sys::CPA_CY_HKDF_KEY_EXPAND;
            operation.infoLen = info.len() as u16;
            operation.info[..info.len()].copy_from_slice(info);
        }
    }
    // The suite only selects the hash.
    let suite = if hash == Hash::Sha384 {
        sys::CPA_CY_HKDF_TLS_AES_256_GCM_SHA384
    } else {
        sys::CPA_CY_HKDF_TLS_AES_128_GCM_SHA256
    };
    let output = block.zeros(hash.output_len())?;
    let buffer = block.place(output.flat())?;
    // SAFETY: every pointer is into the request's block.
    draft.submit(Request::new(block, output), |qat, handle| unsafe {
        qat.cpaCyKeyGenTls3(handle, Some(on_buffer), draft.tag, pointer, suite, buffer)
    })
}
