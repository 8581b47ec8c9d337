//! What we tell the upstream about the client, and what a client may not tell it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

use super::identity;
use crate::proxy::Client;
use crate::proxy::http::message::headers;

pub(crate) static EARLY_DATA: HeaderName = HeaderName::from_static("early-data");
static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static CLIENT_CERT: HeaderName = HeaderName::from_static("x-forwarded-client-cert");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Upstreams believe these, and any name that goes on from one with a `-`.
const CLAIMS: [&str; 5] = ["x-forwarded", "x-real-ip", "forwarded", "client-cert", "ssl-client"];

/// The other end of a connection, with its header values made once.
pub(crate) struct Peer {
    /// `None` on a Unix socket.
    address: Option<IpAddr>,
    address_text: HeaderValue,
    is_tls: bool,
    certificate: Option<HeaderValue>,
}

/// Where a request began: at the peer, or where a trusted peer says.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) address: Option<IpAddr>,
    pub(crate) is_https: bool,
    pub(crate) is_relayed: bool,
}

impl Peer {
    pub(crate) fn new(client: &Client) -> Self {
        let address = client.ends.map(|ends| ends.peer.ip().to_canonical());
        let identity = client.tls.as_ref().and_then(|tls| tls.client.as_deref());
        Self {
            address,
            address_text: address_text(address),
            is_tls: client.tls.is_some(),
            certificate: identity.and_then(|client| identity::describe(client).try_into().ok()),
        }
    }

    /// Removes from a request what is not to be passed on, and reads the rest.
    pub(crate) fn screen(&self, headers: &mut HeaderMap, trusted_proxies: &[IpNet]) -> Origin {
        let is_trusted = |address: IpAddr| trusted_proxies.iter().any(|network| network.contains(&address));
        // A Unix socket has no network: its file's permissions say who is trusted.
        let is_relayed = self.address.map_or(!trusted_proxies.is_empty(), is_trusted);
        headers::strip(headers, |name| {
            // CGI turns `Proxy` into the variable that names an outgoing proxy.
            matches!(name, "expect" | "proxy")
                || is_reserved(name) && !(is_relayed && is_claim_as_spelled(name))
        });
        let mut origin = Origin { address: self.address, is_https: self.is_tls, is_relayed };
        if is_relayed {
            // Each proxy adds the one before it. Left of the first stranger, anything may be written.
            for hop in headers::list(headers, &FOR).rev() {
                origin.address = parse_address(hop);
                if !origin.address.is_some_and(is_trusted) {
                    break;
                }
            }
            if let Some(scheme) = headers::list(headers, &PROTO).next_back() {
                origin.is_https = scheme.eq_ignore_ascii_case(b"https");
            }
        }
        origin
    }

    /// After [`screen`](Self::screen), so that what is there already came from a trusted proxy.
    pub(crate) fn describe(&self, headers: &mut HeaderMap, origin: Origin, host: HeaderValue) {
        append_to_list(headers, &FOR, &self.address_text);
        let client = if origin.is_relayed { address_text(origin.address) } else { self.address_text.clone() };
        headers.insert(&REAL_IP, client);
        let scheme = if self.is_tls {
            const { HeaderValue::from_static("https") }
        } else {
            const { HeaderValue::from_static("http") }
        };
        headers.entry(&PROTO).or_insert(scheme);
        headers.entry(&HOST).or_insert(host);
        if let Some(certificate) = &self.certificate {
            append_to_list(headers, &CLIENT_CERT, certificate);
        }
    }
}

/// Whether an upstream could take `name` for a header that we vouch for, or that frames the body.
///
/// CGI and its heirs read any punctuation as `-`.
pub(crate) fn is_reserved(name: &str) -> bool {
    let is_spelling_of = |reserved: &str| {
        let same =
            |(ours, theirs): (u8, u8)| ours == theirs || ours == b'-' && !theirs.is_ascii_alphanumeric();
        name.len() >= reserved.len()
            && reserved.bytes().zip(name.bytes()).all(same)
            && name.as_bytes().get(reserved.len()).is_none_or(|next| !next.is_ascii_alphanumeric())
    };
    let is_exactly = |reserved: &str| name.len() == reserved.len() && is_spelling_of(reserved);
    CLAIMS.into_iter().any(is_spelling_of)
        || ["early-data", "transfer-encoding"].into_iter().any(is_exactly)
        || is_exactly("content-length") && name != "content-length"
}

/// A trusted proxy vouches for the usual spelling only; any other came from its client.
fn is_claim_as_spelled(name: &str) -> bool {
    CLAIMS.iter().any(|claim| name.starts_with(claim))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn append_to_list(headers: &mut HeaderMap, name: &HeaderName, ours: &HeaderValue) {
    if headers.append(name, ours.clone()) {
        let lines: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&lines.join(&b", "[..]));
        headers.insert(name, joined.unwrap_or_else(|_| ours.clone()));
    }
}

fn address_text(address: Option<IpAddr>) -> HeaderValue {
    let text = address.and_then(|address| address.to_string().try_into().ok());
    text.unwrap_or(HeaderValue::from_static("unknown"))
}

/// Some load balancers add the port.
fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let address = text.parse().or_else(|_| text.parse().map(|both: SocketAddr| both.ip()));
    address.ok().as_ref().map(IpAddr::to_canonical)
}
