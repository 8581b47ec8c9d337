//! Properties, with libssl as the peer and as the reference.

use std::io::{IoSlice, Write};

use openssl::ssl::SslStream;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};
use qat_crypto::{Backend, BackendChoice, Dispatcher, Engine, Fallback, Operation, Settings};
use test_support::payload;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use super::rig::{GREETING, Rig, SUITES, Setup, run, runtime};
use crate::tls::libssl::Wire;
use crate::tls::record::fuzz::libssl::{carry, drain};

#[test]
fn any_conversation_survives_any_split() {
    conversations(200, &runtime(), &Dispatcher::software());
}

#[test]
fn any_damaged_byte_stops_the_stream_where_libssl_stops() {
    damage(300, &runtime(), &Dispatcher::software());
}

#[test]
fn the_same_holds_on_a_qat_device_that_reorders_and_loses_answers() {
    let report = qat_model_run::in_subprocess("vfs=1,latency_us=200,reorder=1,drop_every=97,stats=1", || {
        let mut settings = Settings::default();
        (settings.backend, settings.bulk_threshold) = (BackendChoice::Qat, 400);
        settings.deadline = std::time::Duration::from_millis(50);
        let (engine, runtime) = (Engine::start(settings).unwrap(), runtime());
        let dispatcher = runtime.block_on(async { engine.dispatcher() });
        conversations(40, &runtime, &dispatcher);
        damage(60, &runtime, &dispatcher);
        let stats = engine.stats();
        assert!(stats.operations(Backend::Qat, Operation::AeadSeal) > 100);
        assert!(stats.operations(Backend::Qat, Operation::AeadOpen) > 100);
        assert!(stats.fallbacks(Fallback::Timeout) > 0);
    });
    assert_eq!(qat_model_run::stat(&report, "repeated_nonces"), 0);
}

#[derive(Clone, Debug)]
enum Action {
    ClientWrites(usize),
    ClientUpdatesKeys {
        ask_for_ours: bool,
    },
    /// One vectored write, with slices of these lengths.
    ServerWrites(Vec<usize>),
    /// Each side reads all that it has been sent; until then, records pile up.
    CatchUp {
        server_buffer: usize,
    },
}

fn conversations(cases: u32, runtime: &Runtime, dispatcher: &Dispatcher) {
    let action = prop_oneof![
        3 => length().prop_map(Action::ClientWrites),
        2 => any::<bool>().prop_map(|ask_for_ours| Action::ClientUpdatesKeys { ask_for_ours }),
        3 => vec(length(), 1..4).prop_map(Action::ServerWrites),
        2 => (1..70_000usize).prop_map(|server_buffer| Action::CatchUp { server_buffer }),
    ];
    check(cases, (setup(), vec(action, 1..12)), |(setup, actions)| {
        run(runtime, converse(&setup, &actions, dispatcher));
    });
}

async fn converse(setup: &Setup, actions: &[Action], dispatcher: &Dispatcher) {
    let mut rig = Rig::new(setup, dispatcher).await;
    let (mut up, mut down) = (Vec::new(), Vec::new());
    for (seed, action) in (0..).zip(actions) {
        match action {
            Action::ClientWrites(length) => {
                let text = payload(seed, *length);
                rig.client.write_all(&text).unwrap();
                up.extend(text);
            }
            Action::ClientUpdatesKeys { ask_for_ours } if setup.is_tls13() => {
                rig.client_updates_keys(*ask_for_ours)
            }
            Action::ClientUpdatesKeys { .. } => {}
            Action::ServerWrites(lengths) => {
                let texts: Vec<_> =
                    lengths.iter().map(|&length| payload(seed + length as u64, length)).collect();
                let mut slices: Vec<_> = texts.iter().map(|text| IoSlice::new(text)).collect();
                let mut rest = &mut slices[..];
                while !rest.is_empty() {
                    let count = rig.server.write_vectored(rest).await.unwrap();
                    IoSlice::advance_slices(&mut rest, count);
                }
                down.extend(texts.concat());
            }
            Action::CatchUp { server_buffer } => {
                rig.server.flush().await.unwrap();
                assert!(rig.client_reads() == (std::mem::take(&mut down), "waiting".into()));
                for expected in std::mem::take(&mut up).chunks(*server_buffer) {
                    let mut read = vec![0; expected.len()];
                    rig.server.read_exact(&mut read).await.unwrap();
                    assert!(read == expected);
                }
            }
        }
    }
    rig.client.shutdown().unwrap();
    let (read, end) = rig.server_reads_to_end().await;
    end.unwrap();
    assert!(read == up);
    rig.server.shutdown().await.unwrap();
    assert!(rig.client_reads() == (down, "close_notify".into()));
}

