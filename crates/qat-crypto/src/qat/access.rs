//! What it takes to call qatlib for an instance.

#![allow(unsafe_code)]

use std::sync::Arc;

use qat_sys as sys;
use qat_sys::{CpaStatus, Library};

/// qatlib's name for an instance. It dangles once the library has been stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Handle(pub(super) sys::CpaInstanceHandle);

// SAFETY: qatlib locks a ring around each submission and each poll, so any thread may use an instance.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// A ring only ever lends this, and the handle is valid meanwhile.
pub(super) struct Access {
    pub(super) library: Arc<Library>,
    pub(super) handle: Handle,
    /// Bytes of private data that qatlib wants beside a list of one buffer.
    pub(super) list_metadata: usize,
}

impl Access {
    pub(super) fn new(library: &Arc<Library>, handle: sys::CpaInstanceHandle, list_metadata: u32) -> Self {
        Self { library: library.clone(), handle: Handle(handle), list_metadata: list_metadata as usize }
    }
}

/// Runs a function that answers through a pointer.
pub(super) fn query<T: Default>(ask: impl FnOnce(*mut T) -> CpaStatus) -> Option<T> {
    let mut answer = T::default();
    check(ask(&mut answer)).map(|()| answer)
}

pub(super) fn check(status: CpaStatus) -> Option<()> {
    (status == sys::CPA_STATUS_SUCCESS).then_some(())
}
