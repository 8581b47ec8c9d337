//! What was made from files, kept for as long as they are the same.

use std::collections::HashMap;
use std::ffi::OsString;

use super::Error;
use super::files::Digest;

pub(super) struct Memo<T>(HashMap<OsString, Made<T>>);

struct Made<T> {
    from: Digest,
    value: T,
    is_used: bool,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone> Memo<T> {
    /// A slot holds one value, so that failed loads cannot pile them up.
    pub(super) fn get(
        &mut self,
        slot: impl Into<OsString>,
        from: Digest,
        make: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let slot = slot.into();
        if let Some(made) = self.0.get_mut(&slot).filter(|made| made.from == from) {
            made.is_used = true;
            return Ok(made.value.clone());
        }
        let value = make()?;
        self.0.insert(slot, Made { from, value: value.clone(), is_used: true });
        Ok(value)
    }

    pub(super) fn forget_unused(&mut self) {
        self.0.retain(|_, made| std::mem::take(&mut made.is_used));
    }
}
