//! Sends a request to one of its route's backends.

use std::rc::Rc;

use http::header::UPGRADE;
use http::{HeaderValue, Method, StatusCode, response};

use super::account::Account;
use super::affinity;
use super::hop::Hop;
use crate::proxy::http::client::{Call, Timeouts, Trace, Upload};
use crate::proxy::http::context::{Context, EARLY_DATA, is_reserved};
use crate::proxy::http::filters::{self, Payload, Response};
use crate::proxy::http::message::{Failure, headers, inspect};
use crate::route::Retry;
use crate::upstream::Candidates;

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
    let (steered, offset) = cx.notes.steered;
    let index = affinity::backend(cx).or(steered).or_else(|| cx.route.draw_backend());
    let index = index.ok_or(Failure::NoEndpoints)? + offset;
    account.backend = Some(index);
    let (route, backend) = (&cx.route.route, &cx.route.backends()[index]);
    let is_upgrade = hop.pass_on(&mut cx.head.headers, backend.protocol);
    guard_against_replay(cx, is_upgrade).await?;

    let local = Rc::clone(cx.route);
    inspect(&mut cx.body, move |frame| {
        if let Some(trailers) = frame.trailers_mut() {
            headers::strip(trailers, |name| {
                HEADERS_ONLY.contains(&name)
                    || is_reserved(name)
                    || filters::is_decided_by(&local.route, name)
            });
        }
        Ok(())
    });
    if !is_upgrade {
        filters::mirror::start(cx);
    }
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
        keeps_request: !route.filters.is_empty() || route.retry.is_some(),
    };
    let wish = affinity::wish(backend, cx);
    let mut candidates = Candidates::new(&backend.upstream, wish);
    let (mut retries, mut queue_deadline) = (0, None);
    let result = loop {
        if !backend.upstream.wait_for_room(&mut queue_deadline).await {
            break Err(Failure::UpstreamBusy);
        }
        let backoff = {
            let result = call.send(&mut cx.head, &mut candidates, account).await;
            let outcome = result.as_ref().map(|(head, _)| head.status).map_err(|failure| *failure);
            match &route.retry {
                _ if !upload.as_ref().is_none_or(Upload::can_restart) => break result,
                _ if outcome == Err(Failure::UpstreamBusy) => None,
                Some(Retry { within: Some(limit), .. }) if account.started.elapsed() >= *limit => {
                    break result;
                }
                Some(retry) if retries < retry.times && calls_for(retry, outcome, &cx.head.method) => {
                    (retries, queue_deadline) = (retries + 1, None);
                    account.retrying();
                    Some(retry.backoff).filter(|backoff| !backoff.is_zero())
                }
                _ => break result,
            }
        };
        if let Some(backoff) = backoff {
            Box::pin(tokio::time::sleep(backoff)).await;
        }
        candidates.renew();
    };
    account.upload = upload.inspect(Upload::keep_nothing);
    let (mut head, body) = result?;
    if head.status.is_informational() && !(is_upgrade && head.headers.contains_key(UPGRADE)) {
        return Err(Failure::UpstreamBroke);
    }
    if let Some(used) = candidates.latest() {
        affinity::remember(backend, wish, used, cx.origin.is_https, &mut head.headers);
    }
    Ok(Response::new(head, Payload::Upstream(body)))
}

fn calls_for(retry: &Retry, outcome: Result<StatusCode, Failure>, method: &Method) -> bool {
    let may_repeat = retry.any_method || method.is_idempotent();
    match outcome {
        Ok(status) => may_repeat && retry.statuses.contains(&status),
        Err(Failure::UpstreamTimeout) => may_repeat && retry.on_timeout,
        Err(Failure::UpstreamBroke) => may_repeat && retry.on_error,
        Err(Failure::ConnectTimeout) => retry.on_timeout,
        Err(Failure::UpstreamUnreachable) => retry.on_error,
        Err(_) => false,
    }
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
