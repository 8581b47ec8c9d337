//! One rule of the protocol each, most of them with records that libssl would not send.

use std::future::poll_fn;
use std::io::{ErrorKind, Write};
use std::pin::Pin;
use std::task::Poll;

use qat_crypto::{Aead, Dispatcher};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::reference::split_records;
use super::rig::{Rig, Setup, TLS12, TLS13};
use crate::tls::handover;
use crate::tls::record::content::{ALERT, DATA, HANDSHAKE};
use crate::tls::record::fuzz::libssl::{carry, drain};
use crate::tls::record::inbound::{Event, Inbound};
use crate::tls::record::outbound::{Outbound, RECORDS_PER_KEY};
use crate::tls::record::{Fault, Keys, MAX_FRAGMENT, Suite};

const KEY_UPDATE: &[u8] = &[24, 0, 0, 1, 0];
const HELLO: &[u8] = &[1, 0, 0, 2, 3, 3];

fn keys(suite: &str, sequence: u64) -> Keys {
    let cipher = Suite(Aead::Aes128Gcm);
    if suite == TLS13 {
        return Keys::tls13(cipher, vec![7; 32].into(), sequence).unwrap();
    }
    let [client, _] = Keys::tls12(cipher, &[7; 48], [[1; 32]; 2], [sequence; 2]).unwrap();
    client
}

/// What the last of `records` comes to, with a fragment length of 512. In TLS 1.3, type 0 sends the body as the
/// inner plaintext, with one byte of padding.
fn last_of(suite: &str, records: &[(u8, &[u8])]) -> Result<Event, Fault> {
    let (mut client, mut server) =
        (Outbound::new(keys(suite, 0), MAX_FRAGMENT), Inbound::new(keys(suite, 0), 512));
    let mut outcome = Ok(Event::Nothing);
    for &(kind, mut body) in records {
        outcome.expect("an earlier record was refused");
        let mut record = Vec::new();
        client.seal(kind, &mut body, &mut record).unwrap();
        outcome = open(&mut server, &mut record);
    }
    outcome
}

fn open(server: &mut Inbound, record: &mut [u8]) -> Result<Event, Fault> {
    assert_eq!(server.first_record(record)?, Some(&*record));
    let (kind, keys) = (record[0], server.keys());
    let envelope = keys.envelope_to_open(record, 0);
    let text =
        keys.cipher()?.open_in_place(envelope.nonce, &envelope.aad, &mut record[keys.prefix_len()..])?;
    server.accept(kind, text)
}

#[track_caller]
fn assert_alert(suite: &str, records: &[(u8, &[u8])], description: u8) {
    assert_eq!(last_of(suite, records).map_err(Fault::description), Err(Some(description)), "{suite}");
}

async fn rig(suite: &'static str) -> Rig {
    Rig::new(&Setup::of(suite), &Dispatcher::software()).await
}

#[test]
fn a_record_longer_than_the_fragment_length_overflows() {
    for suite in [TLS13, TLS12] {
        assert_eq!(last_of(suite, &[(DATA, &[1; 512])]), Ok(Event::Data(512)));
        assert_alert(suite, &[(DATA, &[1; 513])], 22);
    }
    let padded = |content, zeros| [vec![1; content], vec![DATA], vec![0; zeros]].concat();
    assert_eq!(last_of(TLS13, &[(0, &padded(512, 14))]), Ok(Event::Data(512)), "as Mbed TLS pads");
    assert_alert(TLS13, &[(0, &padded(513, 14))], 22);
    assert_alert(TLS13, &[(0, &padded(10, 741))], 22);
}

