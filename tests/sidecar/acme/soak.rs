//! Renewals without end, by two replicas of which one keeps being killed. `SOAK_SECONDS` sets its length.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use openssl::x509::X509;
use serde_json::json;
use test_support::soak::{self, Descriptors, Kind, Load};
use test_support::{Client, Connection, Signal, Terminator, Upstream, eventually, http_response};

use super::pebble::{Pebble, Verdict};
use super::{ISSUED, certificate};
use crate::common::{serve, status};

const SHORT_FORM_SECONDS: u64 = 10;
const NAMES: [&str; 3] = ["a.test", "b.test", "c.test"];
/// Advice has each renewed within a fifth of this, so that none runs out on a slow machine.
const LIFETIME_SECONDS: u64 = 60;
/// Of each name, and kills in mid-order, in even the shortest run.
const LEAST_RENEWALS: usize = 2;
const MEMORY_SLACK_KIB: u64 = 4 * 1024;
/// A stored file holds one certificate or one record, however many have gone before.
const LARGEST_FILE: u64 = 4096;

const KINDS: [Kind<Site>; 4] = [
    Kind { name: "handshakes", round: handshakes, pause_ms: 50 },
    Kind { name: "echoes on one connection", round: lasting_connection, pause_ms: 100 },
    Kind { name: "reloads", round: reload, pause_ms: 1000 },
    Kind { name: "kills", round: kill, pause_ms: 700 },
];

struct Site {
    /// Is never killed, and answers the challenges for both.
    survivor: Terminator,
    /// All but the address.
    flags: String,
    client: Client,
    lasting: Mutex<Connection>,
    /// For each name, what the survivor served last, and how often that has changed.
    served: [Mutex<(X509, usize)>; NAMES.len()],
    orders_cut_short: AtomicUsize,
    pebble: Pebble,
}

#[test]
fn renewals_and_kills_fail_no_handshake_and_leak_nothing() {
    let (length, upstream) = (soak::length(SHORT_FORM_SECONDS), Upstream::echo());
    let (site, load) = (Site::start(&upstream), Load::new(&KINDS));
    let Site { survivor, pebble, .. } = &site;
    let storage = PathBuf::from(pebble.files.path("storage"));
    let (descriptors, files) = (Descriptors::of(survivor), files_in(&storage));
    let own_orders = || survivor.metric("acme_orders_total", &[("result", "success")]) as usize;

    advise(pebble, 2020);
    load.run(&site, length / 4, || load.has_done(1));
    let warm = soak::heap_kib(survivor);
    load.run(&site, length * 3 / 4, || {
        site.served.iter().all(|served| served.lock().unwrap().1 >= LEAST_RENEWALS)
            && site.orders_cut_short.load(SeqCst) >= LEAST_RENEWALS
            && own_orders() > NAMES.len()
    });

    // The survivor finishes what the last kill has left.
    eventually("the files of the start, and no others", || files_in(&storage) == files);
    let (open, heap) =
        (descriptors.wait_for_return(survivor, 0), soak::wait_for_heap(survivor, warm + MEMORY_SLACK_KIB));
    load.report();
    println!("{:>8} certificates issued, {} of them to the survivor", pebble.count(ISSUED), own_orders());
    println!("{:>8} kills in mid-order", site.orders_cut_short.load(SeqCst));
    println!("{descriptors:?} at the start, {open:?} at the end; {} stored files", files.len());
    println!("{warm} KiB after the first quarter, {heap} KiB at the end");
    assert!(files.iter().all(|file| file.metadata().unwrap().len() <= LARGEST_FILE));
    assert_eq!(pebble.count("accounts in memory"), 1);
    assert_eq!(survivor.count_log("cannot get"), 0, "{}", survivor.log());
}

