//! What libssl asks of us in mid-handshake: ticket keys, a ticket's validity, a session by its ID.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::{ptr, slice};

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::cipher::Cipher;
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef, SslSessionCacheMode, SslSessionRef, SslVersion};
use openssl_sys as sys;

use super::client_auth::ClientAuth;
use super::client_identity::ClientIdentity;
use super::ffi::{check, unix_now};
use super::identity::Certificates;
use super::tickets::{NAME_LENGTH, TICKET_LIFETIME, TicketKeys};
use super::{sessions, vouched};
use crate::near::Near;

const IV_LENGTH: usize = 16;
const KEY_UNKNOWN: c_int = 0;
const KEY_FOUND: c_int = 1;
const KEY_FOUND_RENEW: c_int = 2;
const KEY_FAILED: c_int = -1;
const TICKET_SUCCESS: c_int = 5;
const TICKET_SUCCESS_RENEW: c_int = 6;
const RETURN_IGNORE_RENEW: c_int = 2;
const RETURN_USE: c_int = 3;
const RETURN_USE_RENEW: c_int = 4;

type KeyCallback = unsafe extern "C" fn(
    *mut sys::SSL,
    *mut u8,
    *mut u8,
    *mut sys::EVP_CIPHER_CTX,
    *mut c_void,
    c_int,
) -> c_int;
type IssueCallback = unsafe extern "C" fn(*mut sys::SSL, *mut c_void) -> c_int;
type ResumeCallback =
    unsafe extern "C" fn(*mut sys::SSL, *mut sys::SSL_SESSION, *const u8, usize, c_int, *mut c_void) -> c_int;

unsafe extern "C" {
    fn SSL_CTX_set_tlsext_ticket_key_evp_cb(context: *mut sys::SSL_CTX, callback: KeyCallback) -> c_int;
    fn SSL_CTX_set_session_ticket_cb(
        context: *mut sys::SSL_CTX,
        issue: IssueCallback,
        resume: ResumeCallback,
        argument: *mut c_void,
    ) -> c_int;
    fn SSL_CTX_set_timeout(context: *mut sys::SSL_CTX, seconds: std::ffi::c_long) -> std::ffi::c_long;
    fn EVP_MAC_init(
        context: *mut c_void,
        key: *const u8,
        length: usize,
        params: *const sys::OSSL_PARAM,
    ) -> c_int;
    fn OSSL_PARAM_construct_utf8_string(
        key: *const c_char,
        value: *mut c_char,
        length: usize,
    ) -> sys::OSSL_PARAM;
}

/// What was chosen for one handshake, kept in its SSL object until the handshake ends.
pub(super) struct Choice {
    pub(super) certificates: Certificates,
    pub(super) client_auth: Option<Near<ClientAuth>>,
    pub(super) ticket_keys: Near<TicketKeys>,
}

struct Statics {
    choice: Index<Ssl, Option<Choice>>,
    aes128: Cipher,
    aes256: Cipher,
}

static STATICS: LazyLock<Result<Statics, ErrorStack>> = LazyLock::new(|| {
    let fetch = |name| Cipher::fetch(None, name, None);
    Ok(Statics { choice: Ssl::new_ex_index()?, aes128: fetch("AES-128-CBC")?, aes256: fetch("AES-256-CBC")? })
});

impl Choice {
    pub(super) fn attach(self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        ssl.set_ex_data(STATICS.as_ref().map_err(ErrorStack::clone)?.choice, Some(self));
        Ok(())
    }

    /// So that a long connection does not keep old keys alive.
    pub(super) fn detach(ssl: &mut SslRef) {
        if let Ok(statics) = &*STATICS {
            ssl.set_ex_data(statics.choice, None);
        }
    }

    pub(super) fn of(ssl: &SslRef) -> Option<&Self> {
        ssl.ex_data(STATICS.as_ref().ok()?.choice)?.as_ref()
    }

    /// When the client's chain or a CRL runs out, if it has just shown a certificate.
    pub(super) fn holds_until(&self, ssl: &SslRef) -> Option<i64> {
        self.client_auth.as_ref()?.holds_until(ssl)
    }
}

pub(super) fn install(builder: &mut SslContextBuilder) -> Result<(), ErrorStack> {
    use SslSessionCacheMode as Cache;
    builder.set_session_cache_mode(Cache::SERVER | Cache::NO_INTERNAL | Cache::NO_AUTO_CLEAR);
    // SAFETY: the context is live and not shared yet, and the callbacks have libssl's signatures.
    unsafe {
        sys::SSL_CTX_sess_set_get_cb(builder.as_ptr(), Some(find_session));
        SSL_CTX_set_timeout(builder.as_ptr(), TICKET_LIFETIME.as_secs() as _);
        check(SSL_CTX_set_tlsext_ticket_key_evp_cb(builder.as_ptr(), ticket_key))?;
        check(SSL_CTX_set_session_ticket_cb(builder.as_ptr(), issue_ticket, resume_ticket, ptr::null_mut()))
    }
}

