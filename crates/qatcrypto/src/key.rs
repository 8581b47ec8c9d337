//! Keys: the stock one, and what our backends make of it when it first signs inside a job.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use openssl::bn::BigNum;
use openssl::rsa::Rsa;
use qat_crypto::{EcKey, Group, RsaKey, Secret, hosted};

use crate::job;
use crate::params::{self, Asker, OCTETS, Param, Params, TEXT, UNSIGNED};
use crate::stock::{Context, EC_KEY, Function, RSA_KEY, Raw, X25519_KEY, functions, pass_on, quietly};

pub(crate) const PRIVATE_KEY: c_int = 0x01;
const PUBLIC_KEY: c_int = 0x02;
const EVERYTHING: c_int = 0x87;
const QUICK_CHECK: c_int = 1;

mod stock {
    use super::*;

    crate::stock::declare! {
        1 new(context: Raw) -> Raw;
        10 free(key: Raw);
        11 get_params(key: Raw, params: Params) -> c_int;
        12 gettable_params(context: Raw) -> Params;
        13 set_params(key: Raw, params: Params) -> c_int;
        14 settable_params(context: Raw) -> Params;
        20 query_operation_name(operation: c_int) -> *const c_char;
        21 has(key: Raw, selection: c_int) -> c_int;
        22 validate(key: Raw, selection: c_int, check: c_int) -> c_int;
        23 matches(key: Raw, other: Raw, selection: c_int) -> c_int;
        40 import(key: Raw, selection: c_int, params: Params) -> c_int;
        41 import_types(selection: c_int) -> Params;
        42 export(key: Raw, selection: c_int, callback: Raw, argument: Raw) -> c_int;
        43 export_types(selection: c_int) -> Params;
        44 dup(key: Raw, selection: c_int) -> Raw;
    }
}

pub(crate) fn entry_points<const A: usize>() -> Vec<Function> {
    Vec::from(functions![
        1 => new::<A>,
        10 => free,
        11 => get_params::<A>,
        12 => gettable_params::<A>,
        13 => set_params::<A>,
        14 => settable_params::<A>,
        20 => query_operation_name::<A>,
        21 => has::<A>,
        22 => validate::<A>,
        23 => matches::<A>,
        40 => import::<A>,
        41 => import_types::<A>,
        42 => export::<A>,
        43 => export_types::<A>,
        44 => dup::<A>,
    ])
}

/// OpenSSL holds one count of an `Arc`, and each operation another, since OpenSSL may drop its copy of a key meanwhile.
pub(crate) struct Key {
    pub(crate) stock: Raw,
    algorithm: usize,
    stock_get: unsafe fn(Raw, Params) -> c_int,
    stock_free: unsafe fn(Raw),
    signing: OnceLock<Option<Signing>>,
    /// Whether the key was changed after `signing` had been made of it.
    is_stale: AtomicBool,
}

// SAFETY: OpenSSL lets threads share a key for as long as none changes it, and so does the default provider.
unsafe impl Send for Key {}
// SAFETY: as above.
unsafe impl Sync for Key {}

pub(crate) enum Signing {
    Rsa(RsaKey),
    Ecdsa(EcKey),
}

impl Key {
    /// Takes over a stock key of algorithm `A`, and gives the pointer for OpenSSL. Null stays null.
    pub(crate) fn wrap<const A: usize>(stock: Raw) -> *const Self {
        if stock.is_null() {
            return std::ptr::null();
        }
        let (signing, is_stale) = Default::default();
        let (stock_get, stock_free) = (stock::get_params::<A> as _, stock::free::<A> as _);
        Arc::into_raw(Arc::new(Self { stock, algorithm: A, stock_get, stock_free, signing, is_stale }))
    }

