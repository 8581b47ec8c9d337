//! Carries a client's plaintext to an upstream: as bytes, or as HTTP requests.

mod downstream;
mod duplex;
mod flow;
mod health;
pub(crate) mod http;
mod link;
pub(crate) mod postgres;
mod relay;
pub(crate) mod tcp;

use std::io;

pub(crate) use self::downstream::{Downstream, Transport};
pub(crate) use self::health::Monitor;
pub(crate) use self::link::Destination;
use crate::proxy_protocol::{self, Ends, TlsFields};
use crate::tls;

/// Who is at the other end of a connection.
#[derive(Debug)]
pub(crate) struct Client {
    /// As a trusted PROXY header gave them, if there was one. `None` on a Unix socket.
    pub(crate) ends: Option<Ends>,
    /// `None` on a plain listener and in passthrough.
    pub(crate) tls: Option<tls::Negotiated>,
}

impl Client {
    /// For logs.
    pub(crate) fn peer(&self) -> String {
        peer_text(self.ends)
    }

    pub(crate) fn proxy_header(&self, version: proxy_protocol::Version) -> io::Result<Vec<u8>> {
        let fields = self.tls.as_ref().map(|tls| {
            let client = tls.client.as_deref();
            TlsFields {
                server_name: tls.server_name.as_deref(),
                alpn: tls.alpn.as_deref(),
                version: tls.version,
                cipher: tls.cipher,
                resumed: tls.resumed,
                certificate: client.map(|client| &client.der[..]),
                common_name: client.and_then(|client| client.common_name.as_deref()),
                uris: client.map_or(&[], |client| &client.uris),
                dns_names: client.map_or(&[], |client| &client.dns_names),
            }
        });
        proxy_protocol::encode(version, self.ends, fields.as_ref()).map_err(io::Error::other)
    }
}

pub(crate) fn peer_text(ends: Option<Ends>) -> String {
    ends.map_or_else(|| "unix".to_owned(), |ends| ends.peer.to_string())
}
