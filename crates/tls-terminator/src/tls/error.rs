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
    /// One of a fixed list, fit for a metric label.
    pub(crate) reason: &'static str,
    pub(crate) detail: String,
    /// Of the certificate that the client sent. It is the client's own text, and proves nothing.
    pub(crate) subject: Option<String>,
}

impl Failure {
    pub(crate) fn new(reason: &'static str, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), subject: None }
    }

    pub(crate) fn closed() -> Self {
        Self::new("closed", "the peer closed the connection")
    }

    pub(super) fn from_libssl(error: &ssl::Error, verified: X509VerifyResult) -> Self {
        if verified == X509VerifyResult::APPLICATION_VERIFICATION {
            return Self::new("client_not_allowed", "the certificate is not on the allow-list");
        }
        if verified != X509VerifyResult::OK {
            let revoked = verified.as_raw() == openssl_sys::X509_V_ERR_CERT_REVOKED;
            return Self::new(
                if revoked { "client_revoked" } else { "client_certificate" },
                verified.error_string(),
            );
        }
        let Some(errors) = error.ssl_error() else { return Self::closed() };
        let detail = first_reason(errors);
        let reason = match detail {
            "peer did not return a certificate" => "client_certificate",
            "unsupported protocol" | "version too low" | "wrong version number" => "version",
            "no shared cipher" | "no suitable key share" | "no suitable signature algorithm" => {
                "no_shared_algorithm"
            }
            "no shared groups" | "no shared signature algorithms" => "no_shared_algorithm",
            "no application protocol" => "alpn",
            _ if detail.contains(" alert ") => "peer_alert",
            _ => "protocol",
        };
        Self::new(reason, detail)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new("closed", error.to_string())
    }
}

impl From<ErrorStack> for Failure {
    fn from(errors: ErrorStack) -> Self {
        Self::new("internal", first_reason(&errors))
    }
}

pub(super) fn first_reason(errors: &ErrorStack) -> &'static str {
    errors.errors().iter().find_map(openssl::error::Error::reason).unwrap_or("OpenSSL gave no reason")
}
