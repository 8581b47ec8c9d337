//! Safe wrappers for the X.509 calls that the `openssl` crate lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_long};
use std::ptr;

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::asn1::{Asn1ObjectRef, Asn1OctetStringRef};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkcs7::Pkcs7SignedRef;
use openssl::stack::StackRef;
use openssl::x509::{
    GeneralNameRef, X509, X509Crl, X509CrlRef, X509Ref, X509Revoked, X509RevokedRef, X509StoreContextRef,
};
use openssl_sys as sys;

use super::ffi::check;

unsafe extern "C" {
    fn d2i_X509_AUX(out: *mut *mut sys::X509, der: *mut *const u8, length: c_long) -> *mut sys::X509;
    fn i2d_X509_AUX(certificate: *const sys::X509, out: *mut *mut u8) -> c_int;
    fn X509_STORE_CTX_set_default(context: *mut sys::X509_STORE_CTX, name: *const c_char) -> c_int;
    fn X509_STORE_CTX_get0_param(context: *const sys::X509_STORE_CTX) -> *mut sys::X509_VERIFY_PARAM;
    fn X509_VERIFY_PARAM_add0_policy(
        parameters: *mut sys::X509_VERIFY_PARAM,
        policy: *mut sys::ASN1_OBJECT,
    ) -> c_int;
    fn OBJ_nid2obj(nid: c_int) -> *mut sys::ASN1_OBJECT;
}

pub(super) struct Extension<'a> {
    pub(super) id: &'a Asn1ObjectRef,
    pub(super) is_critical: bool,
    pub(super) der: &'a [u8],
}

macro_rules! extensions {
    ($name:ident, $holder:ty, $count:ident, $get:ident) => {
        pub(super) fn $name(holder: &$holder) -> impl Iterator<Item = Extension<'_>> {
            // SAFETY: indexes stay below the count, and each part belongs to `holder`, which is borrowed.
            (0..unsafe { sys::$count(holder.as_ptr()) }).map(|index| unsafe {
                let extension = sys::$get(holder.as_ptr(), index);
                Extension {
                    id: Asn1ObjectRef::from_ptr(sys::X509_EXTENSION_get_object(extension)),
                    is_critical: sys::X509_EXTENSION_get_critical(extension) != 0,
                    der: Asn1OctetStringRef::from_ptr(sys::X509_EXTENSION_get_data(extension)).as_slice(),
                }
            })
        }
    };
}

extensions!(certificate_extensions, X509Ref, X509_get_ext_count, X509_get_ext);
extensions!(crl_extensions, X509CrlRef, X509_CRL_get_ext_count, X509_CRL_get_ext);
extensions!(entry_extensions, X509RevokedRef, X509_REVOKED_get_ext_count, X509_REVOKED_get_ext);

/// Takes the last entry off a parsed list. Its signature still verifies, since OpenSSL keeps the signed bytes.
pub(super) fn pop_entry(crl: &mut X509Crl) -> Option<X509Revoked> {
    // SAFETY: the stack belongs to the list, to which we hold the only reference.
    unsafe {
        let entries = sys::X509_CRL_get_REVOKED(crl.as_ptr());
        (!entries.is_null()).then(|| StackRef::<X509Revoked>::from_ptr_mut(entries))?.pop()
    }
}

/// The DER of each CRL in a PKCS#7 bundle.
pub(super) fn bundled_crls(bundle: &Pkcs7SignedRef) -> Result<Vec<Vec<u8>>, ErrorStack> {
    // SAFETY: the structure is public in OpenSSL's headers, and the stack is null or lives as long as it does.
    unsafe {
        let stack = (*bundle.as_ptr()).crl.cast::<sys::OPENSSL_STACK>();
        let crl = |index| X509CrlRef::from_ptr(sys::OPENSSL_sk_value(stack, index).cast()).to_der();
        (0..sys::OPENSSL_sk_num(stack)).map(crl).collect()
    }
}

/// A certificate, with the uses that `openssl x509 -addtrust` and `-addreject` write after it.
pub(super) fn parse_with_trust(der: &[u8]) -> Result<X509, ErrorStack> {
    let length = der.len().try_into().unwrap_or(c_long::MAX);
    // SAFETY: `length` bytes are readable, and the result is null or ours.
    unsafe {
        let certificate = d2i_X509_AUX(ptr::null_mut(), &mut der.as_ptr(), length);
        check(!certificate.is_null()).map(|()| X509::from_ptr(certificate))
    }
}

pub(super) fn encode_with_trust(certificate: &X509Ref) -> Result<Vec<u8>, ErrorStack> {
    // SAFETY: the first call only measures, and the second writes that many bytes.
    unsafe {
        let length = i2d_X509_AUX(certificate.as_ptr(), ptr::null_mut());
        let mut der = check(length).map(|()| vec![0; length as usize])?;
        check(i2d_X509_AUX(certificate.as_ptr(), &mut der.as_mut_ptr())).map(|()| der)
    }
}

/// Also if it is not UTF-8, which the binding would pass over.
pub(super) fn is_uri(name: &GeneralNameRef) -> bool {
    // SAFETY: the name is live, and its structure is public in OpenSSL's headers.
    unsafe { (*name.as_ptr()).type_ == sys::GEN_URI }
}

pub(super) fn is_ca(certificate: &X509Ref) -> bool {
    // SAFETY: the certificate is live.
    unsafe { sys::X509_get_extension_flags(certificate.as_ptr()) & sys::EXFLAG_CA != 0 }
}

pub(super) fn may_sign_crls(certificate: &X509Ref) -> bool {
    // SAFETY: the certificate is live. Without a key usage, every bit is set.
    unsafe { sys::X509_get_key_usage(certificate.as_ptr()) & sys::X509v3_KU_CRL_SIGN != 0 }
}

/// Whether it has a key usage, and that allows signing certificates or CRLs.
pub(super) fn is_for_issuing(certificate: &X509Ref) -> bool {
    // SAFETY: the certificate is live. Without a key usage, every bit is set.
    let usage = unsafe { sys::X509_get_key_usage(certificate.as_ptr()) };
    usage != u32::MAX && usage & (sys::X509v3_KU_KEY_CERT_SIGN | sys::X509v3_KU_CRL_SIGN) != 0
}

/// Verifies a chain as libssl does for `purpose`, and also under the policy constraints of its CAs.
pub(super) fn verify_as_peer(
    chain: &mut X509StoreContextRef,
    purpose: &CStr,
    max_depth: Option<u32>,
    security_level: u32,
) -> Result<bool, ErrorStack> {
    // SAFETY: the context is initialised and exclusively ours, and owns its parameters. The name is a C string,
    // and the object is one of OpenSSL's static ones, which freeing leaves alone.
    unsafe {
        check(X509_STORE_CTX_set_default(chain.as_ptr(), purpose.as_ptr()))?;
        let parameters = X509_STORE_CTX_get0_param(chain.as_ptr());
        sys::X509_VERIFY_PARAM_set_auth_level(parameters, security_level as c_int);
        if let Some(depth) = max_depth {
            sys::X509_VERIFY_PARAM_set_depth(parameters, depth.try_into().unwrap_or(c_int::MAX));
        }
        check(X509_VERIFY_PARAM_add0_policy(parameters, OBJ_nid2obj(Nid::ANY_POLICY.as_raw())))?;
        check(sys::X509_VERIFY_PARAM_set_flags(parameters, sys::X509_V_FLAG_POLICY_CHECK))?;
    }
    chain.verify_cert()
}
