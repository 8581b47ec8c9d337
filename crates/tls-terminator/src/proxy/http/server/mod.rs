//! One client connection: which protocol it speaks, how long it lives and how it ends.

mod activity;
mod frames;
mod service;
mod tunnel;
mod wire;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep_until, timeout};

use self::activity::{Activity, Expiry, LINGER};
use self::service::Connection;
use self::wire::{Shared, Wire};
use super::context::{Session, Worker};
use crate::proxy::{Client, Downstream};
use crate::snapshot::{LiveListener, Service};

/// The most that hyper reads or queues at once for one HTTP/1 connection, or one HTTP/2 stream.
const BUFFER_BYTES: usize = 128 * 1024;
/// What an HTTP/2 client may upload ahead of the upstream: 10 MB/s for each stream at 50 ms.
const STREAM_WINDOW: u32 = 512 * 1024;
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// hyper's own limit. Setting one, even this one, makes it fill two arrays for each request.
const HYPER_HEADER_COUNT: u32 = 100;
const HEAD_TIMEOUT_REPLY: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Close,
    /// Close, and hear the client out.
    Linger,
    HeadTimeout,
    /// The client must see a failure.
    Abort,
}

/// Returns when the connection is over, upgraded or not: until then it counts as open.
pub(crate) async fn serve(
    downstream: Downstream,
    client: Client,
    listener: LiveListener,
    worker: Rc<Worker>,
) {
    let limits = match &listener.load().service {
        Service::Http(router) => router.settings.limits,
        Service::Tcp(_) => return,
    };
    let alpn = client.tls.as_ref().map(|tls| tls.alpn.as_deref() == Some(b"h2"));
    let session = Rc::new(Connection {
        session: Session::new(client, listener, worker, limits).into(),
        activity: Activity::new(limits),
        tunnel: Cell::default(),
        may_be_sending: Cell::default(),
    });
    let wire = RefCell::new(Wire::new(downstream, &session.activity));
    let mut is_http2 = alpn == Some(true);
    if alpn.is_none() {
        let sniff = poll_fn(|cx| wire.borrow_mut().poll_is_http2(cx));
        let Ok(Ok(found)) = Box::pin(supervise(&session, sniff)).await else { return };
        is_http2 = found;
    }
    // Boxed, so that a connection holds the memory of only the stage that it is in.
    let ending = if is_http2 {
        Box::pin(serve_http2(&session, &wire)).await
    } else {
        Box::pin(serve_http1(&session, &wire)).await
    };
    Box::pin(end(&mut wire.into_inner(), ending, limits.body_timeout)).await;
}

