//! Loads the provider into OpenSSL, in two parts.
//!
//! The part in the default library context has the key derivation functions, and key shares under a name of
//! our own. The part with wrapped keys must call them `RSA` and `EC` for libssl's sake, so it lives in a
//! private library context, where no one who asks OpenSSL for an RSA or EC key can come upon it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use openssl::error::ErrorStack;
use openssl::ssl::{SslContextBuilder, SslMethod};
use openssl_sys::{OSSL_LIB_CTX, OSSL_PROVIDER_load};

use super::abi::{self, Algorithm, Function, Text, functions};
use super::key::KeyContext;
use super::params::Params;
use super::{decrypt, groups, kdf, key, key_share, random, sign, stack};
use crate::Error;

/// libssl takes a group from the first provider to offer it, in order of name: this must precede `default`.
const NAME: &CStr = c"async-offload";

thread_local! {
    /// Set while [`context_builder`] makes a context: only those get our groups, which cannot act as a client.
    static OFFER_GROUPS: Cell<bool> = const { Cell::new(false) };
}

/// Loads the provider. Only the first call does anything. Make it before any ASYNC job, and before other
/// threads use OpenSSL: in 3.0 their calls can fail while a provider is being loaded.
///
/// # Errors
/// If OpenSSL refuses the provider, or is configured for FIPS mode, which the provider would defeat.
pub fn install() -> Result<(), Error> {
    key_context().map(drop)
}

/// Does what [`install`] does, and has the whole process's `RAND_bytes` draw from the kernel.
///
/// OpenSSL's own generator makes a system call and takes a lock that all threads share, four times in a handshake.
/// Before OpenSSL 3.5 it cannot be replaced, and stays. Call this before other threads use OpenSSL.
///
/// # Errors
/// As [`install`], or if the kernel gives no random bytes.
pub fn use_kernel_random() -> Result<(), Error> {
    install()?;
    random::take_over(NAME)
}

/// Starts a TLS server context whose X25519, P-256, P-384 and X25519MLKEM768 key exchange uses the dispatcher.
/// The context cannot make client connections. X25519MLKEM768 is tested on OpenSSL 3.5 and later.
///
/// # Errors
/// As [`install`], or if OpenSSL cannot make a context.
pub fn context_builder() -> Result<SslContextBuilder, Error> {
    install()?;
    OFFER_GROUPS.set(true);
    let builder = SslContextBuilder::new(SslMethod::tls_server());
    OFFER_GROUPS.set(false);
    Ok(builder?)
}

/// The library context of wrapped keys.
pub(super) fn key_context() -> Result<KeyContext, Error> {
    static LOADED: OnceLock<Result<KeyContext, String>> = OnceLock::new();
    LOADED
        .get_or_init(load)
        .clone()
        .map_err(|reason| Error::Unavailable { backend: "OpenSSL provider", reason })
}

type Init = extern "C" fn(*const c_void, *const c_void, &mut *const Function, &mut *const c_void) -> c_int;

unsafe extern "C" {
    fn OSSL_PROVIDER_add_builtin(context: *mut OSSL_LIB_CTX, name: *const c_char, init: Init) -> c_int;
    fn OSSL_PROVIDER_available(context: *mut OSSL_LIB_CTX, name: *const c_char) -> c_int;
    fn EVP_set_default_properties(context: *mut OSSL_LIB_CTX, query: *const c_char) -> c_int;
}

/// Whether OpenSSL's configuration asks for FIPS algorithms alone: by its default properties, or by activating the
/// FIPS provider without the default one. [`install`] refuses such a host.
pub fn host_is_fips() -> bool {
    openssl::init();
    let default = ptr::null_mut();
    // SAFETY: null names the default library context, and the names are C strings.
    unsafe {
        let is_active = |name: &CStr| OSSL_PROVIDER_available(default, name.as_ptr()) == 1;
        openssl_sys::EVP_default_properties_is_fips_enabled(default) == 1
            || is_active(c"fips") && !is_active(c"default")
    }
}

