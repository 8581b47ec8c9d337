//! Wrapped keys: to libssl they are RSA and EC keys, but only this provider can use their private half.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, PKeyRef, Private, Public};
use openssl::pkey_ctx::PkeyCtx;
use openssl_sys::{EVP_PKEY, OSSL_LIB_CTX, OSSL_PARAM};

use super::abi::{self, Algorithm, Function, functions, select};
use super::params::{Param, Params, Requests, param_list};
use crate::{EcKey, RsaKey};

const PUBLIC_HALF: c_int = select::PUBLIC_KEY | select::PARAMETERS;

#[derive(Clone, Copy)]
pub(super) struct KeyContext(pub(super) NonNull<OSSL_LIB_CTX>);

// SAFETY: a library context may be used from any thread, and this one is never freed.
unsafe impl Send for KeyContext {}
// SAFETY: as above.
unsafe impl Sync for KeyContext {}

/// A key of the algorithm `name`, with the public half of `key`.
pub(super) fn build(
    context: KeyContext,
    name: &CStr,
    private: PrivateHalf,
    key: &PKeyRef<Private>,
) -> Result<PKey<Private>, ErrorStack> {
    ARRIVING.set(Some(Key { private: Some(private), public: Some(public_half(key, name)?) }));
    // SAFETY: the context lives for ever, and the list is terminated.
    let wrapped = unsafe {
        from_data(context.0.as_ptr(), name, select::PRIVATE_KEY, Params::new(&[Param::END]).as_ptr())
    };
    ARRIVING.take();
    wrapped
}

/// A wrapped key, or a certificate's public key that OpenSSL imports to compare with one.
#[derive(Default)]
pub(super) struct Key {
    pub(super) private: Option<PrivateHalf>,
    /// Held by OpenSSL's default provider, which answers every question about the key for us.
    public: Option<PKey<Public>>,
}

pub(super) enum PrivateHalf {
    Rsa(RsaKey),
    Ec(EcKey),
}

impl Key {
    /// The length of the longest signature, which for RSA is that of the modulus.
    pub(super) fn size(&self) -> usize {
        self.public.as_ref().map_or(0, |public| public.size())
    }
}

thread_local! {
    /// Carries a key from [`build`] through OpenSSL to [`new`].
    static ARRIVING: Cell<Option<Key>> = const { Cell::new(None) };
}

fn public_half(key: &PKeyRef<Private>, name: &CStr) -> Result<PKey<Public>, ErrorStack> {
    let mut params = ptr::null_mut();
    // SAFETY: the key is live, and the list that it gives is used and then freed once.
    unsafe {
        if openssl_sys::EVP_PKEY_todata(key.as_ptr(), PUBLIC_HALF, &mut params) != 1 {
            return Err(ErrorStack::get());
        }
        let public = from_data(ptr::null_mut(), name, PUBLIC_HALF, params);
        openssl_sys::OSSL_PARAM_free(params);
        public
    }
}

/// # Safety
/// `library` is a live library context or null, and `params` is a terminated list.
unsafe fn from_data<T>(
    library: *mut OSSL_LIB_CTX,
    name: &CStr,
    selection: c_int,
    params: *const OSSL_PARAM,
) -> Result<PKey<T>, ErrorStack> {
    // SAFETY: the caller's promise. Each object is checked, then given to one owner. The list is only read.
    unsafe {
        let context = openssl_sys::EVP_PKEY_CTX_new_from_name(library, name.as_ptr(), ptr::null());
        if context.is_null() {
            return Err(ErrorStack::get());
        }
        let context = PkeyCtx::<()>::from_ptr(context);
        let mut key = ptr::null_mut();
        if openssl_sys::EVP_PKEY_fromdata_init(context.as_ptr()) != 1
            || openssl_sys::EVP_PKEY_fromdata(context.as_ptr(), &mut key, selection, params.cast_mut()) != 1
        {
            return Err(ErrorStack::get());
        }
        Ok(PKey::from_ptr(key))
    }
}

pub(super) static ALGORITHMS: &[Algorithm] = &[
    Algorithm::new(c"RSA:rsaEncryption:1.2.840.113549.1.1.1", FUNCTIONS),
    Algorithm::new(c"EC:id-ecPublicKey:1.2.840.10045.2.1", FUNCTIONS),
    Algorithm::END,
];

static FUNCTIONS: &[Function] = functions![
    1 => new,
    10 => abi::free::<Key>,
    11 => get_params,
    12 => no_params,
    20 => operation_name,
    21 => has,
    23 => matches,
    40 => import,
    41 => no_params,
    42 => export,
    43 => no_params,
    44 => duplicate,
];

param_list!(no_params:);

extern "C" fn new() -> Option<Box<Key>> {
    abi::guarded(|| Some(Box::new(ARRIVING.take().unwrap_or_default())))
}

extern "C" fn duplicate(key: &Key, selection: c_int) -> Option<Box<Key>> {
    abi::guarded(|| {
        let private = key.private.as_ref().filter(|_| selection & select::PRIVATE_KEY != 0);
        let private = private.map(|private| match private {
            PrivateHalf::Rsa(key) => PrivateHalf::Rsa(key.duplicate()),
            PrivateHalf::Ec(key) => PrivateHalf::Ec(key.duplicate()),
        });
        Some(Box::new(Key { private, public: key.public.clone() }))
    })
}

extern "C" fn import(key: &mut Key, _selection: c_int, params: Params<'_>) -> c_int {
    abi::status(|| {
        if key.public.is_none() {
            let name = if { params }.any(|param| param.name() == b"n") { c"RSA" } else { c"EC" };
            // SAFETY: the list is OpenSSL's own.
            key.public =
                Some(unsafe { from_data(ptr::null_mut(), name, PUBLIC_HALF, params.as_ptr()) }.ok()?);
        }
        Some(())
    })
}

extern "C" fn matches(one: &Key, other: &Key, _selection: c_int) -> c_int {
    abi::status(|| one.public.as_ref()?.public_eq(other.public.as_ref()?).then_some(()))
}

extern "C" fn has(key: Option<&Key>, _selection: c_int) -> c_int {
    key.is_some().into()
}

/// OpenSSL looks this name up in the caller's library context first, where a miss is slow. So both kinds of key
/// give one that is found there; [`export`] then refuses, and OpenSSL turns to the key's own provider.
extern "C" fn operation_name(_operation: c_int) -> *const c_char {
    c"RSA".as_ptr()
}

extern "C" fn get_params(key: &Key, mut requests: Requests<'_>) -> c_int {
    let Some(public) = &key.public else { return 0 };
    // SAFETY: the key is live, and the list is OpenSSL's own.
    unsafe { openssl_sys::EVP_PKEY_get_params(public.as_ptr(), requests.as_ptr()) }
}

unsafe extern "C" {
    fn EVP_PKEY_export(key: *const EVP_PKEY, selection: c_int, to: *const c_void, with: *mut c_void)
    -> c_int;
}

/// Gives the public half only.
extern "C" fn export(key: &Key, selection: c_int, callback: *const c_void, argument: *mut c_void) -> c_int {
    let Some(public) = key.public.as_ref().filter(|_| selection & select::PRIVATE_KEY == 0) else { return 0 };
    // SAFETY: the key is live, and the callback and its argument are passed on as OpenSSL gave them.
    unsafe { EVP_PKEY_export(public.as_ptr(), selection, callback, argument) }
}
