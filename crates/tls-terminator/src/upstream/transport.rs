//! How HTTP mode speaks to an upstream.

use crate::tls::Connector;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub(crate) enum Protocol {
    #[default]
    Http1,
    /// Without TLS, this is h2c with prior knowledge.
    Http2,
}

#[derive(Debug)]
pub(crate) struct BackendTls {
    pub(crate) connector: Connector,
    /// Sent as SNI, and checked against the certificate.
    pub(crate) server_name: String,
}

/// A reload that changes nothing in one keeps the very same.
impl PartialEq for BackendTls {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for BackendTls {}
