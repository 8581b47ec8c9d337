//! `return`, `rewrite`, and the conditions of `if` and `location`.

use http::StatusCode;

use crate::kubernetes::cluster::Key;
use crate::kubernetes::ingress::values::{printable, status, template};
use crate::route::{Condition, Outcome, Page, PathMatch, PathRegex, Rule, Test};

pub(super) fn answer(arguments: &[&str], media_type: &str, ingress: &Key) -> Result<Outcome, String> {
    let (status, text) = match arguments {
        [url] if is_url(url) => (StatusCode::FOUND, Some(*url)),
        // nginx hangs up for this one.
        ["444"] => (StatusCode::FORBIDDEN, None),
        [code] | [code, _] => (status(200..=599)(code)?, arguments.get(1).copied()),
        _ => return Err("it takes a status, and perhaps a URL or a text".into()),
    };
    let page = |text: &str| match status.as_u16() {
        301..=303 | 307 | 308 => template(&printable(text)?, ingress, None).map(Page::Redirect),
        _ => template(text, ingress, None).map(|text| Page::text(media_type.to_owned(), text)),
    };
    Ok(Outcome::Answer(status, text.map(page).transpose()?.map(Into::into)))
}

pub(super) fn rewrite(arguments: &[&str], ingress: &Key) -> Result<Rule, String> {
    let (pattern, target, redirect) = match *arguments {
        [pattern, target, "permanent"] => (pattern, target, Some(StatusCode::MOVED_PERMANENTLY)),
        [pattern, target, "redirect"] => (pattern, target, Some(StatusCode::FOUND)),
        [pattern, target, "break"] => (pattern, target, None),
        [pattern, target] | [pattern, target, "last"] if is_url(target) => (pattern, target, None),
        _ => return Err("only a redirect, or a rewrite with the flag break, is implemented".into()),
    };
    let pattern = unanchored(pattern, true)?;
    let then = rewrite_to(target, Some(&pattern), redirect, ingress)?;
    Ok(Rule { when: vec![Condition::Path(PathMatch::Regex(pattern))], then })
}

/// A whole URL is always a redirect.
pub(crate) fn rewrite_to(
    target: &str,
    pattern: Option<&PathRegex>,
    redirect: Option<StatusCode>,
    ingress: &Key,
) -> Result<Outcome, String> {
    let redirect = redirect.or(is_url(target).then_some(StatusCode::FOUND));
    if !target.bytes().all(|byte| byte.is_ascii_graphic())
        || redirect.is_none() && !target.starts_with(['/', '$'])
    {
        return Err(format!("{target:?} is neither a path nor a URL"));
    }
    let (target, keeps_query) = target.strip_suffix('?').map_or((target, true), |target| (target, false));
    Ok(Outcome::Rewrite { target: template(target, ingress, pattern)?, keeps_query, redirect })
}

pub(super) fn condition(arguments: &[&str], ingress: &Key) -> Result<Condition, String> {
    let mut words = arguments.to_vec();
    let unbracketed = "its condition is not in parentheses";
    let first = words.first_mut().ok_or(unbracketed)?;
    *first = first.strip_prefix('(').ok_or(unbracketed)?;
    let last = words.last_mut().ok_or(unbracketed)?;
    *last = last.strip_suffix(')').ok_or(unbracketed)?;
    words.pop_if(|last| last.is_empty());
    let (name, test, is_negated) = match words.strip_prefix(&[""]).unwrap_or(&words) {
        [name] => (name, Test::regex("^0?$")?, true),
        [name, sign @ ("=" | "!="), text] if !text.contains('$') => {
            (name, Test::Equals(text.to_string()), *sign == "!=")
        }
        [name, sign @ ("~" | "!~"), pattern] => (name, Test::regex(pattern)?, *sign == "!~"),
        [name, sign @ ("~*" | "!~*"), pattern] => {
            (name, Test::regex(&format!("(?i){pattern}"))?, *sign == "!~*")
        }
        _ => return Err("only a variable, alone or compared with a text or a pattern, is implemented".into()),
    };
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let variable = template(name, ingress, None)?.variables().next().cloned();
    let variable = variable.filter(|_| name.strip_prefix('$').is_some_and(is_name));
    let variable = variable.ok_or_else(|| format!("{name} is not a variable of the request"))?;
    Ok(if is_negated { Condition::IsNot(variable, test) } else { Condition::Is(variable, test) })
}

/// The kinds of `location`, in the order in which nginx tries them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Exact,
    FirmPrefix,
    Pattern,
    Prefix,
}

/// With the length from which an Ingress's own path is the better match.
pub(super) fn location(arguments: &[&str]) -> Result<(Condition, Rank, usize), String> {
    let (pattern, rank, length) = match *arguments {
        ["=", path] => (PathMatch::exact(path), Rank::Exact, usize::MAX),
        [sign @ ("~" | "~*"), pattern] => {
            (PathMatch::Regex(unanchored(pattern, sign == "~")?), Rank::Pattern, usize::MAX)
        }
        ["^~", path] => (PathMatch::start(path), Rank::FirmPrefix, path.len() + 1),
        [path] if path.starts_with('/') => (PathMatch::start(path), Rank::Prefix, path.len() + 1),
        _ => return Err("this kind of location is not implemented".into()),
    };
    Ok((Condition::Path(pattern), rank, length))
}

fn unanchored(pattern: &str, minds_case: bool) -> Result<PathRegex, String> {
    // Alone first, since the group would pair up the parentheses of `a)|(b`.
    PathRegex::with_look_around(pattern)?;
    PathRegex::with_look_around(&format!("(?{}i:.*?(?:{pattern}))", if minds_case { "-" } else { "" }))
}

fn is_url(text: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| text.starts_with(start))
}
