//! Regular expressions for paths.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

use super::path;

/// Matching takes time in proportion to this, whatever the pattern; real patterns need a few KiB.
pub(crate) const MAX_REGEX_BYTES: usize = 256 * 1024;
/// Look-around can take time in the square of a path's length, or worse. These keep it to milliseconds.
const LONGEST_BACKTRACKED_PATH: usize = 2048;
const MOST_BACKTRACKS: usize = 10_000;
/// Each part between two look-arounds is compiled by itself.
const LONGEST_BACKTRACKING_PATTERN: usize = 512;

/// Case-insensitive, and anchored at the start of the path. Slow to make and cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct PathRegex(Arc<Engine>, Arc<[u8]>);

#[derive(Debug)]
enum Engine {
    Linear(Regex),
    Backtracking(Box<fancy_regex::Regex>),
}

impl PathRegex {
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let build = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            // `.` must match every byte, or an escape could take a path out of a guarded pattern.
            builder.case_insensitive(true).unicode(false).dot_matches_new_line(true);
            builder.size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES).build()
        };
        let explain = |error: regex::Error| {
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{pattern:?} is not a usable regular expression: {cause}")
        };
        // Alone first, since the group would pair up the parentheses of `a)|(b`.
        if pattern.contains(')') {
            build(pattern).map_err(explain)?;
        }
        let regex = build(&format!("^(?:{pattern})")).map_err(explain)?;
        Ok(Self(Engine::Linear(regex).into(), literal_start(pattern).unwrap_or_default().into()))
    }

    /// Also takes PCRE's look-ahead, look-behind and back-references, which need backtracking.
    pub(crate) fn with_look_around(pattern: &str) -> Result<Self, String> {
        let build = |pattern: &str| {
            let mut builder = fancy_regex::RegexBuilder::new(pattern);
            builder
                .bytes_mode(fancy_regex::BytesMode::Ascii)
                .case_insensitive(true)
                .dot_matches_new_line(true);
            builder.delegate_size_limit(MAX_REGEX_BYTES / 8).delegate_dfa_size_limit(MAX_REGEX_BYTES / 8);
            builder.backtrack_limit(MOST_BACKTRACKS).build().ok()
        };
        Self::new(pattern).or_else(|refusal| {
            let may_backtrack = pattern.len() <= LONGEST_BACKTRACKING_PATTERN
                && ["look-around", "backreferences"].iter().any(|feature| refusal.contains(feature));
            let regex = may_backtrack.then(|| build(pattern).and_then(|_| build(&format!("^(?:{pattern})"))));
            let engine = Engine::Backtracking(regex.flatten().ok_or(refusal)?.into());
            Ok(Self(engine.into(), Self::sure_start(pattern).as_bytes().into()))
        })
    }

    /// What every path that a pattern matches starts with, even if the pattern cannot be parsed.
    pub(crate) fn sure_start(pattern: &str) -> &str {
        let is_literal = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_-".contains(byte);
        let mut length = pattern.bytes().take_while(is_literal).count();
        if pattern[length..].starts_with(['?', '*', '{']) {
            length = length.saturating_sub(1);
        }
        if may_branch_at_the_top(pattern) { "" } else { &pattern[..length] }
    }

    pub(super) fn literal_start(&self) -> &[u8] {
        &self.1
    }

    pub(super) fn as_str(&self) -> &str {
        match &*self.0 {
            Engine::Linear(regex) => regex.as_str(),
            Engine::Backtracking(regex) => regex.as_str(),
        }
    }

    pub(super) fn groups(&self) -> usize {
        match &*self.0 {
            Engine::Linear(regex) => regex.captures_len() - 1,
            Engine::Backtracking(regex) => regex.captures_len() - 1,
        }
    }

    /// `None` if it would take too long to tell.
    pub(super) fn try_match(&self, path: &[u8]) -> Option<bool> {
        match &*self.0 {
            Engine::Linear(regex) => Some(regex.is_match(path)),
            Engine::Backtracking(_) if path.len() > LONGEST_BACKTRACKED_PATH => None,
            Engine::Backtracking(regex) => regex.is_match(path).ok(),
        }
    }

    /// By number. A group that took no part is empty.
    pub(super) fn captures<'a>(&self, path: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        Some(match &*self.0 {
            Engine::Linear(regex) => {
                regex.captures(path)?.iter().map(|group| group.map_or(&[][..], |it| it.as_bytes())).collect()
            }
            Engine::Backtracking(_) if path.len() > LONGEST_BACKTRACKED_PATH => return None,
            Engine::Backtracking(regex) => {
                let groups = regex.captures(path).ok()??;
                groups.iter().map(|group| group.map_or(&[][..], |it| it.as_bytes())).collect()
            }
        })
    }

    /// Of a path as it was sent, and fit to be sent again.
    pub(crate) fn group(&self, path: &str, number: usize) -> Option<Vec<u8>> {
        Some(path::escaped(self.captures(&path::normalized(path))?.get(number)?))
    }
}

fn literal_start(pattern: &str) -> Option<Vec<u8>> {
    // Under the flag `u`, `k` matches the Kelvin sign too.
    let has_unicode =
        |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'u');
    if pattern.split("(?").skip(1).any(has_unicode) {
        return None;
    }
    let tree = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).ok()?;
    let mut first = &tree;
    loop {
        first = match first.kind() {
            HirKind::Literal(literal) => return Some(literal.0.to_vec()),
            HirKind::Capture(group) => &group.sub,
            HirKind::Concat(parts) => {
                parts.iter().find(|part: &&Hir| !matches!(part.kind(), HirKind::Look(_)))?
            }
            _ => return None,
        };
    }
}

fn may_branch_at_the_top(pattern: &str) -> bool {
    let mut depth = 0;
    // An escape or a class can hide a parenthesis, and then the count means nothing.
    let is_countable = !pattern.contains(['\\', '[']);
    pattern.bytes().any(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        byte == b'|' && (depth <= 0 || !is_countable)
    })
}

impl Hash for PathRegex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl PartialEq for PathRegex {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for PathRegex {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sure_start_is_only_what_every_match_starts_with() {
        for (pattern, literal) in
            [("/admin(?!x|y)", "/admin"), ("/admins?(?=/)", "/admin"), ("/a(?!x)|/b", ""), ("/é(?!x)", "/")]
        {
            assert_eq!(PathRegex::sure_start(pattern), literal);
        }
    }
}
