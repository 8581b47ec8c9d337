//! A URL that the controller is to call.

use http::uri::Authority;

use crate::kubernetes::backends::{is_plainly_near, named_address};
use crate::kubernetes::cluster::Key;
use crate::kubernetes::ingress::values::template;
use crate::route::Template;

pub(crate) struct Url {
    /// `None` for `$scheme`.
    pub(crate) is_tls: Option<bool>,
    /// `None` for `$host`, which stands for the rule's host and never for what a client sent.
    pub(crate) host: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) target: Option<Template>,
    /// From the ConfigMap, and so free to name any address.
    pub(crate) is_operators: bool,
}

impl Url {
    pub(super) fn parse(text: &str, ingress: &Key, is_operators: bool) -> Result<Self, String> {
        let (is_tls, rest) = match text.split_once("://") {
            Some(("http", rest)) => (Some(false), rest),
            Some(("https", rest)) => (Some(true), rest),
            Some(("$scheme", rest)) => (None, rest),
            _ => return Err("it is not a URL that starts with http:// or https://".into()),
        };
        let of_rule =
            ["$host", "$http_host", "$best_http_host", "$server_name"].map(|name| rest.strip_prefix(name));
        let of_rule = of_rule.into_iter().flatten().next();
        let rest = of_rule.unwrap_or(rest);
        let (place, target) = rest.split_at(rest.find(['/', '?', '$']).unwrap_or(rest.len()));
        let starts_a_path = ["/", "?", "$request_uri", "$uri"].iter().any(|start| target.starts_with(start));
        let authority = format!("{}{place}", of_rule.map_or("", |_| "host")).parse::<Authority>().ok();
        let is_plain = |authority: &Authority| {
            let has_port = authority.as_str() != authority.host();
            !place.contains('@')
                && has_port == authority.port_u16().is_some()
                && of_rule.is_none_or(|_| authority.host() == "host")
        };
        let authority =
            authority.filter(|authority| is_plain(authority) && (starts_a_path || target.is_empty()));
        let authority = authority.ok_or("its host must be a name, an address or $host, with no user")?;
        let host = of_rule.is_none().then(|| authority.host().trim_matches(['[', ']']).to_ascii_lowercase());
        if !is_operators && host.as_ref().is_some_and(|host| is_plainly_near(&named_address(host, 0))) {
            return Err("it names a loopback or link-local address".into());
        }
        if !target.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("its path has a space, or a character that must be escaped".into());
        }
        let slash = if target.starts_with('?') { "/" } else { "" };
        let target = (!target.is_empty()).then(|| template(&format!("{slash}{target}"), ingress, None));
        Ok(Self { is_tls, host, port: authority.port_u16(), target: target.transpose()?, is_operators })
    }
}
