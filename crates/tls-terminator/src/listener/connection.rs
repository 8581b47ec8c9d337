//! One client, from accept to the proxy that serves it.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::bind::Incoming;
use super::limits::Permit;
use super::shares::Share;
use super::{Front, Worker};
use crate::log::Throttle;
use crate::metrics::ListenerMetrics;
use crate::near::{self, Near};
use crate::proxy::postgres::{self, Request};
use crate::proxy::{self, Client, Destination, Downstream, Transport, http, tcp};
use crate::proxy_protocol::{self, Ends};
use crate::snapshot::{Listener, Service, Starttls};
use crate::socket::{Socket, consume, poll_append};
use crate::tls::{self, AcmeProof, ClientHello, Failure, Reason};
use crate::turn;

/// An unfinished ClientHello counts as a handshake in progress only once it is longer than this, so that
/// slow ones keep nobody out, and large ones cannot fill the memory.
const USUAL_HELLO: usize = 4096;
/// Enough for a hello that is lost once.
const STRANGERS_HELLO: Duration = Duration::from_secs(3);
const DENIED: &str = "address_denied";
const PLAIN_HTTP_REPLY: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 24\r\n\
    Content-Type: text/plain\r\n\r\nThis port speaks HTTPS.\n";

pub(super) struct Accepted {
    pub(super) incoming: Incoming,
    pub(super) front: Near<Front>,
    pub(super) permit: Permit,
}

/// A client that is ready to be proxied.
struct Opened {
    downstream: Downstream,
    client: Client,
    /// `None` in HTTP mode, where each request has its own.
    route: Option<tcp::Route>,
    _share: Option<Share>,
}

/// Why a client is not proxied.
enum Ending {
    /// For its address, with the reason's name.
    Refused(&'static str),
    Failed(Failure),
    /// It has had all that it came for.
    Served,
}

impl<T: Into<Failure>> From<T> for Ending {
    fn from(failure: T) -> Self {
        Self::Failed(failure.into())
    }
}

struct OpenConnection(Near<ListenerMetrics>);

impl OpenConnection {
    fn count(metrics: Near<ListenerMetrics>) -> Self {
        metrics.open_connections.inc();
        Self(metrics)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.open_connections.dec();
    }
}

pub(super) fn spawn(accepted: Accepted, worker: &Rc<Worker>) {
    worker.connections.inc();
    let worker = Rc::clone(worker);
    tokio::task::spawn_local(async move {
        let Accepted { incoming, front, permit: _permit } = accepted;
        let open_now = OpenConnection::count(near::handle(&front.metrics.load()));
        // Boxed, so that an idle connection does not keep the memory of the stages that it is not in.
        let Some(mut opened) = Box::pin(open(incoming, &front, &open_now.0, &worker)).await else { return };
        match opened.route.take() {
            Some(route) => {
                tcp::serve(&mut opened.downstream, &opened.client, route).await;
                turn::next().await;
            }
            None => {
                let (listener, shared) = (Arc::clone(&front.listener), Rc::clone(&worker.http));
                Box::pin(http::serve(opened.downstream, opened.client, listener, shared)).await;
            }
        }
    });
}

async fn open(
    incoming: Incoming,
    front: &Front,
    metrics: &Near<ListenerMetrics>,
    worker: &Worker,
) -> Option<Box<Opened>> {
    let (peer, local) = (incoming.peer, incoming.local);
    let socket = incoming.register().inspect_err(|_| metrics.count_refusal("internal")).ok()?;
    let listener = near::handle(&front.listener.load());
    let ends = peer.zip(local.or_else(|| socket.local_address())).map(|(peer, local)| Ends { peer, local });
    let (server_name, share, has_spoken) = Default::default();
    let mut opening =
        Opening { front, listener: &listener, metrics, worker, ends, server_name, share, has_spoken };
    let opened = timeout(listener.timeouts.handshake, opening.run(socket)).await;
    let too_long = || Failure::new(Reason::Timeout, "the handshake took too long");
    match opened.unwrap_or_else(|_| Err(too_long().into())) {
        Ok(opened) => return Some(Box::new(opened)),
        Err(Ending::Refused(reason)) => opening.report_refusal(reason),
        Err(Ending::Failed(failure)) => opening.report(&failure),
        Err(Ending::Served) => {}
    }
    None
}

/// What is known of a client so far, which is what a failure is logged with.
struct Opening<'a> {
    front: &'a Front,
    listener: &'a Listener,
    metrics: &'a Near<ListenerMetrics>,
    worker: &'a Worker,
    ends: Option<Ends>,
    server_name: Option<Box<str>>,
    share: Option<Share>,
    has_spoken: bool,
}

