//! A cache that keeps exactly what the latest translation used.

use std::collections::HashMap;
use std::hash::Hash;

pub(super) struct Memo<K, V> {
    used: HashMap<K, V>,
    /// Used by the translation before this one, and not yet by this one.
    earlier: HashMap<K, V>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { used: HashMap::new(), earlier: HashMap::new() }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    pub(super) fn get_or_make(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        self.used.entry(key).or_insert_with_key(|key| self.earlier.remove(key).unwrap_or_else(make))
    }

    pub(super) fn used(&self) -> impl Iterator<Item = &V> {
        self.used.values()
    }

    /// Ends a translation.
    pub(super) fn sweep(&mut self) {
        std::mem::swap(&mut self.used, &mut self.earlier);
        self.used.clear();
    }

    /// The same, but it spares what a part that was not translated again may still hold.
    pub(super) fn sweep_sparing(&mut self, is_held: impl Fn(&V) -> bool) {
        self.used.extend(self.earlier.drain().filter(|(_, value)| is_held(value)));
        self.sweep();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lasts_for_as_long_as_each_round_uses_it() {
        let mut memo = Memo::default();
        memo.get_or_make("kept", || 1);
        memo.get_or_make("dropped", || 1);
        memo.sweep();
        memo.get_or_make("kept", || 2);
        memo.sweep();
        assert_eq!(*memo.get_or_make("kept", || 3), 1);
        assert_eq!(*memo.get_or_make("dropped", || 3), 3);
    }
}
