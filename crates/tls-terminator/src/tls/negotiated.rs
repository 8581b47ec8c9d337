//! What a handshake settled. It outlives the SSL object.

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::ssl::{SslRef, SslVersion};
use openssl::x509::X509Ref;

use super::client_auth::Fingerprint;
use super::early::Confirmation;
use super::error::Failure;
use super::names::distinguished_name;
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

/// Every text here is the client's own, and may hold any character.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ClientIdentity {
    pub(crate) der: Vec<u8>,
    /// The other certificates that it sent, in DER. A resumed session has none.
    pub(crate) intermediates: Vec<Vec<u8>>,
    /// In the form of RFC 4514.
    pub(crate) subject: String,
    pub(crate) issuer: String,
    /// `None` also if there are several, since readers would disagree on which counts.
    pub(crate) common_name: Option<String>,
    pub(crate) dns_names: Vec<String>,
    pub(crate) uris: Vec<String>,
}

impl Negotiated {
    pub(super) fn of(
        ssl: &SslRef,
        server_name: Option<Box<str>>,
        client_policy: Option<Fingerprint>,
    ) -> Result<Self, Failure> {
        let mut client = match (ssl.peer_certificate(), ssl.session()) {
            (Some(certificate), _) => Some(ClientIdentity::of(&certificate)?),
            (None, Some(session)) => vouched::client(session).map_err(|_| {
                Failure::new("internal", "the client's identity in its ticket cannot be read")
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

impl ClientIdentity {
    pub(super) fn of(certificate: &X509Ref) -> Result<Self, ErrorStack> {
        let alternatives = certificate.subject_alt_names();
        let alternatives = || alternatives.iter().flatten();
        let mut common_names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        let only_common_name = common_names.next().filter(|_| common_names.next().is_none());
        Ok(Self {
            der: certificate.to_der()?,
            intermediates: Vec::new(),
            subject: distinguished_name(certificate.subject_name()),
            issuer: distinguished_name(certificate.issuer_name()),
            common_name: only_common_name.and_then(|entry| entry.data().to_string().ok()),
            dns_names: alternatives().filter_map(|name| name.dnsname().map(str::to_owned)).collect(),
            uris: alternatives().filter_map(|name| name.uri().map(str::to_owned)).collect(),
        })
    }
}
