//! What a route asks of a request beside its host and path.

use std::sync::Arc;

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, Method, request};
use regex::bytes::{Regex, RegexBuilder};

use super::path;
use super::path_regex::MAX_REGEX_BYTES;

/// All must hold. Of a name that comes several times, any one value may pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Conditions {
    /// Empty for any.
    pub(crate) methods: Vec<Method>,
    pub(crate) headers: Vec<(HeaderName, Test)>,
    pub(crate) cookies: Vec<(String, Test)>,
    pub(crate) query: Vec<(String, Test)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Test {
    Present,
    Equals(String),
    Matches(Arc<Regex>),
}

impl Conditions {
    pub(crate) fn is_empty(&self) -> bool {
        self.precedence() == (false, 0, 0)
    }

    /// Among routes of one path the highest is tried first, as in the Gateway API.
    pub(super) fn precedence(&self) -> (bool, usize, usize) {
        (!self.methods.is_empty(), self.headers.len() + self.cookies.len(), self.query.len())
    }

    pub(super) fn hold_for(&self, head: &request::Parts) -> bool {
        let decoded = |text: &str| path::decode(text.replace('+', " "), |_| true);
        // Some upstreams ignore a method's case, and all of them the spaces around a value.
        let is_method = |method: &Method| method.as_str().eq_ignore_ascii_case(head.method.as_str());
        (self.methods.is_empty() || self.methods.iter().any(is_method))
            && self.headers.iter().all(|(name, test)| {
                head.headers.get_all(name).iter().any(|value| test.passes(value.as_bytes().trim_ascii()))
            })
            && self
                .cookies
                .iter()
                .all(|(name, test)| cookies(&head.headers, name).any(|value| test.passes(value)))
            && self.query.iter().all(|(wanted, test)| {
                parameters(head.uri.query())
                    .any(|(name, value)| decoded(name) == wanted.as_bytes() && test.passes(&decoded(value)))
            })
    }
}

impl Test {
    /// Case-sensitive, and not anchored.
    pub(crate) fn regex(pattern: &str) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(pattern);
        builder.unicode(false).dot_matches_new_line(true);
        let regex = builder.size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES).build();
        let regex = regex.map_err(|_| format!("{pattern:?} is not a usable regular expression"))?;
        Ok(Self::Matches(regex.into()))
    }

    pub(crate) fn passes(&self, value: &[u8]) -> bool {
        match self {
            Self::Present => true,
            Self::Equals(wanted) => wanted.as_bytes() == value,
            Self::Matches(regex) => regex.is_match(value),
        }
    }
}

impl PartialEq for Test {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Present, Self::Present) => true,
            (Self::Equals(ours), Self::Equals(theirs)) => ours == theirs,
            (Self::Matches(ours), Self::Matches(theirs)) => ours.as_str() == theirs.as_str(),
            _ => false,
        }
    }
}

/// The values of the cookies of that name, which may be in any case, as in nginx.
pub(crate) fn cookies<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a [u8]> {
    let pairs =
        headers.get_all(COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.filter_map(move |pair| {
        let (found, rest) = pair.trim_ascii().split_at_checked(name.len())?;
        rest.strip_prefix(b"=").filter(|_| found.eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// Names and values, still escaped.
pub(crate) fn parameters(query: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
    query.unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}