fn load() -> Result<KeyContext, String> {
    if host_is_fips() {
        return Err("OpenSSL is configured for FIPS mode, and this provider is not a FIPS module".into());
    }
    stack::install().ok_or("an ASYNC job ran before the provider was installed")?;

    let default = ptr::null_mut();
    // SAFETY: null names the default library context, and the strings and entry points are static.
    unsafe {
        // Loading any provider stops OpenSSL from loading its own unasked. Asking for it first has it loaded that
        // way, so that other threads are never without it.
        OSSL_PROVIDER_available(default, c"default".as_ptr());
        let has_default = !OSSL_PROVIDER_load(default, c"default".as_ptr()).is_null();
        NonNull::new(openssl_sys::OSSL_LIB_CTX_new())
            .filter(|keys| {
                has_default
                    && OSSL_PROVIDER_add_builtin(keys.as_ptr(), NAME.as_ptr(), init_keys) == 1
                    && !OSSL_PROVIDER_load(keys.as_ptr(), NAME.as_ptr()).is_null()
                    && OSSL_PROVIDER_add_builtin(default, NAME.as_ptr(), init_shared) == 1
                    && !OSSL_PROVIDER_load(default, NAME.as_ptr()).is_null()
                    // The search also sorts the providers by name.
                    && OSSL_PROVIDER_available(default, NAME.as_ptr()) == 1
                    && EVP_set_default_properties(default, c"?qat.provider=yes".as_ptr()) == 1
            })
            .map(KeyContext)
            .ok_or_else(|| ErrorStack::get().to_string())
    }
}

const QUERY_OPERATION: c_int = 1027;
const GET_CAPABILITIES: c_int = 1030;
const RANDOM_BYTES: c_int = 1032;

const OP_KDF: c_int = 4;
const OP_KEYMGMT: c_int = 10;
const OP_KEYEXCH: c_int = 11;
const OP_SIGNATURE: c_int = 12;
const OP_ASYM_CIPHER: c_int = 13;
const OP_KEM: c_int = 14;

extern "C" fn init_shared(
    _core: *const c_void,
    _core_functions: *const c_void,
    out: &mut *const Function,
    _context: &mut *const c_void,
) -> c_int {
    static FUNCTIONS: &[Function] = functions![QUERY_OPERATION => shared_algorithms, GET_CAPABILITIES => capabilities, RANDOM_BYTES => random::generate];
    *out = FUNCTIONS.as_ptr();
    1
}

extern "C" fn shared_algorithms(
    _: *const c_void,
    operation: c_int,
    no_cache: &mut c_int,
) -> *const Algorithm {
    *no_cache = 0;
    match operation {
        OP_KDF => kdf::ALGORITHMS.as_ptr(),
        OP_KEYMGMT => key_share::KEY_MANAGEMENT.as_ptr(),
        OP_KEYEXCH => key_share::EXCHANGE.as_ptr(),
        OP_KEM => key_share::ENCAPSULATION.as_ptr(),
        _ => ptr::null(),
    }
}

/// Succeeds for capabilities that we lack, since a failure here fails `SSL_CTX_new`.
extern "C" fn capabilities(
    _: *const c_void,
    capability: Text<'_>,
    add: extern "C" fn(Params<'_>, *mut c_void) -> c_int,
    argument: *mut c_void,
) -> c_int {
    abi::status(|| {
        if OFFER_GROUPS.get() && capability.get()? == b"TLS-GROUP" {
            groups::describe_groups(|group| add(group, argument) == 1).then_some(())?;
        }
        Some(())
    })
}

extern "C" fn init_keys(
    _core: *const c_void,
    _core_functions: *const c_void,
    out: &mut *const Function,
    _context: &mut *const c_void,
) -> c_int {
    static FUNCTIONS: &[Function] = functions![QUERY_OPERATION => key_algorithms];
    *out = FUNCTIONS.as_ptr();
    1
}

extern "C" fn key_algorithms(_: *const c_void, operation: c_int, no_cache: &mut c_int) -> *const Algorithm {
    *no_cache = 0;
    match operation {
        OP_KEYMGMT => key::ALGORITHMS.as_ptr(),
        OP_SIGNATURE => sign::ALGORITHMS.as_ptr(),
        OP_ASYM_CIPHER => decrypt::ALGORITHMS.as_ptr(),
        _ => ptr::null(),
    }
}
