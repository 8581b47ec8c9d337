//! Telling the log what a reload has changed.

use std::collections::BTreeMap;

/// For each kind of change. A reload of ten thousand certificates must not bury the rest of the log.
const MAX_LINES: usize = 40;

/// Counts lines, and when dropped says how many had no room.
#[derive(Default)]
pub(crate) struct Changes(usize);

impl Changes {
    /// Each key whose value differs, with the old one and the new.
    pub(crate) fn between<'a, V: PartialEq>(
        before: &'a BTreeMap<String, V>,
        after: &'a BTreeMap<String, V>,
    ) -> impl Iterator<Item = (&'a str, Option<&'a V>, Option<&'a V>)> {
        let keys = after.keys().chain(before.keys().filter(|key| !after.contains_key(*key)));
        keys.map(|key| (key.as_str(), before.get(key), after.get(key))).filter(|(_, from, to)| from != to)
    }

    pub(crate) fn verb<T>(from: Option<T>, to: Option<T>) -> &'static str {
        match (from, to) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        }
    }

    pub(crate) fn has_room(&mut self) -> bool {
        self.0 += 1;
        self.0 <= MAX_LINES
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        if self.0 > MAX_LINES {
            tracing::info!(count = self.0 - MAX_LINES, "more changes are not listed");
        }
    }
}
