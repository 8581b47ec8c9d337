//! A route's CORS settings.

use std::time::Duration;

use super::section::Section;
use super::{Error, values};
use crate::route::{Cors, CorsDialect, Filter, Filters, Stage};

const DETAILS: [&str; 5] =
    ["cors_methods", "cors_headers", "cors_expose_headers", "cors_credentials", "cors_max_age"];
/// ingress-nginx's defaults.
const METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const HEADERS: &str = "DNT, Keep-Alive, User-Agent, X-Requested-With, If-Modified-Since, Cache-Control, Content-Type, Range, Authorization";
const MAX_AGE: Duration = Duration::from_secs(1_728_000);

pub(super) fn read(filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
    if let Some(field) = section.take("cors_origins") {
        filters.clear(Stage::Cors);
        if !field.values.iter().all(|value| values::is_off(value)) {
            let cors = Cors {
                origins: field.each(origin)?,
                methods: list(section, "cors_methods", METHODS)?.map(|methods| methods.to_ascii_uppercase()),
                headers: list(section, "cors_headers", HEADERS)?,
                exposed: Some(section.list("cors_expose_headers", word)?.join(", "))
                    .filter(|list| !list.is_empty()),
                credentials: section.switch("cors_credentials")?,
                max_age: section.get("cors_max_age", values::max_age)?.unwrap_or(MAX_AGE),
                dialect: CorsDialect::Own,
            };
            if cors.credentials && cors.origins.iter().any(|origin| origin == "*") {
                return Err(field.error("browsers send no credentials to \"*\"; list the origins"));
            }
            filters.extend([Filter::Cors(cors.into())]);
        }
    }
    section.refuse_without(&DETAILS, "cors_origins")
}

/// `None` for `*`.
fn list(section: &mut Section, name: &str, default: &str) -> Result<Option<String>, Error> {
    let Some(field) = section.take(name) else { return Ok(Some(default.to_owned())) };
    let words = field.each(word)?;
    Ok(words.iter().all(|word| word != "*").then(|| words.join(", ")))
}

fn word(text: &str) -> Result<String, String> {
    values::header_name(text).map(|_| text.to_owned())
}

/// As a browser writes it: in lower case, without a path or the scheme's own port.
fn origin(text: &str) -> Result<String, String> {
    let lower = text.trim_end_matches('/').to_ascii_lowercase();
    let is_valid = |(scheme, host): &(&str, &str)| {
        let host = host.strip_prefix("*.").unwrap_or(host);
        !scheme.is_empty()
            && !scheme.contains('*')
            && !host.contains(['*', '@'])
            && host.parse::<http::uri::Authority>().is_ok()
    };
    match lower.split_once("://").filter(is_valid) {
        Some(("https", _)) => Ok(lower.trim_end_matches(":443").to_owned()),
        Some(("http", _)) => Ok(lower.trim_end_matches(":80").to_owned()),
        None if lower != "*" => Err(format!("{text:?} is not an origin, such as https://*.example.com")),
        _ => Ok(lower.clone()),
    }
}
