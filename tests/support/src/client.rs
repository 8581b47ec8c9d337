//! A blocking rustls client that verifies the server's certificate.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, OnceLock};

use openssl::x509::X509;
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, KeyShareSelection, KeyShareSelector, Resumption,
    Tls12ClientSessionValue, Tls12Resumption, Tls13ClientSessionValue,
};
use rustls::crypto::{SupportedKxGroup, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, HandshakeKind, NamedGroup, ProtocolVersion, RootCertStore,
    StreamOwned,
};

use crate::http1::read_line;
use crate::upstream::be_patient;
use crate::{Authority, Identity};

/// A TLS version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    Tls13,
}

impl Version {
    /// Both versions.
    pub const ALL: [Self; 2] = [Self::Tls13, Self::Tls12];

    /// `1.2` or `1.3`.
    pub fn number(self) -> &'static str {
        match self {
            Self::Tls12 => "1.2",
            Self::Tls13 => "1.3",
        }
    }
}

/// A way to resume a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// A ticket of this version.
    Ticket(Version),
    /// TLS 1.2's session ID, as a client without tickets uses it.
    SessionId,
}

impl Resume {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Ticket(Version::Tls13), Self::Ticket(Version::Tls12), Self::SessionId];
}

/// A client's settings, which are fixed by its first connection. By default it asks for `localhost`,
/// offers both versions with X25519 first, and does not resume.
pub struct Client {
    root: X509,
    name: String,
    version: Option<Version>,
    groups: Vec<NamedGroup>,
    has_one_share: bool,
    suites: Option<Vec<CipherSuite>>,
    alpn: Vec<Vec<u8>>,
    identity: Option<Identity>,
    sni: bool,
    resuming: bool,
    tls12_resumption: Tls12Resumption,
    config: OnceLock<Arc<ClientConfig>>,
}

#[derive(Debug)]
struct FirstGroup;

impl KeyShareSelector for FirstGroup {
    fn select_key_shares(&self, _: Option<usize>, _: &[&'static dyn SupportedKxGroup]) -> KeyShareSelection {
        KeyShareSelection::new().with(0)
    }
}

impl Client {
    /// A client that trusts `root` alone.
    pub fn new(root: &Authority) -> Self {
        Self {
            root: root.cert.clone(),
            name: "localhost".to_owned(),
            version: None,
            groups: vec![NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1],
            has_one_share: false,
            suites: None,
            alpn: Vec::new(),
            identity: None,
            sni: true,
            resuming: false,
            tls12_resumption: Tls12Resumption::SessionIdOrTickets,
            config: OnceLock::new(),
        }
    }

    /// The name to send and to verify.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Verifies the name without sending it.
    pub fn without_sni(self) -> Self {
        Self { sni: false, ..self }
    }

    /// Offers this version alone.
    pub fn version(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Offers these groups, with a key share for the first. TLS 1.2 also needs an ECDSA key's curve here.
    pub fn groups(self, groups: &[NamedGroup]) -> Self {
        Self { groups: groups.to_vec(), ..self }
    }

    /// Sends a key share for its first group alone, so that any other costs a HelloRetryRequest.
    pub fn one_share(self) -> Self {
        Self { has_one_share: true, ..self }
    }

    /// Offers these suites, in this order.
    pub fn suites(self, suites: &[CipherSuite]) -> Self {
        Self { suites: Some(suites.to_vec()), ..self }
    }

    /// Offers these protocols.
    pub fn alpn(self, protocols: &[&str]) -> Self {
        Self { alpn: protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect(), ..self }
    }

    /// Presents this certificate when asked.
    pub fn identity(self, identity: &Identity) -> Self {
        Self { identity: Some(identity.clone()), ..self }
    }

    /// Offers its newest ticket on the next connection, whatever the name or address. A TLS 1.3 ticket
    /// arrives with the first read.
    pub fn resuming(self) -> Self {
        Self { resuming: true, ..self }
    }

    /// [`Self::resuming`], in this way alone.
    pub fn resuming_by(self, way: Resume) -> Self {
        match way {
            Resume::Ticket(version) => self.version(version).resuming(),
            Resume::SessionId => Self {
                tls12_resumption: Tls12Resumption::SessionIdOnly,
                ..self.version(Version::Tls12).resuming()
            },
        }
    }

    /// Connects and completes the handshake. In TLS 1.3 a refused client certificate shows on the first read.
    pub fn connect(&self, address: SocketAddr) -> io::Result<Connection> {
        self.connect_as(address, &self.name)
    }

    /// [`Self::connect`] under another name.
    pub fn connect_as(&self, address: SocketAddr, name: &str) -> io::Result<Connection> {
        self.start_as(TcpStream::connect(address)?, name)?.finish_handshake()
    }

    /// Takes over a connected socket, and sends nothing yet.
    pub fn start(&self, socket: TcpStream) -> io::Result<Connection> {
        self.start_as(socket, &self.name)
    }

    /// The bytes of a ClientHello.
    pub fn hello(&self) -> Vec<u8> {
        let mut hello = Vec::new();
        self.session(&self.name).write_tls(&mut hello).unwrap();
        hello
    }

    /// These settings as rustls has them, for tokio-rustls or further changes.
    pub fn config(&self) -> Arc<ClientConfig> {
        self.config.get_or_init(|| Arc::new(self.build_config())).clone()
    }

    fn start_as(&self, socket: TcpStream, name: &str) -> io::Result<Connection> {
        be_patient(&socket)?;
        Ok(Connection { tls: StreamOwned::new(self.session(name), socket) })
    }

    fn session(&self, name: &str) -> ClientConnection {
        ClientConnection::new(self.config(), ServerName::try_from(name.to_owned()).unwrap()).unwrap()
    }

    fn build_config(&self) -> ClientConfig {
        let mut provider = aws_lc_rs::default_provider();
        let group =
            |name: &NamedGroup| *aws_lc_rs::ALL_KX_GROUPS.iter().find(|it| it.name() == *name).unwrap();
        provider.kx_groups = self.groups.iter().map(group).collect();
        if let Some(suites) = &self.suites {
            let suite =
                |id: &CipherSuite| *aws_lc_rs::ALL_CIPHER_SUITES.iter().find(|it| it.suite() == *id).unwrap();
            provider.cipher_suites = suites.iter().map(suite).collect();
        }
        let versions = match self.version {
            Some(Version::Tls12) => &[&rustls::version::TLS12],
            Some(Version::Tls13) => &[&rustls::version::TLS13],
            None => rustls::ALL_VERSIONS,
        };
        let mut roots = RootCertStore::empty();
        roots.add(self.root.to_der().unwrap().into()).unwrap();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)
            .unwrap()
            .with_root_certificates(roots);
        let mut config = match self.identity.as_ref().map(Identity::for_rustls) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = self.alpn.clone();
        config.enable_sni = self.sni;
        if self.has_one_share {
            config.kx_selector = &FirstGroup;
        }
        config.resumption = match self.resuming {
            true => Resumption::store(Arc::new(AnyNameStore(ClientSessionMemoryCache::new(256))))
                .tls12_resumption(self.tls12_resumption),
            false => Resumption::disabled(),
        };
        config
    }
}

/// A client's connection. A read fails with `UnexpectedEof` where the stream ends without close_notify.
/// A drop closes the socket without close_notify.
pub struct Connection {
    /// The rustls session (`conn`) and the socket (`sock`).
    pub tls: StreamOwned<ClientConnection, TcpStream>,
}

impl Connection {
    /// Completes a handshake that [`Client::start`] prepared.
    pub fn finish_handshake(mut self) -> io::Result<Self> {
        while self.tls.conn.is_handshaking() || self.tls.conn.wants_write() {
            self.tls.conn.complete_io(&mut self.tls.sock)?;
        }
        Ok(self)
    }

