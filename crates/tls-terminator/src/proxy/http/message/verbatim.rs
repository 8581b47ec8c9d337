//! What the `http` crate's types cannot hold of an HTTP/1 head. It travels in the head's extensions.

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, request};

/// Header names as they were spelt. A head that has this is written with them, and its other names in Title-Case.
#[derive(Clone, Default)]
pub(crate) struct Spelling(pub(super) HeaderMap<Bytes>);

/// A request's target with characters that `Uri` refuses, such as `"` and `<`, and which has them escaped there.
#[derive(Clone)]
pub(crate) struct Target {
    escaped: PathAndQuery,
    as_sent: Bytes,
}

impl Spelling {
    /// `head` is the text of one, with its first line.
    pub(crate) fn of(head: &[u8]) -> Self {
        let (copy, mut names) = (Bytes::copy_from_slice(head), HeaderMap::default());
        for line in copy.split(|byte| *byte == b'\n').skip(1) {
            let spelt = line.split(|byte| *byte == b':').next().unwrap_or_default();
            if let Ok(name) = HeaderName::from_bytes(spelt) {
                let _too_many = names.try_append(name, copy.slice_ref(spelt));
            }
        }
        Self(names)
    }

    /// Changes the case of the names in such a text, and nothing else.
    pub(crate) fn restore(&self, head: &mut [u8]) {
        let (mut previous, mut spellings) = (None, None);
        for line in head.split_mut(|byte| *byte == b'\n').skip(1) {
            let Some(written) = line.split_mut(|byte| *byte == b':').next() else { continue };
            // A name's values come together, in their order.
            let name = HeaderName::from_bytes(written).ok();
            if name != previous {
                spellings = name.as_ref().map(|name| self.0.get_all(name).into_iter());
                previous = name;
            }
            if let Some(spelt) = spellings.as_mut().and_then(Iterator::next) {
                written.copy_from_slice(spelt);
            }
        }
    }
}

impl Target {
    /// `head` was parsed from `as_sent`, escaped. So that has no space or control character.
    pub(crate) fn note(head: &mut request::Parts, as_sent: Bytes) {
        if let Some(escaped) = head.uri.path_and_query().filter(|_| as_sent.starts_with(b"/")).cloned() {
            let end = as_sent.iter().position(|byte| *byte == b'#').unwrap_or(as_sent.len());
            head.extensions.insert(Self { escaped, as_sent: as_sent.slice(..end) });
        }
    }

    /// What the client sent, if that differs from the head's target only in those escapes.
    pub(crate) fn as_sent(head: &request::Parts) -> Option<&[u8]> {
        let target = head.extensions.get::<Self>()?;
        (head.uri.path_and_query() == Some(&target.escaped)).then_some(&target.as_sent)
    }
}
