//! The annotations that are filters as they stand: limits, CORS, and edits to what passes.

use std::num::NonZero;
use std::time::Duration;

use super::reader::Reader;
use crate::kubernetes::ingress::defaults::Defaults;
use crate::kubernetes::ingress::values::{
    boolean, list, networks, number, printable, set_header, size, template, token,
};
use crate::route::{Cors, CorsDialect, Filter, Limit, Measure, Pace, Protocol, Relocation};

const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";
const CORS_MAX_AGE: u32 = 1_728_000;

pub(super) fn filters(reader: &mut Reader<'_>, defaults: &Defaults, protocol: Protocol) -> Vec<Filter> {
    let ingress = reader.ingress;
    let mut filters = limits(reader, defaults);
    filters.extend(reader.setting("proxy-body-size", size).unwrap_or(Some(1 << 20)).map(Filter::BodyLimit));
    filters.extend(pace(reader, protocol));
    filters.extend(cors(reader));
    filters.extend(relocation(reader));
    filters.extend(
        reader
            .setting("upstream-vhost", |text| set_header("host", text, ingress))
            .map(Filter::RequestHeaders),
    );
    filters
}

fn limits(reader: &mut Reader<'_>, defaults: &Defaults) -> Vec<Filter> {
    let [rps, rpm, at_once, multiplier] =
        ["limit-rps", "limit-rpm", "limit-connections", "limit-burst-multiplier"]
            .map(|name| reader.setting(name, number(0..=u32::MAX)).filter(|count| *count > 0));
    let [exempt, old] = ["limit-allowlist", "limit-whitelist"].map(|name| reader.setting(name, networks));
    let exempt = exempt.or(old).unwrap_or_default();
    let rate = |count: u32, seconds: f64| {
        let burst = count.saturating_mul(multiplier.unwrap_or(5));
        (Measure::Rate { per_second: f64::from(count) / seconds, burst, delays: false }, defaults.rate_status)
    };
    let measures = [
        ("rps", rps.map(|count| rate(count, 1.0))),
        ("rpm", rpm.map(|count| rate(count, 60.0))),
        ("connections", at_once.map(|count| (Measure::AtOnce(count), defaults.at_once_status))),
    ];
    let limit = |(kind, given): (&str, Option<_>)| {
        let ((measure, status), zone) = (given?, format!("Ingress {} {kind}", reader.ingress));
        Some(Filter::Limit(Limit { zone, key: None, measure, status, exempt: exempt.clone() }.into()))
    };
    measures.into_iter().filter_map(limit).collect()
}

fn pace(reader: &mut Reader<'_>, protocol: Protocol) -> Option<Filter> {
    let bytes = |kibibytes: &str| number(0..=u32::MAX)(kibibytes).map(|count| u64::from(count) << 10);
    // ingress-nginx limits nothing without it, and so the move must not slow such a site down.
    let is_buffered = reader.setting("proxy-buffering", |text| Ok(text == "on")).unwrap_or(false);
    let after = reader.setting("limit-rate-after", bytes).unwrap_or(0);
    let per_second = reader.setting("limit-rate", |text| match NonZero::new(bytes(text)?) {
        Some(_) if !is_buffered => Err("as in ingress-nginx, it needs proxy-buffering: on".to_owned()),
        Some(_) if protocol == Protocol::Http2 => Err("as in ingress-nginx, gRPC is not slowed".to_owned()),
        rate => Ok(rate),
    })??;
    Some(Filter::Pace(Pace { per_second, after }))
}

fn cors(reader: &mut Reader<'_>) -> Option<Filter> {
    if !reader.switch("enable-cors") {
        reader.skip(|name| name.starts_with("cors-"));
        return None;
    }
    let words = |text: &str| list(text, token).and_then(|_| printable(text));
    let origins = |text: &str| list(text, origin);
    // An origin that cannot be read must not widen the list to all.
    let if_unread = if reader.has("cors-allow-origin") { Vec::new() } else { vec!["*".into()] };
    let max_age = reader.setting("cors-max-age", number(0..=u32::MAX)).unwrap_or(CORS_MAX_AGE);
    let cors = Cors {
        origins: reader.setting("cors-allow-origin", origins).unwrap_or(if_unread),
        methods: reader.setting("cors-allow-methods", words).or_else(|| Some(CORS_METHODS.into())),
        headers: reader.setting("cors-allow-headers", words).or_else(|| Some(CORS_HEADERS.into())),
        exposed: reader.setting("cors-expose-headers", words),
        credentials: reader.setting("cors-allow-credentials", boolean).unwrap_or(true),
        max_age: Duration::from_secs(max_age.into()),
        dialect: CorsDialect::IngressNginx,
    };
    Some(Filter::Cors(cors.into()))
}

fn origin(text: &str) -> Result<String, String> {
    let is_in_host = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    let is_origin = text.split_once("://").is_some_and(|(scheme, host)| {
        [scheme, host.strip_prefix("*.").unwrap_or(host)]
            .iter()
            .all(|part| !part.is_empty() && part.bytes().all(is_in_host))
    });
    match is_origin || ["*", "null"].contains(&text) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(format!("{text:?} is not an origin, such as https://example.com, so none is allowed")),
    }
}

fn relocation(reader: &mut Reader<'_>) -> Option<Filter> {
    let ingress = reader.ingress;
    let literal = |text: &str| match text {
        // The default is for an address of nginx's own, which no pod here is told.
        "off" | "default" => Ok(None),
        _ if text.starts_with('~') || text.contains('$') => {
            Err("a pattern or a variable is not implemented here".to_owned())
        }
        _ => printable(text).map(Some),
    };
    let replacement = |text: &str| template(&printable(text)?, ingress, None);
    let pair = |text: &str| match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["off"] => Ok(None),
        [from, to] => Ok(literal(from)?.zip(Some(replacement(to)?))),
        _ => Err("it takes what to replace, a space, and the replacement".to_owned()),
    };
    let from = reader.setting("proxy-redirect-from", literal).flatten();
    let to =
        reader.setting("proxy-redirect-to", |text| (text != "off").then(|| replacement(text)).transpose());
    let rule = Relocation {
        location: from.zip(to.flatten()),
        cookie_domain: reader.setting("proxy-cookie-domain", pair).flatten(),
        cookie_path: reader.setting("proxy-cookie-path", pair).flatten(),
    };
    let is_used = [&rule.location, &rule.cookie_domain, &rule.cookie_path].iter().any(|part| part.is_some());
    is_used.then(|| Filter::Relocate(rule.into()))
}
