//! The shapes of OpenSSL's provider interface, and what every entry point needs at that boundary.
//!
//! Entry points take their contexts as `Option<&T>`, `Option<&mut T>` and `Option<Box<T>>`, which have the
//! layout of the pointers that OpenSSL passes back to us.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

/// Which parts of a key a call is about (`OSSL_KEYMGMT_SELECT_*`).
pub(super) mod select {
    use std::ffi::c_int;

    pub(in crate::provider) const PRIVATE_KEY: c_int = 0x01;
    pub(in crate::provider) const PUBLIC_KEY: c_int = 0x02;
    pub(in crate::provider) const PARAMETERS: c_int = 0x84;
}

/// `OSSL_DISPATCH`: one entry point under its number in `core_dispatch.h`.
#[repr(C)]
pub(super) struct Function(pub(super) c_int, pub(super) *const ());

// SAFETY: the pointer is the address of a function, or null.
unsafe impl Sync for Function {}

/// Builds a terminated table of entry points.
macro_rules! functions {
    ($($id:expr => $function:expr),* $(,)?) => {
        &[
            $($crate::provider::abi::Function($id, $function as *const ()),)*
            $crate::provider::abi::Function(0, std::ptr::null()),
        ]
    };
}
pub(super) use functions;

/// `OSSL_ALGORITHM`.
#[repr(C)]
pub(super) struct Algorithm {
    names: *const c_char,
    properties: *const c_char,
    functions: *const Function,
    description: *const c_char,
}

// SAFETY: every pointer is to immutable static data, or null.
unsafe impl Sync for Algorithm {}

impl Algorithm {
    pub(super) const END: Self = Self {
        names: ptr::null(),
        properties: ptr::null(),
        functions: ptr::null(),
        description: ptr::null(),
    };

    pub(super) const fn new(names: &'static CStr, functions: &'static [Function]) -> Self {
        let properties = c"qat.provider=yes".as_ptr();
        Self { names: names.as_ptr(), properties, functions: functions.as_ptr(), description: ptr::null() }
    }
}

/// A C string that OpenSSL lends for the length of a call, or null.
#[repr(transparent)]
pub(super) struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub(super) fn get(&self) -> Option<&'a [u8]> {
        // SAFETY: only OpenSSL makes a `Text`, from a terminated string that outlives the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

/// The body of an entry point: 1 for `Some`, and 0 for `None` or a panic, which must not unwind into C.
pub(super) fn status(body: impl FnOnce() -> Option<()>) -> c_int {
    guarded(body).is_some().into()
}

/// The same for an entry point that returns an object.
pub(super) fn guarded<T>(body: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok().flatten()
}

/// The entry point that frees an object of ours.
pub(super) extern "C" fn free<T>(object: Option<Box<T>>) {
    status(|| object.map(drop));
}

/// The entry point that makes an empty context.
pub(super) extern "C" fn new<T: Default>() -> Option<Box<T>> {
    guarded(|| Some(Box::default()))
}

/// # Safety
/// `data` is null or points to `len` bytes that stay unchanged for `'a`.
pub(super) unsafe fn input<'a>(data: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if data.is_null() { &[] } else { unsafe { slice::from_raw_parts(data, len) } }
}

/// Hands a result to OpenSSL, unless it does not fit.
///
/// # Safety
/// `out` points to `capacity` writable bytes that do not overlap `result`.
pub(super) unsafe fn output(result: &[u8], out: *mut u8, capacity: usize, len: &mut usize) -> Option<()> {
    (result.len() <= capacity).then(|| {
        // SAFETY: the caller's promise, and the check above.
        unsafe { ptr::copy_nonoverlapping(result.as_ptr(), out, result.len()) };
        *len = result.len();
    })
}

/// The same for a result in two parts.
///
/// # Safety
/// As [`output`], for both.
pub(super) unsafe fn output_joined(
    [first, second]: [&[u8]; 2],
    out: *mut u8,
    capacity: usize,
    len: &mut usize,
) -> Option<()> {
    // SAFETY: the caller's promise; the second part is written only if the first has fitted.
    unsafe {
        output(first, out, capacity, len)?;
        output(second, out.add(first.len()), capacity - first.len(), len)?;
    }
    *len += first.len();
    Some(())
}
