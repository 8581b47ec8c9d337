//! Sends a request to a backend and waits for the head of its response: addresses, retries and timeouts.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use http::{StatusCode, request, response};
use tokio::time::{Instant, sleep_until};

use super::dial::Dialer;
use super::link::{Cause, Link, Unanswered};
use super::own::{OwnConnections, logs_the_connection_in};
use super::pool::Pool;
use super::response_body::ResponseBody;
use super::upload::{Phase, Upload};
use crate::proxy::Client;
use crate::proxy::http::message::{Failure, Interim, headers};
use crate::route::{Backend, Protocol};
use crate::upstream::{Endpoint, Fence};

/// An HTTP/2 upstream that is restarting can refuse a request on more than one connection.
const MAX_RETRIES: u32 = 3;
/// Further 1xx responses are dropped, since they wait for the client in memory.
const MAX_INTERIM: u64 = 16;

pub(crate) struct Call<'a> {
    pub(crate) caller: Caller<'a>,
    pub(crate) backend: &'a Backend,
    pub(crate) timeouts: Timeouts,
    /// It must outlive the response's body, or what is left of it is broken off.
    pub(crate) upload: Option<&'a Upload>,
    /// Whether the head and the upload are wanted after the response. If not, the response takes over the memory of
    /// the headers, and the upload keeps no more than this call may need.
    pub(crate) keeps_request: bool,
    /// `&drop` if nobody wants them.
    pub(crate) interim: Interim<'a>,
}

/// On whose behalf a call is made.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    /// The worker's.
    pub(crate) pool: &'a Pool,
    pub(crate) own: &'a OwnConnections,
    /// False if the client is a proxy, whose connection carries the requests of many.
    pub(crate) is_one_user: bool,
    /// Whom a PROXY header names.
    pub(crate) client: &'a Client,
}

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// How long the upstream may be silent.
    pub(crate) read: Duration,
    /// How long it may take none of the upload.
    pub(crate) send: Duration,
    /// How long the upload may yield nothing.
    pub(crate) body: Duration,
}

/// What a call has done so far. It is up to date even if the call is dropped.
pub(crate) trait Trace {
    fn trying(&mut self, _: &Arc<Endpoint>) {}

    /// The request is sent again, since a connection had gone stale.
    fn retrying(&mut self) {}
}

impl Trace for () {}

impl Call<'_> {
    /// `head` has a `Host`, and a target without scheme or authority. It goes to the first of `endpoints` that can be
    /// reached, which are usually the upstream's `candidates`. The response has no hop-by-hop headers but a 101's own.
    pub(crate) async fn send<'e>(
        &self,
        head: &mut request::Parts,
        endpoints: impl Iterator<Item = &'e Arc<Endpoint>>,
        trace: &mut impl Trace,
    ) -> Result<(response::Parts, ResponseBody), Failure> {
        let Self { caller, backend, upload, .. } = *self;
        let is_idempotent = head.method.is_idempotent();
        // A body that is too long to send twice must not meet a stale connection.
        let mut needs_new = is_idempotent && upload.is_some_and(|upload| !upload.is_short());
        if backend.protocol == Protocol::Http1 {
            headers::join_cookies(&mut head.headers);
            upload.filter(|_| !is_idempotent && !self.keeps_request).inspect(|upload| upload.keep_nothing());
        }
        let logs_in = backend.protocol == Protocol::Http1 && logs_the_connection_in(head);
        let login = caller.own.login(&backend.upstream).filter(|_| caller.is_one_user);
        // The login is worth more than the chance of a second try.
        needs_new &= login.is_none();
        let is_own =
            backend.upstream.spec.send_proxy.is_some() || login.is_some() || logs_in && caller.is_one_user;
        let pool = if is_own {
            caller.own.pool.sweep();
            &caller.own.pool
        } else {
            caller.pool
        };
        let interims = Cell::new(0);
        let interim = |mut head: response::Parts| {
            // We never ask for a 100, and send the client our own.
            if head.status != StatusCode::CONTINUE && interims.replace(interims.get() + 1) < MAX_INTERIM {
                headers::strip(&mut head.headers, |name| name == "content-length");
                (self.interim)(head);
            }
        };
        let (mut failure, mut retries) = (Failure::NoEndpoints, 0);
        for endpoint in login.iter().chain(endpoints.map(|endpoint| -> &Arc<Endpoint> { endpoint })) {
            let dialer = Dialer { backend, endpoint, client: caller.client };
            trace.trying(endpoint);
            failure = loop {
                let mut link = match Link::open(pool, &dialer, needs_new).await {
                    Ok(link) => link,
                    Err(failure) => break failure,
                };
                let sent = link.send(head, Upload::start(upload), self.keeps_request, &interim);
                let outcome = self.wait(pin!(sent)).await;
                let Unanswered { cause, error } = match outcome {
                    Ok(Ok(response))
                        if backend.upstream.spec.fence.is_some()
                            && response.headers.contains_key(Fence::ADMIN_MARK) =>
                    {
                        dialer.warn(&std::io::Error::other("it is a controller's admin port"));
                        link.retire();
                        return Err(Failure::UpstreamUnreachable);
                    }
                    Ok(Ok(mut response)) => {
                        if logs_in && !caller.is_one_user {
                            link.retire();
                        } else if logs_in || login.is_some() {
                            caller.own.note_login(endpoint);
                        }
                        let body = ResponseBody::new(link, upload, self.timeouts.read);
                        body.tidy(&mut response, &head.method);
                        return Ok((response, body));
                    }
                    Ok(Err(unanswered)) => unanswered,
                    Err(timeout) => {
                        if timeout == Failure::UpstreamTimeout {
                            dialer.warn(&timeout);
                            link.retire();
                        }
                        return Err(timeout);
                    }
                };
                if let Some(clients_fault) = upload.and_then(Upload::failure) {
                    return Err(clients_fault);
                }
                let is_safe =
                    cause == Cause::Refused || cause == Cause::Closed && is_idempotent && link.is_reused;
                if cause != Cause::Other {
                    link.retire();
                }
                if !is_safe || retries == MAX_RETRIES || !upload.is_none_or(Upload::can_restart) {
                    dialer.warn(&*error);
                    return Err(Failure::UpstreamBroke);
                }
                (needs_new, retries) = (true, retries + 1);
                trace.retrying();
            };
        }
        Err(failure)
    }

    /// Until whichever side we are waiting for has taken too long.
    async fn wait<T>(&self, mut response: Pin<&mut impl Future<Output = T>>) -> Result<T, Failure> {
        let Timeouts { read, send, body } = self.timeouts;
        // The upload changes phase without waking us, but never to a deadline nearer than this.
        let shortest = self.upload.map_or(read, |_| read.min(send).min(body));
        let started = Instant::now();
        let mut timer = pin!(sleep_until(started + shortest));
        poll_fn(|cx| {
            if let Poll::Ready(response) = response.as_mut().poll(cx) {
                return Poll::Ready(Ok(response));
            }
            loop {
                ready!(timer.as_mut().poll(cx));
                let (deadline, failure) = match self.upload.map_or((Phase::Sent, started), Upload::phase) {
                    (Phase::AwaitingClient, since) => (since + body, Failure::BodyTimeout),
                    (Phase::AwaitingUpstream, since) => (since + send, Failure::UpstreamTimeout),
                    (Phase::Sent, since) => (since + read, Failure::UpstreamTimeout),
                };
                let now = Instant::now();
                if deadline <= now {
                    return Poll::Ready(Err(failure));
                }
                timer.as_mut().reset(deadline.min(now + shortest));
            }
        })
        .await
    }
}
