//! The callbacks that qatlib runs while a ring is polled.

use std::cell::RefCell;
use std::ffi::c_void;

use qat_sys as sys;
use qat_sys::{CpaBoolean, CpaBufferList, CpaFlatBuffer, CpaStatus};

/// What a callback is given to say whose request it was. It is a number and never a pointer, so a callback
/// that comes late or never is harmless.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tag(u64);

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub(super) tag: Tag,
    /// The ring's place in its session.
    pub(super) ring: usize,
    pub(super) status: CpaStatus,
    /// The operation's own verdict, where it has one: a valid point, a matching tag.
    pub(super) passed: bool,
}

thread_local! {
    /// Callbacks only note their result here. qatlib still touches a cipher context after its callback has
    /// returned, so no owner may hear of a completion until the poll is over.
    static CALLED_BACK: RefCell<Vec<Completion>> = const { RefCell::new(Vec::new()) };
}

impl Tag {
    /// More than any host has threads. It leaves serial numbers for a million requests a second for a century.
    pub(super) const MAILBOXES: usize = 4096;

    pub(super) fn new(mailbox: usize, serial: u64) -> Self {
        Self(serial * Self::MAILBOXES as u64 + mailbox as u64)
    }

    pub(super) fn mailbox(self) -> usize {
        self.0 as usize % Self::MAILBOXES
    }

    pub(super) fn serial(self) -> u64 {
        self.0 / Self::MAILBOXES as u64
    }

    pub(super) fn to_pointer(self) -> *mut c_void {
        const { assert!(usize::BITS >= u64::BITS, "a tag needs 64-bit pointers") };
        std::ptr::without_provenance_mut(self.0 as usize)
    }
}

/// Appends what this thread's poll of `ring` has just called back.
pub(super) fn take(ring: usize, completions: &mut Vec<Completion>) {
    CALLED_BACK
        .with_borrow_mut(|noted| completions.extend(noted.drain(..).map(|it| Completion { ring, ..it })));
}

/// Cannot panic: the list is not borrowed during a poll, and a thread that is ending polls no more.
fn note(tag: *mut c_void, status: CpaStatus, passed: CpaBoolean) {
    let completion =
        Completion { tag: Tag(tag.addr() as u64), ring: 0, status, passed: passed != sys::CPA_FALSE };
    let _ = CALLED_BACK.try_with(|list| list.try_borrow_mut().map(|mut list| list.push(completion)));
}

pub(super) extern "C" fn on_buffer(
    tag: *mut c_void,
    status: CpaStatus,
    _: *mut c_void,
    _: *mut CpaFlatBuffer,
) {
    note(tag, status, sys::CPA_TRUE);
}

pub(super) extern "C" fn on_point(
    tag: *mut c_void,
    status: CpaStatus,
    _: *mut c_void,
    passed: CpaBoolean,
    _: *mut CpaFlatBuffer,
    _: *mut CpaFlatBuffer,
) {
    note(tag, status, passed);
}

pub(super) extern "C" fn on_cipher(
    tag: *mut c_void,
    status: CpaStatus,
    _: sys::CpaCySymOp,
    _: *mut c_void,
    _: *mut CpaBufferList,
    passed: CpaBoolean,
) {
    note(tag, status, passed);
}

pub(super) extern "C" fn on_deflate(tag: *mut c_void, status: CpaStatus) {
    note(tag, status, sys::CPA_TRUE);
}
