//! The ways in which servers read a request's path.

use super::escape::{IN_PATH, percent_encode};

/// Servers differ in whether they decode each of these groups. Every server decodes the other escapes.
const DOUBTFUL: [&[u8]; 3] = [b"/\\", b".", b";"];

/// What may still be spent on one path, in bytes read.
pub(super) struct Allowance(usize);

impl Allowance {
    /// What it costs to begin a pass over a path, however short.
    pub(super) const PASS: usize = 48;
    /// Enough for a short path with every oddity at once.
    const FIXED: usize = 24 * 1024;
    /// Beyond that, so many times the cost of a plain path.
    const TIMES: usize = 8;

    pub(super) fn new(plain_cost: usize) -> Self {
        Self(Self::FIXED + Self::TIMES * plain_cost)
    }

    pub(super) fn spend(&mut self, cost: usize) -> Option<()> {
        self.0.checked_sub(cost).map(|rest| self.0 = rest)
    }
}

/// Up to the first byte that servers could read differently. Unless a `..` follows, every reading starts with it.
pub(super) fn plain_start(path: &str) -> &[u8] {
    let mut after_slash = false;
    let oddity = path.bytes().position(|byte| {
        let is_odd = matches!(byte, b'%' | b'\\' | b';') || after_slash && matches!(byte, b'/' | b'.');
        after_slash = byte == b'/';
        is_odd
    });
    &path.as_bytes()[..oddity.unwrap_or(path.len())]
}

/// As nginx reads it.
pub(crate) fn normalized(path: &str) -> Vec<u8> {
    resolve_dots(&merge_slashes(&decode(path, |_| true)))
}

/// A decoded path, fit to be sent again.
pub(crate) fn escaped(path: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(path.len());
    percent_encode(&mut out, path, IN_PATH);
    out
}

/// Whether any server could find a `..` segment in it.
pub(crate) fn climbs(path: &str) -> bool {
    climbs_decoded(&decode(path, |_| true))
}

fn climbs_decoded(path: &[u8]) -> bool {
    let is_parent = |segment: &[u8]| matches!(segment, b".." | [b'.', b'.', b';', ..]);
    memchr::memmem::find(path, b"..").is_some() && path.split(|byte| b"/\\".contains(byte)).any(is_parent)
}

/// Whether it has a `..` segment. `None` if its readings cannot be listed.
pub(super) fn check(path: &str) -> Option<bool> {
    let decoded = decode(path, |_| true);
    let climbs = climbs_decoded(&decoded);
    // Servers also take the steps in different orders, and with a `..` there are too many to list.
    let order_matters = climbs && {
        let lower = path.to_ascii_lowercase();
        ["//", ";", "\\", "%2e", "%2f", "%3b", "%5c"].iter().any(|sign| lower.contains(sign))
    };
    // A server written in C may end the path at a NUL.
    (!order_matters && !decoded.contains(&0)).then_some(climbs)
}

/// What every combination of the steps makes of `path`. Most combinations give the same, so each step is taken only on
/// the distinct results of those before it. `None` if that costs more than is allowed.
pub(super) fn readings(path: &str, allowance: &mut Allowance) -> Option<Vec<Vec<u8>>> {
    let forms = [Some(path), without_authority(path)].into_iter().flatten().map(Vec::from).collect();
    let mut readings = Readings { all: forms, allowance };
    // A parameter takes with it any separator that a server finds only later: `/;a%2fb/c` is `//c`.
    readings.drop_parameters()?;
    readings.decode(path)?;
    readings.drop_parameters()?;
    // As on Windows, and in WHATWG URL parsers.
    let forwards = |path: &[u8]| path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
    readings.branch(b"\\", &[&forwards])?;
    readings.branch(b"//", &[&merge_slashes])?;
    readings.branch(b"/.", &[&resolve_dots])?;
    Some(readings.all)
}

struct Readings<'a> {
    all: Vec<Vec<u8>>,
    allowance: &'a mut Allowance,
}

type Step<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