#[test]
fn a_bad_header_is_refused_before_its_body_comes() {
    let header = |suite, bytes: [u8; 5]| {
        let inbound = Inbound::new(keys(suite, 0), MAX_FRAGMENT);
        inbound.first_record(&bytes).map(|record| record.is_some()).map_err(Fault::description)
    };
    assert_eq!(header(TLS13, [23, 3, 3, 0x41, 0]), Ok(false));
    assert_eq!(header(TLS13, [23, 3, 3, 0x41, 1]), Err(Some(22)));
    assert_eq!(header(TLS12, [23, 3, 3, 0x48, 0]), Ok(false));
    assert_eq!(header(TLS12, [23, 3, 3, 0x48, 1]), Err(Some(22)));
    assert_eq!(header(TLS13, [23, 3, 3, 0, 15]), Err(Some(20)));
    assert_eq!(header(TLS12, [23, 3, 3, 0, 23]), Err(Some(20)));
    assert_eq!(header(TLS12, [23, 3, 1, 1, 0]), Err(Some(70)));
    assert_eq!(header(TLS13, [21, 3, 3, 0, 2]), Err(Some(10)), "an alert in the clear");
    for suite in [TLS13, TLS12] {
        assert_eq!(header(suite, [20, 3, 3, 0, 1]), Err(Some(10)), "change_cipher_spec");
        assert_eq!(header(suite, [24, 3, 3, 1, 0]), Err(Some(10)), "a heartbeat");
    }
}

#[test]
fn padding_is_removed_but_cannot_stand_alone() {
    assert_eq!(last_of(TLS13, &[(0, &[5, 0, DATA, 0, 0])]), Ok(Event::Data(2)));
    assert_alert(TLS13, &[(0, &[0; 9])], 10);
    assert_alert(TLS13, &[(20, &[1])], 10);
}

#[test]
fn records_without_data_are_bounded() {
    for (suite, idle) in [
        (TLS13, (DATA, &[][..])),
        (TLS12, (DATA, &[])),
        (TLS13, (ALERT, &[1, 90])),
        (TLS12, (ALERT, &[1, 42])),
    ] {
        let run = [idle; 32];
        assert_eq!(last_of(suite, &[&run[..], &[(DATA, b"a")], &run].concat()), Ok(Event::Nothing));
        assert_alert(suite, &[idle; 33], 10);
    }
}

#[test]
fn alerts_are_read_by_their_versions_rules() {
    for suite in [TLS13, TLS12] {
        assert_eq!(last_of(suite, &[(ALERT, &[1, 0])]), Ok(Event::Closed));
        assert_eq!(last_of(suite, &[(ALERT, &[2, 40])]), Err(Fault::Alert(40)));
        assert_alert(suite, &[(ALERT, &[])], 10);
        assert_alert(suite, &[(ALERT, &[1])], 50);
        assert_alert(suite, &[(ALERT, &[1, 0, 1, 0])], 50);
    }
    assert_eq!(last_of(TLS13, &[(ALERT, &[1, 42])]), Err(Fault::Alert(42)));
}

#[test]
fn a_key_update_may_be_split_but_not_interleaved_or_followed() {
    let pieces: Vec<_> = KEY_UPDATE.chunks(1).map(|piece| (HANDSHAKE, piece)).collect();
    assert_eq!(last_of(TLS13, &pieces), Ok(Event::KeysUpdated { update_ours: false }));
    assert_alert(TLS13, &[pieces[0], (DATA, b"a")], 10);
    assert_alert(TLS13, &[(HANDSHAKE, &KEY_UPDATE.repeat(2))], 10);
    assert_alert(TLS13, &[(HANDSHAKE, &[24, 0, 0, 1, 2])], 47);
    assert_alert(TLS13, &[(HANDSHAKE, &[24, 0, 0, 2])], 50);
    assert_alert(TLS13, &[(HANDSHAKE, &[])], 10);
    assert_alert(TLS13, &[(HANDSHAKE, KEY_UPDATE), (DATA, b"under the old keys")], 20);
}

#[test]
fn each_version_takes_only_its_own_handshake_message() {
    assert_alert(TLS13, &[(HANDSHAKE, HELLO)], 10);
    assert_alert(TLS12, &[(HANDSHAKE, KEY_UPDATE)], 10);
    assert_eq!(
        last_of(TLS12, &[(HANDSHAKE, &HELLO[..3]), (HANDSHAKE, &HELLO[3..])]),
        Ok(Event::Renegotiation)
    );
    assert_eq!(last_of(TLS12, &[(HANDSHAKE, HELLO), (DATA, b"a")]), Ok(Event::Data(1)));
    assert_alert(TLS12, &[(HANDSHAKE, HELLO); 2], 10);
}