unsafe extern "C" fn ticket_key(
    ssl: *mut sys::SSL,
    name: *mut u8,
    iv: *mut u8,
    cipher: *mut sys::EVP_CIPHER_CTX,
    mac: *mut c_void,
    sealing: c_int,
) -> c_int {
    // SAFETY: libssl passes its live SSL object and contexts, and a name and an IV of 16 bytes each,
    // which are writable when it seals. The keys are as long as the cipher needs, and are copied.
    without_unwinding(KEY_FAILED, || unsafe {
        let ssl = SslRef::from_ptr(ssl);
        let (Some(choice), Ok(statics)) = (Choice::of(ssl), &*STATICS) else { return KEY_UNKNOWN };
        let current = choice.ticket_keys.sealing();
        let key = if sealing == 1 {
            ptr::copy_nonoverlapping(current.name().as_ptr(), name, NAME_LENGTH);
            if sys::RAND_bytes(iv, IV_LENGTH as c_int) != 1 {
                return KEY_FAILED;
            }
            current
        } else {
            let Some(key) = choice.ticket_keys.named(slice::from_raw_parts(name, NAME_LENGTH)) else {
                return KEY_UNKNOWN;
            };
            key
        };
        let (mac_key, aes_key) = key.secrets();
        let aes = if aes_key.len() == 16 { &statics.aes128 } else { &statics.aes256 };
        let digest = OSSL_PARAM_construct_utf8_string(c"digest".as_ptr(), c"SHA256".as_ptr().cast_mut(), 0);
        let params = [digest, sys::OSSL_PARAM_construct_end()];
        if sys::EVP_CipherInit_ex(cipher, aes.as_ptr(), ptr::null_mut(), aes_key.as_ptr(), iv, sealing) != 1
            || EVP_MAC_init(mac, mac_key.as_ptr(), mac_key.len(), params.as_ptr()) != 1
        {
            return KEY_FAILED;
        }
        // TLS 1.3 clients use a ticket once, so each resumption earns a new one.
        let renew = ssl.version2() == Some(SslVersion::TLS1_3) || !ptr::eq(key, current);
        if sealing == 0 && renew { KEY_FOUND_RENEW } else { KEY_FOUND }
    })
}

/// Writes into the ticket who the client is, and when its chain or a CRL runs out.
unsafe extern "C" fn issue_ticket(ssl: *mut sys::SSL, _: *mut c_void) -> c_int {
    without_unwinding(0, || {
        // SAFETY: libssl passes its live SSL object.
        let connection = unsafe { SslRef::from_ptr(ssl) };
        let until = Choice::of(connection).and_then(|choice| choice.holds_until(connection));
        // Without the certificate, an earlier ticket of this handshake has done it.
        let Some((until, certificate)) = until.zip(connection.peer_certificate()) else { return 1 };
        // SAFETY: it has a session by now, which is in no cache, and which libssl leaves alone during the call.
        let session = unsafe { SslSessionRef::from_ptr_mut(sys::SSL_get_session(ssl)) };
        ClientIdentity::of(&certificate)
            .is_ok_and(|client| vouched::record(session, &client, until).is_some())
            .into()
    })
}

/// Turns a ticket that has outlived its client's credentials into a full handshake.
unsafe extern "C" fn resume_ticket(
    _: *mut sys::SSL,
    session: *mut sys::SSL_SESSION,
    _: *const u8,
    _: usize,
    status: c_int,
    _: *mut c_void,
) -> c_int {
    let verdict = match status {
        TICKET_SUCCESS => RETURN_USE,
        TICKET_SUCCESS_RENEW => RETURN_USE_RENEW,
        _ => return RETURN_IGNORE_RENEW,
    };
    // SAFETY: with these statuses the session is live.
    let until = vouched::until(unsafe { SslSessionRef::from_ptr(session) });
    if unix_now() < until { verdict } else { RETURN_IGNORE_RENEW }
}

unsafe extern "C" fn find_session(
    ssl: *mut sys::SSL,
    id: *const u8,
    length: c_int,
    take_reference: *mut c_int,
) -> *mut sys::SSL_SESSION {
    // SAFETY: libssl passes its live SSL object, an ID of that length, and a writable flag.
    let (ssl, id) = unsafe {
        *take_reference = 0;
        (SslRef::from_ptr(ssl), slice::from_raw_parts(id, length as usize))
    };
    let found = without_unwinding(None, || sessions::find(id, &Choice::of(ssl)?.ticket_keys));
    // Ours is the reference that libssl gets.
    found.map_or(ptr::null_mut(), |session| ManuallyDrop::new(session).as_ptr())
}

pub(super) fn without_unwinding<T>(failure: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(failure)
}
