//! The kinds of value that annotations, snippets and the ConfigMap hold.

use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;

use crate::address::network;
use crate::kubernetes::cluster::Key;
use crate::route::{HeaderEdits, PathRegex, Template, Value};
use crate::tls::Version;

const LONGEST_TIMEOUT: u64 = 365 * 86_400;
/// Of ranges, origins, headers and the like. Each request may be checked against all of a list.
pub(super) const MOST_ITEMS: usize = 1000;
/// Of text that is filled in for each request. With a client's longest header in every variable, it makes 1 MiB.
const MOST_VARIABLES: usize = 32;
/// The same, of a whole snippet or ConfigMap.
pub(super) const MOST_VARIABLES_IN_ALL: usize = 256;
const LONGEST_TEMPLATE: usize = 16 * 1024;

/// The spellings of Go's `ParseBool`.
pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub(super) fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        found.map(|(_, value)| *value).ok_or_else(|| format!("{text:?} is not one of {}", names()))
    }
}

pub(super) fn number(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("{text:?} is not a number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn status(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<StatusCode, String> {
    move |text| number(range.clone())(text)?.to_string().parse().map_err(|_| format!("{text:?} is no status"))
}

/// `None` for 0, which lifts the limit.
pub(super) fn size(text: &str) -> Result<Option<u64>, String> {
    let lower = text.to_ascii_lowercase();
    let unit = |(suffix, shift)| Some((lower.strip_suffix(suffix)?, shift));
    let (digits, shift) = [('k', 10), ('m', 20), ('g', 30)].into_iter().find_map(unit).unwrap_or((&lower, 0));
    let bytes = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << shift));
    bytes
        .map(|bytes| (bytes != 0).then_some(bytes))
        .ok_or_else(|| format!("{text:?} is not a size such as 8m"))
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let count = text.strip_suffix('s').unwrap_or(text).parse::<u64>().ok().filter(|count| *count > 0);
    let duration = count.map(|count| Duration::from_secs(count.min(LONGEST_TIMEOUT)));
    duration.ok_or_else(|| format!("{text:?} is not a positive number of seconds"))
}

/// Parted by commas.
pub(super) fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    if items.clone().nth(MOST_ITEMS).is_some() {
        return Err(format!("it lists over {MOST_ITEMS} items"));
    }
    items.map(item).collect()
}

pub(super) fn networks(text: &str) -> Result<Vec<IpNet>, String> {
    Some(list(text, network)?).filter(|list| !list.is_empty()).ok_or_else(|| "it lists no range".into())
}

/// Fit for a header.
pub(super) fn printable(text: &str) -> Result<String, String> {
    match text.len() > LONGEST_TEMPLATE || text.contains(char::is_control) {
        true => Err("it is over 16 KiB, or has a control character".into()),
        false => Ok(text.to_owned()),
    }
}

/// A name for a cookie or a parameter, or a method.
pub(super) fn token(text: &str) -> Result<String, String> {
    HeaderName::try_from(text).map(|_| text.to_owned()).map_err(|_| format!("{text:?} is not a single word"))
}

/// Those older than 1.2 are never spoken.
pub(super) fn tls_versions(text: &str) -> Result<RangeInclusive<Version>, String> {
    let has = |name| text.split_whitespace().any(|word| word == name);
    match (has("TLSv1.2"), has("TLSv1.3")) {
        (true, true) => Ok(Version::Tls12..=Version::Tls13),
        (true, false) => Ok(Version::Tls12..=Version::Tls12),
        (false, true) => Ok(Version::Tls13..=Version::Tls13),
        (false, false) => Err("it has neither TLSv1.2 nor TLSv1.3".into()),
    }
}

/// An object of the Ingress's own namespace.
pub(super) fn own_object(ingress: &Key, text: &str) -> Result<Key, String> {
    match text.split_once('/').unwrap_or((&ingress.namespace, text)) {
        (namespace, name) if namespace == &*ingress.namespace => Ok(ingress.sibling(name)),
        _ => Err(format!("{text:?} is in another namespace")),
    }
}

