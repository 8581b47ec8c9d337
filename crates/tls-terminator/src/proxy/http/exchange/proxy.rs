//! Sends a request to one of its route's backends.

use http::header::UPGRADE;
use http::{HeaderValue, response};

use super::account::Account;
use super::hop::Hop;
use crate::proxy::http::client::{Call, Timeouts, Upload};
use crate::proxy::http::context::{Context, EARLY_DATA, is_reserved};
use crate::proxy::http::filters::{self, Payload, Response};
use crate::proxy::http::message::{Failure, headers, inspect};

/// Dropped from trailers, with those that we set, since some servers merge trailers into the headers.
const HEADERS_ONLY: [&str; 8] = [
    "authorization",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "cookie",
    "host",
    "trailer",
];

pub(super) async fn send(cx: &mut Context<'_>, hop: Hop, account: &mut Account) -> Result<Response, Failure> {
    let index = cx.route.draw_backend().ok_or(Failure::NoEndpoints)?;
    account.backend = Some(index);
    let (route, backend) = (&cx.route.route, &cx.route.backends()[index]);
    let is_upgrade = hop.pass_on(&mut cx.head.headers, backend.protocol);
    guard_against_replay(cx, is_upgrade).await?;

    inspect(&mut cx.body, |frame| {
        if let Some(trailers) = frame.trailers_mut() {
            headers::strip(trailers, |name| HEADERS_ONLY.contains(&name) || is_reserved(name));
        }
        Ok(())
    });
    let upload = cx.body.take().map(Upload::new);
    let to_client = cx.interim;
    let interim = |mut head: response::Parts| {
        filters::on_interim(route, &mut head.headers);
        to_client(head);
    };
    let call = Call {
        caller: cx.session.caller(cx.origin),
        backend,
        timeouts: Timeouts {
            read: route.read_timeout,
            send: route.send_timeout,
            body: cx.session.limits.body_timeout,
        },
        upload: upload.as_ref(),
        interim: &interim,
        keeps_request: !route.filters.is_empty(),
    };
    let result = call.send(&mut cx.head, backend.upstream.candidates(), account).await;
    account.upload = upload.inspect(Upload::keep_nothing);
    let (head, body) = result?;
    if head.status.is_informational() && !(is_upgrade && head.headers.contains_key(UPGRADE)) {
        return Err(Failure::UpstreamBroke);
    }
    Ok(Response::new(head, Payload::Upstream(body)))
}

/// Until its handshake ends, a connection may be a replay. A harmless request is marked, and any other waits.
async fn guard_against_replay(cx: &mut Context<'_>, is_upgrade: bool) -> Result<(), Failure> {
    let confirmation = cx.session.client.tls.as_ref().and_then(|tls| tls.confirmation.as_ref());
    if let Some(confirmation) = confirmation.filter(|confirmation| !confirmation.is_confirmed()) {
        if cx.head.method.is_safe() && cx.body.is_none() && !is_upgrade {
            cx.head.headers.insert(&EARLY_DATA, HeaderValue::from_static("1"));
        } else if !Box::pin(confirmation.clone().wait()).await {
            return Err(Failure::BadBody);
        }
    }
    Ok(())
}