fn damage(cases: u32, runtime: &Runtime, dispatcher: &Dispatcher) {
    // Headers and tags are a small share of long records, so half the damage is aimed at the ends of one.
    let place =
        (any::<Index>(), prop_oneof![0..13isize, -17..0isize, 0..isize::MAX, 0..isize::MAX], 1..=255u8);
    check(cases, (setup(), vec(length(), 1..5), place), |(setup, lengths, (record, offset, flip))| {
        let send_damaged = |client: &mut SslStream<Wire>| {
            lengths.iter().for_each(|&length| client.write_all(&payload(1, length)).unwrap());
            client.shutdown().unwrap();
            let mut records = split_records(&mut client.get_mut().unsent);
            let record = record.get_mut(&mut records);
            let at = offset.rem_euclid(record.len() as isize) as usize;
            record[at] ^= flip;
            at
        };
        let [mut client, mut reference] = setup.handshake();
        send_damaged(&mut client);
        carry(&mut client, &mut reference);
        let (expected, reference_end) = drain(&mut reference);

        run(runtime, async {
            let mut rig = Rig::new(&setup, dispatcher).await;
            let at = send_damaged(&mut rig.client);
            let (read, end) = rig.server_reads_to_end().await;
            assert!(read == expected[GREETING.len()..], "{} bytes were released", read.len());
            let error = end.expect_err("the damage went unnoticed");
            // Damage to a header has several fitting alerts, and which comes first is not laid down.
            if at >= 5 {
                assert!(reference_end.contains("bad record mac"), "{reference_end}");
                assert_eq!(error.to_string(), "a record is not authentic");
                rig.server.flush().await.unwrap();
                assert!(rig.client_reads().1.contains("alert bad record mac"));
            }
        });
    });
}

pub(super) fn split_records(mut bytes: &mut [u8]) -> Vec<&mut [u8]> {
    std::iter::from_fn(|| {
        let length = u16::from_be_bytes([*bytes.get(3)?, bytes[4]]);
        bytes.split_off_mut(..5 + usize::from(length))
    })
    .collect()
}

/// Mostly at the edges of a record.
fn length() -> impl Strategy<Value = usize> {
    prop_oneof![0..3usize, 0..600usize, 16_382..16_387usize, 0..50_000usize, 131_000..140_000usize]
}

fn setup() -> impl Strategy<Value = Setup> {
    let fragment_code = prop_oneof![3 => Just(0), 1 => 1..=4u8];
    let handshake =
        (select(&SUITES[..]), fragment_code, 0..3usize, any::<bool>(), select(&[0, 0, 64, 512][..]));
    let transport = (1..10usize, select(&[40, 1500, 20_000, usize::MAX][..]), any::<u64>());
    (handshake, transport).prop_map(
        |((suite, fragment_code, tickets, resumed, padding), (in_flight, largest_piece, seed))| Setup {
            suite,
            fragment_code,
            tickets,
            resumed,
            padding,
            in_flight,
            largest_piece,
            seed,
        },
    )
}

fn check<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value)) {
    let config = Config { max_shrink_iters: 50, ..crate::seeded(cases) };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        property(input);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
