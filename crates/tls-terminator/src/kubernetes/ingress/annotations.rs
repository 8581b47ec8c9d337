//! ingress-nginx's annotations.
//!
//! One that we cannot honour is ignored if that is harmless. If it may be what keeps clients away
//! from the backend, the Ingress is refused.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;

use super::{Reason, Report};
use crate::address::network;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::credentials::ClientPolicy;
use crate::route::{Protocol, Rewrite};

const LONGEST_TIMEOUT: u64 = 365 * 86_400;
/// Past any real chain, and within what OpenSSL follows.
const DEEPEST_CHAIN: u32 = 100;
/// Each request is checked against all of them.
const MOST_RANGES: usize = 1000;

pub(super) struct Annotations {
    /// Every path of the Ingress gets 403.
    pub(super) is_refused: bool,
    /// The same for its namespace's other Ingresses on its hosts, since the guard is host-wide.
    pub(super) closes_hosts: bool,
    pub(super) is_canary: bool,
    pub(super) ssl_redirect: bool,
    pub(super) force_ssl_redirect: bool,
    pub(super) ssl_passthrough: bool,
    pub(super) protocol: Protocol,
    pub(super) backend_tls: bool,
    pub(super) use_regex: bool,
    pub(super) rewrite_target: Option<String>,
    pub(super) max_body_bytes: Option<u64>,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) read_timeout: Option<Duration>,
    pub(super) send_timeout: Option<Duration>,
    pub(super) allow: Option<Vec<IpNet>>,
    pub(super) deny: Vec<IpNet>,
    pub(super) client_policy: Option<ClientPolicy>,
    pub(super) client_subject: Option<String>,
    pub(super) pass_client_certificate: bool,
}

/// What follows from an annotation that cannot be honoured.
#[derive(Clone, Copy, PartialEq)]
enum Otherwise {
    Ignore,
    Refuse,
    CloseHosts,
}

struct Reader<'a> {
    ingress: &'a Key,
    unread: BTreeMap<&'a str, &'a str>,
    report: &'a mut Report,
    is_refused: bool,
    closes_hosts: bool,
}

impl Annotations {
    pub(super) fn read(ingress: &Key, annotations: &BTreeMap<String, String>, report: &mut Report) -> Self {
        use Otherwise::{CloseHosts, Ignore, Refuse};
        let unread = annotations.iter().map(|(name, value)| (&**name, value.trim())).collect();
        let mut reader = Reader { ingress, unread, report, is_refused: false, closes_hosts: false };
        let (protocol, backend_tls) = reader.take("backend-protocol", Refuse, protocol).unwrap_or_default();
        let old_allow = reader.take("whitelist-source-range", Refuse, networks);
        let mut read = Self {
            is_canary: reader.take("canary", Ignore, boolean).unwrap_or(false),
            ssl_redirect: reader.take("ssl-redirect", Ignore, boolean).unwrap_or(true),
            force_ssl_redirect: reader.take("force-ssl-redirect", Refuse, boolean).unwrap_or(false),
            ssl_passthrough: reader.take("ssl-passthrough", Refuse, boolean).unwrap_or(false),
            protocol,
            backend_tls,
            use_regex: reader.take("use-regex", Refuse, boolean).unwrap_or(false),
            rewrite_target: reader.take("rewrite-target", Refuse, rewrite_target).flatten(),
            max_body_bytes: reader.take("proxy-body-size", Ignore, size).unwrap_or(Some(1 << 20)),
            connect_timeout: reader.take("proxy-connect-timeout", Ignore, seconds),
            read_timeout: reader.take("proxy-read-timeout", Ignore, seconds),
            send_timeout: reader.take("proxy-send-timeout", Ignore, seconds),
            allow: reader.take("allowlist-source-range", Refuse, networks).or(old_allow),
            deny: reader.take("denylist-source-range", Refuse, networks).unwrap_or_default(),
            client_subject: reader.take("auth-tls-match-cn", CloseHosts, |text| Ok(text.to_owned())),
            client_policy: reader.client_policy(annotations),
            pass_client_certificate: reader
                .take("auth-tls-pass-certificate-to-upstream", Ignore, boolean)
                .unwrap_or(false),
            is_refused: false,
            closes_hosts: false,
        };
        if read.is_canary {
            let message = "canary is not implemented: this Ingress gets no traffic";
            reader.report.add(ingress, Reason::NotServed, message.into());
            return read;
        }
        reader.finish();
        (read.is_refused, read.closes_hosts) = (reader.is_refused, reader.closes_hosts);
        read
    }

