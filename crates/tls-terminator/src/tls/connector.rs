//! TLS to an upstream.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BytesMut;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslMode, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};

use super::error::SetupError;
use super::extensions::alpn_wire_format;
use super::handshake::Handshake;
use super::identity::Identity;
use super::libssl::LibsslStream;
use super::{Policy, Stream};
use crate::socket::Socket;

/// The built-in OpenSSL does not know where this host keeps its CAs.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Cheap to clone. The upstream's certificate and name are always verified, unless made `unverified`.
#[derive(Clone)]
pub(crate) struct Connector(SslContext, Option<Arc<Identity>>);

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

impl Connector {
    /// With no `authorities`, the system's are trusted.
    pub(crate) fn new(authorities: Vec<X509>) -> Result<Self, SetupError> {
        let mut builder = Self::builder()?;
        builder.set_verify(SslVerifyMode::PEER);
        builder.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        if authorities.is_empty() {
            let bundle =
                system_bundle().ok_or_else(|| SetupError("this host has no CA bundle: name a CA".into()))?;
            builder.load_verify_locations(Some(&bundle), None)?;
        }
        authorities.into_iter().try_for_each(|authority| builder.cert_store_mut().add_cert(authority))?;
        Ok(Self(builder.build(), None))
    }

    /// Encrypts to whoever answers, as ingress-nginx does for `backend-protocol: HTTPS`.
    pub(crate) fn unverified() -> Result<Self, SetupError> {
        Ok(Self(Self::builder()?.build(), None))
    }

    /// The certificate to show an upstream that asks for one.
    pub(crate) fn presenting(self, identity: Option<Arc<Identity>>) -> Self {
        Self(self.0, identity)
    }

    fn builder() -> Result<openssl::ssl::SslContextBuilder, SetupError> {
        let mut builder = SslContext::builder(SslMethod::tls_client())?;
        Policy::default().apply(&mut builder)?;
        builder.set_mode(SslMode::RELEASE_BUFFERS);
        Ok(builder)
    }

    /// Returns the stream, and the protocol that the upstream chose from `alpn`.
    pub(crate) async fn connect(
        &self,
        socket: Socket,
        server_name: &str,
        alpn: &[&str],
    ) -> io::Result<(Stream, Option<Vec<u8>>)> {
        let ssl = self.new_ssl(server_name, &alpn_wire_format(alpn).map_err(io::Error::other)?)?;
        let mut stream = LibsslStream::new(ssl, socket, BytesMut::new())?;
        Handshake::new(&mut stream, None).finish().await.map_err(io::Error::other)?;
        std::future::poll_fn(|cx| stream.poll_send(cx)).await?;
        let protocol = stream.ssl.ssl().selected_alpn_protocol().map(<[u8]>::to_vec);
        Ok((Stream::Libssl(stream), protocol))
    }

    fn new_ssl(&self, server_name: &str, alpn: &[u8]) -> Result<Ssl, ErrorStack> {
        let mut ssl = Ssl::new(&self.0)?;
        ssl.set_connect_state();
        self.1.iter().try_for_each(|identity| identity.install(&mut ssl))?;
        ssl.set_alpn_protos(alpn)?;
        ssl.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
        match server_name.parse::<IpAddr>() {
            Ok(ip) => ssl.param_mut().set_ip(ip)?,
            Err(_) => {
                // This refuses a NUL, on which the next call would panic.
                ssl.param_mut().set_host(server_name)?;
                ssl.set_hostname(server_name.trim_end_matches('\0'))?;
            }
        }
        Ok(ssl)
    }
}

fn system_bundle() -> Option<PathBuf> {
    let usual = || SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.exists()).map(Path::to_owned);
    std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).or_else(usual)
}