/// Text with variables, all of which we know. `$1` to `$9` are the groups of `pattern`.
pub(super) fn template(text: &str, ingress: &Key, pattern: Option<&PathRegex>) -> Result<Template, String> {
    if text.len() > LONGEST_TEMPLATE || text.matches('$').count() > MOST_VARIABLES {
        return Err(format!("it is over 16 KiB, or has over {MOST_VARIABLES} variables"));
    }
    if text.split('$').skip(1).any(|part| part.starts_with('{') && !part.contains('}')) {
        return Err("a ${ lacks its }".into());
    }
    let mut spelt = text.to_owned();
    for name in Template::parse(text, pattern).1 {
        let meaning = match name {
            "best_http_host" => "${http_host}",
            "pass_access_scheme" => "${scheme}",
            "server_name" => "${host}",
            "the_real_ip" => "${remote_addr}",
            "literal_dollar" => "${dollar}",
            "namespace" if !ingress.namespace.is_empty() => &ingress.namespace,
            "ingress_name" if !ingress.name.is_empty() => &ingress.name,
            _ => return Err(format!("the variable ${name} is not implemented")),
        };
        spelt = spelt.replace(&format!("${{{name}}}"), meaning).replace(&format!("${name}"), meaning);
    }
    let template = Template::parse(&spelt, pattern).0;
    if pattern.is_none() && has_group(text) {
        return Err("it has a group such as $1, and no pattern to take it from".into());
    }
    Ok(template)
}

fn has_group(text: &str) -> bool {
    text.split('$').skip(1).any(|rest| rest.trim_start_matches('{').starts_with(|c: char| c.is_ascii_digit()))
}

/// As in nginx, an empty value removes the header.
pub(super) fn set_header(name: &str, value: &str, ingress: &Key) -> Result<HeaderEdits, String> {
    let name = HeaderEdits::name(name.trim())?;
    Ok(match value.trim() {
        "" => HeaderEdits { remove: vec![name], ..HeaderEdits::default() },
        value => HeaderEdits { set: vec![(name, header_value(value, ingress)?)], ..HeaderEdits::default() },
    })
}

pub(super) fn header_value(text: &str, ingress: &Key) -> Result<Value, String> {
    // A long policy is often written over several lines.
    let text = printable(&text.replace(['\n', '\r', '\t'], " "))?;
    let template = template(&text, ingress, None)?;
    match template.as_text() {
        Some(text) => HeaderValue::from_str(text).map(Value::Fixed).map_err(|error| error.to_string()),
        None => Ok(Value::Filled(template.into())),
    }
}

/// The headers that a ConfigMap lists.
pub(super) fn set_headers<'a>(
    headers: impl ExactSizeIterator<Item = (&'a String, impl AsRef<str>)>,
    ingress: &Key,
) -> Result<HeaderEdits, String> {
    if headers.len() > MOST_EDITS {
        return Err(format!("it lists over {MOST_EDITS} headers"));
    }
    let (mut variables, mut bytes) = (0, 0);
    let edits = headers.map(|(name, value)| {
        variables += value.as_ref().replace("${dollar}", "").matches('$').count();
        // Each path gets its own copy.
        bytes += name.len() + value.as_ref().len();
        if variables > MOST_VARIABLES_IN_ALL || bytes > 2 * LONGEST_TEMPLATE {
            return Err(format!("it is over 32 KiB, or has over {MOST_VARIABLES_IN_ALL} variables"));
        }
        set_header(name, value.as_ref(), ingress).map_err(|cause| format!("header {name}: {cause}"))
    });
    Ok(merged(edits.collect::<Result<Vec<_>, _>>()?))
}

/// Of one snippet or ConfigMap, so that a message stays far from the most headers that it can hold.
pub(super) const MOST_EDITS: usize = 200;

pub(super) fn merged(edits: impl IntoIterator<Item = HeaderEdits>) -> HeaderEdits {
    edits.into_iter().fold(HeaderEdits::default(), |mut all, next| {
        all.remove.extend(next.remove);
        all.set.extend(next.set);
        all.add.extend(next.add);
        all
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_map_of_headers_has_bounds() {
        let fits = |count, value: &str| {
            let names: Vec<_> = (0..count).map(|number| format!("x-{number}")).collect();
            set_headers(names.iter().map(|name| (name, value)), &Key::new("own", "app")).is_ok()
        };
        let long = "a".repeat(16_000);
        assert!(fits(200, "a") && fits(2, &long) && fits(128, "$uri$uri"));
        assert!(!fits(201, "a") && !fits(3, &long) && !fits(129, "$uri$uri"));
    }

    #[test]
    fn sizes_are_read_as_nginx_reads_them() {
        for (text, bytes) in [("0", None), ("100", Some(100)), ("8K", Some(8192)), ("2g", Some(2 << 30))] {
            assert_eq!(size(text), Ok(bytes));
        }
        assert!(size("99999999999g").is_err() && size("m").is_err());
    }
}