impl Opening<'_> {
    async fn run(&mut self, mut socket: Socket) -> Result<Opened, Ending> {
        let started = Instant::now();
        let listener = self.listener;
        let mut received = BytesMut::new();
        if self.expects_proxy_header() {
            self.ends = read_proxy_header(&mut socket, &mut received).await?.or(self.ends);
        }
        let (guard, client) = (&listener.guard, self.ends.map(|ends| ends.peer.ip()));
        // An ACME authority comes from anywhere, so a stranger gets as far as saying whether it is one.
        let is_stranger = !guard.allows(client);
        if guard.denies(client) || is_stranger && (listener.challenges.is_none() || listener.tls.is_none()) {
            return Err(Ending::Refused(DENIED));
        }
        if let Some(client) = client.filter(|client| guard.limits(*client)) {
            let share = self.front.shares.take(client, guard, started);
            self.share = share.map_err(|excess| Ending::Refused(excess.name()))?;
        }
        let Some(acceptor) = &listener.tls else {
            return Ok(self.opened(Transport::Plain(socket, received), None, self.destination()?));
        };
        if is_stranger {
            let hello = ClientHello::read(&mut socket, &mut received, USUAL_HELLO);
            return Err(match timeout(STRANGERS_HELLO, hello).await {
                Ok(Ok(Some(hello))) if self.is_challenge(&hello) => {
                    Box::pin(self.answer(&hello, socket, received)).await
                }
                _ => Ending::Refused(DENIED),
            });
        }
        let is_direct = match listener.starttls {
            Some(Starttls::Postgres) => Box::pin(self.open_postgres(&mut socket, &mut received)).await?,
            None => false,
        };
        let hello = self.read_hello(&mut socket, &mut received).await?;
        turn::next().await;
        if self.is_challenge(&hello) {
            return Err(Box::pin(self.answer(&hello, socket, received)).await);
        }
        let name = hello.server_name.as_deref();
        if let Some(Some(upstream)) = listener.passthrough.get(name) {
            let destination = Destination { upstream: near::handle(upstream.draw().0), tls: None };
            return Ok(self.opened(Transport::Plain(socket, received), None, Some(destination)));
        }
        // As in PostgreSQL: otherwise a client of another protocol could be led here.
        if is_direct && !hello.offers(postgres::PROTOCOL) {
            let _ = socket.write_all(tls::NO_APPLICATION_PROTOCOL_ALERT).await;
            return Err(Failure::new(Reason::Alpn, "direct TLS must offer postgresql by ALPN").into());
        }
        let destination = match self.destination() {
            Ok(destination) if acceptor.has_certificate_for(name) => destination,
            refused => {
                let _ = socket.write_all(tls::UNRECOGNIZED_NAME_ALERT).await;
                let no_certificate = Failure::new(Reason::UnknownName, "no certificate for this name");
                return Err(refused.err().unwrap_or(no_certificate).into());
            }
        };
        let reached = self.ends.map(|ends| ends.local.ip());
        let handshake = pin!(acceptor.accept(
            &self.worker.tls,
            (socket, received),
            &hello,
            reached,
            listener.timeouts.handshake
        ));
        let (stream, negotiated) = self.within_limit(handshake).await?;
        turn::next().await;
        self.metrics.count_handshake(negotiated.is_tls13, negotiated.resumed, started.elapsed());
        Ok(self.opened(Transport::Tls(stream), Some(negotiated), destination))
    }

    /// A Unix socket has no network: its file's permissions say who is trusted.
    fn expects_proxy_header(&self) -> bool {
        let mut networks = self.listener.accept_proxy.iter();
        networks.any(|network| self.ends.is_none_or(|ends| network.contains(&ends.peer.ip())))
    }

    /// The upstream of a passthrough name may have ACME of its own.
    fn is_challenge(&self, hello: &ClientHello) -> bool {
        let Some(challenges) = &self.listener.challenges else { return false };
        let name = hello.server_name.as_deref();
        let is_passed_on = matches!(self.listener.passthrough.get(name), Some(Some(_)));
        hello.offers(AcmeProof::PROTOCOL)
            && (!is_passed_on || name.is_some_and(|name| challenges.covers(name)))
    }

    /// No client policy applies to a challenge, so the connection ends here in any case.
    async fn answer(&self, hello: &ClientHello, mut socket: Socket, received: BytesMut) -> Ending {
        let proof = match self.listener.challenges.as_ref().zip(hello.server_name.as_deref()) {
            Some((challenges, name)) => challenges.proof(name).await,
            None => None,
        };
        let Some(proof) = proof else {
            let _ = socket.write_all(tls::NO_APPLICATION_PROTOCOL_ALERT).await;
            return Failure::new(Reason::Alpn, "no ACME challenge is open for this name").into();
        };
        self.within_limit(proof.present(socket, received))
            .await
            .map_or_else(Ending::Failed, |()| Ending::Served)
    }

    /// Returns when TLS is next, and whether the client has skipped the request for it.
    async fn open_postgres(&mut self, socket: &mut Socket, received: &mut BytesMut) -> Result<bool, Ending> {
        let request = postgres::negotiate(socket, received).await;
        self.has_spoken = !received.is_empty();
        match request? {
            Request::Tls => Ok(false),
            Request::DirectTls => Ok(true),
            Request::Cancel => {
                let (usual, client) =
                    (self.destination().ok().flatten(), Client { ends: self.ends, tls: None });
                self.front.cancels.pass_on(received, usual.as_ref(), &client).await;
                Err(Ending::Served)
            }
        }
    }

    async fn read_hello(
        &mut self,
        socket: &mut Socket,
        received: &mut BytesMut,
    ) -> Result<ClientHello, Failure> {
        let hello = match ClientHello::read(socket, received, USUAL_HELLO).await {
            Ok(None) => self.within_limit(ClientHello::read(socket, received, usize::MAX)).await,
            read => read,
        };
        let hello = hello.and_then(|hello| hello.ok_or_else(Failure::closed));
        self.has_spoken = !received.is_empty();
        match &hello {
            Ok(hello) => self.server_name.clone_from(&hello.server_name),
            Err(failure)
                if failure.reason == Reason::PlainHttp
                    && matches!(self.listener.service, Service::Http(_)) =>
            {
                let _ = socket.write_all(PLAIN_HTTP_REPLY).await;
            }
            Err(_) => {}
        }
        hello
    }

    /// Runs `work` as one of the handshakes in progress.
    async fn within_limit<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let at_limit = || Failure::new(Reason::HandshakeLimit, "too many handshakes are in progress");
        let mut place = self.worker.handshakes.begin(&self.worker.admission).ok_or_else(at_limit)?;
        tokio::select! {
            biased;
            result = work => result,
            () = place.evicted() => Err(at_limit()),
        }
    }

    fn opened(
        &mut self,
        transport: Transport,
        tls: Option<tls::Negotiated>,
        destination: Option<Destination>,
    ) -> Opened {
        let listener = self.listener;
        Opened {
            downstream: Downstream::new(transport, Arc::clone(self.metrics)),
            client: Client { ends: self.ends, tls },
            route: destination.map(|destination| tcp::Route {
                destination,
                idle_timeout: listener.timeouts.idle,
                postgres: (listener.starttls == Some(Starttls::Postgres))
                    .then(|| (Arc::clone(&self.front.cancels), listener.timeouts.handshake)),
                access_log: listener.access_log.then(|| (listener.name.clone(), self.server_name.clone())),
            }),
            _share: self.share.take(),
        }
    }

    fn report_refusal(&self, reason: &'static str) {
        static THROTTLE: Throttle = Throttle::new(10);
        self.metrics.count_refusal(reason);
        if let Some(suppressed) = THROTTLE.admit() {
            tracing::warn!(
                listener = self.listener.name,
                peer = proxy::peer_text(self.ends),
                reason,
                suppressed = (suppressed > 0).then_some(suppressed),
                "connection refused"
            );
        }
    }

    fn report(&self, failure: &Failure) {
        static THROTTLE: Throttle = Throttle::new(20);
        // A load balancer's health check connects and leaves.
        if failure.reason == Reason::Closed && !self.has_spoken {
            return;
        }
        self.metrics.count_handshake_failure(failure.reason.name());
        if let Some(suppressed) = THROTTLE.admit() {
            tracing::warn!(
                listener = self.listener.name,
                peer = proxy::peer_text(self.ends),
                sni = self.server_name.as_deref(),
                reason = failure.reason.name(),
                detail = failure.detail,
                subject =
                    failure.subject.as_deref().map(|subject| &subject[..subject.floor_char_boundary(256)]),
                suppressed = (suppressed > 0).then_some(suppressed),
                "handshake failed"
            );
        }
    }

    /// The upstream for the client's name; `None` in HTTP mode.
    fn destination(&self) -> Result<Option<Destination>, Failure> {
        let Service::Tcp(upstreams) = &self.listener.service else { return Ok(None) };
        let name = self.server_name.as_deref();
        let upstream = upstreams.get(name);
        let upstream =
            upstream.ok_or_else(|| Failure::new(Reason::UnknownName, "no upstream for this name"))?;
        let (upstream, tls) = upstream.draw();
        let tls = tls.or_else(|| self.listener.upstream_tls.get(name)?.as_ref());
        Ok(Some(Destination { upstream: near::handle(upstream), tls: tls.map(near::handle) }))
    }
}

async fn read_proxy_header(socket: &mut Socket, received: &mut BytesMut) -> Result<Option<Ends>, Failure> {
    const READ_SIZE: usize = 2048;
    loop {
        match proxy_protocol::parse(received)
            .map_err(|error| Failure::new(Reason::ProxyHeader, error.to_string()))?
        {
            Some((length, ends)) => {
                consume(received, length);
                return Ok(ends);
            }
            None if poll_fn(|cx| poll_append(socket, cx, received, READ_SIZE)).await? == 0 => {
                return Err(Failure::closed());
            }
            None => {}
        }
    }
}
