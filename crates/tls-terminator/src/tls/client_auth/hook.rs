//! Has libssl put a client's chain to a policy, and keeps what came of it beside the SSL object.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef};
use openssl::stack::StackRef;
use openssl::x509::{X509, X509Ref, X509StoreContext, X509StoreContextRef, X509VerifyResult};
use openssl_sys as sys;

use super::{ClientAuth, Fault};
use crate::near::{Handle, Near};
use crate::tls::names::distinguished_name;

type Callback = unsafe extern "C" fn(*mut sys::X509_STORE_CTX, *mut c_void) -> c_int;

unsafe extern "C" {
    fn SSL_CTX_set_cert_verify_callback(
        context: *mut sys::SSL_CTX,
        callback: Callback,
        argument: *mut c_void,
    );
    fn X509_STORE_CTX_get0_cert(context: *const sys::X509_STORE_CTX) -> *mut sys::X509;
    fn X509_STORE_CTX_get0_untrusted(context: *const sys::X509_STORE_CTX) -> *mut sys::stack_st_X509;
}

struct Check {
    /// The handshake holds the policy. The connection must not, or it would keep replaced CRLs in memory.
    policy: Weak<Handle<ClientAuth>>,
    /// The client's certificate, and until when it would pass again.
    outcome: OnceLock<(X509, Result<i64, Fault>)>,
}

static SLOT: LazyLock<Result<Index<Ssl, Check>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

impl Fault {
    pub(super) fn of(result: X509VerifyResult) -> Self {
        Self(result.as_raw())
    }
}

/// Readies a context for [`ClientAuth::install`]. A chain that reaches it without a policy is refused.
pub(in crate::tls) fn prepare(builder: &mut SslContextBuilder) {
    // SAFETY: the context is live and not shared yet, and the callback has libssl's signature.
    unsafe { SSL_CTX_set_cert_verify_callback(builder.as_ptr(), judge, ptr::null_mut()) }
}

pub(in crate::tls) fn attach(ssl: &mut SslRef, policy: &Near<ClientAuth>) -> Result<(), ErrorStack> {
    ssl.set_ex_data(SLOT.clone()?, Check { policy: Arc::downgrade(policy), outcome: OnceLock::new() });
    Ok(())
}

/// `None` if this handshake saw no certificate.
pub(in crate::tls) fn holds_until(ssl: &SslRef) -> Option<i64> {
    check(ssl)?.outcome.get().map(|(_, verdict)| verdict.unwrap_or(0))
}

/// Of the certificate that the client sent, whether or not it passed.
pub(in crate::tls) fn claimed_subject(ssl: &SslRef) -> Option<String> {
    check(ssl)?.outcome.get().map(|(leaf, _)| distinguished_name(leaf.subject_name()))
}

fn check(ssl: &SslRef) -> Option<&Check> {
    ssl.ex_data(*SLOT.as_ref().ok()?)
}

/// # Safety
/// `context` is the one that libssl has set up for a peer's chain.
unsafe extern "C" fn judge(context: *mut sys::X509_STORE_CTX, _: *mut c_void) -> c_int {
    let verdict = catch_unwind(|| {
        // SAFETY: the caller's promise. The certificate and the stack are null, or live throughout the call.
        let (context, leaf, sent) = unsafe {
            let (leaf, sent) = (X509_STORE_CTX_get0_cert(context), X509_STORE_CTX_get0_untrusted(context));
            if leaf.is_null() || sent.is_null() {
                return None;
            }
            (X509StoreContextRef::from_ptr(context), X509Ref::from_ptr(leaf), StackRef::from_ptr(sent))
        };
        let ssl = context.ex_data(X509StoreContext::ssl_idx().ok()?)?;
        let check = check(ssl)?;
        let policy = check.policy.upgrade()?;
        let verdict = policy.judge(leaf, sent, ssl.security_level());
        check.outcome.set((leaf.to_owned(), verdict)).ok().map(|()| (verdict.err(), policy.spec.forgiving))
    });
    // A fault that is forgiven stays as the verify result, which keeps anyone from vouching for the certificate.
    let (fault, is_forgiven) = verdict.ok().flatten().unwrap_or((Some(Fault::INTERNAL), false));
    // SAFETY: the caller's promise.
    unsafe { sys::X509_STORE_CTX_set_error(context, fault.map_or(sys::X509_V_OK, |fault| fault.0)) };
    (fault.is_none() || is_forgiven).into()
}
