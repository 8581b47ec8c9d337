//! A relayed connection's way to its upstream: any PROXY header, and then any TLS.

use std::io;

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Client;
use super::duplex::Duplex;
use crate::near::Near;
use crate::socket::Socket;
use crate::upstream::{BackendTls, Upstream};

#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) upstream: Near<Upstream>,
    pub(crate) tls: Option<Near<BackendTls>>,
}

/// The usual one needs no allocation.
pub(super) enum Link {
    Plain(Socket),
    Other(Box<dyn Duplex>),
}

impl Destination {
    /// Made before connecting, since one that cannot be made is no fault of the upstream's.
    pub(super) fn header(&self, client: &Client) -> io::Result<Vec<u8>> {
        self.upstream.spec.send_proxy.map_or(Ok(Vec::new()), |version| client.proxy_header(version))
    }

    /// Returns the link, and what has yet to be sent on it first.
    pub(super) async fn link(&self, mut socket: Socket, header: &[u8]) -> io::Result<(Link, BytesMut)> {
        let Some(tls) = &self.tls else { return Ok((Link::Plain(socket), header.into())) };
        let spec = &self.upstream.spec;
        let handshake = async {
            socket.write_all(header).await?;
            tls.connector.connect(socket, &tls.server_name, tls.connector.protocols()).await
        };
        let too_long = |_| io::Error::new(io::ErrorKind::TimedOut, "the TLS handshake took too long");
        let (stream, _) = Box::pin(timeout(spec.connect_timeout, handshake)).await.map_err(too_long)??;
        Ok((Link::Other(Box::new(stream)), BytesMut::new()))
    }
}

impl Link {
    pub(super) fn get(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(socket) => socket,
            Self::Other(stream) => &mut **stream,
        }
    }
}
