//! A cheap client that still checks that it got the handshake and the response that it asked for.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, HandshakeKind, RootCertStore, SignatureScheme};
use test_support::{Authority, CipherSuite, NamedGroup, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::callers::Callers;
use crate::upstream::TINY;

/// One certificate and one signature in this many are verified; all of them would tire the client first.
const VERIFY_EVERY: usize = 32;

pub(crate) type Stream = TlsStream<BufReader<TcpStream>>;

/// Offers TLS 1.3, AES-128-GCM and one group, and nothing else.
#[derive(Clone)]
pub(crate) struct Client {
    config: Arc<ClientConfig>,
    address: SocketAddr,
    group: NamedGroup,
    /// Each connection asks for one of these at random.
    names: Arc<[ServerName<'static>]>,
    expects_resumption: bool,
}

impl Client {
    pub(crate) fn new(authority: &Authority, address: SocketAddr, group: NamedGroup, alpn: &[&str]) -> Self {
        let settings =
            test_support::Client::new(authority).version(Version::Tls13).groups(&[group]).alpn(alpn);
        let mut config = (*settings.suites(&[CipherSuite::TLS13_AES_128_GCM_SHA256]).config()).clone();
        config.dangerous().set_certificate_verifier(Arc::new(Sampling::new(authority)));
        let client =
            Self { config: config.into(), address, group, names: [].into(), expects_resumption: false };
        client.asking_for(&["localhost".to_owned()])
    }

    pub(crate) fn asking_for(self, names: &[String]) -> Self {
        Self { names: names.iter().map(|name| name.clone().try_into().unwrap()).collect(), ..self }
    }

    pub(crate) fn presenting(self, callers: Callers) -> Self {
        let mut config = (*self.config).clone();
        config.client_auth_cert_resolver = Arc::new(callers);
        Self { config: config.into(), ..self }
    }

    /// A client with a ticket of its own, which from now on insists on resuming.
    pub(crate) async fn with_ticket(&self) -> io::Result<Self> {
        let mut config = (*self.config).clone();
        config.resumption = Resumption::default();
        let client = Self { config: config.into(), ..self.clone() };
        client.exchange().await?;
        Ok(Self { expects_resumption: true, ..client })
    }

    /// Connect, handshake, a 10-byte response, close. Returns the time to the response's last byte.
    pub(crate) async fn exchange(&self) -> io::Result<Duration> {
        let started = Instant::now();
        let mut stream = self.connect(0).await?;
        get(&mut stream, &request(TINY, "close"), TINY).await?;
        let latency = started.elapsed();
        // The server closes first, as web servers do. How it ends is for the tests to judge.
        stream.read_u8().await.ok();
        stream.shutdown().await.ok();
        Ok(latency)
    }

    /// rustls reads 4 KiB at a time; `read_ahead` saves it the system calls on large responses.
    pub(crate) async fn connect(&self, read_ahead: usize) -> io::Result<Stream> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let name = self.names[fastrand::usize(..self.names.len())].clone();
        let socket = BufReader::with_capacity(read_ahead.max(1), socket);
        let stream = TlsConnector::from(self.config.clone()).connect(name, socket).await?;
        let session = stream.get_ref().1;
        let kind = if self.expects_resumption { HandshakeKind::Resumed } else { HandshakeKind::Full };
        assert_eq!(session.handshake_kind(), Some(kind));
        assert_eq!(session.negotiated_key_exchange_group().map(|group| group.name()), Some(self.group));
        assert_eq!(session.alpn_protocol(), self.config.alpn_protocols.first().map(Vec::as_slice));
        Ok(stream)
    }
}

pub(crate) fn request(size: usize, connection: &str) -> String {
    format!("GET /{size} HTTP/1.1\r\nHost: localhost\r\nConnection: {connection}\r\n\r\n")
}

/// Sends `request`, and reads a 200 with a body of exactly `size` bytes.
pub(crate) async fn get(stream: &mut Stream, request: &str, size: usize) -> io::Result<()> {
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut buffer = Vec::with_capacity((size + 512).min(64 * 1024));
    let mut read = async |buffer: &mut Vec<u8>| match stream.read_buf(buffer).await? {
        0 => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
        length => Ok(length),
    };
    let mut received = loop {
        read(&mut buffer).await?;
        if let Some(end) = buffer.windows(4).position(|bytes| bytes == b"\r\n\r\n") {
            break buffer.len() - end - 4;
        }
    };
    if !buffer.starts_with(b"HTTP/1.1 200") {
        return Err(io::Error::other(String::from_utf8_lossy(&buffer)));
    }
    while received < size {
        buffer.clear();
        received += read(&mut buffer).await?;
    }
    assert_eq!(received, size, "the body is too long");
    Ok(())
}

#[derive(Debug)]
struct Sampling {
    verifier: Arc<WebPkiServerVerifier>,
    certificates: AtomicUsize,
    signatures: AtomicUsize,
}

impl Sampling {
    fn new(authority: &Authority) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(authority.cert.to_der().unwrap().into()).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into())
            .build()
            .unwrap();
        Self { verifier, certificates: 0.into(), signatures: 0.into() }
    }
}

fn is_due(count: &AtomicUsize) -> bool {
    count.fetch_add(1, Ordering::Relaxed).is_multiple_of(VERIFY_EVERY)
}

impl ServerCertVerifier for Sampling {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match is_due(&self.certificates) {
            true => self.verifier.verify_server_cert(leaf, chain, name, ocsp, now),
            false => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match is_due(&self.signatures) {
            true => self.verifier.verify_tls13_signature(message, leaf, signature),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
