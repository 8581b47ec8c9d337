//! OpenSSL's random bytes, from the kernel.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::slice;

use super::abi;
use crate::Error;
use crate::software::fill_random;

/// The kernel's generator has a key of this many bits.
const STRENGTH: c_uint = 256;

/// Has OpenSSL ask the loaded provider of this name for its random bytes.
#[cfg(random_provider)]
pub(super) fn take_over(name: &CStr) -> Result<(), Error> {
    use openssl_sys::{OSSL_LIB_CTX, OSSL_PROVIDER, OSSL_PROVIDER_load};
    unsafe extern "C" {
        fn RAND_set1_random_provider(context: *mut OSSL_LIB_CTX, provider: *mut OSSL_PROVIDER) -> c_int;
    }
    static IS_SET: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    fill_random(&mut [0])?;
    let default = std::ptr::null_mut();
    // SAFETY: null names the default library context, and the provider is never unloaded.
    let set =
        || unsafe { RAND_set1_random_provider(default, OSSL_PROVIDER_load(default, name.as_ptr())) == 1 };
    IS_SET
        .get_or_init(set)
        .then_some(())
        .ok_or(Error::Internal("replacing OpenSSL's random number generator"))
}

#[cfg(not(random_provider))]
pub(super) fn take_over(_name: &CStr) -> Result<(), Error> {
    fill_random(&mut [0])
}

/// # Safety
/// `out` has room for `length` bytes.
pub(super) unsafe extern "C" fn generate(
    _provider: *const c_void,
    _public_or_private: c_int,
    out: *mut u8,
    length: usize,
    strength: c_uint,
) -> c_int {
    abi::status(|| {
        (strength <= STRENGTH).then_some(())?;
        if length == 0 {
            return Some(());
        }
        // SAFETY: the caller's promise. The bytes are initialised before a slice is made of them.
        let bytes = unsafe {
            out.write_bytes(0, length);
            slice::from_raw_parts_mut(out, length)
        };
        fill_random(bytes).ok()
    })
}