    /// A key from a scalar that is followed by its public key.
    pub(crate) fn from_pair<const A: usize>(
        context: Raw,
        curve: Group,
        pair: &mut [u8],
    ) -> Option<*const Self> {
        let (scalar, point) = pair.split_at_mut_checked(width(curve))?;
        let (name, kind) = match curve {
            Group::X25519 => ("x25519", OCTETS),
            Group::P256 => ("prime256v1", UNSIGNED),
            _ => ("secp384r1", UNSIGNED),
        };
        if kind == UNSIGNED {
            params::swap_native(scalar);
        }
        // OpenSSL reads the name as a C string.
        let terminated = format!("{name}\0");
        let name = std::ptr::slice_from_raw_parts(terminated.as_ptr(), name.len());
        let mut parts = [
            Param::new(c"group", TEXT, name),
            Param::new(c"priv", kind, scalar),
            Param::new(c"pub", OCTETS, point),
            Param::END,
        ];
        // SAFETY: the context is the default provider's, the list is terminated, and what it borrows is still here.
        unsafe {
            let key = Some(stock::new::<A>(context)).filter(|key| !key.is_null())?;
            if stock::import::<A>(key, EVERYTHING, parts.as_mut_ptr()) != 1 {
                stock::free::<A>(key);
                return None;
            }
            Some(Self::wrap::<A>(key))
        }
    }

    /// # Safety
    /// `key` is null, or came from [`wrap`](Self::wrap) and has not been freed.
    pub(crate) unsafe fn share(key: *const Self) -> Option<Arc<Self>> {
        // SAFETY: the caller's promise.
        (!key.is_null()).then(|| unsafe {
            Arc::increment_strong_count(key);
            Arc::from_raw(key)
        })
    }

    /// `None` for a key that our backends do not take.
    pub(crate) fn signing(&self) -> Option<&Signing> {
        if self.signing.get().is_none() {
            // When two threads race, the loser's copy is dropped.
            let _ = self.signing.set(job::aside(|| Some(self.make_signing()))?);
        }
        self.signing.get()?.as_ref().filter(|_| !self.is_stale.load(Ordering::Relaxed))
    }

    /// The key's curve, if it is one of ours and was given by name.
    pub(crate) fn curve(&self) -> Option<Group> {
        match self.algorithm {
            X25519_KEY => Some(Group::X25519),
            EC_KEY if self.has_text(c"encoding", b"named_curve") => nist_curve(&self.asker().text(c"group")?),
            _ => None,
        }
    }

    pub(crate) fn has_text(&self, name: &'static CStr, value: &[u8]) -> bool {
        self.asker().text(name).is_some_and(|text| text == value)
    }

    pub(crate) fn scalar(&self, curve: Group) -> Option<Secret> {
        match curve {
            Group::X25519 => self.asker().octets(c"priv", width(curve)),
            _ => self.asker().number(c"priv", width(curve)),
        }
    }

    pub(crate) fn point(&self, curve: Group) -> Option<Secret> {
        self.asker().octets(c"encoded-pub-key", 1 + 2 * width(curve))
    }

    fn make_signing(&self) -> Option<Signing> {
        if self.algorithm != RSA_KEY {
            let curve = self.curve()?;
            return hosted::ecdsa_key(curve, self.scalar(curve)?, self.point(curve)?.to_vec())
                .map(Signing::Ecdsa);
        }
        // No backend takes a longer key. One with more than two primes fails for the lengths of the first two.
        let part = |name| {
            let mut number = BigNum::new_secure().ok()?;
            number.copy_from_slice(&self.asker().number(name, 4096 / 8)?).ok()?;
            Some(number)
        };
        let [n, e, d] = [part(c"n")?, part(c"e")?, part(c"d")?];
        let [p, q] = [part(c"rsa-factor1")?, part(c"rsa-factor2")?];
        let [dp, dq, inverse] =
            [part(c"rsa-exponent1")?, part(c"rsa-exponent2")?, part(c"rsa-coefficient1")?];
        hosted::rsa_key(Rsa::from_private_components(n, e, d, p, q, dp, dq, inverse).ok()?).map(Signing::Rsa)
    }