    /// Whether some client is to be kept from the backend.
    pub(super) fn restricts(&self) -> bool {
        self.is_refused || self.allow.is_some() || !self.deny.is_empty() || self.client_policy.is_some()
    }
}

impl Reader<'_> {
    fn take<T>(
        &mut self,
        name: &str,
        otherwise: Otherwise,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let parsed = parse(self.unread.remove(name)?);
        parsed.map_err(|cause| self.fail(otherwise, format!("annotation {name}: {cause}"))).ok()
    }

    fn client_policy(&mut self, all: &BTreeMap<String, String>) -> Option<ClientPolicy> {
        let (ingress, otherwise) = (self.ingress, Otherwise::CloseHosts);
        let secret = self.take("auth-tls-secret", otherwise, |text| own_secret(ingress, text));
        let mode = self.take("auth-tls-verify-client", otherwise, verify_client);
        let max_depth = self.take("auth-tls-verify-depth", otherwise, depth).unwrap_or(1);
        let asks = matches!(mode, Some(Some(_))) || all.contains_key("auth-tls-match-cn");
        if asks && !all.contains_key("auth-tls-secret") {
            self.fail(otherwise, "client certificates need the annotation auth-tls-secret".into());
        }
        if mode == Some(None) && all.contains_key("auth-tls-match-cn") {
            self.fail(otherwise, "auth-tls-match-cn cannot be met with auth-tls-verify-client off".into());
        }
        Some(ClientPolicy { secret: secret?, optional: mode.unwrap_or(Some(false))?, max_depth })
    }

    /// Deals with the annotations that we do not implement.
    fn finish(&mut self) {
        let mut ignored = Vec::new();
        for (name, value) in std::mem::take(&mut self.unread) {
            match unimplemented(name, value) {
                Otherwise::Ignore => ignored.push(name),
                otherwise => self
                    .fail(otherwise, format!("annotation {name} may control access, and is not implemented")),
            }
        }
        if !ignored.is_empty() {
            let message =
                format!("annotations that are not implemented have no effect: {}", ignored.join(", "));
            self.report.add(self.ingress, Reason::IgnoredAnnotation, message);
        }
    }

    fn fail(&mut self, otherwise: Otherwise, cause: String) {
        self.is_refused |= otherwise != Otherwise::Ignore;
        self.closes_hosts |= otherwise == Otherwise::CloseHosts;
        let (reason, effect) = match otherwise {
            Otherwise::Ignore => (Reason::IgnoredAnnotation, "the default applies"),
            Otherwise::Refuse => (Reason::NotServed, "the paths of this Ingress get 403"),
            Otherwise::CloseHosts => (Reason::NotServed, "this namespace's paths on its hosts get 403"),
        };
        self.report.add(self.ingress, reason, format!("{cause}; {effect}"));
    }
}

fn unimplemented(name: &str, value: &str) -> Otherwise {
    let is_off = boolean(value) == Ok(false) || value == "off";
    match name {
        // A client that fails is refused in the handshake instead.
        "auth-tls-error-page" => Otherwise::Ignore,
        "enable-modsecurity" | "enable-owasp-core-rules" | "enable-global-auth" | "proxy-ssl-verify"
            if !is_off =>
        {
            Otherwise::Refuse
        }
        // Their backend is never reached, which is a common way to hide a path.
        "permanent-redirect" | "temporal-redirect" => Otherwise::Refuse,
        "server-snippet" => Otherwise::CloseHosts,
        _ if name.starts_with("auth-tls-") => Otherwise::CloseHosts,
        _ if name.starts_with("auth-") || name.ends_with("-snippet") || name.ends_with("-source-range") => {
            Otherwise::Refuse
        }
        // Of other controllers' annotations, only those about access are kept, and with their prefix.
        _ if name.contains('/') => Otherwise::Refuse,
        _ => Otherwise::Ignore,
    }
}

/// The spellings of Go's `ParseBool`.
fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// The protocol, and whether it runs over TLS.
fn protocol(text: &str) -> Result<(Protocol, bool), String> {
    match &*text.to_ascii_uppercase() {
        "HTTP" | "AUTO_HTTP" => Ok((Protocol::Http1, false)),
        "HTTPS" => Ok((Protocol::Http1, true)),
        "GRPC" => Ok((Protocol::Http2, false)),
        "GRPCS" => Ok((Protocol::Http2, true)),
        _ => Err(format!("{text:?} is not HTTP, HTTPS, GRPC, GRPCS or AUTO_HTTP")),
    }
}

