//! Passwords, auth services and client certificates.

use std::sync::Arc;

use http::{HeaderName, Method, StatusCode};
use regex::{Regex, RegexBuilder};

use super::reader::{Otherwise, Reader};
use super::url::Url;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::credentials::ClientPolicy;
use crate::kubernetes::ingress::defaults::Defaults;
use crate::kubernetes::ingress::snippet::{Place, Snippet};
use crate::kubernetes::ingress::values::{
    boolean, choice, list, merged, number, own_object, printable, set_header, status, template, token,
};
use crate::route::{HeaderEdits, Lifetime, MAX_REGEX_BYTES, Setting, Template};

/// Past any real chain, and within what OpenSSL follows.
pub(super) const DEEPEST_CHAIN: u32 = 100;
const CACHE_LIFETIMES: &str = "200 202 401 5m";
const OF_EXTERNAL: [&str; 10] = [
    "auth-always-set-cookie",
    "auth-cache-duration",
    "auth-cache-key",
    "auth-method",
    "auth-proxy-set-headers",
    "auth-request-redirect",
    "auth-response-headers",
    "auth-signin",
    "auth-signin-redirect-param",
    "auth-snippet",
];

pub(crate) struct Basic {
    pub(crate) secret: Key,
    /// A key for each user, in place of one htpasswd file.
    pub(crate) is_map: bool,
    pub(crate) challenge: String,
}

pub(crate) struct External {
    pub(crate) url: Url,
    pub(crate) method: Method,
    pub(crate) copied: Vec<HeaderName>,
    pub(crate) signin: Option<Template>,
    pub(crate) signin_parameter: String,
    pub(crate) always_sets_cookie: bool,
    pub(crate) edits: HeaderEdits,
    /// A ConfigMap of more headers to send it.
    pub(crate) headers: Option<Key>,
    /// The key, and how long answers are kept under it.
    pub(crate) cache: Option<(Template, Arc<[Lifetime]>)>,
}

pub(crate) struct ClientCertificates {
    pub(crate) policy: Option<ClientPolicy>,
    pub(crate) subject: Option<Arc<Regex>>,
    pub(crate) is_passed_on: bool,
}

pub(super) fn basic(reader: &mut Reader<'_>) -> Option<Basic> {
    let ingress = reader.ingress;
    if reader.has("auth-type") != reader.has("auth-secret") {
        reader.fail(Otherwise::Refuse, "the annotations auth-type and auth-secret need each other".into());
    }
    reader.guard("auth-type", choice(&[("basic", ())]));
    let secret = reader.guard("auth-secret", |text| own_object(ingress, text));
    let is_map = reader.guard("auth-secret-type", choice(&[("auth-file", false), ("auth-map", true)]));
    let realm = reader.setting("auth-realm", printable).unwrap_or_default();
    let challenge = format!("Basic realm=\"{}\"", realm.replace('\\', "\\\\").replace('"', "\\\""));
    Some(Basic { secret: secret?, is_map: is_map.unwrap_or(false), challenge })
}

pub(super) fn external<'a>(reader: &mut Reader<'a>, defaults: &'a Defaults) -> Option<External> {
    let ingress = reader.ingress;
    let is_global = reader.setting("enable-global-auth", boolean).unwrap_or(true) && !reader.has("auth-url");
    if !reader.has("auth-url") {
        reader.skip(|name| OF_EXTERNAL.contains(&name));
    }
    if is_global {
        reader.add_defaults(&defaults.global_auth);
    }
    let url = reader.guard("auth-url", |text| Url::parse(text, ingress, is_global));
    let method =
        |text: &str| token(text)?.to_ascii_uppercase().parse().map_err(|_| "it is no method".to_owned());
    let copied = |name: &str| match HeaderEdits::name(name)? {
        http::header::HOST => Err("an auth service cannot change the Host".to_owned()),
        name => Ok(name),
    };
    let edits = [
        set_header("x-sent-from", "nginx-ingress-controller", ingress).ok(),
        reader.setting("auth-request-redirect", |text| set_header("x-auth-request-redirect", text, ingress)),
        reader.guard("auth-snippet", |text| {
            Snippet::parse(text, Place::AuthRequest, ingress).map(Snippet::request_edits)
        }),
    ];
    let method = reader.setting("auth-method", method).unwrap_or(Method::GET);
    let copied = reader.guard("auth-response-headers", |text| list(text, copied)).unwrap_or_default();
    let signin = reader.setting("auth-signin", |text| template(&printable(text)?, ingress, None));
    let signin_parameter = reader.setting("auth-signin-redirect-param", token).unwrap_or_else(|| "rd".into());
    let always_sets_cookie = reader.switch("auth-always-set-cookie");
    let headers = reader.guard("auth-proxy-set-headers", |text| own_object(ingress, text));
    let edits = merged(edits.into_iter().flatten());
    let (cache, url) = (cache(reader), url?);
    Some(External {
        url,
        method,
        copied,
        signin,
        signin_parameter,
        always_sets_cookie,
        edits,
        headers,
        cache,
    })
}

