//! Look-up by host name: exact, then a one-label wildcard, then a default.

use std::collections::HashMap;

const LONGEST_NAME: usize = 253;

/// Keys are lower-case names such as `example.com` or `*.example.com`.
#[derive(Clone, Debug)]
pub(crate) struct NameMap<T> {
    exact: HashMap<Box<str>, T>,
    /// Keyed by what follows `*.`.
    wildcard: HashMap<Box<str>, T>,
    /// For any other name, and for a client that gives none.
    pub(crate) default: Option<T>,
    /// Whether a wildcard stands for any number of labels, as in the Gateway API.
    spans: bool,
}

impl<T> Default for NameMap<T> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<T> NameMap<T> {
    pub(crate) fn new(default: Option<T>) -> Self {
        Self { exact: HashMap::new(), wildcard: HashMap::new(), default, spans: false }
    }

    /// Its wildcards span any number of labels, and the longest wins.
    pub(crate) fn spanning() -> Self {
        Self { spans: true, ..Self::default() }
    }

    /// `None` is the default.
    pub(crate) fn set(&mut self, pattern: Option<&str>, value: T) {
        match pattern {
            Some(pattern) => drop(self.insert(pattern, value)),
            None => self.default = Some(value),
        }
    }

    /// Every value that `name` could have, most specific first, each with a measure of how specific it is.
    pub(crate) fn covering(&self, name: &str) -> impl Iterator<Item = (usize, &T)> {
        let exact = self.exact.get(name).map(|value| (usize::MAX, value));
        exact.into_iter().chain(self.wildcards(name)).chain(self.default.iter().map(|value| (0, value)))
    }

    fn wildcards(&self, name: &str) -> impl Iterator<Item = (usize, &T)> {
        let parents = std::iter::successors(parent(name), |name| parent(name).filter(|_| self.spans));
        // Or a long Host would cost the square of its length.
        let parents = parents.filter(|parent| parent.len() <= LONGEST_NAME);
        parents.filter_map(|parent| Some((parent.len() + 1, self.wildcard.get(parent)?)))
    }

    /// Returns the value that `pattern` had before.
    pub(crate) fn insert(&mut self, pattern: &str, value: T) -> Option<T> {
        let (table, key) = self.slot(pattern);
        table.insert(key, value)
    }

    pub(crate) fn get_or_insert_with(&mut self, pattern: &str, make: impl FnOnce() -> T) -> &mut T {
        let (table, key) = self.slot(pattern);
        table.entry(key).or_insert_with(make)
    }

    /// `name` must have been through [`normalize`].
    pub(crate) fn get(&self, name: Option<&str>) -> Option<&T> {
        name.and_then(|name| self.get_named(name)).or(self.default.as_ref())
    }

    /// As [`get`](Self::get), without the default.
    pub(crate) fn get_named(&self, name: &str) -> Option<&T> {
        self.exact.get(name).or_else(|| self.get_wildcard(name))
    }

    /// What a wildcard gives `name`, even if it has a value of its own.
    pub(crate) fn get_wildcard(&self, name: &str) -> Option<&T> {
        self.wildcards(name).next().map(|(_, value)| value)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.exact.values().chain(self.wildcard.values()).chain(&self.default)
    }

    fn slot(&mut self, pattern: &str) -> (&mut HashMap<Box<str>, T>, Box<str>) {
        match pattern.strip_prefix("*.") {
            Some(parent) => (&mut self.wildcard, normalize(parent)),
            None => (&mut self.exact, normalize(pattern)),
        }
    }
}

/// One spelling for each name, so that no spelling escapes the name's policy.
pub(crate) fn normalize(name: &str) -> Box<str> {
    name.trim_end_matches('.').to_ascii_lowercase().into()
}

/// Whether `name` is `pattern`, or one label under a `*.` pattern. Both are normalized.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    pattern == name || pattern.strip_prefix("*.").is_some_and(|suffix| parent(name) == Some(suffix))
}

fn parent(name: &str) -> Option<&str> {
    name.split_once('.').filter(|(label, _)| !label.is_empty()).map(|(_, parent)| parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_beats_a_wildcard_which_spans_one_label() {
        let mut map = NameMap::new(Some("default"));
        map.insert("*.Example.com", "wildcard");
        map.insert("www.example.com.", "exact");
        for (name, expected) in [
            ("WWW.example.com.", "exact"),
            ("api.example.com", "wildcard"),
            ("a.b.example.com", "default"),
            ("example.com", "default"),
            (".example.com", "default"),
        ] {
            assert_eq!(map.get(Some(&normalize(name))), Some(&expected), "{name}");
        }
        assert_eq!(map.get(None), Some(&"default"));
    }
}
