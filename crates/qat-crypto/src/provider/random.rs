//! OpenSSL's random bytes, from the kernel.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::slice;

use super::{abi, registry};
use crate::Error;
use crate::software::fill_random;

/// The kernel's generator has a key of this many bits.
const STRENGTH: c_uint = 256;

/// Does what [`install`](super::install) does, and has the whole process's `RAND_bytes` draw from the kernel.
///
/// OpenSSL's own generator makes a system call and takes a lock that all threads share, four times in a handshake.
/// Before OpenSSL 3.5 it cannot be replaced, and stays. Call this before other threads use OpenSSL.
///
/// # Errors
/// As [`install`](super::install), or if the kernel gives no random bytes.
pub fn use_kernel_random() -> Result<(), Error> {
    registry::install()?;
    fill_random(&mut [0])?;
    #[cfg(random_provider)]
    {
        use openssl_sys::{OSSL_LIB_CTX, OSSL_PROVIDER, OSSL_PROVIDER_load};
        unsafe extern "C" {
            fn RAND_set1_random_provider(context: *mut OSSL_LIB_CTX, provider: *mut OSSL_PROVIDER) -> c_int;
        }
        static SET: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            let default = std::ptr::null_mut();
            // SAFETY: null names the default library context, and the provider is never unloaded.
            unsafe {
                RAND_set1_random_provider(default, OSSL_PROVIDER_load(default, registry::NAME.as_ptr())) == 1
            }
        });
        SET.then_some(()).ok_or(Error::Internal("replacing OpenSSL's random number generator"))?;
    }
    Ok(())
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
