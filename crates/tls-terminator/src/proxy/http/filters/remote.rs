//! The requests that filters make of their own: to an auth service, a mirror or a server of error pages.

use std::future::poll_fn;
use std::time::Duration;

use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Uri, request, response};

use crate::proxy::http::client::{Call, ResponseBody, Timeouts, Upload};
use crate::proxy::http::context::{Context, Origin, Session};
use crate::proxy::http::message::{Body, Failure, budget};
use crate::route::{Remote, Setting, Template, path};

/// An unwanted body is read this far, and for this long, to save its connection.
const MAX_DISCARDED: usize = 64 * 1024;
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub(super) fn head(
    remote: &Remote,
    method: Method,
    headers: HeaderMap,
    cx: &Context<'_>,
) -> Result<request::Parts, Failure> {
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.headers) = (method, headers);
    head.headers.insert(HOST, remote.host.clone());
    super::headers::apply(&remote.edits, cx, &mut head.headers);
    if let Some(template) = &remote.target {
        head.uri = target(template, cx)?;
    }
    Ok(head)
}

/// A variable must not lead out of the path that it was put in.
pub(super) fn target(template: &Template, cx: &Context<'_>) -> Result<Uri, Failure> {
    let target = PathAndQuery::try_from(cx.fill(template, Setting::Url)).ok();
    target.filter(|target| !path::climbs(target.path())).map(Uri::from).ok_or(Failure::BadPath)
}

pub(super) async fn ask(
    Remote { backend, .. }: &Remote,
    session: &Session,
    origin: Origin,
    head: &mut request::Parts,
    upload: Option<&Upload>,
    timeout: Duration,
) -> Result<(response::Parts, ResponseBody), Failure> {
    let timeouts = Timeouts { read: timeout, send: timeout, body: session.limits.body_timeout };
    let call = Call {
        caller: session.caller(origin),
        backend,
        timeouts,
        upload,
        keeps_request: false,
        interim: &drop,
    };
    if !backend.upstream.wait_for_room(&mut None).await {
        return Err(Failure::UpstreamBusy);
    }
    let answer = call.send(head, backend.upstream.candidates(), &mut ()).await?;
    if answer.0.status.is_informational() { Err(Failure::UpstreamBroke) } else { Ok(answer) }
}

pub(super) fn discard_later(body: ResponseBody) {
    if !body.is_end_stream() {
        tokio::task::spawn_local(discard(body));
    }
}

pub(super) async fn discard(mut body: ResponseBody) {
    let read = async {
        let mut length = 0;
        while length < MAX_DISCARDED
            && let Some(Ok(frame)) = poll_fn(|cx| body.poll_frame(cx, budget::SMALL_PIECE)).await
        {
            length += frame.data_ref().map_or(0, |data| data.len());
        }
    };
    let _elapsed = tokio::time::timeout(DISCARD_TIME, read).await;
}
