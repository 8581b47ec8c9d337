//! Where secrets come from, where they become public, and how their copies are wiped.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use crate::{Error, software};

pub(super) fn fill_random(bytes: &mut [u8]) -> Result<(), Error> {
    software::fill_random(bytes)?;
    #[cfg(feature = "constant-time-check")]
    super::audit::mark_secret(bytes);
    Ok(())
}

/// The only way from a secret to a branch. Each caller's value is one that the peer learns anyway.
pub(super) fn declassify<T: Into<Public>, Public>(value: T) -> Public {
    #[cfg(feature = "constant-time-check")]
    let value = super::audit::made_public(value);
    value.into()
}

/// Hides where a mask came from, so that the compiler cannot turn its uses into branches.
#[inline(always)]
pub(super) fn opaque(mask: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        let mut mask = mask;
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) mask, options(pure, nomem, nostack, preserves_flags))
        };
        mask
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(mask)
}

/// Wipes as much of the stack below the caller as `Frames` takes: a batch left its temporaries and spills there.
#[inline(never)]
pub(super) fn wipe_stack<Frames>() {
    let mut frames = MaybeUninit::<Frames>::uninit();
    wipe(std::slice::from_mut(&mut frames));
}

/// A table on the heap that is wiped on drop. `Zeroizing` would write it a byte at a time.
pub(super) struct WipedVec<T: Copy>(Vec<T>);

impl<T: Copy> WipedVec<T> {
    pub(super) fn filled(value: T, length: usize) -> Self {
        Self(vec![value; length])
    }
}

impl<T: Copy> Deref for WipedVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Copy> DerefMut for WipedVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Copy> Drop for WipedVec<T> {
    fn drop(&mut self) {
        self.0.clear();
        wipe(self.0.spare_capacity_mut());
    }
}

fn wipe<T>(memory: &mut [MaybeUninit<T>]) {
    // SAFETY: the pointer and length are those of an exclusive slice, in which any bytes are valid.
    unsafe { libc::explicit_bzero(memory.as_mut_ptr().cast(), size_of_val(memory)) }
}
