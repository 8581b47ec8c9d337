//! Key exchanges that are done before libssl starts.

use std::task::Waker;

use futures_util::FutureExt;
use openssl::nid::Nid;
use openssl::ssl::SslVersion;
use qat_crypto::provider::{ExchangeAhead, Jobs};
use qat_crypto::{BackendChoice, Engine, ExchangeTiming, Settings};

use crate::pair::{Identity, Pair, Step};

const GROUPS: [(&str, u16, usize); 3] = [("X25519", 0x1d, 32), ("P-256", 0x17, 65), ("P-384", 0x18, 97)];

struct Worker {
    engine: Engine,
    jobs: Jobs,
    identity: Identity,
}

impl Worker {
    fn new() -> Self {
        let mut settings = Settings::default();
        settings.backend = BackendChoice::Software;
        let (engine, identity) = (Engine::start(settings).unwrap(), Identity::ec(Nid::X9_62_PRIME256V1));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        Self { jobs: Jobs::new(runtime.block_on(async { engine.dispatcher() }), 1), engine, identity }
    }

    /// A pair whose client has sent its hello, and the key share in that.
    fn greeted(&self, (name, id, length): (&str, u16, usize)) -> (Pair, Vec<u8>) {
        let mut client = self.identity.client(SslVersion::TLS1_3);
        client.set_groups_list(name).unwrap();
        let mut pair = Pair::new(&client.build(), &self.identity.server().build());
        pair.client.connect().unwrap_err();
        let hello = Vec::from(pair.server.get_ref().incoming.borrow().clone());
        let header = [length as u16 + 4, id, length as u16].map(u16::to_be_bytes).concat();
        let start = hello.windows(6).position(|window| window == header).unwrap() + 6;
        (pair, hello[start..][..length].to_vec())
    }

    fn ahead<'a>(&'a self, id: u16, share: &'a [u8]) -> Option<ExchangeAhead<'a>> {
        self.jobs.exchange_ahead(id, share).now_or_never().unwrap()
    }

    /// Gives the server's first flight.
    fn answer(&self, pair: &mut Pair, ahead: Option<&ExchangeAhead<'_>>) -> Vec<u8> {
        assert_eq!(self.jobs.enter_with(ahead, Waker::noop(), || pair.accept()), Step::WantsInput);
        pair.client.get_ref().incoming.borrow().clone().into()
    }

    fn finish(&self, mut pair: Pair) {
        assert_eq!(pair.run(&self.jobs, Waker::noop()), Step::Done);
        pair.assert_talks();
    }

    fn ahead_late_unused(&self) -> Vec<u64> {
        ExchangeTiming::ALL.iter().map(|&timing| self.engine.stats().key_exchanges(timing)).collect()
    }
}

#[test]
fn a_result_serves_one_handshake_and_never_a_replay_of_it() {
    for group in GROUPS {
        let worker = Worker::new();
        let ((mut pair, share), (mut replay, _)) = (worker.greeted(group), worker.greeted(group));
        replay.server.get_ref().incoming.replace(pair.server.get_ref().incoming.borrow().clone());
        let ahead = worker.ahead(group.1, &share);
        let flights = [&mut pair, &mut replay].map(|pair| worker.answer(pair, ahead.as_ref()));
        let header = [group.1, group.2 as u16].map(u16::to_be_bytes).concat();
        let [first, second] = flights.each_ref().map(|flight| {
            &flight[flight.windows(4).position(|window| window == header).unwrap() + 4..][..group.2]
        });
        assert_ne!(first, second);
        drop(ahead);
        worker.finish(pair);
        assert_eq!(worker.ahead_late_unused(), [1, 1, 0]);
    }
}

#[test]
fn a_result_for_another_key_or_curve_is_left_unused() {
    let worker = Worker::new();
    for wrong in GROUPS {
        let ((mut pair, _), (_, share)) = (worker.greeted(GROUPS[0]), worker.greeted(wrong));
        worker.answer(&mut pair, worker.ahead(wrong.1, &share).as_ref());
        worker.finish(pair);
    }
    assert_eq!(worker.ahead_late_unused(), [0, 3, 3]);
}

#[test]
fn nothing_is_done_for_an_unknown_group_or_a_share_of_the_wrong_form() {
    let worker = Worker::new();
    let compressed = [&[2][..], &[1; 64]].concat();
    let shares: [(u16, &[u8]); 6] = [
        (0x0a0a, &[9; 32]),
        (0x1e, &[9; 56]),
        (0x1d, &[9; 31]),
        (0x17, &[]),
        (0x17, &compressed),
        (0x11ec, &[9; 32]),
    ];
    assert!(shares.iter().all(|(id, share)| worker.ahead(*id, share).is_none()));
    assert_eq!(worker.ahead_late_unused(), [0, 0, 0]);
}
