//! The handshake that answers a TLS-ALPN-01 challenge (RFC 8737). It carries no data, and leaves no session.

use std::net::IpAddr;

use bytes::BytesMut;
use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslOptions, SslSessionCacheMode};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Extension, X509Name};
use tokio::io::AsyncWriteExt;

use super::error::{Failure, SetupError};
use super::handshake::Handshake;
use super::libssl::LibsslStream;
use super::policy::Policy;
use crate::socket::Socket;

const ACME_IDENTIFIER: &str = "1.3.6.1.5.5.7.1.31";

/// A context of its own, which has none of a listener's keys and policies.
pub(crate) struct AcmeProof(SslContext);

impl AcmeProof {
    /// Its name in ALPN.
    pub(crate) const PROTOCOL: &str = "acme-tls/1";

    pub(crate) fn new(name: &str, key_authorization: &str) -> Result<Self, SetupError> {
        let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
        let mut builder = SslContext::builder(SslMethod::tls_server())?;
        Policy::default().apply(&mut builder)?;
        builder.set_certificate(&*certificate(name, key_authorization, &key)?)?;
        builder.set_private_key(&key)?;
        builder.set_alpn_select_callback(|_, _| Ok(Self::PROTOCOL.as_bytes()));
        builder.set_session_cache_mode(SslSessionCacheMode::OFF);
        builder.set_options(SslOptions::NO_TICKET);
        builder.set_num_tickets(0)?;
        Ok(Self(builder.build()))
    }

    /// `received` starts with a ClientHello that offers [`Self::PROTOCOL`].
    pub(crate) async fn present(&self, socket: Socket, received: BytesMut) -> Result<(), Failure> {
        let mut ssl = Ssl::new(&self.0)?;
        ssl.set_accept_state();
        let mut stream = LibsslStream::new(ssl, socket, received)?;
        Handshake::new(&mut stream, None).finish().await?;
        // The authority may have left already.
        let _ = stream.shutdown().await;
        Ok(())
    }
}

fn certificate(name: &str, key_authorization: &str, key: &PKey<Private>) -> Result<X509, ErrorStack> {
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_text("CN", "ACME challenge")?;
    let (subject, mut serial) = (subject.build(), BigNum::new()?);
    serial.rand(127, MsbOption::ONE, false)?;
    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(&*serial.to_asn1_integer()?)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(&subject)?;
    builder.set_pubkey(key)?;
    builder.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    let mut names = SubjectAlternativeName::new();
    let names = if name.parse::<IpAddr>().is_ok() { names.ip(name) } else { names.dns(name) };
    builder.append_extension(names.build(&builder.x509v3_context(None, None))?)?;
    // An OCTET STRING of 32 bytes.
    let digest = [&[4, 32], &openssl::sha::sha256(key_authorization.as_bytes())[..]].concat();
    let (id, digest) = (Asn1Object::from_str(ACME_IDENTIFIER)?, Asn1OctetString::new_from_bytes(&digest)?);
    builder.append_extension(X509Extension::new_from_der(&id, true, &digest)?)?;
    builder.sign(key, MessageDigest::sha256())?;
    Ok(builder.build())
}
