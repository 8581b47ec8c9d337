//! `OSSL_PARAM`: the lists of named values through which OpenSSL describes keys and operations.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{ptr, slice};

use qat_crypto::Secret;

const INTEGER: c_uint = 1;
pub(crate) const UNSIGNED: c_uint = 2;
pub(crate) const TEXT: c_uint = 4;
pub(crate) const OCTETS: c_uint = 5;
pub(crate) const TEXT_POINTER: c_uint = 6;
/// The `returned` of a request that nobody has answered.
const UNANSWERED: usize = usize::MAX;

/// A terminated list, or null.
pub(crate) type Params = *mut Param;

/// A named value, or room for one.
#[repr(C)]
pub(crate) struct Param {
    key: *const c_char,
    kind: c_uint,
    data: *mut c_void,
    size: usize,
    returned: usize,
}

// SAFETY: a shared `Param` is only read.
unsafe impl Sync for Param {}

impl Param {
    pub(crate) const END: Self =
        Self { key: ptr::null(), kind: 0, data: ptr::null_mut(), size: 0, returned: 0 };

    /// It borrows `data` for as long as it is used.
    pub(crate) const fn new(key: &'static CStr, kind: c_uint, data: *const [u8]) -> Self {
        Self { key: key.as_ptr(), kind, data: data.cast_mut().cast(), size: data.len(), returned: UNANSWERED }
    }

    /// An entry in a list of the parameters that an object has.
    pub(crate) const fn described(key: &'static CStr, kind: c_uint) -> Self {
        Self::new(key, kind, ptr::slice_from_raw_parts(ptr::null(), 0))
    }

    pub(crate) const fn described_int(key: &'static CStr) -> Self {
        Self::described(key, INTEGER)
    }

    pub(crate) fn name(&self) -> &[u8] {
        // SAFETY: only the end of a list has no key, and that is never handed out.
        unsafe { CStr::from_ptr(self.key) }.to_bytes()
    }

    pub(crate) fn text(&self) -> Option<&[u8]> {
        // SAFETY: a parameter that is passed in holds `size` bytes at `data`.
        let bytes = (self.kind == TEXT).then(|| unsafe { input(self.data.cast(), self.size) })?;
        bytes.split(|&byte| byte == 0).next()
    }
}

/// # Safety
/// `list` is null or terminated, and lives for `'a`.
pub(crate) unsafe fn each<'a>(list: Params) -> impl Iterator<Item = &'a Param> {
    // SAFETY: the caller's promise; nothing past the end is read.
    let at = move |index| unsafe { list.as_ref().map(|_| &*list.add(index)) };
    (0..).map_while(at).take_while(|param| !param.key.is_null())
}

/// # Safety
/// `data` is null or points to `length` bytes that stay unchanged for `'a`.
pub(crate) unsafe fn input<'a>(data: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if data.is_null() { &[] } else { unsafe { slice::from_raw_parts(data, length) } }
}

/// Hands a result to OpenSSL, unless it does not fit.
///
/// # Safety
/// `out` has room for `room` bytes, and `length` can be written.
pub(crate) unsafe fn output(result: &[u8], out: *mut u8, length: *mut usize, room: usize) -> Option<()> {
    // SAFETY: the caller's promise, and the check before it.
    (result.len() <= room).then(|| unsafe {
        out.copy_from_nonoverlapping(result.as_ptr(), result.len());
        *length = result.len();
    })
}

/// Asks an object for one value at a time, through its `get_params`.
pub(crate) struct Asker<F>(pub(crate) F);

impl<F: Fn(Params) -> c_int> Asker<F> {
    pub(crate) fn int(&self, name: &'static CStr) -> Option<c_int> {
        let mut bytes = [0; _];
        self.ask(name, INTEGER, &mut bytes).map(|_| c_int::from_ne_bytes(bytes))
    }

    pub(crate) fn text(&self, name: &'static CStr) -> Option<Vec<u8>> {
        self.bytes(name, TEXT, 64).map(|text| text.to_vec())
    }

    pub(crate) fn octets(&self, name: &'static CStr, most: usize) -> Option<Secret> {
        self.bytes(name, OCTETS, most)
    }

    /// Big-endian, in exactly `width` bytes.
    pub(crate) fn number(&self, name: &'static CStr, width: usize) -> Option<Secret> {
        let mut number = Secret::new(vec![0; width]);
        self.ask(name, UNSIGNED, &mut number)?;
        swap_native(&mut number);
        Some(number)
    }

    fn bytes(&self, name: &'static CStr, kind: c_uint, most: usize) -> Option<Secret> {
        let mut bytes = Secret::new(vec![0; most]);
        let length = self.ask(name, kind, &mut bytes)?;
        bytes.truncate(length);
        Some(bytes)
    }

    fn ask(&self, name: &'static CStr, kind: c_uint, room: &mut [u8]) -> Option<usize> {
        let mut list = [Param::new(name, kind, ptr::from_mut(room)), Param::END];
        (self.0(list.as_mut_ptr()) == 1 && list[0].returned <= room.len()).then_some(list[0].returned)
    }
}

/// Between big-endian and the machine's order, which is that of a number in a parameter.
pub(crate) fn swap_native(number: &mut [u8]) {
    if cfg!(target_endian = "little") {
        number.reverse();
    }
}