    fn asker(&self) -> Asker<impl Fn(Params) -> c_int> {
        // SAFETY: the key is live and of the function's algorithm, and an asker's lists are well formed.
        Asker(|params| unsafe { (self.stock_get)(self.stock, params) })
    }

    fn note_change(&self) {
        self.is_stale.store(self.signing.get().is_some(), Ordering::Relaxed);
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: this is the stock key's only owner.
        unsafe { (self.stock_free)(self.stock) }
    }
}

pub(crate) fn nist_curve(name: &[u8]) -> Option<Group> {
    match name {
        b"prime256v1" | b"P-256" => Some(Group::P256),
        b"secp384r1" | b"P-384" => Some(Group::P384),
        _ => None,
    }
}

/// Of a scalar, a coordinate and a shared secret.
fn width(curve: Group) -> usize {
    if curve == Group::P384 { 48 } else { 32 }
}

pass_on! { Key:
    get_params(params: Params) -> c_int;
    has(selection: c_int) -> c_int;
    export(selection: c_int, callback: Raw, argument: Raw) -> c_int;
}

extern "C" fn new<const A: usize>(context: &Context) -> *const Key {
    // SAFETY: the context is the default provider's.
    Key::wrap::<A>(unsafe { stock::new::<A>(context.stock()) })
}

unsafe extern "C" fn free(key: *const Key) {
    if !key.is_null() {
        // SAFETY: OpenSSL gives back the count that `wrap` gave it.
        unsafe { Arc::decrement_strong_count(key) };
    }
}

extern "C" fn dup<const A: usize>(key: &Key, selection: c_int) -> *const Key {
    // SAFETY: the key is live.
    Key::wrap::<A>(unsafe { stock::dup::<A>(key.stock, selection) })
}

unsafe extern "C" fn import<const A: usize>(key: &Key, selection: c_int, params: Params) -> c_int {
    key.note_change();
    // SAFETY: the key is live, and the list is OpenSSL's.
    unsafe { stock::import::<A>(key.stock, selection, params) }
}

unsafe extern "C" fn set_params<const A: usize>(key: &Key, params: Params) -> c_int {
    key.note_change();
    // SAFETY: the key is live, and the list is OpenSSL's.
    unsafe { stock::set_params::<A>(key.stock, params) }
}

extern "C" fn matches<const A: usize>(key: &Key, other: &Key, selection: c_int) -> c_int {
    // SAFETY: both keys are live, and of this algorithm.
    unsafe { stock::matches::<A>(key.stock, other.stock, selection) }
}

/// OpenSSL checks a peer's key before each agreement. The full check multiplies the point by the group's order, which
/// costs as much as the agreement, and on a curve of prime order can find nothing that the quick one misses.
extern "C" fn validate<const A: usize>(key: &Key, selection: c_int, check: c_int) -> c_int {
    let is_enough =
        A == EC_KEY && selection == PUBLIC_KEY && job::is_running() && quietly(|| key.curve()).is_some();
    // SAFETY: the key is live.
    unsafe { stock::validate::<A>(key.stock, selection, if is_enough { QUICK_CHECK } else { check }) }
}

extern "C" fn gettable_params<const A: usize>(context: &Context) -> Params {
    // SAFETY: the context is the default provider's.
    unsafe { stock::gettable_params::<A>(context.stock()) }
}

extern "C" fn settable_params<const A: usize>(context: &Context) -> Params {
    // SAFETY: the context is the default provider's.
    unsafe { stock::settable_params::<A>(context.stock()) }
}

extern "C" fn query_operation_name<const A: usize>(operation: c_int) -> *const c_char {
    // SAFETY: any number will do.
    unsafe { stock::query_operation_name::<A>(operation) }
}

extern "C" fn import_types<const A: usize>(selection: c_int) -> Params {
    // SAFETY: any number will do.
    unsafe { stock::import_types::<A>(selection) }
}

extern "C" fn export_types<const A: usize>(selection: c_int) -> Params {
    // SAFETY: any number will do.
    unsafe { stock::export_types::<A>(selection) }
}
