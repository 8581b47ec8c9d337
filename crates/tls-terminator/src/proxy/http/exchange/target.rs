//! Which host and path a request is for. What we route by is what the upstream is told.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use http::header::{Entry, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, Uri, Version};

use crate::names;
use crate::proxy::Client;
use crate::proxy::http::message::Failure;

/// Leaves `head` with one `Host`, which is returned, and a target without scheme or authority.
pub(super) fn settle(head: &mut Parts, client: &Client) -> Result<HeaderValue, Failure> {
    if head.method == Method::CONNECT {
        return Err(Failure::Connect);
    }
    let value = |text: &str| HeaderValue::from_str(text).map_err(|_| Failure::BadHost);
    let authority = head.uri.authority().map(|authority| value(authority.as_str())).transpose()?;
    let host = match (head.headers.entry(HOST), authority) {
        (Entry::Occupied(entry), _) if entry.iter().nth(1).is_some() => return Err(Failure::BadHost),
        (Entry::Occupied(entry), None) => entry.get().clone(),
        (Entry::Occupied(mut entry), Some(authority)) => {
            // In HTTP/1 the target overrides the header; in HTTP/2 the two must agree.
            let agrees =
                entry.insert(authority.clone()).as_bytes().eq_ignore_ascii_case(authority.as_bytes());
            if !agrees && head.version == Version::HTTP_2 {
                return Err(Failure::BadHost);
            }
            authority
        }
        (Entry::Vacant(entry), Some(authority)) => entry.insert(authority).clone(),
        (Entry::Vacant(entry), None) if head.version == Version::HTTP_10 => {
            entry.insert(value(&implied_host(client))?).clone()
        }
        (Entry::Vacant(_), None) => return Err(Failure::BadHost),
    };
    let path = head.uri.path();
    if !(path.starts_with('/') || path == "*" && head.method == Method::OPTIONS) {
        return Err(Failure::BadPath);
    }
    if head.uri.authority().is_some() || head.uri.scheme().is_some() {
        let target = std::mem::take(&mut head.uri).into_parts().path_and_query;
        head.uri = target.map(Uri::from).filter(|uri| !uri.path().is_empty()).unwrap_or_default();
    }
    Ok(host)
}

/// An HTTP/1.0 client need not say which host it wants.
fn implied_host(client: &Client) -> String {
    let server_name = client.tls.as_ref().and_then(|tls| tls.server_name.as_deref()).map(str::to_owned);
    server_name.or(client.ends.map(|ends| ends.local.to_string())).unwrap_or_else(|| "localhost".to_owned())
}

/// The normalized name in a `Host`, without its port.
pub(super) fn host_name(host: &HeaderValue) -> Result<Cow<'_, str>, Failure> {
    let host = host.to_str().map_err(|_| Failure::BadHost)?;
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_alphanumeric()) => name,
        _ => host,
    };
    let is_name_byte =
        |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'*');
    let is_valid = match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => {
            let (address, zone) = address.split_once('%').unwrap_or((address, ""));
            address.parse::<Ipv6Addr>().is_ok() && zone.bytes().all(is_name_byte)
        }
        None => name.bytes().next().is_some_and(|first| first != b'.') && name.bytes().all(is_name_byte),
    };
    if !is_valid {
        return Err(Failure::BadHost);
    }
    let is_normal = !name.ends_with('.') && !name.bytes().any(|byte| byte.is_ascii_uppercase());
    Ok(if is_normal { name.into() } else { String::from(names::normalize(name)).into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_name_or_is_refused() {
        let name = |host| host_name(&HeaderValue::from_static(host)).ok().map(Cow::into_owned);
        for (host, expected) in
            [("A.test.:443", "a.test"), ("a_b:", "a_b"), ("[::1]:8", "[::1]"), ("[::1]", "[::1]")]
        {
            assert_eq!(name(host).as_deref(), Some(expected));
        }
        for host in
            ["", ".", ":80", "a:b.c", "a:b@c", "a:1:2", "u@a", "a/b", "a b", "a,b", "%61", "[a]", "::1"]
        {
            assert_eq!(name(host), None, "{host}");
        }
    }
}
