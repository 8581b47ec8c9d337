//! The RSA key exchange of TLS 1.2 with a wrapped key.
#![allow(unsafe_code)]

use std::ffi::c_int;

use subtle::{ConditionallySelectable, ConstantTimeEq};
use zeroize::Zeroizing;

use super::abi::{self, Algorithm, Function, functions};
use super::jobs;
use super::key::{Key, PrivateHalf};
use super::params::{Params, param_list};

const RSA_PKCS1_WITH_TLS_PADDING: c_int = 7;
const PREMASTER: usize = 48;
/// `00 02`, eight bytes of padding and `00` (RFC 8017, 7.2.1).
const LEAST_PADDING: usize = 11;

pub(super) static ALGORITHMS: &[Algorithm] = &[Algorithm::new(c"RSA", FUNCTIONS), Algorithm::END];

static FUNCTIONS: &[Function] = functions![
    1 => abi::new::<Decrypter<'_>>,
    4 => init,
    5 => decrypt,
    6 => abi::free::<Decrypter<'_>>,
    10 => set_params,
    11 => settable_params,
];

param_list!(settable_params:
    Param::of_int(c"pad-mode", &0),
    Param::of_int(c"tls-client-version", &0),
    Param::of_int(c"tls-negotiated-version", &0),
);

#[derive(Default)]
struct Decrypter<'a> {
    /// OpenSSL holds a reference to the key for as long as this context lives.
    key: Option<&'a Key>,
    /// No other padding is served: each would tell the caller whether it was valid.
    tls_padding: bool,
    client_version: Option<u16>,
    /// Accepted as well under `SSL_OP_TLS_ROLLBACK_BUG`.
    negotiated_version: Option<u16>,
}

extern "C" fn init<'a>(decrypter: &mut Decrypter<'a>, key: Option<&'a Key>, params: Params<'_>) -> c_int {
    *decrypter = Decrypter { key, ..Decrypter::default() };
    set_params(decrypter, params)
}

extern "C" fn set_params(decrypter: &mut Decrypter<'_>, params: Params<'_>) -> c_int {
    abi::status(|| {
        for param in params {
            match param.name() {
                b"pad-mode" => decrypter.tls_padding = param.int() == Some(RSA_PKCS1_WITH_TLS_PADDING),
                b"tls-client-version" => decrypter.client_version = Some(param.int()?.try_into().ok()?),
                b"tls-negotiated-version" => {
                    decrypter.negotiated_version = Some(param.int()?.try_into().ok()?)
                }
                _ => {}
            }
        }
        Some(())
    })
}

/// Fails only for reasons that anyone can see: a ciphertext that is longer, or greater, than the modulus.
///
/// # Safety
/// `out` is null or has room for `capacity` bytes, and `ciphertext` holds `ciphertext_len`.
unsafe extern "C" fn decrypt(
    decrypter: &Decrypter<'_>,
    out: *mut u8,
    out_len: &mut usize,
    capacity: usize,
    ciphertext: *const u8,
    ciphertext_len: usize,
) -> c_int {
    abi::status(|| {
        let key =
            decrypter.key.filter(|key| decrypter.tls_padding && key.size() >= LEAST_PADDING + PREMASTER)?;
        let Some(PrivateHalf::Rsa(rsa)) = &key.private else { return None };
        if out.is_null() {
            *out_len = PREMASTER;
            return Some(());
        }
        let version = decrypter.client_version?;
        // Some clients leave out leading zeros.
        let mut block = vec![0; key.size().checked_sub(ciphertext_len)?];
        // SAFETY: the caller's promise.
        block.extend_from_slice(unsafe { abi::input(ciphertext, ciphertext_len) });

        let mut premaster = Zeroizing::new([0; PREMASTER]);
        crate::software::fill_random(&mut *premaster).ok()?;
        let block = jobs::perform(|to| to.rsa_decrypt_raw(rsa, &block))?;
        take_if_well_formed(
            &block,
            [version, decrypter.negotiated_version.unwrap_or(version)],
            &mut premaster,
        );
        // SAFETY: the caller's promise.
        unsafe { abi::output(&*premaster, out, capacity, out_len) }
    })
}

/// Replaces the random `premaster` with the one in `block` if its padding and version are right. Either way the
/// same instructions run on the same addresses, and a bad block shows only as a Finished message that does not
/// verify (RFC 5246, 7.4.7.1).
fn take_if_well_formed(block: &[u8], versions: [u16; 2], premaster: &mut [u8; PREMASTER]) {
    let (padding, sent) = block.split_at(block.len() - PREMASTER);
    let separator = padding.len() - 1;
    let mut good = padding[0].ct_eq(&0) & padding[1].ct_eq(&2) & padding[separator].ct_eq(&0);
    for byte in &padding[2..separator] {
        good &= byte.ct_ne(&0);
    }
    let version = u16::from_be_bytes([sent[0], sent[1]]);
    good &= version.ct_eq(&versions[0]) | version.ct_eq(&versions[1]);
    for (byte, sent) in premaster.iter_mut().zip(sent) {
        byte.conditional_assign(sent, good);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_block_gives_its_premaster() {
        let good = [&[0, 2][..], &[0xaa; 205], &[0, 3, 3], &[0x55; 46]].concat();
        let unpad = |block: &[u8]| {
            let mut premaster = [0xee; PREMASTER];
            take_if_well_formed(block, [0x0303; 2], &mut premaster);
            premaster
        };
        assert_eq!(unpad(&good), good[208..]);
        for at in 0..210 {
            let mut bad = good.clone();
            bad[at] = u8::from(bad[at] == 0);
            assert_eq!(unpad(&bad), [0xee; PREMASTER], "byte {at}");
        }
    }
}
