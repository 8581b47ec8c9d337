//! docs/metrics.md against what the binary exports.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::TcpStream;

use test_support::{Authority, Scratch, Terminator, Upstream, eventually};

use crate::capped::Capped;

const REFERENCE: &str = include_str!("../../docs/metrics.md");
const PREFIX: &str = "tls_terminator_";

/// The names of each metric's labels.
type Metrics<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

#[test]
fn the_reference_lists_exactly_the_metrics_and_labels_that_are_exported() {
    let text = busy_scrape() + &scrape_with_a_device() + &scrape_with_acme();
    // What follows needs an agent or a cluster, and is checked in their suites.
    let (common, _) = REFERENCE.split_once("## SPIFFE").unwrap();
    assert_eq!(exported(&text), documented(common));
    let reasons = text.split("reason=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    for reason in reasons {
        assert!(REFERENCE.contains(&format!("`{reason}`")), "the reason {reason} is not documented");
    }
}

/// A scrape after one of each event, since a metric appears only with its first series.
fn busy_scrape() -> String {
    let upstream = Upstream::http("ok");
    let (ca, files) = (Authority::root(), Scratch::new());
    files.write("certs/site.pem", ca.named("localhost").bundle_pem());
    let (certs, crl) = (files.path("certs"), files.write("crl.pem", ca.crl(&[])));
    let flags = [
        ["--mode", "http"],
        ["--max-connections", "1"],
        ["--cert", &certs],
        ["--client-ca", &ca.cert_path],
        ["--client-auth", "optional"],
        ["--crl", &crl],
    ];
    let mut site = Capped::serve(&upstream, flags.as_flattened());
    site.authority = ca;
    files.write("certs/damaged.pem", "");
    site.terminator.wait_for_metric("certificate_load_failed", &[], 1.0);
    let (terminator, address) = (&site.terminator, site.terminator.address());
    let mut connection = site.connect(&[]);
    connection.send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let _refused = TcpStream::connect(address).unwrap();
    terminator.wait_for_metric("refused_connections_total", &[], 1.0);
    terminator.wait_for_metric("http_requests_total", &[], 1.0);
    drop(connection);
    eventually("a failed handshake", || {
        let _may_be_refused = TcpStream::connect(address).unwrap().write_all(b"junk");
        terminator.metric("handshake_failures_total", &[]) > 0.0
    });
    terminator.metrics()
}

fn scrape_with_a_device() -> String {
    let identity = Authority::root().named("localhost");
    let mut command = qat_model_run::command(Terminator::binary(), "vfs=1");
    Terminator::spawn(command.args(Terminator::flags(&identity, "127.0.0.1:1", &["--backend", "qat"])))
        .metrics()
}

fn scrape_with_acme() -> String {
    let files = Scratch::new();
    let flags = [
        ["--listen", "127.0.0.1:0"],
        ["--admin", "127.0.0.1:0"],
        ["--upstream", "127.0.0.1:1"],
        ["--acme", "a.test"],
        ["--acme-directory", "https://127.0.0.1:1/"],
        ["--acme-storage", &files.path("")],
    ];
    let terminator = Terminator::start(&[flags.as_flattened(), &["--acme-agree-terms"]].concat());
    eventually("a failed order", || terminator.metric("acme_failures", &[]) > 0.0);
    terminator.metrics()
}

fn exported(text: &str) -> Metrics<'_> {
    let mut metrics = Metrics::new();
    let mut family = "";
    for line in text.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            family = declared.split(' ').next().unwrap().strip_prefix(PREFIX).expect("our prefix");
            metrics.entry(family).or_default();
        } else if line.starts_with(PREFIX) {
            let labels = line.split(['{', ',']).skip(1).filter_map(|pair| Some(pair.split_once("=\"")?.0));
            metrics.get_mut(family).unwrap().extend(labels.filter(|label| *label != "le"));
        }
    }
    metrics
}

/// The rows of the tables that are headed `Metric`.
fn documented(text: &str) -> Metrics<'_> {
    fn quoted(cell: &str) -> impl Iterator<Item = &str> {
        cell.split('`').skip(1).step_by(2)
    }
    let rows = text.split("\n\n").filter(|block| block.starts_with("| Metric ")).flat_map(str::lines);
    let cells = rows.map(|row| row.split('|').collect::<Vec<_>>());
    cells.flat_map(|cells| quoted(cells[1]).map(move |name| (name, quoted(cells[2]).collect()))).collect()
}
