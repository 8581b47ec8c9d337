//! A response as filters make and edit it.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, SERVER};
use http::{HeaderValue, StatusCode, response};

use crate::proxy::http::client::ResponseBody;
use crate::proxy::http::message::{Body, Failure};

/// The body is left out later if the request was a `HEAD`.
pub(crate) struct Response {
    pub(crate) head: response::Parts,
    pub(crate) body: Payload,
    /// Why we answer in the upstream's place, for the log.
    pub(crate) failure: Option<Failure>,
}

pub(crate) enum Payload {
    /// Our own answer.
    Page(Bytes),
    Upstream(ResponseBody),
    /// What a filter makes of either.
    Filtered(Box<dyn Body>),
}

/// Why a request goes no further.
pub(crate) enum Stop {
    Refuse(Failure),
    Respond(Box<Response>),
}

impl Response {
    pub(crate) fn new(mut head: response::Parts, body: Payload) -> Self {
        head.headers.entry(SERVER).or_insert(const { HeaderValue::from_static("tls-terminator") });
        Self { head, body, failure: None }
    }

    pub(crate) fn refusal(failure: Failure, status: StatusCode) -> Self {
        Self { failure: Some(failure), ..Self::page(status) }
    }

    /// A line of text that names the status.
    pub(crate) fn page(status: StatusCode) -> Self {
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.status = status;
        if matches!(status.as_u16(), 204 | 205 | 304) {
            return Self::new(head, Payload::Page(Bytes::new()));
        }
        let text = format!("{} {}\n", status.as_str(), status.canonical_reason().unwrap_or_default());
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        head.headers.insert(CONTENT_LENGTH, text.len().into());
        Self::new(head, Payload::Page(text.into()))
    }
}

impl Payload {
    pub(crate) fn get(&self) -> &dyn Body {
        match self {
            Self::Page(page) => page,
            Self::Upstream(body) => body,
            Self::Filtered(body) => &**body,
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut dyn Body {
        match self {
            Self::Page(page) => page,
            Self::Upstream(body) => body,
            Self::Filtered(body) => &mut **body,
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self::Page(Bytes::new())
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Refuse(failure)
    }
}

impl From<Stop> for Response {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Refuse(failure) => Self::refusal(failure, failure.status()),
            Stop::Respond(response) => *response,
        }
    }
}
