//! The RSA private operation, in CRT form.

use openssl::bn::BigNumRef;
use qat_sys as sys;

use super::{Draft, Request, Sent};
use crate::qat::callback::on_buffer;
use crate::qat::dma::Span;
use crate::software::rsa_check::PublicKey;
use crate::{Fallback, RsaKey, Secret};

/// The C structures, and the alignment of each operand.
const OVERHEAD: usize = 512;

/// A key as the firmware takes it: p, q, their exponents and the coefficient, each half as wide as the modulus.
struct Prepared {
    parts: Vec<Secret>,
    public: PublicKey,
}

pub(super) fn private(draft: &Draft<'_>, key: &RsaKey, input: &[u8]) -> Sent {
    let Some(Prepared { parts, .. }) = prepared(key) else { return Some(Err(Fallback::Unsupported)) };
    let mut block = draft.pool.take(key.size() / 2 * parts.len() + 2 * input.len() + OVERHEAD)?;
    let mut part = |index: usize| block.copy(&parts[index]).map(Span::flat);
    let [p, q, dp, dq, coefficient] = [part(0)?, part(1)?, part(2)?, part(3)?, part(4)?];
    let private_key = sys::CpaCyRsaPrivateKey {
        version: sys::CPA_CY_RSA_VERSION_TWO_PRIME,
        privateKeyRepType: sys::CPA_CY_RSA_PRIVATE_KEY_REP_TYPE_2,
        privateKeyRep2: sys::CpaCyRsaPrivateKeyRep2 {
            prime1P: p,
            prime2Q: q,
            exponent1Dp: dp,
            exponent2Dq: dq,
            coefficientQInv: coefficient,
        },
        ..Default::default()
    };
    let operation = sys::CpaCyRsaDecryptOpData {
        pRecipientPrivateKey: block.place(private_key)?,
        inputData: block.copy(input)?.flat(),
    };
    let output = block.zeros(input.len())?;
    let (operation, output_buffer) = (block.place(operation)?, block.place(output.flat())?);
    let request = Request::new(block, output);
    // SAFETY: every pointer is into the request's block.
    draft.submit(request, |qat, handle| unsafe {
        qat.cpaCyRsaDecrypt(handle, Some(on_buffer), draft.tag, operation, output_buffer)
    })
}

/// qatlib reports success even when the firmware did not, and a wrong CRT result gives away the key.
pub(super) fn checked(key: &RsaKey, input: &[u8], output: &[u8]) -> Option<Secret> {
    // The copy is what gets checked, so a device that writes again cannot change what is released.
    let result = Secret::new(output.to_vec());
    prepared(key)?.public.recovers(&result, input).then_some(result)
}

fn prepared(key: &RsaKey) -> Option<&Prepared> {
    key.0.on_device.get_or_make(|| {
        let rsa = key.rsa();
        let padded =
            |part: Option<&BigNumRef>| part?.to_vec_padded(key.size() as i32 / 2).ok().map(Secret::new);
        let parts = [rsa.p(), rsa.q(), rsa.dmp1(), rsa.dmq1(), rsa.iqmp()].into_iter().map(padded);
        Some(Prepared { parts: parts.collect::<Option<_>>()?, public: PublicKey::new(key)? })
    })
}
