//! TLS to an upstream.

mod resumption;

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BytesMut;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext, SslFiletype, SslMethod, SslMode, SslVerifyMode};
use openssl::x509::store::{X509Lookup, X509Store, X509StoreBuilder};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};

use self::resumption::Sessions;
use super::client_auth::{self, ClientAuth};
use super::error::{Failure, Reason, SetupError};
use super::extensions::alpn_wire_format;
use super::handshake::Handshake;
use super::identity::Identity;
use super::libssl::LibsslStream;
use super::{PeerName, Policy, Stream};
use crate::near;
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
pub(crate) struct Connector {
    context: SslContext,
    identity: Option<Arc<Identity>>,
    /// If there are any, they are checked in place of the server name.
    expected: Arc<[PeerName]>,
    /// It judges the chain and the names, in libssl's place.
    policy: Option<Arc<ClientAuth>>,
    /// Offered by ALPN on a relayed connection.
    protocols: Arc<[String]>,
    sessions: Option<Arc<Sessions>>,
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

impl Connector {
    /// With no `authorities`, the system's are trusted.
    pub(crate) fn new(authorities: Vec<X509>) -> Result<Self, SetupError> {
        Self::with(Some(authorities), &Policy::default(), None)
    }

    /// Unverified if `authorities` is `None`. `max_depth` is the most intermediate certificates.
    pub(crate) fn with(
        authorities: Option<Vec<X509>>,
        policy: &Policy,
        max_depth: Option<u32>,
    ) -> Result<Self, SetupError> {
        let mut builder = Self::builder(policy)?;
        let Some(authorities) = authorities else { return Ok(Self::on(builder.build())) };
        max_depth.into_iter().for_each(|depth| builder.set_verify_depth(depth));
        builder.set_verify(SslVerifyMode::PEER);
        builder.set_cert_store(trust_store(&authorities)?);
        Ok(Self::on(builder.build()))
    }

    /// Accepts the upstreams that `policy` lets in, whatever the server name.
    pub(crate) fn judging_by(policy: Arc<ClientAuth>) -> Result<Self, SetupError> {
        let mut builder = Self::builder(&Policy::default())?;
        builder.set_verify(SslVerifyMode::PEER);
        client_auth::prepare(&mut builder);
        Ok(Self { policy: Some(policy), ..Self::on(builder.build()) })
    }

    /// Encrypts to whoever answers, as ingress-nginx does for `backend-protocol: HTTPS`.
    pub(crate) fn unverified() -> Result<Self, SetupError> {
        Self::with(None, &Policy::default(), None)
    }

    /// The certificate to show an upstream that asks for one.
    pub(crate) fn presenting(self, identity: Option<Arc<Identity>>) -> Self {
        Self { identity, sessions: None, ..self }
    }

    /// The upstream's certificate must have one of `names`, if there are any. The server name is then only sent.
    pub(crate) fn expecting(self, names: Vec<PeerName>) -> Self {
        Self { expected: names.into(), sessions: None, ..self }
    }

    pub(crate) fn offering(self, protocols: Vec<String>) -> Self {
        Self { protocols: protocols.into(), ..self }
    }

    /// Resumes sessions. Call it last, and use the result with one server name only: resuming verifies nothing.
    pub(crate) fn resuming(self) -> Self {
        Self { sessions: Some(Arc::default()), ..self }
    }

    pub(crate) fn is_for_spiffe(&self) -> bool {
        self.policy.is_some()
    }

    pub(crate) fn protocols(&self) -> &[String] {
        &self.protocols
    }

    fn on(context: SslContext) -> Self {
        Self {
            context,
            identity: None,
            expected: Arc::default(),
            policy: None,
            protocols: Arc::default(),
            sessions: None,
        }
    }

    fn builder(policy: &Policy) -> Result<openssl::ssl::SslContextBuilder, SetupError> {
        let mut builder = SslContext::builder(SslMethod::tls_client())?;
        policy.apply(&mut builder)?;
        builder.set_mode(SslMode::RELEASE_BUFFERS);
        resumption::prepare(&mut builder);
        Ok(builder)
    }