#[test]
fn keys_change_before_the_usage_limit() {
    let start = RECORDS_PER_KEY - 1;
    let (mut sender, mut peer) =
        (Outbound::new(keys(TLS13, start), 512), Inbound::new(keys(TLS13, start), 512));
    let mut sent = Vec::new();
    for _ in 0..3 {
        sender.update_if_due(&mut sent).unwrap();
        sender.seal(DATA, &mut &b"a"[..], &mut sent).unwrap();
    }
    let events: Vec<_> =
        split_records(&mut sent).into_iter().map(|record| open(&mut peer, record).unwrap()).collect();
    assert_eq!(
        events,
        [Event::Data(1), Event::KeysUpdated { update_ours: false }, Event::Data(1), Event::Data(1)]
    );
}

#[test]
fn a_sequence_number_never_wraps() {
    let mut sender = Outbound::new(keys(TLS12, u64::MAX - 1), 512);
    let mut seal = || sender.seal(DATA, &mut &b"a"[..], &mut Vec::new()).is_ok();
    assert_eq!([seal(), seal(), seal()], [true, false, false]);
}

#[test]
fn explicit_nonces_go_on_from_the_one_that_libssl_used() {
    for resumed in [false, true] {
        let [mut client, mut server] = Setup { resumed, ..Setup::of(TLS12) }.handshake();
        let (session, ..) = handover::take_over(&mut server).unwrap();
        let mut ours = Vec::new();
        Outbound::new(session.server, 512).seal(DATA, &mut &b"a"[..], &mut ours).unwrap();
        // libssl's next nonce is one more than its last.
        server.write_all(b"a").unwrap();
        let nonce = |record: &[u8]| u64::from_be_bytes(record[5..13].try_into().unwrap());
        assert_eq!(nonce(&ours) ^ 1, nonce(&server.get_ref().unsent).wrapping_sub(1));
        client.get_mut().received.extend(ours);
        assert_eq!(drain(&mut client).0, b"a");
    }
}

#[test]
fn other_suites_stay_with_libssl() {
    let [mut client, mut server] = Setup::of("ECDHE-ECDSA-AES128-SHA256").handshake();
    assert!(handover::take_over(&mut server).is_none());
    assert!(!drain(&mut server).0.is_empty());
    server.write_all(b"a").unwrap();
    carry(&mut server, &mut client);
    assert_eq!(drain(&mut client).0, b"a");
}

#[tokio::test]
async fn requests_for_a_key_update_get_one_answer_before_the_next_data() {
    let mut rig = Rig::new(&Setup { tickets: 0, ..Setup::of(TLS13) }, &Dispatcher::software()).await;
    (0..5).for_each(|_| rig.client_updates_keys(true));
    rig.server_reads_to_end().await.1.unwrap();
    for text in [b"a", b"b"] {
        rig.server.write_all(text).await.unwrap();
    }
    rig.server.flush().await.unwrap();
    let lengths: Vec<_> =
        split_records(&mut rig.link.0.borrow_mut().to_client).iter().map(|r| r.len() - 22).collect();
    assert_eq!(lengths, [KEY_UPDATE.len(), 1, 1]);
    assert_eq!(rig.client_reads().0, b"ab");
}

#[tokio::test]
async fn a_client_that_only_receives_may_update_its_keys_without_end() {
    let mut rig = rig(TLS13).await;
    for _ in 0..100 {
        rig.client_updates_keys(false);
        rig.carry();
        assert!(
            futures_util::FutureExt::now_or_never(tokio::io::AsyncReadExt::read_u8(&mut rig.server))
                .is_none()
        );
        rig.server.write_all(b"a").await.unwrap();
    }
    rig.server.flush().await.unwrap();
    assert_eq!(rig.client_reads().0, [b'a'; 100]);
}

#[tokio::test]
async fn each_record_sent_earns_one_key_update_more() {
    for (updates, is_taken) in [(100 + 32, true), (100 + 33, false)] {
        let mut rig = rig(TLS13).await;
        rig.server.write_all(&vec![1; 100 * MAX_FRAGMENT]).await.unwrap();
        (0..updates).for_each(|_| rig.client_updates_keys(true));
        assert_eq!(rig.server_reads_to_end().await.1.is_ok(), is_taken, "{updates}");
    }
}

