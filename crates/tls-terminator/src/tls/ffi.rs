//! Safe wrappers for the OpenSSL calls that the `openssl` crate lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::ptr;

use foreign_types::ForeignTypeRef;
use openssl::asn1::{Asn1IntegerRef, Asn1Time, Asn1TimeRef};
use openssl::error::ErrorStack;
use openssl::ocsp::OcspBasicResponseRef;
use openssl::pkey::{PKey, PKeyRef, Private};
use openssl::ssl::SslRef;
use openssl::stack::StackRef;
use openssl::x509::{X509, X509Ref};
use openssl_sys as sys;

unsafe extern "C" {
    fn DES_fcrypt(password: *const c_char, salt: *const c_char, out: *mut c_char) -> *mut c_char;
    fn SSL_use_cert_and_key(
        ssl: *mut sys::SSL,
        leaf: *mut sys::X509,
        key: *mut sys::EVP_PKEY,
        chain: *mut sys::stack_st_X509,
        replace: c_int,
    ) -> c_int;
    fn SSL_set_session_id_context(ssl: *mut sys::SSL, context: *const u8, length: u32) -> c_int;
    fn EVP_PKEY_dup(key: *mut sys::EVP_PKEY) -> *mut sys::EVP_PKEY;
    fn SSL_has_pending(ssl: *const sys::SSL) -> c_int;
    fn SSL_rstate_string(ssl: *const sys::SSL) -> *const c_char;
    fn OCSP_resp_count(response: *mut sys::OCSP_BASICRESP) -> c_int;
    fn OCSP_resp_get0(response: *mut sys::OCSP_BASICRESP, index: c_int) -> *mut c_void;
    fn OCSP_SINGLERESP_get0_id(single: *const c_void) -> *mut sys::OCSP_CERTID;
    fn OCSP_id_get0_info(
        name_hash: *mut *mut c_void,
        digest: *mut *mut c_void,
        key_hash: *mut *mut c_void,
        serial: *mut *mut sys::ASN1_INTEGER,
        id: *mut sys::OCSP_CERTID,
    ) -> c_int;
    fn OCSP_single_get0_status(
        single: *mut c_void,
        reason: *mut c_int,
        revoked_at: *mut *mut sys::ASN1_TIME,
        this_update: *mut *mut sys::ASN1_TIME,
        next_update: *mut *mut sys::ASN1_TIME,
    ) -> c_int;
}

pub(super) fn use_certificate(
    ssl: &mut SslRef,
    leaf: &X509Ref,
    key: &PKeyRef<Private>,
    chain: &StackRef<X509>,
) -> Result<(), ErrorStack> {
    // SAFETY: all are live; OpenSSL only reads the stack, and takes references of its own.
    check(unsafe { SSL_use_cert_and_key(ssl.as_ptr(), leaf.as_ptr(), key.as_ptr(), chain.as_ptr(), 1) })
}

pub(super) fn set_signatures(ssl: &mut SslRef, list: &str) -> Result<(), ErrorStack> {
    let list = CString::new(list).unwrap_or_default();
    // SAFETY: this control only reads the C string.
    check(unsafe {
        sys::SSL_ctrl(ssl.as_ptr(), sys::SSL_CTRL_SET_SIGALGS_LIST, 0, list.as_ptr().cast_mut().cast())
    })
}

pub(super) fn duplicate_key(key: &PKeyRef<Private>) -> Result<PKey<Private>, ErrorStack> {
    // SAFETY: the key is live and only read, and the copy is checked and then given to one owner.
    unsafe {
        let copy = EVP_PKEY_dup(key.as_ptr());
        if copy.is_null() { Err(ErrorStack::get()) } else { Ok(foreign_types::ForeignType::from_ptr(copy)) }
    }
}

pub(super) fn is_key_of<T>(key: &PKeyRef<T>, algorithm: &CStr) -> bool {
    // SAFETY: the key is live, and the name is a C string.
    unsafe { sys::EVP_PKEY_is_a(key.as_ptr(), algorithm.as_ptr()) == 1 }
}

pub(super) fn set_session_context(ssl: &mut SslRef, context: &[u8; 32]) -> Result<(), ErrorStack> {
    // SAFETY: 32 bytes are readable, and are copied.
    check(unsafe { SSL_set_session_id_context(ssl.as_ptr(), context.as_ptr(), 32) })
}

/// Whether libssl holds part of a record's header or body.
pub(super) fn is_inside_record(ssl: &SslRef) -> bool {
    // SAFETY: the SSL object is live, and the state's name is a static string.
    unsafe { SSL_has_pending(ssl.as_ptr()) == 1 || CStr::from_ptr(SSL_rstate_string(ssl.as_ptr())) == c"RB" }
}

/// The `thisUpdate` and `nextUpdate` of what `response` says about `serial`.
pub(super) fn ocsp_validity<'a>(
    response: &'a OcspBasicResponseRef,
    serial: &Asn1IntegerRef,
) -> Option<(&'a Asn1TimeRef, Option<&'a Asn1TimeRef>)> {
    let null = ptr::null_mut();
    // SAFETY: indexes stay below the count, null asks for nothing, and each `get0` result is part
    // of `response`. The serial and `thisUpdate` are mandatory fields of a response that parsed.
    unsafe {
        (0..OCSP_resp_count(response.as_ptr())).find_map(|index| {
            let single = OCSP_resp_get0(response.as_ptr(), index);
            let mut subject = ptr::null_mut();
            OCSP_id_get0_info(null, null, null, &mut subject, OCSP_SINGLERESP_get0_id(single));
            if Asn1IntegerRef::from_ptr(subject) != serial {
                return None;
            }
            let (mut this, mut next) = (ptr::null_mut(), ptr::null_mut());
            OCSP_single_get0_status(single, ptr::null_mut(), ptr::null_mut(), &mut this, &mut next);
            Some((Asn1TimeRef::from_ptr(this), (!next.is_null()).then(|| Asn1TimeRef::from_ptr(next))))
        })
    }
}

/// A stale error from another connection would make this thread's next SSL call look fatal.
pub(super) fn clear_errors() {
    // SAFETY: it touches only this thread's queue.
    unsafe { sys::ERR_clear_error() }
}

pub(super) fn check(result: impl Into<c_long>) -> Result<(), ErrorStack> {
    if result.into() > 0 { Ok(()) } else { Err(ErrorStack::get()) }
}

/// Seconds since 1970.
pub(super) fn unix_time(time: &Asn1TimeRef) -> Result<i64, ErrorStack> {
    let since = Asn1Time::from_unix(0)?.diff(time)?;
    Ok(i64::from(since.days) * 86_400 + i64::from(since.secs))
}

pub(crate) fn unix_now() -> i64 {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(now.as_secs()).unwrap_or(i64::MAX)
}

/// The oldest `crypt(3)`, which reads eight bytes of a password.
pub(crate) fn des_crypt(password: &[u8], salt: &str) -> Option<[u8; 13]> {
    let password = zeroize::Zeroizing::new([password, &[0]].concat());
    let (password, salt) =
        (CStr::from_bytes_with_nul(&password).ok()?, <[u8; 2]>::try_from(salt.as_bytes()).ok()?);
    let mut out = [0_u8; 14];
    // SAFETY: it reads a string and two bytes of salt, and writes 13 characters and a NUL.
    let made = unsafe { DES_fcrypt(password.as_ptr(), salt.as_ptr().cast(), out.as_mut_ptr().cast()) };
    out.first_chunk().copied().filter(|_| !made.is_null())
}