    /// Returns the stream, and the protocol that the upstream chose from `alpn`.
    pub(crate) async fn connect(
        &self,
        socket: Socket,
        server_name: &str,
        alpn: &[impl AsRef<str>],
    ) -> io::Result<(Stream, Option<Vec<u8>>)> {
        let mut ssl = self.new_ssl(server_name, &alpn_wire_format(alpn).map_err(io::Error::other)?)?;
        let policy = self.policy.as_ref().map(near::handle);
        policy.iter().try_for_each(|policy| client_auth::attach(&mut ssl, policy))?;
        let sessions = self.sessions.as_ref().map(|sessions| (sessions, socket.peer_address()));
        if let Some((sessions, address)) = sessions {
            sessions.attend(
                &mut ssl,
                address,
                self.identity.as_ref().map_or(i64::MAX, |own| own.not_after),
            )?;
        }
        let mut stream = LibsslStream::new(ssl, socket, BytesMut::new())?;
        if let Err(failure) = Handshake::new(&mut stream, None).finish().await {
            // Some servers fail a handshake over a session that they should pass over.
            sessions.inspect(|(sessions, address)| sessions.forget(*address));
            return Err(refusal(failure));
        }
        std::future::poll_fn(|cx| stream.poll_send(cx)).await?;
        let protocol = stream.ssl.ssl().selected_alpn_protocol().map(<[u8]>::to_vec);
        Ok((Stream::Libssl(stream), protocol))
    }

    fn new_ssl(&self, server_name: &str, alpn: &[u8]) -> Result<Ssl, ErrorStack> {
        let mut ssl = Ssl::new(&self.context)?;
        ssl.set_connect_state();
        self.identity.iter().try_for_each(|identity| identity.install(&mut ssl))?;
        ssl.set_alpn_protos(alpn)?;
        let address = server_name.parse::<IpAddr>().ok();
        if address.is_none() && !server_name.is_empty() {
            // A NUL would make the binding panic.
            ssl.set_hostname(&server_name.replace('\0', "?"))?;
        }
        if self.policy.is_some() {
            return Ok(ssl);
        }
        if self.expected.is_empty() && !server_name.is_empty() {
            ssl.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            match address {
                Some(address) => ssl.param_mut().set_ip(address)?,
                None => ssl.param_mut().set_host(server_name)?,
            }
        } else {
            // During the handshake, so that the wrong server never sees our certificate.
            let expected = Arc::clone(&self.expected);
            ssl.set_verify_callback(self.context.verify_mode(), move |passed, chain| {
                passed && (chain.error_depth() > 0 || has_a_name(chain, &expected))
            });
        }
        Ok(ssl)
    }
}

fn has_a_name(chain: &mut X509StoreContextRef, expected: &[PeerName]) -> bool {
    let has_one = chain.current_cert().is_some_and(|leaf| PeerName::is_any_in(expected, leaf));
    if !has_one {
        chain.set_error(X509VerifyResult::APPLICATION_VERIFICATION);
    }
    has_one
}

fn refusal(failure: Failure) -> io::Error {
    match failure.reason {
        Reason::ClientNotAllowed => io::Error::other("its certificate has none of the expected names"),
        _ => io::Error::other(failure),
    }
}

/// With no `authorities`, it holds the system's. Each is trusted, whether or not it is a root.
pub(crate) fn trust_store(authorities: &[X509]) -> Result<X509Store, SetupError> {
    let mut store = X509StoreBuilder::new()?;
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    if authorities.is_empty() {
        let bundle = system_bundle().filter(|path| path.to_str().is_some());
        let bundle = bundle.ok_or_else(|| SetupError("this host has no CA bundle: name a CA".into()))?;
        store.add_lookup(X509Lookup::file())?.load_cert_file(bundle, SslFiletype::PEM)?;
    }
    authorities.iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
    Ok(store.build())
}

fn system_bundle() -> Option<PathBuf> {
    let usual = || SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.exists()).map(Path::to_owned);
    std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).or_else(usual)
}
