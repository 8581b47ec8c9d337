//! Patterns that match a decoded path, and rewrites that take parts of it.

use http::uri::PathAndQuery;

use super::escape::{IN_PATH, percent_encode};
use super::path_regex::PathRegex;
use super::{BadPath, path};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PathMatch {
    Exact(Box<[u8]>),
    /// Without a final slash.
    Prefix(Box<[u8]>),
    /// Any path that starts with these very bytes.
    Start(Box<[u8]>),
    Regex(PathRegex),
    /// Any path that starts with `text`, in any case. It ranks as a pattern of `length` does.
    Stem {
        text: Box<[u8]>,
        length: usize,
    },
}

impl PathMatch {
    pub(crate) fn exact(path: &str) -> Self {
        Self::Exact(path::decode(path, |_| true).into())
    }

    /// Whole segments: `/a` and `/a/` both match `/a` and `/a/b`, but not `/ab`.
    pub(crate) fn prefix(path: &str) -> Self {
        Self::Prefix(path::decode(path.trim_end_matches('/'), |_| true).into())
    }

    /// As nginx's plain `location`: `/a` matches `/ab` too.
    pub(crate) fn start(path: &str) -> Self {
        if path == "/" { Self::prefix(path) } else { Self::Start(path::decode(path, |_| true).into()) }
    }

    /// Cheap to make, and takes in more than a prefix: for keeping requests from other routes.
    pub(crate) fn stem(text: &str, length: usize) -> Self {
        Self::Stem { text: path::decode(text, |_| true).into(), length }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn matches(&self, path: &[u8]) -> bool {
        self.try_match(path) == Some(true)
    }

    /// `None` if it would take too long to tell.
    pub(crate) fn try_match(&self, path: &[u8]) -> Option<bool> {
        Some(match self {
            Self::Start(start) => path.starts_with(start),
            Self::Exact(exact) => **exact == *path,
            Self::Prefix(prefix) => {
                prefix.is_empty() || matches!(path.strip_prefix(&**prefix), Some([] | [b'/', ..]))
            }
            Self::Regex(regex) => regex.try_match(path)?,
            Self::Stem { text, .. } => {
                path.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text))
            }
        })
    }

    /// What every path that it matches starts with, in one case or another.
    pub(super) fn literal_start(&self) -> &[u8] {
        match self {
            Self::Exact(text) | Self::Prefix(text) | Self::Start(text) | Self::Stem { text, .. } => text,
            Self::Regex(regex) => regex.literal_start(),
        }
    }

    pub(super) fn is_regex(&self) -> bool {
        matches!(self, Self::Regex(_))
    }

    pub(super) fn matches_everything(&self) -> bool {
        matches!(self, Self::Prefix(prefix) if prefix.is_empty())
    }

    /// The highest is tried first: exact paths, then the longest pattern.
    pub(super) fn precedence(&self) -> (bool, usize) {
        let (is_exact, length) = match self {
            // As in nginx, it yields to a prefix of the same text.
            Self::Start(start) => return (false, 2 * start.len()),
            Self::Exact(exact) => (true, exact.len()),
            Self::Prefix(prefix) => (false, prefix.len()),
            Self::Stem { length, .. } => (false, *length),
            Self::Regex(regex) => (false, regex.as_str().len() - "^(?:)".len()),
        };
        (is_exact, 2 * length + 1)
    }
}

/// Replaces the whole path, as nginx's `rewrite` does.
#[derive(Clone, Debug)]
pub(crate) struct Rewrite {
    pattern: Option<PathRegex>,
    target: Box<str>,
}

impl Rewrite {
    /// In `target`, `$1` to `$9` stand for the groups of `pattern`; a group that is absent is empty.
    pub(crate) fn new(pattern: Option<PathRegex>, target: &str) -> Result<Self, String> {
        let is_valid = target.is_ascii()
            && !target.contains('#')
            && PathAndQuery::try_from(format!("/{target}")).is_ok();
        if !is_valid || !target.starts_with(['/', '$']) {
            return Err(format!("{target:?} is not a URL path, such as \"/v2/$1\""));
        }
        if !target.split('$').skip(1).all(|rest| rest.starts_with(|first| matches!(first, '1'..='9'))) {
            return Err(format!("in {target:?}, each $ must be followed by a group's number, 1 to 9"));
        }
        Ok(Self { pattern, target: target.into() })
    }

