//! Opens a connection to an upstream: the socket, a PROXY header, TLS, and hyper's handshake.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http2;
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::http1::Http1;
use super::limits::RESPONSE_HEADER_BYTES;
use super::upload::UploadBody;
use crate::log::Throttle;
use crate::proxy::Client;
use crate::proxy::duplex::Duplex;
use crate::proxy::http::message::Failure;
use crate::route::{Backend, Protocol};
use crate::shortage;
use crate::socket::Socket;
use crate::upstream::{Balance, Endpoint, Lease};

/// Beyond this, or the upstream's own limit, another HTTP/2 connection is opened.
const MAX_STREAMS: usize = 100;
/// What an upstream may send ahead of a slow client.
const STREAM_WINDOW: u32 = 256 * 1024;
/// The most that hyper queues for one stream.
const BUFFER_BYTES: usize = 128 * 1024;
/// How long a connection that we have given up may take to close.
const LINGER: Duration = Duration::from_secs(3);

pub(super) struct Http2 {
    pub(super) sender: http2::SendRequest<UploadBody>,
    /// Its task owns it.
    connection: Weak<RefCell<Http2Connection>>,
    _in_use: watch::Sender<()>,
}

type Http2Connection = http2::Connection<TokioIo<Box<dyn Duplex>>, UploadBody, Tasks>;

/// Runs hyper's tasks for one connection, and ends those that are left a while after its [`Http2`] is dropped.
/// An upload that waits for the upstream's window would otherwise keep the connection open for ever.
#[derive(Clone)]
struct Tasks(watch::Receiver<()>);

impl<F: Future + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let mut in_use = self.0.clone();
        let given_up = async move {
            let _dropped = in_use.changed().await;
            sleep(LINGER).await;
        };
        spawn_local(async move {
            tokio::select! {
                biased;
                _ = task => {}
                () = given_up => {}
            }
        });
    }
}

impl Http2 {
    /// 0 once the connection is closed.
    pub(super) fn max_streams(&self) -> usize {
        let connection = self.connection.upgrade().filter(|_| !self.sender.is_closed());
        connection.map_or(0, |connection| connection.borrow().current_max_send_streams().min(MAX_STREAMS))
    }
}

pub(super) struct Dialer<'a> {
    pub(super) backend: &'a Backend,
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) client: &'a Client,
}

impl Dialer<'_> {
    pub(super) async fn http1(&self) -> Result<Box<Http1>, Failure> {
        Ok(Http1::new(self.open().await?, self.connection_lease()))
    }

    pub(super) async fn http2(&self) -> Result<Http2, Failure> {
        let (_in_use, receiver) = watch::channel(());
        let (sender, connection) = http2::Builder::new(Tasks(receiver))
            .max_header_list_size(RESPONSE_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream, so that one client's stall never holds up another's response.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_send_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(self.open().await?))
            .await
            .map_err(|error| self.report(&io::Error::other(error)))?;
        let lease = self.connection_lease();
        let owned = Rc::new(RefCell::new(connection));
        let connection = Rc::downgrade(&owned);
        spawn_local(async move {
            let _lease = lease;
            let _ = poll_fn(|cx| Pin::new(&mut *owned.borrow_mut()).poll(cx)).await;
        });
        Ok(Http2 { sender, connection, _in_use })
    }

    /// Least-connections must count requests. Otherwise connections are counted, which costs a request nothing.
    pub(super) fn request_lease(&self) -> Option<Lease> {
        (self.backend.upstream.spec.balance == Balance::LeastConnections).then(|| self.endpoint.lease())
    }

    fn connection_lease(&self) -> Option<Lease> {
        (self.backend.upstream.spec.balance != Balance::LeastConnections).then(|| self.endpoint.lease())
    }

    async fn open(&self) -> Result<Box<dyn Duplex>, Failure> {
        let upstream = &self.backend.upstream;
        let socket = upstream.connect_to(self.endpoint).await.map_err(|error| failure(&error))?;
        let prepared = tokio::time::timeout(upstream.spec.connect_timeout, self.prepare(socket)).await;
        prepared.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| self.report(&error))
    }

    async fn prepare(&self, mut socket: Socket) -> io::Result<Box<dyn Duplex>> {
        if let Some(version) = self.backend.upstream.spec.send_proxy {
            socket.write_all(&self.client.proxy_header(version)?).await?;
        }
        let Some(tls) = &self.backend.tls else { return Ok(Box::new(socket)) };
        let is_http2 = self.backend.protocol == Protocol::Http2;
        let alpn = if is_http2 { "h2" } else { "http/1.1" };
        let (stream, chosen) = tls.connector.connect(socket, &tls.server_name, &[alpn]).await?;
        if is_http2 && chosen.is_none() {
            return Err(io::Error::other("it did not agree to HTTP/2"));
        }
        Ok(Box::new(stream))
    }

    fn report(&self, error: &io::Error) -> Failure {
        self.warn(error);
        failure(error)
    }

    pub(super) fn warn(&self, error: &dyn std::error::Error) {
        static THROTTLE: Throttle = Throttle::new(10);
        if let Some(suppressed) = THROTTLE.admit() {
            let causes = std::iter::successors(Some(error), |error| error.source());
            let error = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            let (upstream, address) = (&self.backend.upstream.spec.name, &self.endpoint.address);
            tracing::warn!(upstream, %address, error, suppressed, "a request to the upstream failed");
        }
    }
}

fn failure(error: &io::Error) -> Failure {
    if error.kind() == io::ErrorKind::TimedOut {
        Failure::ConnectTimeout
    } else if shortage::is_ours(error) {
        Failure::Shortage
    } else {
        Failure::UpstreamUnreachable
    }
}
