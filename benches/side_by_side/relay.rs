//! The least that a terminator on tokio-rustls and aws-lc-rs can be: no timeouts, limits or metrics.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::upstream::listen;

pub(crate) fn acceptor(cert: &str, key: &str, client_ca: Option<&String>) -> TlsAcceptor {
    let certificates = |path| CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap);
    let provider = Arc::new(default_provider());
    let clients = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |path| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(path.as_str()));
        WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build().unwrap()
    });
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let (chain, key) = (certificates(cert).collect(), PrivateKeyDer::from_pem_file(key).unwrap());
    let mut config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
    config.ticketer = Ticketer::new().unwrap();
    TlsAcceptor::from(Arc::new(config))
}

pub(crate) async fn serve(acceptor: TlsAcceptor, address: &str, upstream: &str, buffer: usize) -> ! {
    let (listener, upstream) = (listen(address.parse().unwrap()), upstream.parse().unwrap());
    loop {
        let (client, _) = listener.accept().await.unwrap();
        tokio::spawn(relay(acceptor.clone(), client, upstream, buffer));
    }
}

async fn relay(
    acceptor: TlsAcceptor,
    client: TcpStream,
    upstream: SocketAddr,
    buffer: usize,
) -> io::Result<()> {
    let mut client = acceptor.accept(client).await?;
    let mut upstream = TcpStream::connect(upstream).await?;
    upstream.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut client, &mut upstream, buffer, buffer).await.map(drop)
}
