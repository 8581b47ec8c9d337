//! ACME's HTTP-01, which comes before every redirect, route and filter.

use std::sync::Arc;

use http::header::{CONTENT_LENGTH, HOST};
use http::uri::Authority;
use http::{StatusCode, request};

use crate::acme::{Challenges, HTTP_PREFIX};
use crate::names;
use crate::proxy::http::context::Session;
use crate::proxy::http::filters::{Payload, Response, Stop};

/// A request under the challenges' path, for a name that we order certificates for.
pub(super) struct Question {
    challenges: Arc<Challenges>,
    name: Box<str>,
    token: String,
}

impl Question {
    pub(super) fn of(session: &Session, head: &request::Parts) -> Option<Self> {
        let token = head.uri.path().strip_prefix(HTTP_PREFIX).filter(|_| session.client.tls.is_none())?;
        let challenges = session.listener.load().challenges.clone()?;
        let host = || Authority::try_from(head.headers.get(HOST)?.as_bytes()).ok();
        let name =
            names::normalize(head.uri.authority().cloned().or_else(host)?.host().trim_matches(['[', ']']));
        challenges.covers(&name).then(|| Self { challenges, name, token: token.to_owned() })
    }

    pub(super) async fn answer(self) -> Stop {
        let Some(text) = self.challenges.key_authorization(&self.name, &self.token).await else {
            return Stop::Respond(Response::page(StatusCode::NOT_FOUND).into());
        };
        let mut response = Response::page(StatusCode::OK);
        response.head.headers.insert(CONTENT_LENGTH, text.len().into());
        response.body = Payload::Page(text.into());
        Stop::Respond(response.into())
    }
}