#[expect(clippy::await_holding_refcell_ref, reason = "hyper has let go of the wire")]
async fn serve_http1(session: &Rc<Connection>, wire: &RefCell<Wire<'_>>) -> Ending {
    let activity = &session.activity;
    let header_bytes = activity.limits.header_bytes as usize;
    let service = service_fn(|request| {
        activity.end_head();
        service::answer(session, request)
    });
    let mut builder = http1::Builder::new();
    if activity.limits.header_count != HYPER_HEADER_COUNT {
        builder.max_headers(activity.limits.header_count as usize);
    }
    let mut connection = builder
        .header_read_timeout(None)
        .max_header_size(header_bytes)
        .max_buf_size(header_bytes.max(BUFFER_BYTES))
        .serve_connection(TokioIo::new(Shared(wire)), service);
    let mut is_told = false;
    let run = poll_fn(|cx| {
        loop {
            if let Poll::Ready(result) = Pin::new(&mut connection).poll(cx) {
                return Poll::Ready(match result {
                    Ok(()) if session.may_be_sending.get() => Ending::Linger,
                    Ok(()) => Ending::Close,
                    // hyper has answered 400 or 431.
                    Err(error) if error.is_parse() => Ending::Linger,
                    Err(_) => Ending::Abort,
                });
            }
            // A request that is on its way is let in, and its response says `Connection: close`.
            if is_told || !activity.is_closing() || !activity.is_between_requests() {
                return poll_send(wire, cx);
            }
            is_told = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
    });
    let ending = match supervise(session, run).await {
        Ok(ending) => ending,
        Err(Expiry::Head) if wire.borrow().has_spoken => Ending::HeadTimeout,
        Err(Expiry::Stalled) => Ending::Abort,
        Err(_) => Ending::Close,
    };
    match session.tunnel.take() {
        Some(tunnel) if ending == Ending::Close => {
            let mut early = bytes::BytesMut::from(connection.into_parts().read_buf);
            let wire = &mut *wire.borrow_mut();
            early.unsplit(wire.take_unread());
            let idle_timeout = session.session.listener.load().timeouts.idle;
            let is_clean = Box::pin(tunnel::run(*tunnel, wire, early, idle_timeout)).await;
            if is_clean { Ending::Close } else { Ending::Abort }
        }
        _ => ending,
    }
}

/// Runs hyper's HTTP/2 tasks on this worker.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

async fn serve_http2(session: &Rc<Connection>, wire: &RefCell<Wire<'_>>) -> Ending {
    let (activity, limits) = (&session.activity, &session.activity.limits);
    wire.borrow_mut().expect_frames();
    let owner = Rc::clone(session);
    let mut connection = http2::Builder::new(LocalExecutor)
        .max_concurrent_streams(limits.concurrent_streams)
        .max_header_list_size(limits.header_bytes)
        .max_pending_accept_reset_streams(limits.stream_resets as usize)
        .max_local_error_reset_streams(limits.stream_resets as usize)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(BUFFER_BYTES)
        .serve_connection(
            TokioIo::new(Shared(wire)),
            service_fn(move |request| service::answer(&owner, request)),
        );
    let mut is_told = false;
    let run = poll_fn(|cx| {
        let is_abusive = activity.has_too_many_resets();
        if !is_told && (is_abusive || activity.is_closing()) {
            is_told = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
        // HTTP/2 marks the end of each response, so closing never makes a cut one look whole.
        if Pin::new(&mut connection).poll(cx).is_ready() || is_abusive {
            return Poll::Ready(Ending::Linger);
        }
        poll_send(wire, cx)
    });
    match supervise(session, run).await {
        Ok(ending) => ending,
        Err(Expiry::Stalled) => Ending::Abort,
        Err(_) => Ending::Close,
    }
}

/// Ready only if the client cannot be written to.
fn poll_send(wire: &RefCell<Wire<'_>>, cx: &mut Context<'_>) -> Poll<Ending> {
    match ready!(wire.borrow_mut().poll_send(cx)) {
        Ok(()) => Poll::Pending,
        Err(_) => Poll::Ready(Ending::Abort),
    }
}

/// Runs `work` until one of the connection's deadlines. It is polled again when it ought to close.
async fn supervise<T>(session: &Connection, mut work: impl Future<Output = T> + Unpin) -> Result<T, Expiry> {
    let activity = &session.activity;
    // An HTTP/2 stream can stall without waking this task.
    let look_again = || Instant::now() + activity.limits.body_timeout;
    let mut timer = pin!(sleep_until(look_again()));
    let mut drain = pin!(session.session.worker.drain.started());
    poll_fn(|cx| {
        if !activity.is_closing() && drain.as_mut().poll(cx).is_ready() {
            activity.close();
        }
        loop {
            if let Poll::Ready(output) = Pin::new(&mut work).poll(cx) {
                return Poll::Ready(Ok(output));
            }
            let deadline = activity.deadline();
            if let Some((earlier, _)) = deadline.filter(|(at, _)| *at < timer.deadline()) {
                timer.as_mut().reset(earlier);
            }
            ready!(timer.as_mut().poll(cx));
            match deadline.filter(|(at, _)| *at <= Instant::now()) {
                Some((_, Expiry::KeepAlive)) => activity.close(),
                Some((_, expiry)) => return Poll::Ready(Err(expiry)),
                None => {}
            }
            timer.as_mut().reset(look_again());
        }
    })
    .await
}

async fn end(wire: &mut Wire<'_>, ending: Ending, patience: Duration) {
    if ending == Ending::HeadTimeout {
        wire.gather(HEAD_TIMEOUT_REPLY);
    }
    if ending == Ending::Abort {
        let _ = timeout(LINGER, poll_fn(|cx| wire.poll_send(cx))).await;
    } else if let Ok(closed) = timeout(patience, poll_fn(|cx| wire.poll_close(cx))).await {
        if closed.is_ok() && (ending != Ending::Close || wire.downstream.may_be_reading()) {
            wire.downstream.linger(LINGER, patience).await;
        }
        return;
    }
    wire.downstream.abort().await;
}
