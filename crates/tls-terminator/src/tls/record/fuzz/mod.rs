//! The fuzz target for the record layer. The fuzzer's records are sealed for it, so that it gets past the tag.
//!
//! Half the inputs start from a real handshake and its hand-over, and are given to libssl too. The others start
//! from fixed keys, which is faster and allows any sequence number.

mod client;
pub(super) mod libssl;
mod peer;

use bytes::BytesMut;
use qat_crypto::{Aead, Dispatcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::libssl::Reference;
use self::peer::Protection;
use super::content::{ALERT, DATA, HANDSHAKE};
use super::outbound::RECORDS_PER_KEY;
use super::{Keys, MAX_FRAGMENT, RecordStream, Session, Suite};
use crate::fuzz_input::{Input, Playback, spin};

/// What the server writes before it reads, and again before it echoes.
const GREETING: &[u8] = b"hello";
const MASTER_SECRET: [u8; 48] = [3; 48];
const RANDOMS: [[u8; 32]; 2] = [[4; 32], [5; 32]];

struct Setup {
    cipher: Aead,
    is_tls13: bool,
    fragment: usize,
    /// The client's and the server's.
    sequences: [u64; 2],
}

#[derive(Debug, PartialEq)]
struct Outcome {
    released: Vec<u8>,
    error: Option<String>,
    /// `None` after the client's fatal alert, which cuts the reply off wherever it has got to.
    reply: Option<Vec<u8>>,
}

/// Sound data is released, nothing else is, no split matters, and the client can open every reply.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let setup = Setup {
        cipher: input.pick(&[Aead::Aes128Gcm, Aead::Aes256Gcm, Aead::ChaCha20Poly1305]),
        is_tls13: input.pick(&[true, false]),
        fragment: input.pick(&[512, MAX_FRAGMENT]),
        sequences: [input.pick(&[0, u32::MAX.into(), u64::MAX - 2]), input.pick(&[0, RECORDS_PER_KEY - 1])],
    };
    let [step, buffer] = [input.byte(), input.byte()].map(usize::from);
    let serve_in_pieces = |session, wire: &[u8]| {
        let least = 1 + wire.len() / 256;
        spin(serve(session, wire, least + step, least + buffer))
    };
    if input.pick(&[false, true]) {
        let (reference, session, keys) = Reference::after_handshake(&setup);
        let sent = client::send(input, keys, setup.fragment);
        let outcome = serve_in_pieces(session, &sent.wire);
        check_released(&sent, &outcome);
        reference.compare(&sent, &outcome);
    } else {
        let sent = client::send(input, setup.peer(0), setup.fragment);
        let outcome = spin(serve(setup.session(), &sent.wire, usize::MAX, MAX_FRAGMENT));
        assert_eq!(serve_in_pieces(setup.session(), &sent.wire), outcome);
        check_released(&sent, &outcome);
        check_reply(&setup, &outcome, sent.asked_for_update);
    }
}

fn check_released(sent: &client::Sent, outcome: &Outcome) {
    assert!(sent.data.starts_with(&outcome.released), "it released what it must not");
    assert!(outcome.released.len() >= sent.due.unwrap_or(sent.data.len()), "it withheld sound data");
    assert!(sent.due.is_some() || outcome.error.is_none(), "{:?}", outcome.error);
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let record = |action: u8, kind, content: &[u8]| [&[action, kind, content.len() as u8], content].concat();
    let data = record(0, DATA, b"data");
    let middles = [
        record(0, HANDSHAKE, &[24, 0, 0, 1, 1]),
        [record(0, HANDSHAKE, &[24, 0]), record(0, HANDSHAKE, &[0, 1, 0])].concat(),
        record(0, HANDSHAKE, &[1, 0, 0, 1, 0]),
        record(0, ALERT, &[1, 90]),
        record(0, ALERT, &[2, 40]),
        record(0, DATA, &[]).repeat(32),
        record(0, HANDSHAKE, &[24, 0, 0, 1, 1]).repeat(33),
        [record(0x30, DATA, &[]), vec![2, 0]].concat(),
        [record(0x30, DATA, &[]), vec![2, 15]].concat(),
        record(13, 0, &[DATA, 3, 3, 0, 17]),
        record(14, 0, &[]),
    ];
    let mut seeds = Vec::new();
    for (number, middle) in (0..).zip(middles) {
        for (version, with_libssl) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
            let setup = [number, version, number / 2, 0, number, 2, 2, with_libssl];
            seeds.push([&setup[..], &data, &middle, &data, &record(0, ALERT, &[1, 0])].concat());
        }
    }
    seeds
}