/// If either part cannot be read, the service is asked about every request.
fn cache(reader: &mut Reader<'_>) -> Option<(Template, Arc<[Lifetime]>)> {
    let ingress = reader.ingress;
    let uncached = |cause| format!("{cause}, so nothing is cached");
    let key = reader.setting("auth-cache-key", |text| cache_key(text, ingress).map_err(uncached));
    let lifetimes = match reader.has("auth-cache-duration") {
        true => {
            reader.take("auth-cache-duration", Otherwise::Ignore, |text| lifetimes(text).map_err(uncached))
        }
        false => lifetimes(CACHE_LIFETIMES).ok(),
    };
    key.zip(lifetimes)
}

/// A variable that was meant, and is read as text, would give all clients the first one's answer.
fn cache_key(text: &str, ingress: &Key) -> Result<Template, String> {
    let key = template(text, ingress, None)?;
    match key.fill(Setting::Header, |_| Default::default()).contains(&b'$') {
        true => Err("it has a $ that starts no variable".into()),
        false if key.as_text().is_some() => Err("it has no variable to tell clients apart".into()),
        false => Ok(key),
    }
}

/// As nginx's `proxy_cache_valid` takes them, such as `200 202 10m, 401 30s`.
fn lifetimes(text: &str) -> Result<Arc<[Lifetime]>, String> {
    let group = |group: &str| {
        let (statuses, time) = group.rsplit_once(' ').unwrap_or(("200 301 302", group));
        let time = crate::duration::parse(time).map_err(|_| format!("{time:?} is not a time such as 5m"))?;
        let one = |word: &str| -> Result<Option<StatusCode>, String> {
            let status = (word != "any").then(|| status(100..=599)(word)).transpose();
            status.map_err(|_| format!("{word:?} is not a status, and only the last word is a time"))
        };
        list(&statuses.replace(' ', ","), |word| Ok((one(word)?, time)))
    };
    Ok(list(if text.is_empty() { CACHE_LIFETIMES } else { text }, group)?.concat().into())
}

pub(super) fn client_certificates(reader: &mut Reader<'_>) -> ClientCertificates {
    let (ingress, otherwise) = (reader.ingress, Otherwise::CloseHosts);
    let (has_secret, has_subject) = (reader.has("auth-tls-secret"), reader.has("auth-tls-match-cn"));
    let secret = reader.take("auth-tls-secret", otherwise, |text| own_object(ingress, text));
    // Whether a certificate is optional, or `None` if none is asked for.
    let modes = [("on", Some(false)), ("optional", Some(true)), ("off", None)];
    let mode = reader.take("auth-tls-verify-client", otherwise, choice(&modes));
    let max_depth = reader.take("auth-tls-verify-depth", otherwise, number(0..=DEEPEST_CHAIN)).unwrap_or(1);
    if (matches!(mode, Some(Some(_))) || has_subject) && !has_secret {
        reader.fail(otherwise, "client certificates need the annotation auth-tls-secret".into());
    }
    if mode == Some(None) && has_subject {
        reader.fail(otherwise, "auth-tls-match-cn cannot be met with auth-tls-verify-client off".into());
    }
    let subject = reader.take("auth-tls-match-cn", otherwise, |pattern| {
        let regex = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
        regex.map(Arc::new).map_err(|_| format!("{pattern:?} is not a usable regular expression"))
    });
    let policy = secret.zip(mode.unwrap_or(Some(false)));
    ClientCertificates {
        policy: policy.map(|(secret, optional)| ClientPolicy { secret, optional, max_depth }),
        subject,
        is_passed_on: reader.switch("auth-tls-pass-certificate-to-upstream"),
    }
}
