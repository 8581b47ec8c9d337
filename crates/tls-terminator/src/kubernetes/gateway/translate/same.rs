//! Tells whether a thing was made anew, without looking into it.

use std::ops::Deref;

/// Equal only to a handle on the very same value, which it keeps alive so that no other can take its address.
#[derive(Clone)]
pub(super) struct Same<P>(pub(super) P);

impl<P: Deref<Target: Sized>> PartialEq for Same<P> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(&*self.0, &*other.0)
    }
}
