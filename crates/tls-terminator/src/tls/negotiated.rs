//! What a handshake settled. It outlives the SSL object.

use openssl::ssl::{SslRef, SslVersion};
use openssl::x509::{X509Ref, X509VerifyResult};

use super::client_auth::Fingerprint;
use super::client_identity::ClientIdentity;
use super::early::Confirmation;
use super::error::{Failure, Reason};
use super::vouched;

#[derive(Debug)]
pub(crate) struct Negotiated {
    /// Normalized.
    pub(crate) server_name: Option<Box<str>>,
    pub(crate) alpn: Option<Box<[u8]>>,
    pub(crate) version: &'static str,
    pub(crate) is_tls13: bool,
    pub(crate) cipher: &'static str,
    pub(crate) resumed: bool,
    /// Present only if verified, in this handshake or the one that it resumes.
    pub(crate) client: Option<Box<ClientIdentity>>,
    /// The client-certificate policy that the connection passed.
    pub(crate) client_policy: Option<Fingerprint>,
    /// Present if the stream began with early data, before the end of the handshake.
    pub(crate) confirmation: Option<Confirmation>,
}

impl Negotiated {
    pub(super) fn of(
        ssl: &SslRef,
        server_name: Option<Box<str>>,
        client_policy: Option<Fingerprint>,
    ) -> Result<Self, Failure> {
        let mut client = match (ssl.peer_certificate(), ssl.session()) {
            _ if ssl.verify_result() != X509VerifyResult::OK => None,
            (Some(certificate), _) => Some(ClientIdentity::of(&certificate)?),
            (None, Some(session)) => vouched::client(session).map_err(|_| {
                Failure::new(Reason::Internal, "the client's identity in its ticket cannot be read")
            })?,
            (None, None) => None,
        };
        if let Some((client, sent)) = client.as_mut().zip(ssl.peer_cert_chain()) {
            client.intermediates = sent.iter().map(X509Ref::to_der).collect::<Result<_, _>>()?;
        }
        Ok(Self {
            server_name,
            alpn: ssl.selected_alpn_protocol().map(Box::from),
            version: ssl.version_str(),
            is_tls13: ssl.version2() == Some(SslVersion::TLS1_3),
            cipher: ssl.current_cipher().map_or("", |cipher| cipher.name()),
            resumed: ssl.session_reused(),
            client: client.map(Box::new),
            client_policy,
            confirmation: None,
        })
    }
}