#[tokio::test]
async fn renegotiation_is_refused() {
    let mut rig = rig(TLS12).await;
    rig.client_renegotiates();
    rig.server_reads_to_end().await.1.unwrap();
    let refusal = rig.client_reads().1;
    assert!(refusal.contains("no renegotiation"), "{refusal}");
}

#[tokio::test]
async fn nothing_after_close_notify_is_read_and_our_half_stays_open() {
    let mut rig = rig(TLS13).await;
    rig.client.shutdown().unwrap();
    rig.client.get_mut().unsent.extend(b"not a record");
    let (read, end) = rig.server_reads_to_end().await;
    assert!(read.is_empty() && end.is_ok());
    rig.server.write_all(b"reply").await.unwrap();
    rig.server.shutdown().await.unwrap();
    assert_eq!(rig.server.write(b"more").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!(rig.client_reads(), (b"reply".into(), "close_notify".into()));
}

#[tokio::test]
async fn a_stream_may_end_between_records_but_not_inside_one() {
    for (cut, expected, end) in [(0, &b"ab"[..], None), (1, b"a", Some(ErrorKind::UnexpectedEof))] {
        let mut rig = rig(TLS13).await;
        [b"a", b"b"].iter().for_each(|text| rig.client.write_all(*text).unwrap());
        let unsent = &mut rig.client.get_mut().unsent;
        unsent.truncate(unsent.len() - cut);
        let (read, ended) = rig.server_reads_to_end().await;
        assert_eq!((&read[..], ended.err().map(|error| error.kind())), (expected, end));
    }
}

#[tokio::test]
async fn after_a_fault_nothing_more_is_read_or_sealed() {
    let mut rig = rig(TLS13).await;
    rig.client.write_all(b"replayed").unwrap();
    let unsent = &mut rig.client.get_mut().unsent;
    unsent.extend_from_slice(&unsent.clone());
    rig.client.write_all(b"in order").unwrap();
    let (read, end) = rig.server_reads_to_end().await;
    assert!(read == b"replayed" && end.is_err());
    assert!(rig.server_reads_to_end().await.1.is_err());
    assert!(rig.server.write(b"a").await.is_err() && rig.server.shutdown().await.is_err());
}

#[tokio::test]
async fn a_large_write_takes_few_system_calls() {
    let mut rig = rig(TLS13).await;
    for chunk in vec![1; 1 << 20].chunks(64 * 1024) {
        rig.server.write_all(chunk).await.unwrap();
    }
    rig.server.shutdown().await.unwrap();
    let batches = (1_usize << 20).div_ceil(48 * 1024);
    assert_eq!(
        rig.link.0.borrow().writes,
        batches,
        "the ticket and close_notify share the first and the last"
    );
    assert_eq!(rig.client_reads().0.len(), 1 << 20);
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_the_writer() {
    for piece in [1000, 1 << 20] {
        let mut rig = rig(TLS13).await;
        rig.link.0.borrow_mut().stalled = true;
        let (text, mut taken) = (vec![1; piece], 0);
        while let Poll::Ready(count) =
            poll_fn(|cx| Poll::Ready(Pin::new(&mut rig.server).poll_write(cx, &text))).await
        {
            taken += count.unwrap();
            assert!(taken <= 144 * 1024);
        }
    }
}

#[tokio::test]
async fn nothing_is_sent_after_the_clients_fatal_alert() {
    let mut rig = Rig::new(&Setup::of(TLS13), &Dispatcher::software()).await;
    rig.server.write_all(b"sealed, and not yet sent").await.unwrap();
    // The client answers a forged record with bad_record_mac.
    rig.client.get_mut().received.extend_from_slice(&[&[DATA, 3, 3, 0, 32][..], &[0; 32]].concat());
    drain(&mut rig.client);
    assert!(rig.server_reads_to_end().await.1.unwrap_err().to_string().contains("alert 20"));
    assert!(rig.server.flush().await.is_err());
    assert!(rig.link.0.borrow().to_client.is_empty());
}