    /// The client's query follows the target's own, unless the target ends in `?`.
    pub(crate) fn apply(&self, path: &str, query: Option<&str>) -> Result<PathAndQuery, BadPath> {
        let path = path::normalized(path);
        let groups = self.pattern.as_ref().and_then(|pattern| pattern.captures(&path)).unwrap_or_default();
        let (target, query) = self.target.strip_suffix('?').map_or((&*self.target, query), |t| (t, None));
        let (target, own_query) = target.split_once('?').map_or((target, None), |(t, q)| (t, Some(q)));
        let mut out = expand(target, &groups, IN_PATH);
        // A URL parser would take the `a` of `//a` for a host.
        if !target.starts_with("//") {
            out = format!("/{}", out.trim_start_matches('/'));
        }
        // A group can make a dot segment that the path did not have: `/a../b` under `/a(.*)`.
        if path::climbs(&out) {
            return Err(BadPath);
        }
        let own_query = own_query.map(|own| expand(own, &groups, b"/"));
        for (separator, query) in ['?', '&'].into_iter().zip(own_query.as_deref().into_iter().chain(query)) {
            out.push(separator);
            out.push_str(query);
        }
        out.try_into().map_err(|_| BadPath)
    }
}

/// Puts other segments, or none, in place of those that a route's prefix matched.
#[derive(Clone, Debug)]
pub(crate) struct PrefixRewrite {
    /// Both without a final slash. The first is decoded.
    pub(crate) prefix: Box<[u8]>,
    pub(crate) replacement: String,
}

impl PrefixRewrite {
    /// The rest of the path keeps its escapes, if the prefix can be found without undoing any separator's.
    pub(crate) fn apply(&self, path: &str, query: Option<&str>) -> Result<PathAndQuery, BadPath> {
        let segments = self.prefix.iter().filter(|byte| **byte == b'/').count();
        let (start, rest) =
            path.split_at(path.match_indices('/').nth(segments).map_or(path.len(), |(at, _)| at));
        let resolved;
        let rest = if *path::decode(start, |_| true) == *self.prefix && !path::climbs(rest) {
            rest
        } else {
            resolved = path::escaped(path::normalized(path).strip_prefix(&*self.prefix).ok_or(BadPath)?);
            str::from_utf8(&resolved).ok().filter(|rest| !path::climbs(rest)).ok_or(BadPath)?
        };
        let whole = format!("{}{rest}", self.replacement);
        // A URL parser would take the `a` of `//a` for a host.
        let whole = whole.trim_start_matches(['/', '\\']);
        format!("/{whole}{}{}", query.map_or("", |_| "?"), query.unwrap_or_default())
            .try_into()
            .map_err(|_| BadPath)
    }
}

/// Groups are escaped, but for letters, digits, `-._~` and `unescaped`.
fn expand(template: &str, groups: &[&[u8]], unescaped: &[u8]) -> String {
    let mut pieces = template.split('$');
    let mut out = Vec::from(pieces.next().unwrap_or_default());
    for (number, literal) in pieces.filter_map(|piece| piece.split_at_checked(1)) {
        let group = number.parse().ok().and_then(|number: usize| groups.get(number));
        percent_encode(&mut out, group.copied().unwrap_or_default(), unescaped);
        out.extend(literal.as_bytes());
    }
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(pattern: &str, target: &str, path: &str, query: Option<&str>) -> Result<String, BadPath> {
        let rewrite = Rewrite::new(Some(PathRegex::new(pattern).unwrap()), target).unwrap();
        rewrite.apply(path, query).map(|out| out.to_string())
    }

    #[test]
    fn groups_and_queries_reach_the_target() {
        for (target, path, query, expected) in [
            ("/$2", "/app", None, "/"),
            ("/$2", "/APP/x/y", Some("q=%2F"), "/x/y?q=%2F"),
            ("$2$7", "/app/x", None, "/x"),
            ("/$2", "/app/a%20b%3F%0d%0a%252e", None, "/a%20b%3F%0D%0A%252e"),
            ("/find?name=$2", "/app/a&b", Some("q"), "/find?name=a%26b&q"),
            ("/fixed?", "/app/x", Some("q"), "/fixed"),
        ] {
            assert_eq!(rewritten("/app(/|$)(.*)", target, path, query).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_group_cannot_climb_out_of_the_target() {
        for path in ["/app../secret", "/app%2e%2e/secret", "/app/..;/secret", "/app/..%5csecret"] {
            assert_eq!(rewritten("/app(.*)", "/public/$1", path, None), Err(BadPath), "{path}");
        }
    }

    #[test]
    fn unusable_patterns_and_targets_are_refused() {
        for pattern in ["/(?!x)", "/a)|(b", "/(a{500}){500}"] {
            assert!(PathRegex::new(pattern).is_err(), "{pattern}");
        }
        for target in ["https://example.com/", "/a b", "/$host", "/a#b", ""] {
            assert!(Rewrite::new(None, target).is_err(), "{target}");
        }
    }
}
