//! The request headers that applications behind ingress-nginx count on.

use http::{HeaderMap, HeaderName, HeaderValue, request};

use crate::proxy::Client;
use crate::proxy::http::context::{Origin, is_reserved};
use crate::proxy::http::message::headers;
use crate::route::NginxHeaders;
use crate::snapshot::Listener;

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
static SCHEME: HeaderName = HeaderName::from_static("x-scheme");
static FORWARDED_SCHEME: HeaderName = HeaderName::from_static("x-forwarded-scheme");
static ORIGINAL_FOR: HeaderName = HeaderName::from_static("x-original-forwarded-for");
static ORIGINAL_HOST: HeaderName = HeaderName::from_static("x-original-forwarded-host");
static ORIGINAL_URI: HeaderName = HeaderName::from_static("x-original-uri");

/// Before the client's claims are screened: keeps them under names that say whose they are.
pub(super) fn set_claims_aside(rule: &NginxHeaders, fields: &mut HeaderMap) {
    let is_ours = |name: &str| {
        let letter = |byte: u8| byte.is_ascii_alphanumeric().then_some(byte);
        let is_spelling = |ours: &&HeaderName| {
            ours.as_str().len() == name.len()
                && ours.as_str().bytes().map(letter).eq(name.bytes().map(letter))
        };
        [&SCHEME, &ORIGINAL_FOR, &ORIGINAL_HOST].iter().any(is_spelling)
    };
    headers::strip(fields, |name| !rule.allows_underscores && name.contains('_') || is_ours(name));
    if let Some(name) = &rule.client_header {
        let claim = joined(fields, name);
        fields.remove(&FOR);
        fields.extend(claim.map(|claim| (FOR.clone(), claim)));
    }
    for (claimed, kept) in [(&FOR, &ORIGINAL_FOR), (&HOST, &ORIGINAL_HOST)] {
        if let Some(claim) = joined(fields, claimed) {
            fields.insert(kept, claim);
        }
    }
    if rule.believes_only_address {
        headers::strip(fields, |name| name != FOR && is_reserved(name));
    }
}

/// The port that the client called, if a PROXY header has told us.
pub(super) fn balancer_port(listener: &Listener, client: &Client) -> Option<u16> {
    let port = client.ends.filter(|_| !listener.accept_proxy.is_empty())?.local.port();
    (listener.address.port() != Some(port)).then_some(port)
}

/// After our usual forwarding headers are set.
pub(super) fn describe(rule: &NginxHeaders, head: &mut request::Parts, origin: Origin, port: u16) {
    let fields = &mut head.headers;
    let scheme = if origin.is_https {
        const { HeaderValue::from_static("https") }
    } else {
        const { HeaderValue::from_static("http") }
    };
    for name in [&PROTO, &FORWARDED_SCHEME, &SCHEME] {
        fields.insert(name, scheme.clone());
    }
    fields.entry(&PORT).or_insert_with(|| match port {
        443 => const { HeaderValue::from_static("443") },
        80 => const { HeaderValue::from_static("80") },
        _ => port.into(),
    });
    if let Some(client) = fields.get(&REAL_IP).filter(|_| rule.hides_proxies && origin.is_relayed).cloned() {
        fields.insert(&FOR, client);
    }
    if rule.sends_original_uri {
        fields.remove(&ORIGINAL_URI);
        fields.extend(head.uri.to_string().try_into().ok().map(|target| (ORIGINAL_URI.clone(), target)));
    }
}

fn joined(fields: &HeaderMap, name: &HeaderName) -> Option<HeaderValue> {
    let lines: Vec<_> = fields.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    HeaderValue::from_bytes(&lines.first().map(|_| lines.join(&b", "[..]))?).ok()
}
