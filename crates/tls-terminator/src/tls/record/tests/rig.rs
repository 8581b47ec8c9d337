#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use bytes::BytesMut;
use foreign_types::ForeignTypeRef;
use openssl::ssl::{ErrorCode, Ssl, SslContext, SslMethod, SslSessionRef, SslStream, SslVersion};
use openssl_sys as sys;
use qat_crypto::{Dispatcher, provider};
use test_support::{Authority, Identity, PATIENCE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::tls::handover;
use crate::tls::libssl::Wire;
use crate::tls::record::RecordStream;
use crate::tls::record::fuzz::libssl::{ask_for_fragment_length, carry, drain};

pub(super) const TLS13: &str = "TLS_AES_128_GCM_SHA256";
pub(super) const TLS12: &str = "ECDHE-ECDSA-AES128-GCM-SHA256";
pub(super) const SUITES: [&str; 6] = [
    TLS13,
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    TLS12,
    "ECDHE-ECDSA-AES256-GCM-SHA384",
    "ECDHE-ECDSA-CHACHA20-POLY1305",
];

/// What the client sends as soon as its side of the handshake is over.
pub(super) const GREETING: &[u8] = b"sent on the heels of Finished";

unsafe extern "C" {
    fn SSL_key_update(ssl: *mut sys::SSL, request: c_int) -> c_int;
    fn SSL_renegotiate(ssl: *mut sys::SSL) -> c_int;
    fn SSL_set_block_padding(ssl: *mut sys::SSL, size: usize) -> c_int;
}

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) suite: &'static str,
    /// RFC 6066's code for a fragment length; 0 asks for none.
    pub(super) fragment_code: u8,
    pub(super) tickets: usize,
    pub(super) resumed: bool,
    /// The client pads TLS 1.3 records to a multiple of this.
    pub(super) padding: usize,
    pub(super) in_flight: usize,
    /// The most that the socket moves in one call.
    pub(super) largest_piece: usize,
    pub(super) seed: u64,
}

impl Setup {
    pub(super) fn of(suite: &'static str) -> Self {
        let largest_piece = usize::MAX;
        Self {
            suite,
            fragment_code: 0,
            tickets: 1,
            resumed: false,
            padding: 0,
            in_flight: 8,
            largest_piece,
            seed: 0,
        }
    }

    pub(super) fn is_tls13(&self) -> bool {
        self.suite.starts_with("TLS_")
    }

    /// A client and a server that libssl has taken through their handshake.
    pub(super) fn handshake(&self) -> [SslStream<Wire>; 2] {
        static IDENTITY: LazyLock<Identity> = LazyLock::new(|| Authority::root().named("localhost"));
        let mut server = provider::context_builder().unwrap();
        server.set_certificate(&IDENTITY.cert).unwrap();
        server.set_private_key(&IDENTITY.key).unwrap();
        server.set_num_tickets(self.tickets.max(self.resumed.into())).unwrap();
        handover::prepare(&mut server);
        let mut client = SslContext::builder(SslMethod::tls_client()).unwrap();
        client.set_groups_list("X25519:P-256").unwrap();
        if self.is_tls13() {
            client.set_ciphersuites(self.suite).unwrap();
        } else {
            client.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
            client.set_cipher_list(self.suite).unwrap();
        }
        let contexts = [client.build(), server.build()];
        let [mut client, mut server] = self.join(&contexts, None);
        if !self.resumed {
            return [client, server];
        }
        carry(&mut server, &mut client);
        client.read(&mut [0]).expect_err("only tickets have come");
        let again = self.join(&contexts, client.ssl().session());
        assert!(again[1].ssl().session_reused());
        again
    }

    fn join(&self, contexts: &[SslContext; 2], session: Option<&SslSessionRef>) -> [SslStream<Wire>; 2] {
        let [mut client, mut server] = contexts.each_ref().map(|context| Ssl::new(context).unwrap());
        ask_for_fragment_length(&mut client, self.fragment_code);
        // SAFETY: the SSL object is live, and the session came from the same context.
        unsafe {
            assert_eq!(SSL_set_block_padding(client.as_ptr(), self.padding), 1);
            session.into_iter().for_each(|session| client.set_session(session).unwrap());
        }
        handover::watch(&mut server, Dispatcher::software(), 1).unwrap();
        let [mut client, mut server] =
            [client, server].map(|ssl| SslStream::new(ssl, Wire::default()).unwrap());
        let mut greeted = false;
        for _flight in 0..3 {
            if !greeted && client.connect().is_ok() {
                greeted = true;
                client.write_all(GREETING).unwrap();
            }
            carry(&mut client, &mut server);
            // The last flight of TLS 1.3, its tickets, is left for the record layer to send.
            if server.accept().is_ok() && greeted {
                return [client, server];
            }
            carry(&mut server, &mut client);
        }
        panic!("the handshake does not end");
    }
}

