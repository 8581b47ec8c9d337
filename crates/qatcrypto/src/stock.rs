//! The default provider's entry points, which OpenSSL hands to anyone who asks, and how ours are listed beside them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{iter, ptr};

use openssl_sys::OSSL_PROVIDER;

use crate::settings::Settings;

/// An object of the default provider's, or anything else that is only passed on.
pub(crate) type Raw = *mut c_void;

pub(crate) const OP_KEYMGMT: c_int = 10;
pub(crate) const OP_KEYEXCH: c_int = 11;
pub(crate) const OP_SIGNATURE: c_int = 12;

/// The algorithms that are wrapped. An entry point is generic over its algorithm's place in this list.
pub(crate) const ALGORITHMS: [(c_int, &str); 7] = [
    (OP_KEYMGMT, "RSA"),
    (OP_KEYMGMT, "EC"),
    (OP_KEYMGMT, "X25519"),
    (OP_SIGNATURE, "RSA"),
    (OP_SIGNATURE, "ECDSA"),
    (OP_KEYEXCH, "ECDH"),
    (OP_KEYEXCH, "X25519"),
];
pub(crate) const RSA_KEY: usize = 0;
pub(crate) const EC_KEY: usize = 1;
pub(crate) const X25519_KEY: usize = 2;
pub(crate) const RSA: usize = 3;
pub(crate) const ECDSA: usize = 4;
pub(crate) const ECDH: usize = 5;
pub(crate) const X25519: usize = 6;

/// `OSSL_DISPATCH`: an entry point under its number in `core_dispatch.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Function(pub(crate) c_int, pub(crate) *const ());

// SAFETY: the pointer is the address of a function, or null.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Function {
    pub(crate) const END: Self = Self(0, ptr::null());

    /// # Safety
    /// `list` is terminated, and lives as long as the iterator.
    pub(crate) unsafe fn each(list: *const Self) -> impl Iterator<Item = Self> {
        // SAFETY: the caller's promise; nothing past the end is read.
        (0..).map(move |index| unsafe { *list.add(index) }).take_while(|function| function.0 != 0)
    }
}

/// `OSSL_ALGORITHM`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Algorithm {
    pub(crate) names: *const c_char,
    pub(crate) properties: *const c_char,
    pub(crate) functions: *const Function,
    pub(crate) description: *const c_char,
}

// SAFETY: every pointer is to data that is never changed or freed, or null.
unsafe impl Send for Algorithm {}
// SAFETY: as above.
unsafe impl Sync for Algorithm {}

/// One of the default provider's algorithms. It is static in libcrypto, and so the same in every library context.
pub(crate) struct Stock {
    pub(crate) algorithm: Algorithm,
    functions: [Function; 64],
}

static STOCK: OnceLock<[Option<Stock>; ALGORITHMS.len()]> = OnceLock::new();

unsafe extern "C" {
    fn OSSL_PROVIDER_query_operation(
        provider: *const OSSL_PROVIDER,
        operation: c_int,
        no_cache: &mut c_int,
    ) -> *const Algorithm;
}

/// # Safety
/// `default` is a live default provider.
pub(crate) unsafe fn learn(default: *const OSSL_PROVIDER) -> &'static [Option<Stock>] {
    // SAFETY: the caller's promise. The lists are static and terminated, and each entry's names are a C string.
    let find = |(operation, name): (c_int, &str)| unsafe {
        let list =
            Some(OSSL_PROVIDER_query_operation(default, operation, &mut 0)).filter(|it| !it.is_null())?;
        let mut algorithms = (0..).map(|index| *list.add(index)).take_while(|it| !it.names.is_null());
        let has_name = |names: &CStr| names.to_string_lossy().split(':').any(|it| it == name);
        let algorithm = algorithms.find(|it| has_name(CStr::from_ptr(it.names)))?;
        let mut functions = [Function::END; _];
        for function in Function::each(algorithm.functions) {
            functions.get_mut(function.0 as usize).into_iter().for_each(|place| *place = function);
        }
        Some(Stock { algorithm, functions })
    };
    STOCK.get_or_init(|| ALGORITHMS.map(find))
}

impl Stock {
    /// Those of our entry points that this has too, as a terminated list.
    pub(crate) fn matching(&self, ours: Vec<Function>) -> Vec<Function> {
        let has = |function: &Function| !self.functions[function.0 as usize].1.is_null();
        ours.into_iter().filter(has).chain(iter::once(Function::END)).collect()
    }
}

pub(crate) fn function(algorithm: usize, number: usize) -> Option<*const ()> {
    Some(STOCK.get()?[algorithm].as_ref()?.functions[number].1).filter(|it| !it.is_null())
}

/// Declares stock entry points by number, as functions that are generic over the algorithm. One that the algorithm
/// lacks gives zero or null. The caller keeps the contract in OpenSSL's `provider-*` manual pages.
macro_rules! declare {
    ($($number:literal $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub(crate) unsafe fn $name<const A: usize>($($argument: $type),*) $(-> $result)? {
            let Some(function) = $crate::stock::function(A, $number) else { return Default::default() };
            // SAFETY: `core_dispatch.h` gives this type to the number, and the caller vouches for the arguments.
            unsafe {
                std::mem::transmute::<*const (), unsafe extern "C" fn($($type),*) $(-> $result)?>(function)($($argument),*)
            }
        }
    )*};
}
pub(crate) use declare;

/// Defines entry points that only unwrap their first argument, which has a field `stock`, and call the stock one.
macro_rules! pass_on {
    ($object:ty: $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe extern "C" fn $name<const A: usize>(object: Option<&$object>, $($argument: $type),*) -> $result {
            // SAFETY: OpenSSL keeps the same contract with us as with the default provider.
            unsafe { stock::$name::<A>(object.map_or_else(Default::default, |it| it.stock), $($argument),*) }
        }
    )*};
}
pub(crate) use pass_on;

/// The same for entry points that list parameters, and take the provider after an object that may be null.
macro_rules! pass_on_lists {
    ($object:ty: $($name:ident),*) => {$(
        unsafe extern "C" fn $name<const A: usize>(object: Option<&$object>, context: Option<&Context>) -> Params {
            let object = object.map_or_else(Default::default, |it| it.stock);
            // SAFETY: OpenSSL keeps the same contract with us as with the default provider.
            unsafe { stock::$name::<A>(object, context.map_or_else(Default::default, Context::stock)) }
        }
    )*};
}
pub(crate) use pass_on_lists;

/// Lists entry points under their numbers.
macro_rules! functions {
    ($($number:literal => $function:expr),* $(,)?) => {
        [$($crate::stock::Function($number, $function as *const ())),*]
    };
}
pub(crate) use functions;

/// The start of our provider context: what the wrappers need of it.
#[repr(C)]
pub(crate) struct Context {
    /// The default provider's own context, known before any algorithm is offered.
    pub(crate) stock: AtomicPtr<c_void>,
    pub(crate) settings: Settings,
}

impl Context {
    pub(crate) fn stock(&self) -> Raw {
        self.stock.load(Ordering::Acquire)
    }
}

unsafe extern "C" {
    safe fn ERR_set_mark() -> c_int;
    safe fn ERR_pop_to_mark() -> c_int;
}

/// Runs work of our own, which must not pause. A panic is `None`, and no error is left in the host's queue.
pub(crate) fn quietly<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    ERR_set_mark();
    let result = guarded(work);
    ERR_pop_to_mark();
    result
}

/// A panic must not unwind into C.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok().flatten()
}