    /// Sends `bytes` through an echoing upstream, and asserts that what comes back is the same.
    #[track_caller]
    pub fn echo(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        // In pieces that fit the socket buffers, since nothing reads while this writes.
        for piece in bytes.as_ref().chunks(64 * 1024) {
            self.send(piece)?;
            let mut reply = vec![0; piece.len()];
            self.read_exact(&mut reply)?;
            assert!(reply == piece, "the echo differs from what was sent");
        }
        Ok(())
    }

    /// Writes and flushes.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.write_all(bytes.as_ref())?;
        self.flush()
    }

    /// Reads a line without its ending.
    pub fn read_line(&mut self) -> io::Result<String> {
        read_line(self)
    }

    /// Reads up to close_notify; any other end is an error.
    pub fn read_all(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Sends close_notify and a FIN. Reading goes on.
    pub fn close_write(&mut self) -> io::Result<()> {
        self.tls.conn.send_close_notify();
        self.flush()?;
        // The peer may have answered the alert by closing already.
        self.tls.sock.shutdown(Shutdown::Write).ok();
        Ok(())
    }

    /// The negotiated version.
    pub fn version(&self) -> Version {
        match self.tls.conn.protocol_version().expect("a finished handshake") {
            ProtocolVersion::TLSv1_3 => Version::Tls13,
            _ => Version::Tls12,
        }
    }

    /// The negotiated group.
    pub fn group(&self) -> NamedGroup {
        self.tls.conn.negotiated_key_exchange_group().expect("a key exchange").name()
    }

    /// The negotiated suite.
    pub fn suite(&self) -> CipherSuite {
        self.tls.conn.negotiated_cipher_suite().expect("a finished handshake").suite()
    }

    /// The negotiated protocol.
    pub fn alpn(&self) -> Option<&str> {
        self.tls.conn.alpn_protocol().map(|protocol| str::from_utf8(protocol).unwrap())
    }

    /// Whether the server took the ticket.
    pub fn resumed(&self) -> bool {
        self.tls.conn.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    /// The certificates that the server sent, in its order.
    pub fn server_chain(&self) -> Vec<X509> {
        let chain = self.tls.conn.peer_certificates().expect("a finished handshake");
        chain.iter().map(|cert| X509::from_der(cert).unwrap()).collect()
    }

    /// Whether the server presented this identity's certificate.
    pub fn served_by(&self, identity: &Identity) -> bool {
        self.server_chain()[0] == identity.cert
    }

    /// The client's own address.
    pub fn local_address(&self) -> SocketAddr {
        self.tls.sock.local_addr().unwrap()
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.tls.read(buffer)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tls.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.flush()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.tls.sock.fmt(formatter)
    }
}

/// Files every ticket under one name, so that it is the server that must tell names apart.
#[derive(Debug)]
struct AnyNameStore(ClientSessionMemoryCache);

fn any_name() -> ServerName<'static> {
    ServerName::try_from("any").unwrap()
}

impl ClientSessionStore for AnyNameStore {
    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, _: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.0.set_tls12_session(any_name(), session);
    }

    fn tls12_session(&self, _: &ServerName) -> Option<Tls12ClientSessionValue> {
        self.0.tls12_session(&any_name())
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {
        self.0.remove_tls12_session(&any_name());
    }

    fn insert_tls13_ticket(&self, _: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.0.insert_tls13_ticket(any_name(), ticket);
    }

    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.0.take_tls13_ticket(&any_name())
    }
}