/// libssl's client, and our record layer as the server.
pub(super) struct Rig {
    pub(super) client: SslStream<Wire>,
    pub(super) server: RecordStream<Link>,
    pub(super) link: Link,
}

impl Rig {
    pub(super) async fn new(setup: &Setup, dispatcher: &Dispatcher) -> Self {
        let [client, mut server] = setup.handshake();
        let (session, ..) = handover::take_over(&mut server).expect("an AEAD suite");
        assert!(!session.received.is_empty(), "the greeting is in hand at the hand-over");
        let link = Link::new(setup);
        let mut server = RecordStream::new(link.clone(), session, dispatcher.clone(), setup.in_flight);
        let mut greeting = [0; GREETING.len()];
        server.read_exact(&mut greeting).await.unwrap();
        assert_eq!(greeting, GREETING);
        Self { client, server, link }
    }

    /// Moves what each side has sent to where the other will find it.
    pub(super) fn carry(&mut self) {
        let (link, wire) = (&mut *self.link.0.borrow_mut(), self.client.get_mut());
        link.to_server.extend_from_slice(&wire.unsent.split());
        wire.received.extend_from_slice(&link.to_client.split());
    }

    /// All that the client can read now, and why it can read no more.
    pub(super) fn client_reads(&mut self) -> (Vec<u8>, String) {
        self.carry();
        drain(&mut self.client)
    }

    /// Ends the client's half of the socket; then all that the server reads, and how that ends.
    pub(super) async fn server_reads_to_end(&mut self) -> (Vec<u8>, io::Result<()>) {
        self.carry();
        self.link.0.borrow_mut().ended = true;
        let mut data = Vec::new();
        let end = self.server.read_to_end(&mut data).await.map(drop);
        (data, end)
    }

    pub(super) fn client_updates_keys(&mut self, ask_for_ours: bool) {
        // SAFETY: the SSL object is live.
        assert_eq!(unsafe { SSL_key_update(self.client.ssl().as_ptr(), ask_for_ours.into()) }, 1);
        self.client.do_handshake().unwrap();
    }

    pub(super) fn client_renegotiates(&mut self) {
        // SAFETY: the SSL object is live.
        assert_eq!(unsafe { SSL_renegotiate(self.client.ssl().as_ptr()) }, 1);
        assert_eq!(self.client.do_handshake().unwrap_err().code(), ErrorCode::WANT_READ);
    }
}

pub(super) fn run<T>(runtime: &tokio::runtime::Runtime, test: impl Future<Output = T>) -> T {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await.expect("the record layer is stuck") })
}

pub(super) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// A socket that moves pieces of any size, and often none.
#[derive(Clone)]
pub(super) struct Link(pub(super) Rc<RefCell<LinkState>>);

pub(super) struct LinkState {
    pub(super) to_server: BytesMut,
    pub(super) to_client: BytesMut,
    pub(super) ended: bool,
    /// The client takes nothing.
    pub(super) stalled: bool,
    pub(super) writes: usize,
    largest_piece: usize,
    random: fastrand::Rng,
}

impl Link {
    fn new(setup: &Setup) -> Self {
        let (to_server, to_client, ended, stalled, writes) = Default::default();
        let (largest_piece, random) = (setup.largest_piece, fastrand::Rng::with_seed(setup.seed));
        Self(Rc::new(RefCell::new(LinkState {
            to_server,
            to_client,
            ended,
            stalled,
            writes,
            largest_piece,
            random,
        })))
    }
}

impl LinkState {
    fn poll_piece(&mut self, cx: &Context<'_>, wanted: usize) -> Poll<usize> {
        if self.largest_piece != usize::MAX && self.random.u8(..4) == 0 {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.random.usize(1..=self.largest_piece).min(wanted))
    }
}

impl AsyncRead for Link {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let link = &mut *self.0.borrow_mut();
        if link.to_server.is_empty() && !link.ended {
            return Poll::Pending;
        }
        let count = std::task::ready!(link.poll_piece(cx, link.to_server.len().min(out.remaining())));
        out.put_slice(&link.to_server.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Link {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let link = &mut *self.0.borrow_mut();
        if link.stalled {
            return Poll::Pending;
        }
        let count = std::task::ready!(link.poll_piece(cx, bytes.len()));
        link.to_client.extend_from_slice(&bytes[..count]);
        link.writes += 1;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
