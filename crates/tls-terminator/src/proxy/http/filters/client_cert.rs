//! A verified client certificate in ingress-nginx's `ssl-client-*` headers.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::proxy::Client;
use crate::proxy::http::message::Failure;
use crate::route::SslClient;

static VERIFY: HeaderName = HeaderName::from_static("ssl-client-verify");
static SUBJECT: HeaderName = HeaderName::from_static("ssl-client-subject-dn");
static ISSUER: HeaderName = HeaderName::from_static("ssl-client-issuer-dn");
static CERTIFICATE: HeaderName = HeaderName::from_static("ssl-client-cert");

const PEM_LINE: usize = 64;

/// Checks the client's subject and sets the headers. Not even a trusted proxy's copies are kept.
pub(super) fn apply(rule: &SslClient, client: &Client, headers: &mut HeaderMap) -> Result<(), Failure> {
    let identity = client.tls.as_ref().and_then(|tls| tls.client.as_deref());
    let subject = identity.map(|identity| in_ascii(&identity.subject));
    let is_wanted =
        |pattern: &regex::Regex| subject.as_ref().is_some_and(|subject| pattern.is_match(subject));
    if !rule.subject.as_deref().is_none_or(is_wanted) {
        return Err(Failure::WrongSubject);
    }
    let verdict = if identity.is_some() { "SUCCESS" } else { "NONE" };
    headers.insert(&VERIFY, HeaderValue::from_static(verdict));
    let issuer = identity.map(|identity| in_ascii(&identity.issuer));
    let certificate = identity.filter(|_| rule.pass_certificate).map(|identity| escaped_pem(&identity.der));
    for (name, text) in [(&SUBJECT, subject), (&ISSUER, issuer), (&CERTIFICATE, certificate)] {
        match text.and_then(|text| HeaderValue::try_from(text).ok()) {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        };
    }
    Ok(())
}

/// As OpenSSL prints a name for nginx.
fn in_ascii(name: &str) -> String {
    name.bytes().fold(String::new(), |mut out, byte| {
        let _ = if byte.is_ascii() { out.write_char(byte.into()) } else { write!(out, "\\{byte:02X}") };
        out
    })
}

/// PEM, escaped as for a URL.
fn escaped_pem(der: &[u8]) -> String {
    let mut out = String::from("-----BEGIN%20CERTIFICATE-----");
    for (index, byte) in BASE64_STANDARD.encode(der).bytes().enumerate() {
        if index % PEM_LINE == 0 {
            out.push_str("%0A");
        }
        let _ = if byte.is_ascii_alphanumeric() {
            out.write_char(byte.into())
        } else {
            write!(out, "%{byte:02X}")
        };
    }
    out + "%0A-----END%20CERTIFICATE-----%0A"
}
