//! What a route matches beside its hosts and path.

use http::Method;

use super::section::Section;
use super::{Error, values};
use crate::route::{Conditions, Test};

const MATCHING: [&str; 8] =
    ["hosts", "path", "exact_path", "path_regex", "methods", "match_headers", "match_cookies", "match_query"];

pub(super) fn read(table: &mut Section) -> Result<Conditions, Error> {
    let mut methods = Vec::new();
    if table.has("methods") {
        methods = table.require("methods")?.each(values::method)?;
    }
    // As in nginx. Upstreams answer a HEAD as they do a GET, so it must meet the same guards.
    methods.extend(methods.contains(&Method::GET).then_some(Method::HEAD));
    methods.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    methods.dedup();
    let header =
        |text: &str| test(text, ':').and_then(|(name, test)| Ok((values::header_name(&name)?, test)));
    Ok(Conditions {
        methods,
        headers: table.list("match_headers", header)?,
        cookies: table.list("match_cookies", |text| test(text, '='))?,
        query: table.list("match_query", |text| test(text, '='))?,
    })
}

/// What tells this route from its listener's others.
pub(super) fn as_written(table: &Section) -> String {
    let values = |name| table.fields.iter().find(|field| field.key.name == name).map(|field| &field.values);
    format!("{:?}", MATCHING.map(values))
}

/// A name alone, or with `equals` and a value, or with `~` and a regular expression.
fn test(text: &str, equals: char) -> Result<(String, Test), String> {
    let (name, rest) = text.split_at(text.find([equals, '~']).unwrap_or(text.len()));
    let test = match rest.split_at_checked(1) {
        _ if name.trim().is_empty() => return Err(format!("write NAME, NAME{equals}VALUE or NAME ~ REGEX")),
        None => Test::Present,
        Some(("~", pattern)) => Test::regex(pattern.trim())?,
        Some((_, value)) => Test::Equals(value.trim().to_owned()),
    };
    Ok((name.trim().to_owned(), test))
}