fn rewrite_target(text: &str) -> Result<Option<String>, String> {
    if text.is_empty() { Ok(None) } else { Rewrite::new(None, text).map(|_| Some(text.to_owned())) }
}

/// `None` for 0, which lifts the limit.
fn size(text: &str) -> Result<Option<u64>, String> {
    let lower = text.to_ascii_lowercase();
    let unit = |(suffix, shift)| Some((lower.strip_suffix(suffix)?, shift));
    let (digits, shift) = [('k', 10), ('m', 20), ('g', 30)].into_iter().find_map(unit).unwrap_or((&lower, 0));
    let bytes = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << shift));
    bytes
        .map(|bytes| (bytes != 0).then_some(bytes))
        .ok_or_else(|| format!("{text:?} is not a size such as 8m"))
}

fn seconds(text: &str) -> Result<Duration, String> {
    let count = text.strip_suffix('s').unwrap_or(text).parse::<u64>().ok().filter(|count| *count > 0);
    let duration = count.map(|count| Duration::from_secs(count.min(LONGEST_TIMEOUT)));
    duration.ok_or_else(|| format!("{text:?} is not a positive number of seconds"))
}

fn networks(text: &str) -> Result<Vec<IpNet>, String> {
    let ranges = text.trim_end_matches(',').split(',');
    if ranges.clone().count() > MOST_RANGES {
        return Err(format!("it has over {MOST_RANGES} ranges"));
    }
    ranges.map(str::trim).map(network).collect()
}

fn own_secret(ingress: &Key, text: &str) -> Result<Key, String> {
    match text.split_once('/').unwrap_or((&ingress.namespace, text)) {
        (namespace, name) if namespace == &*ingress.namespace => Ok(ingress.sibling(name)),
        _ => Err(format!("Secret {text:?} is in another namespace")),
    }
}

/// Whether a certificate is optional, or `None` if none is asked for.
fn verify_client(text: &str) -> Result<Option<bool>, String> {
    match text {
        "on" => Ok(Some(false)),
        "optional" => Ok(Some(true)),
        "off" => Ok(None),
        _ => Err(format!("{text:?} is not on, optional or off")),
    }
}

fn depth(text: &str) -> Result<u32, String> {
    let depth = text.parse().ok().filter(|depth| *depth <= DEEPEST_CHAIN);
    depth.ok_or_else(|| format!("{text:?} is not a number from 0 to {DEEPEST_CHAIN}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> (Annotations, Vec<Reason>) {
        let mut report = Report::default();
        let read =
            Annotations::read(&Key::new("own", "app"), &[(name.into(), value.into())].into(), &mut report);
        (read, report.problems.iter().map(|problem| problem.reason).collect())
    }

    #[test]
    fn a_guard_that_cannot_be_honoured_refuses_the_ingress() {
        for (name, value) in [
            ("auth-url", "http://auth.internal/"),
            ("auth-type", "basic"),
            ("configuration-snippet", "deny all;"),
            ("enable-modsecurity", "true"),
            ("proxy-ssl-verify", "on"),
            ("whitelist-source-range", ""),
            ("allowlist-source-range", "10.0.0.0/8, office"),
            ("denylist-source-range", "10.0.0.0/33"),
            ("auth-tls-secret", "other/ca"),
            ("auth-tls-verify-client", "on"),
            ("auth-tls-verify-client", "optional_no_ca"),
            ("auth-tls-match-cn", "CN=admin"),
            ("rewrite-target", "/$request_uri"),
            ("backend-protocol", "FCGI"),
            ("permanent-redirect", "https://example.com/"),
            ("allowlist-source-range", &"::1,".repeat(MOST_RANGES + 1)),
        ] {
            let (read, reasons) = read(name, value);
            assert!(read.is_refused && reasons == [Reason::NotServed], "{name}: {value}");
        }
    }

    #[test]
    fn a_harmless_annotation_is_reported_and_ignored() {
        for (name, value) in
            [("enable-cors", "true"), ("enable-modsecurity", "false"), ("proxy-body-size", "1.5m")]
        {
            let (read, reasons) = read(name, value);
            assert!(!read.is_refused && reasons == [Reason::IgnoredAnnotation], "{name}");
            assert_eq!(read.max_body_bytes, Some(1 << 20));
        }
    }

    #[test]
    fn sizes_are_read_as_nginx_reads_them() {
        for (text, bytes) in [("0", None), ("100", Some(100)), ("8K", Some(8192)), ("2g", Some(2 << 30))] {
            assert_eq!(size(text), Ok(bytes));
        }
        assert!(size("99999999999g").is_err() && size("m").is_err());
    }
}
