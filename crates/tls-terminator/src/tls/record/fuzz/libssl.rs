//! libssl as the reference: its server reads what ours reads, and its client reads what ours writes.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::LazyLock;

use foreign_types::ForeignTypeRef;
use openssl::ssl::{ErrorCode, Ssl, SslContext, SslMethod, SslRef, SslStream, SslVersion};
use qat_crypto::{Aead, Dispatcher};

use super::client::Sent;
use super::peer::Protection;
use super::{GREETING, Outcome, Setup};
use crate::tls::libssl::{Wire, is_close_notify};
use crate::tls::record::{MAX_FRAGMENT, Session};
use crate::tls::{handover, self_signed};

const WAITING: &str = "waiting";
const CLOSED: &str = "close_notify";

thread_local! {
    static CLIENT_SECRET: RefCell<Vec<u8>> = RefCell::default();
}

/// The client's and the server's.
static CONTEXTS: LazyLock<[SslContext; 2]> = LazyLock::new(|| {
    let [mut client, mut server] = [(); 2].map(|()| SslContext::builder(SslMethod::tls()).unwrap());
    client.set_groups_list("X25519").unwrap();
    client.set_keylog_callback(|_, line| {
        if let ["CLIENT_TRAFFIC_SECRET_0", _, digits] = line.split(' ').collect::<Vec<_>>()[..] {
            let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
            CLIENT_SECRET.set((0..digits.len()).step_by(2).map(byte).collect());
        }
    });
    let (certificate, key) = self_signed(1).unwrap();
    server.set_certificate(&certificate).unwrap();
    server.set_private_key(&key).unwrap();
    handover::prepare(&mut server);
    [client.build(), server.build()]
});

pub(super) struct Reference {
    client: SslStream<Wire>,
    server: SslStream<Wire>,
}

impl Reference {
    /// With the server's side as it is handed over, and the keys for the client's next record.
    pub(super) fn after_handshake(setup: &Setup) -> (Self, Session, Protection) {
        let [mut client, mut server] = CONTEXTS.each_ref().map(|context| Ssl::new(context).unwrap());
        let (tls13, tls12) = match setup.cipher {
            Aead::Aes128Gcm => ("TLS_AES_128_GCM_SHA256", "ECDHE-RSA-AES128-GCM-SHA256"),
            Aead::Aes256Gcm => ("TLS_AES_256_GCM_SHA384", "ECDHE-RSA-AES256-GCM-SHA384"),
            _ => ("TLS_CHACHA20_POLY1305_SHA256", "ECDHE-RSA-CHACHA20-POLY1305"),
        };
        client.set_ciphersuites(tls13).unwrap();
        client.set_cipher_list(tls12).unwrap();
        client.set_max_proto_version((!setup.is_tls13).then_some(SslVersion::TLS1_2)).unwrap();
        ask_for_fragment_length(&mut client, (setup.fragment < MAX_FRAGMENT).into());
        handover::watch(&mut server, Dispatcher::software(), 1).unwrap();
        let [mut client, mut server] =
            [client, server].map(|ssl| SslStream::new(ssl, Wire::default()).unwrap());
        for _flight in 0..2 {
            carry(&mut server, &mut client);
            let _unfinished = client.connect();
            carry(&mut client, &mut server);
            let _unfinished = server.accept();
        }
        let (session, ..) = handover::take_over(&mut server).unwrap();
        let keys = if setup.is_tls13 {
            Protection::tls13(setup.cipher, CLIENT_SECRET.take(), 0)
        } else {
            let (mut master, mut randoms, ssl) = ([0; 48], [[0; 32]; 2], client.ssl());
            ssl.session().unwrap().master_key(&mut master);
            ssl.client_random(&mut randoms[0]);
            ssl.server_random(&mut randoms[1]);
            Protection::tls12(setup.cipher, &master, randoms, 0, 1)
        };
        (Self { client, server }, session, keys)
    }

    /// Where the RFCs leave no choice, we take nothing that libssl refuses.
    pub(super) fn compare(mut self, sent: &Sent, ours: &Outcome) {
        self.server.get_mut().received.extend_from_slice(&sent.wire);
        let (released, end) = drain(&mut self.server);
        assert!(released.len() >= sent.due.unwrap_or(sent.data.len()), "libssl refuses sound data: {end}");
        assert!(released.iter().zip(&ours.released).all(|(a, b)| a == b), "libssl reads other data");
        if !sent.is_debatable {
            assert!(ours.released.len() <= released.len(), "libssl stops sooner: {end}");
            assert!(ours.error.is_some() || end == WAITING || end == CLOSED, "only libssl fails: {end}");
        }

        let Some(reply) = &ours.reply else { return };
        self.client.get_mut().received.extend_from_slice(reply);
        let (data, end) = drain(&mut self.client);
        if ours.error.is_some() || end.contains("no renegotiation") {
            assert!(data == GREETING && end != CLOSED, "a failure looks like a clean end");
        } else {
            assert_eq!((data, &*end), ([GREETING, GREETING, &ours.released].concat(), CLOSED));
        }
    }
}

/// By RFC 6066's code for it; 0 asks for none.
pub(in crate::tls::record) fn ask_for_fragment_length(client: &mut SslRef, code: u8) {
    unsafe extern "C" {
        fn SSL_set_tlsext_max_fragment_length(ssl: *mut openssl_sys::SSL, code: u8) -> c_int;
    }
    // SAFETY: the SSL object is live.
    assert_eq!(unsafe { SSL_set_tlsext_max_fragment_length(client.as_ptr(), code) }, 1);
}

pub(in crate::tls::record) fn carry(from: &mut SslStream<Wire>, to: &mut SslStream<Wire>) {
    to.get_mut().received.extend_from_slice(&from.get_mut().unsent.split());
}

/// All that can be read now, and why there is no more.
pub(in crate::tls::record) fn drain(stream: &mut SslStream<Wire>) -> (Vec<u8>, String) {
    let (mut data, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        match stream.ssl_read(&mut buffer) {
            Ok(count) => data.extend(&buffer[..count]),
            Err(error) if error.code() == ErrorCode::WANT_READ => return (data, WAITING.into()),
            Err(error) if is_close_notify(stream, &error) => return (data, CLOSED.into()),
            Err(error) => return (data, error.to_string()),
        }
    }
}