impl Site {
    /// With a certificate for each name, and no order under way.
    fn start(upstream: &Upstream) -> Self {
        let pebble =
            Pebble::with(&json!({ "profiles": { "brief": { "validityPeriod": LIFETIME_SECONDS } } }), 5);
        advise(&pebble, 2200);
        let flags =
            format!("--upstream {upstream} --acme {} --acme-retry 1s {}", NAMES.join(","), pebble.flags());
        let (survivor, client) = (serve(&format!("--listen {} {flags}", pebble.tls_port)), pebble.client());
        Descriptors::with_watcher(&survivor);
        let served = NAMES.map(|name| {
            let first = test_support::eventually_some(name, || certificate(&client, &survivor, name));
            eventually("the order's last file", || attempts(&pebble, name).exists());
            Mutex::new((first, 0))
        });
        let lasting = Mutex::new(client.connect_as(survivor.address(), NAMES[0]).unwrap());
        lasting.lock().unwrap().echo("ping").unwrap();
        survivor.wait_for_metric("open_connections", &[], 1.0);
        Self { survivor, flags, client, lasting, served, orders_cut_short: 0.into(), pebble }
    }
}

fn handshakes(site: &Site, _: usize) {
    for (name, served) in NAMES.iter().zip(&site.served) {
        let mut connection = site.client.connect_as(site.survivor.address(), name).unwrap();
        connection.echo("ping").unwrap();
        let (present, mut served) = (connection.server_chain().remove(0), served.lock().unwrap());
        assert!(present.not_after() >= served.0.not_after(), "{name} went back to an older certificate");
        if present != served.0 {
            *served = (present, served.1 + 1);
        }
    }
}

fn lasting_connection(site: &Site, _: usize) {
    site.lasting.lock().unwrap().echo("still here").unwrap();
}

fn reload(site: &Site, _: usize) {
    let reloads = |result| site.survivor.metric("reloads_total", &[("result", result)]);
    let before = reloads("success");
    site.survivor.signal(Signal::HUP);
    eventually("a reload", || reloads("success") > before);
    assert_eq!(reloads("failure"), 0.0);
    let status = status(&site.survivor);
    assert!((0..NAMES.len()).all(|index| status["acme"][index]["has_certificate"] == true), "{status}");
}

/// A second replica serves every name from its first moment, starts an order, and is killed somewhere in it.
fn kill(site: &Site, round: usize) {
    // So that this name's renewal has nothing to wait for.
    let _ = fs::remove_file(attempts(&site.pebble, NAMES[round % NAMES.len()]));
    let (mut victim, is_killed) = (serve(&site.flags), AtomicBool::new(false));
    let visit = |name| site.client.connect_as(victim.address(), name)?.echo("ping");
    let (start, life) = (Instant::now(), Duration::from_millis(fastrand::u64(..600)));
    NAMES.into_iter().try_for_each(visit).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            sleep(life.saturating_sub(start.elapsed()));
            is_killed.store(true, SeqCst);
            victim.signal(Signal::KILL);
        });
        for name in NAMES.into_iter().cycle().take_while(|_| !is_killed.load(SeqCst)) {
            let outcome = visit(name);
            assert!(outcome.is_ok() || is_killed.load(SeqCst), "{name}: {outcome:?}");
            sleep(Duration::from_millis(10));
        }
    });
    victim.wait();
    let is_cut_short = victim.count_log("ordering a certificate") > victim.count_log("certificate issued");
    site.orders_cut_short.fetch_add(is_cut_short.into(), SeqCst);
}

/// To renew every certificate at the start of that year.
fn advise(pebble: &Pebble, year: u16) {
    let [start, end] = [1, 2].map(|day| format!("{year}-01-0{day}T00:00:00Z"));
    let advice = json!({ "suggestedWindow": { "start": start, "end": end } }).to_string();
    let answer = http_response(200, &[("Connection", "close")], advice.as_bytes());
    pebble.gate(
        move |path| {
            if path.contains("renewalInfo") { Verdict::Answer(answer.clone()) } else { Verdict::Pass }
        },
    );
}

fn attempts(pebble: &Pebble, name: &str) -> PathBuf {
    pebble.stored(&format!("names/{name}/attempts.json"))
}

fn files_in(path: &Path) -> BTreeSet<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => [path.to_owned()].into(),
    }
}
