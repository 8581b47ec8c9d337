//! Takes annotations one by one, and deals with those that cannot be honoured.
//!
//! Such a one is ignored if that is harmless. If it may be what keeps clients away from the backend, the Ingress is
//! refused.

use std::collections::BTreeMap;

use crate::kubernetes::cluster::Key;
use crate::kubernetes::ingress::values::boolean;
use crate::kubernetes::report::{Reason, Report};

/// They tune nginx's buffers and connections, or only qualify another annotation that we report.
const NOT_NEEDED: [&str; 22] = [
    "auth-keepalive",
    "auth-keepalive-requests",
    "auth-keepalive-share-vars",
    "auth-keepalive-timeout",
    "client-body-buffer-size",
    "connection-proxy-header",
    "enable-rewrite-log",
    "http2-push-preload",
    "modsecurity-transaction-id",
    "opentelemetry-operation-name",
    "opentelemetry-trust-incoming-span",
    "preserve-trailing-slash",
    "proxy-buffer-size",
    "proxy-buffers-number",
    "proxy-busy-buffers-size",
    "proxy-http-version",
    "proxy-max-temp-file-size",
    "proxy-request-buffering",
    "relative-redirects",
    "ssl-prefer-server-ciphers",
    "upstream-hash-by-subset-size",
    "use-port-in-redirects",
];

/// What follows from an annotation that cannot be honoured.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Otherwise {
    Ignore,
    Refuse,
    CloseHosts,
}

pub(super) struct Reader<'a> {
    pub(super) ingress: &'a Key,
    /// Each with whether it is the ConfigMap's.
    unread: BTreeMap<&'a str, (&'a str, bool)>,
    report: &'a mut Report,
    pub(super) is_refused: bool,
    pub(super) closes_hosts: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        ingress: &'a Key,
        own: impl Iterator<Item = (&'a String, &'a String)>,
        report: &'a mut Report,
    ) -> Self {
        let unread = own.map(|(name, value)| (&**name, (value.trim_end(), false))).collect();
        Self { ingress, unread, report, is_refused: false, closes_hosts: false }
    }

    /// For those that the Ingress does not have.
    pub(super) fn add_defaults(&mut self, defaults: &'a BTreeMap<String, String>) {
        for (name, value) in defaults {
            self.unread.entry(name).or_insert((value, true));
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    /// For those that mean nothing without another.
    pub(super) fn skip(&mut self, is_moot: impl Fn(&str) -> bool) {
        self.unread.retain(|name, _| !is_moot(name));
    }

    /// A bad value, or an empty one, gives the default.
    pub(super) fn setting<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.take(name, Otherwise::Ignore, |text| (!text.is_empty()).then(|| parse(text)).transpose())
            .flatten()
    }

    pub(super) fn switch(&mut self, name: &str) -> bool {
        self.setting(name, boolean).unwrap_or(false)
    }

    /// A bad value refuses the Ingress.
    pub(super) fn guard<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.take(name, Otherwise::Refuse, parse)
    }

    pub(super) fn take<T>(
        &mut self,
        name: &str,
        otherwise: Otherwise,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let (value, is_default) = self.unread.remove(name)?;
        // A snippet's lines are counted from its very first.
        let value = if name.ends_with("-snippet") { value } else { value.trim_start() };
        let source = if is_default { "the ConfigMap's default for" } else { "annotation" };
        parse(value).map_err(|cause| self.fail(otherwise, format!("{source} {name}: {cause}"))).ok()
    }

    /// Deals with the annotations that we do not implement.
    pub(super) fn finish(&mut self) {
        let mut ignored = Vec::new();
        for (name, (value, is_default)) in std::mem::take(&mut self.unread) {
            let source = if is_default { "the ConfigMap's" } else { "annotation" };
            match unimplemented(name, value.trim()) {
                None => {}
                Some(Otherwise::Ignore) => ignored.push(name),
                Some(otherwise) => self
                    .fail(otherwise, format!("{source} {name} may control access, and is not implemented")),
            }
        }
        if !ignored.is_empty() {
            let message =
                format!("annotations that are not implemented have no effect: {}", ignored.join(", "));
            self.report.add(self.ingress, Reason::IgnoredAnnotation, message);
        }
    }

    pub(super) fn fail(&mut self, otherwise: Otherwise, cause: String) {
        self.is_refused |= otherwise != Otherwise::Ignore;
        self.closes_hosts |= otherwise == Otherwise::CloseHosts;
        let (reason, effect) = match otherwise {
            Otherwise::Ignore => (Reason::IgnoredAnnotation, "it is ignored"),
            Otherwise::Refuse => (Reason::NotServed, "the paths of this Ingress get 403"),
            Otherwise::CloseHosts => (Reason::NotServed, "this namespace's paths on its hosts get 403"),
        };
        self.report.add(self.ingress, reason, format!("{cause}; {effect}"));
    }
}

/// `None` if nothing is lost.
fn unimplemented(name: &str, value: &str) -> Option<Otherwise> {
    let is_off = boolean(value) == Ok(false) || ["off", ""].contains(&value);
    Some(match name {
        _ if NOT_NEEDED.contains(&name) => return None,
        // A client that fails is refused in the handshake instead.
        "auth-tls-error-page" => Otherwise::Ignore,
        // It opens ports of its own, and guards no path.
        "stream-snippet" => Otherwise::Ignore,
        "enable-modsecurity" | "enable-owasp-core-rules" | "modsecurity-snippet" if is_off => return None,
        "enable-modsecurity" | "enable-owasp-core-rules" => Otherwise::Refuse,
        _ if name.starts_with("auth-tls-") => Otherwise::CloseHosts,
        _ if name.starts_with("auth-") || name.ends_with("-snippet") || name.ends_with("-source-range") => {
            Otherwise::Refuse
        }
        // Of other controllers' annotations, only those about access are kept, and with their prefix.
        _ if name.contains('/') => Otherwise::Refuse,
        _ if is_off => return None,
        _ => Otherwise::Ignore,
    })
}
