//! Our answers to a ClientHello's extensions: its name, its protocols, and its request for an OCSP staple.
//!
//! The `openssl` crate's way to set these callbacks takes a lock of the whole process for each call.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::sync::LazyLock;
use std::{ptr, slice};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{SslContext, SslContextBuilder, SslRef};
use openssl_sys::{self as sys, SSL_TLSEXT_ERR_ALERT_FATAL, SSL_TLSEXT_ERR_NOACK, SSL_TLSEXT_ERR_OK};

use super::callbacks::{Choice, without_unwinding};
use super::error::SetupError;

/// Our protocols, as on the wire.
static PROTOCOLS: LazyLock<Result<Index<SslContext, Vec<u8>>, ErrorStack>> =
    LazyLock::new(SslContext::new_ex_index);

pub(super) fn install(builder: &mut SslContextBuilder, alpn: &[String]) -> Result<(), SetupError> {
    builder.set_ex_data(PROTOCOLS.clone()?, alpn_wire_format(alpn)?);
    // SAFETY: the context is live and not shared yet, and the callbacks have libssl's signatures.
    unsafe {
        sys::SSL_CTX_set_tlsext_servername_callback__fixed_rust(builder.as_ptr(), Some(acknowledge_name));
        sys::SSL_CTX_set_tlsext_status_cb(builder.as_ptr(), Some(staple));
        if !alpn.is_empty() {
            sys::SSL_CTX_set_alpn_select_cb__fixed_rust(
                builder.as_ptr(),
                Some(choose_protocol),
                ptr::null_mut(),
            );
        }
    }
    Ok(())
}

/// The name was dealt with before libssl saw it.
extern "C" fn acknowledge_name(_: *mut sys::SSL, _: *mut c_int, _: *mut c_void) -> c_int {
    SSL_TLSEXT_ERR_OK
}

unsafe extern "C" fn staple(ssl: *mut sys::SSL, _: *mut c_void) -> c_int {
    // SAFETY: libssl passes its live SSL object, and does not use it during the call.
    let ssl = unsafe { SslRef::from_ptr_mut(ssl) };
    without_unwinding(SSL_TLSEXT_ERR_ALERT_FATAL, || {
        let response = Choice::of(ssl).zip(ssl.certificate()).and_then(|(choice, leaf)| {
            let identity = choice.certificates.iter().find(|identity| identity.is(leaf))?;
            identity.staple.as_ref()?.fresh().map(<[u8]>::to_vec)
        });
        match response.map(|response| ssl.set_ocsp_status(&response)) {
            None => SSL_TLSEXT_ERR_NOACK,
            Some(Ok(())) => SSL_TLSEXT_ERR_OK,
            Some(Err(_)) => SSL_TLSEXT_ERR_ALERT_FATAL,
        }
    })
}

unsafe extern "C" fn choose_protocol(
    ssl: *mut sys::SSL,
    chosen: *mut *const u8,
    chosen_length: *mut u8,
    theirs: *const u8,
    length: c_uint,
    _: *mut c_void,
) -> c_int {
    // SAFETY: libssl passes its live SSL object, and the client's list, which is not empty.
    let (ssl, theirs) = unsafe { (SslRef::from_ptr(ssl), slice::from_raw_parts(theirs, length as usize)) };
    let ours = PROTOCOLS.as_ref().ok().and_then(|index| ssl.ssl_context().ex_data(*index));
    let shared =
        protocols(ours.map_or(&[], Vec::as_slice)).find(|ours| protocols(theirs).any(|it| it == *ours));
    let Some(shared) = shared else { return SSL_TLSEXT_ERR_ALERT_FATAL };
    // SAFETY: both places are writable, and the name lives as long as the context.
    unsafe { (*chosen, *chosen_length) = (shared.as_ptr(), shared.len() as u8) };
    SSL_TLSEXT_ERR_OK
}

pub(super) fn alpn_wire_format(protocols: &[impl AsRef<str>]) -> Result<Vec<u8>, SetupError> {
    let mut wire = Vec::new();
    for protocol in protocols.iter().map(AsRef::as_ref) {
        let length = u8::try_from(protocol.len()).ok().filter(|length| *length > 0);
        wire.push(length.ok_or_else(|| SetupError("an ALPN protocol has from 1 to 255 bytes".into()))?);
        wire.extend(protocol.as_bytes());
    }
    Ok(wire)
}

fn protocols(mut wire: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = *wire.split_off_first()?;
        wire.split_off(..usize::from(length))
    })
}