impl Readings<'_> {
    /// As servlet containers do: `/a;b/c` is `/a/c`. Some end a parameter at a `\`.
    fn drop_parameters(&mut self) -> Option<()> {
        let up_to = |ends: &'static [u8]| {
            move |path: &[u8]| {
                let (mut path, mut is_inside) = (path.to_vec(), false);
                path.retain(|byte| {
                    is_inside = *byte == b';' || is_inside && !ends.contains(byte);
                    !is_inside
                });
                path
            }
        };
        let steps: [Step<'_>; 2] = [&up_to(b"/"), &up_to(b"/\\")];
        let has_backslash = self.all.iter().any(|path| path.contains(&b'\\'));
        self.branch(b";", &steps[..if has_backslash { 2 } else { 1 }])
    }

    fn decode(&mut self, original: &str) -> Option<()> {
        let group =
            |byte: u8| DOUBTFUL.iter().position(|group| group.contains(&byte)).map_or(0, |at| 1 << at);
        let escapes = original.match_indices('%').filter_map(|(at, _)| escape_at(&original.as_bytes()[at..]));
        let present: u8 = escapes.fold(0, |present, byte| present | group(byte));
        for path in std::mem::take(&mut self.all) {
            for kept in (0..=present).filter(|kept| kept & !present == 0) {
                self.allowance.spend(path.len() + Allowance::PASS)?;
                self.all.push(decode(&path, |byte| group(byte) & kept == 0));
            }
        }
        self.drop_repeats();
        Some(())
    }

    /// Adds what each of `steps` makes of the readings that hold `sign`.
    fn branch(&mut self, sign: &[u8], steps: &[Step<'_>]) -> Option<()> {
        let sign = memchr::memmem::Finder::new(sign);
        for index in 0..self.all.len() {
            for step in if sign.find(&self.all[index]).is_some() { steps } else { &[] } {
                self.allowance.spend(self.all[index].len() + Allowance::PASS)?;
                self.all.push(step(&self.all[index]));
            }
        }
        self.drop_repeats();
        Some(())
    }

    fn drop_repeats(&mut self) {
        self.all.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
        self.all.dedup();
    }
}

/// A URL parser takes `//a/b` for the path `/b` on the host `a`.
fn without_authority(path: &str) -> Option<&str> {
    const SEPARATORS: [char; 2] = ['/', '\\'];
    let rest = path.strip_prefix('/')?.strip_prefix(SEPARATORS)?.trim_start_matches(SEPARATORS);
    Some(rest.find(SEPARATORS).map_or("/", |end| &rest[end..]))
}

fn merge_slashes(path: &[u8]) -> Vec<u8> {
    let mut path = path.to_vec();
    path.dedup_by(|a, b| [*a, *b] == *b"//");
    path
}

fn resolve_dots(path: &[u8]) -> Vec<u8> {
    let mut segments = path.split(|byte| *byte == b'/');
    let mut out = Vec::with_capacity(path.len());
    out.extend(segments.next().unwrap_or_default());
    for segment in segments {
        match segment {
            b"." => {}
            b".." => out.truncate(out.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
            _ => {
                out.push(b'/');
                out.extend(segment);
            }
        }
    }
    if path.ends_with(b"/.") || path.ends_with(b"/..") {
        out.push(b'/');
    }
    out
}

/// Undoes the escapes of the bytes that are `wanted`. A stray `%` stands for itself.
pub(crate) fn decode(text: impl AsRef<[u8]>, wanted: impl Fn(u8) -> bool) -> Vec<u8> {
    let mut rest = text.as_ref();
    let mut out = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'%', rest) {
        out.extend(&rest[..at]);
        let (byte, length) =
            escape_at(&rest[at..]).filter(|byte| wanted(*byte)).map_or((b'%', 1), |b| (b, 3));
        out.push(byte);
        rest = &rest[at + length..];
    }
    out.extend(rest);
    out
}

fn escape_at(text: &[u8]) -> Option<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    let [b'%', high, low, ..] = text else { return None };
    Some(digit(high)? << 4 | digit(low)?)
}
