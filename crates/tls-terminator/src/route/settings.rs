//! The HTTP settings that hold for a whole listener.

use std::ops::RangeInclusive;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use crate::names::NameMap;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// On a plain listener, answer every request with 308, whatever its route.
    pub(crate) redirect_to_https: bool,
    /// The port in the `Location` of a redirect.
    pub(crate) https_port: u16,
    /// On a plain listener, hosts that are `true` here get 403 unless they are redirected.
    pub(crate) needs_client_certificate: NameMap<bool>,
    /// Peers whose forwarding headers are believed and passed on.
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// HTTP/1 header names pass as they were spelt.
    pub(crate) preserve_header_case: bool,
    pub(crate) nginx_headers: Option<NginxHeaders>,
    pub(crate) limits: Limits,
}

/// Upstreams get the request headers that ingress-nginx gives them.
#[derive(Clone, Debug, Default)]
pub(crate) struct NginxHeaders {
    /// If not, a header with `_` in its name is dropped.
    pub(crate) allows_underscores: bool,
    pub(crate) sends_original_uri: bool,
    /// `X-Forwarded-For` is the client's address alone, without the proxies after it.
    pub(crate) hides_proxies: bool,
    /// Trusted proxies are not believed on the host, the scheme or anything else.
    pub(crate) believes_only_address: bool,
    /// Where trusted proxies name the client, if not in `X-Forwarded-For`.
    pub(crate) client_header: Option<HeaderName>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            redirect_to_https: false,
            https_port: 443,
            needs_client_certificate: NameMap::default(),
            trusted_proxies: Vec::new(),
            preserve_header_case: false,
            nginx_headers: None,
            limits: Limits::default(),
        }
    }
}

/// A connection keeps the limits that it was accepted under. None may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// A request's line and headers together; within [`Limits::HEADER_BYTES`].
    pub(crate) header_bytes: u32,
    /// Within [`Limits::HEADER_COUNT`].
    pub(crate) header_count: u32,
    /// From the first byte of a request to the end of its headers.
    pub(crate) header_timeout: Duration,
    /// How long a client may send none of a body that we wait for, or take none of a response.
    pub(crate) body_timeout: Duration,
    /// How long a connection may have no request under way.
    pub(crate) keep_alive_timeout: Duration,
    /// HTTP/2 streams open at once on a connection.
    pub(crate) concurrent_streams: u32,
    /// How far a connection's reset HTTP/2 streams may outnumber its answered ones.
    pub(crate) stream_resets: u32,
}

impl Limits {
    pub(crate) const HEADER_BYTES: RangeInclusive<u32> = 1024..=1024 * 1024;
    /// The top leaves room for our own in a header map, which holds 24,576.
    pub(crate) const HEADER_COUNT: RangeInclusive<u32> = 1..=10_000;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            header_bytes: 32 * 1024,
            header_count: 100,
            header_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(60),
            keep_alive_timeout: Duration::from_secs(75),
            concurrent_streams: 128,
            stream_resets: 256,
        }
    }
}