async fn serve(session: Session, wire: &[u8], step: usize, buffer: usize) -> Outcome {
    let mut stream = RecordStream::new(Playback::new(wire, step), session, Dispatcher::software(), 1);
    stream.write_all(GREETING).await.unwrap();
    stream.flush().await.unwrap();
    let (mut released, mut buffer) = (Vec::new(), vec![0; buffer]);
    let error = loop {
        match stream.read(&mut buffer).await {
            Ok(0) => break None,
            Ok(count) => released.extend(&buffer[..count]),
            Err(error) => break Some(error.to_string()),
        }
    };
    if error.is_none() {
        stream.write_all(&[GREETING, &released].concat()).await.unwrap();
        stream.shutdown().await.unwrap();
    }
    let flushed = stream.flush().await.is_ok();
    assert_eq!(flushed, !error.as_ref().is_some_and(|error| error.starts_with("the client sent alert")));
    Outcome { released, error, reply: flushed.then(|| stream.socket().written.clone()) }
}

fn check_reply(setup: &Setup, outcome: &Outcome, asked_for_update: bool) {
    let Some(mut wire) = outcome.reply.as_deref() else { return };
    let mut keys = setup.peer(1);
    let (mut data, mut has_updated, mut last_alert) = (Vec::new(), false, None);
    while !wire.is_empty() {
        assert_eq!(last_alert, None, "a record follows the end");
        let (kind, content) = keys.open(&mut wire);
        match (kind, &content[..]) {
            (DATA, _) if content.len() <= setup.fragment => data.extend(content),
            (HANDSHAKE, [24, 0, 0, 1, 0]) if data == GREETING => {
                keys.update();
                has_updated = true;
            }
            (ALERT, [1, 100]) if !setup.is_tls13 => {}
            (ALERT, &[level, _]) => last_alert = Some(level),
            _ => panic!("it sent {content:?} as type {kind}"),
        }
    }
    if outcome.error.is_none() {
        assert_eq!((data, last_alert), ([GREETING, GREETING, &outcome.released].concat(), Some(1)));
        assert_eq!(has_updated, asked_for_update || setup.is_tls13 && setup.sequences[1] > 0);
    } else {
        assert!(data == GREETING && last_alert != Some(1), "a failure looks like a clean end");
    }
}

impl Setup {
    fn session(&self) -> Session {
        let suite = Suite(self.cipher);
        let [client, server] = if self.is_tls13 {
            [0, 1].map(|side| Keys::tls13(suite, self.secret(side).into(), self.sequences[side]).unwrap())
        } else {
            Keys::tls12(suite, &MASTER_SECRET, RANDOMS, self.sequences).unwrap()
        };
        Session { client, server, fragment: self.fragment, received: BytesMut::new(), unsent: Vec::new() }
    }

    fn peer(&self, side: usize) -> Protection {
        if self.is_tls13 {
            Protection::tls13(self.cipher, self.secret(side), self.sequences[side])
        } else {
            Protection::tls12(self.cipher, &MASTER_SECRET, RANDOMS, side, self.sequences[side])
        }
    }

    fn secret(&self, side: usize) -> Vec<u8> {
        vec![side as u8 + 1; if self.cipher == Aead::Aes256Gcm { 48 } else { 32 }]
    }
}
