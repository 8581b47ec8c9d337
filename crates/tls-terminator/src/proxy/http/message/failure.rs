//! Every reason for which we answer a request ourselves or break it off, and the status of each.

use http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.name())]
pub(crate) enum Failure {
    BadHost,
    BadPath,
    BadBody,
    Forbidden,
    NeedsCertificate,
    WrongSubject,
    NoRoute,
    Connect,
    BodyTimeout,
    BodyTooLarge,
    Misdirected,
    TooManyHeaders,
    ClientLeft,
    TunnelIdle,
    Compression,
    UnknownCoding,
    UpstreamUnreachable,
    UpstreamBroke,
    NoEndpoints,
    Shortage,
    ConnectTimeout,
    UpstreamTimeout,
    RequestTimeout,
    UpstreamBusy,
    NeedsLogin,
    AuthRefused,
    AuthFailed,
    AuthBusy,
    RateLimited,
    TooManyAtOnce,
    Maintenance,
}

impl Failure {
    pub(crate) fn status(self) -> StatusCode {
        StatusCode::from_u16(self.describe().0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// For the access log.
    pub(crate) fn name(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (u16, &'static str) {
        match self {
            Self::BadHost => (400, "bad_host"),
            Self::BadPath => (400, "bad_path"),
            Self::BadBody => (400, "bad_body"),
            Self::Forbidden => (403, "address_refused"),
            Self::NeedsCertificate => (403, "needs_certificate"),
            Self::WrongSubject => (403, "subject_refused"),
            Self::NoRoute => (404, "no_route"),
            Self::Connect => (405, "connect_refused"),
            Self::BodyTimeout => (408, "body_timeout"),
            Self::TunnelIdle => (408, "idle_timeout"),
            Self::BodyTooLarge => (413, "body_too_large"),
            Self::Misdirected => (421, "misdirected"),
            Self::TooManyHeaders => (431, "too_many_headers"),
            // nginx's code, for logs and metrics only.
            Self::ClientLeft => (499, "client_left"),
            Self::Compression => (500, "compression_failed"),
            Self::UnknownCoding => (501, "unknown_coding"),
            Self::UpstreamUnreachable => (502, "upstream_unreachable"),
            Self::UpstreamBroke => (502, "upstream_error"),
            Self::NoEndpoints => (503, "no_endpoints"),
            Self::Shortage => (503, "out_of_resources"),
            Self::ConnectTimeout => (504, "connect_timeout"),
            Self::UpstreamTimeout => (504, "upstream_timeout"),
            Self::RequestTimeout => (504, "request_timeout"),
            Self::UpstreamBusy => (503, "upstream_busy"),
            Self::NeedsLogin => (401, "needs_login"),
            Self::AuthRefused => (403, "auth_refused"),
            Self::AuthFailed => (500, "auth_failed"),
            Self::AuthBusy => (503, "auth_busy"),
            Self::RateLimited => (429, "rate_limited"),
            Self::TooManyAtOnce => (429, "concurrency_limited"),
            Self::Maintenance => (503, "maintenance"),
        }
    }
}
