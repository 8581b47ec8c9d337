//! A connection to an upstream, with or without TLS.

use tokio::io::{AsyncRead, AsyncWrite};

use crate::socket::Socket;
use crate::tls;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin {
    /// Whether the kernel holds bytes that a reset would discard.
    fn has_unsent(&self) -> bool;

    fn reset_on_close(&self);
}

impl Duplex for Socket {
    fn has_unsent(&self) -> bool {
        self.has_unsent()
    }

    fn reset_on_close(&self) {
        self.reset_on_close();
    }
}

impl Duplex for tls::Stream {
    fn has_unsent(&self) -> bool {
        self.with_socket(Socket::has_unsent)
    }

    fn reset_on_close(&self) {
        self.with_socket(Socket::reset_on_close);
    }
}
