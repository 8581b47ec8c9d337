//! Why a setting was refused, and why a handshake failed.

use std::io;

use openssl::error::ErrorStack;
use openssl::ssl;
use openssl::x509::X509VerifyResult;

/// The cause alone: whoever read the file or field adds its name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct SetupError(pub(super) String);

impl From<ErrorStack> for SetupError {
    fn from(errors: ErrorStack) -> Self {
        Self(first_reason(&errors).to_owned())
    }
}

impl From<qat_crypto::Error> for SetupError {
    fn from(error: qat_crypto::Error) -> Self {
        Self(error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Failure {
    pub(crate) reason: Reason,
    pub(crate) detail: String,
    /// Of the certificate that the client sent. It is the client's own text, and proves nothing.
    pub(crate) subject: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Alpn,
    ClientCertificate,
    ClientNotAllowed,
    ClientRevoked,
    Closed,
    HandshakeLimit,
    Internal,
    NoSharedAlgorithm,
    NotTls,
    PeerAlert,
    PlainHttp,
    Protocol,
    ProxyHeader,
    Timeout,
    UnknownName,
    Version,
}

impl Reason {
    /// For logs and metric labels.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Alpn => "alpn",
            Self::ClientCertificate => "client_certificate",
            Self::ClientNotAllowed => "client_not_allowed",
            Self::ClientRevoked => "client_revoked",
            Self::Closed => "closed",
            Self::HandshakeLimit => "handshake_limit",
            Self::Internal => "internal",
            Self::NoSharedAlgorithm => "no_shared_algorithm",
            Self::NotTls => "not_tls",
            Self::PeerAlert => "peer_alert",
            Self::PlainHttp => "plain_http",
            Self::Protocol => "protocol",
            Self::ProxyHeader => "proxy_header",
            Self::Timeout => "timeout",
            Self::UnknownName => "unknown_name",
            Self::Version => "version",
        }
    }
}

impl Failure {
    pub(crate) fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), subject: None }
    }

    pub(crate) fn closed() -> Self {
        Self::new(Reason::Closed, "the peer closed the connection")
    }

    pub(super) fn from_libssl(error: &ssl::Error, verified: X509VerifyResult) -> Self {
        if verified == X509VerifyResult::APPLICATION_VERIFICATION {
            return Self::new(Reason::ClientNotAllowed, "the certificate is not on the allow-list");
        }
        if verified != X509VerifyResult::OK {
            let revoked = verified.as_raw() == openssl_sys::X509_V_ERR_CERT_REVOKED;
            return Self::new(
                if revoked { Reason::ClientRevoked } else { Reason::ClientCertificate },
                verified.error_string(),
            );
        }
        let Some(errors) = error.ssl_error() else { return Self::closed() };
        let detail = first_reason(errors);
        let reason = match detail {
            "peer did not return a certificate" => Reason::ClientCertificate,
            "unsupported protocol" | "version too low" | "wrong version number" => Reason::Version,
            "no shared cipher" | "no suitable key share" | "no suitable signature algorithm" => {
                Reason::NoSharedAlgorithm
            }
            "no shared groups" | "no shared signature algorithms" => Reason::NoSharedAlgorithm,
            "no application protocol" => Reason::Alpn,
            _ if detail.contains(" alert ") => Reason::PeerAlert,
            _ => Reason::Protocol,
        };
        Self::new(reason, detail)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Reason::Closed, error.to_string())
    }
}

impl From<ErrorStack> for Failure {
    fn from(errors: ErrorStack) -> Self {
        Self::new(Reason::Internal, first_reason(&errors))
    }
}

pub(super) fn first_reason(errors: &ErrorStack) -> &'static str {
    errors.errors().iter().find_map(openssl::error::Error::reason).unwrap_or("OpenSSL gave no reason")
}
