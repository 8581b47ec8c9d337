//! Records on the QAT device model, under the real libqat.

use std::io::{Read, Write};

use qat_model_run::stat;
use test_support::{Upstream, Version, curl, go_client, payload, run, run_with_input};

use crate::relay::{assert_damage_is_contained, collector};
use crate::site::{MIB, SUITES, Site, numbered_lines};

/// Stops the terminator, checks that the device never saw a nonce twice, and gives the model's report.
fn stop(mut site: Site) -> String {
    assert!(site.terminator.terminate().success());
    let report = site.terminator.log();
    assert_eq!(stat(&report, "repeated_nonces"), 0);
    report
}

fn fallbacks(site: &Site) -> f64 {
    site.terminator.metric("crypto_fallbacks_total", &[])
}

#[test]
fn every_suite_is_sealed_and_opened_on_the_device_and_stays_in_order() {
    let site = Site::on_model("latency_us=300,reorder=1", Upstream::echo(), &[]);
    for suite in SUITES {
        let count = || ["aead_seal", "aead_open"].map(|operation| site.operations("qat", operation));
        let before = count();
        site.connect(suite).echo(payload(1, MIB / 2)).unwrap();
        assert!(count().iter().zip(before).all(|(now, before)| *now > before), "{suite:?}");
    }
    stop(site);
}

#[test]
fn one_connection_has_eight_records_at_the_device_and_no_more() {
    let site = Site::on_model("latency_us=50000", Upstream::http(payload(1, MIB)), &[]);
    let mut connection = site.connect(SUITES[0]);
    connection.send("GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(connection.read_all().unwrap().ends_with(&payload(1, MIB)));
    drop(connection);
    assert_eq!(stat(&stop(site), "peak"), 8);
}

#[test]
fn an_alert_waits_for_the_records_that_are_at_the_device() {
    let site = Site::on_model("latency_us=50000", Upstream::http(payload(1, 16 * MIB)), &[]);
    let mut connection = site.connect(SUITES[0]);
    connection.send("GET / HTTP/1.0\r\n\r\n").unwrap();
    connection.read_line().unwrap();
    connection.tls.sock.write_all(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
    let error = connection.read_all().unwrap_err().to_string();
    assert!(error.contains("BadRecordMac"), "{error}");
}

#[test]
fn small_records_stay_on_the_cpu() {
    let site = Site::on_model("", Upstream::echo(), &[]);
    let mut connection = site.connect(SUITES[0]);
    (0..20).for_each(|round| connection.echo(payload(round, 2000)).unwrap());
    assert_eq!(site.operations("qat", "aead_seal") + site.operations("qat", "aead_open"), 0.0);
    site.assert_pipelined(1);
}

#[test]
fn keys_change_while_records_are_at_the_device() {
    let site = Site::on_model("latency_us=2000,reorder=1", Upstream::echo(), &[]);
    let mut connection = site.connect(SUITES[0]);
    for round in 0..10 {
        let text = payload(round, 60_000);
        for piece in text.chunks(20_000) {
            connection.send(piece).unwrap();
            connection.tls.conn.refresh_traffic_keys().unwrap();
        }
        let mut reply = vec![0; text.len()];
        connection.read_exact(&mut reply).unwrap();
        assert!(reply == text);
    }
    assert!(site.operations("qat", "aead_open") > 0.0);
    drop(connection);
    stop(site);
}

#[test]
fn a_damaged_record_is_caught_on_the_device() {
    let (upstream, reports) = collector();
    let site = Site::on_model("reorder=1", upstream, &[]);
    assert_damage_is_contained(&site, &reports);
    assert!(site.operations("qat", "aead_open") > 0.0);
}

#[test]
fn a_device_fault_in_mid_stream_costs_no_byte() {
    let text = numbered_lines(130_000);
    std::thread::scope(|scope| {
        for fault in [
            "drop_every=50",
            "late_every=50,late_ms=400",
            "reset_after=100",
            "reset_after=100,silent_reset=1",
        ] {
            let text = &text;
            scope.spawn(move || {
                let site = Site::on_model(
                    &format!("latency_us=200,healthy_first=50,{fault}"),
                    Upstream::echo(),
                    &[],
                );
                for version in Version::ALL {
                    let mut command = go_client(&site.root, site.address(), "localhost");
                    command.args(["-version", version.number()]);
                    assert!(run_with_input(&mut command, text.as_bytes()).success() == *text, "{fault}");
                }
                assert!(site.operations("qat", "aead_seal") > 0.0 && fallbacks(&site) > 0.0, "{fault}");
                stop(site);
            });
        }
    });
}

#[test]
fn clients_that_leave_with_records_at_the_device_harm_no_one() {
    let site = Site::on_model("latency_us=5000", Upstream::http(payload(1, 4 * MIB)), &[]);
    for _ in 0..10 {
        let mut connection = site.connect(SUITES[0]);
        connection.send("GET / HTTP/1.0\r\n\r\n").unwrap();
        connection.read_exact(&mut [0; 20_000]).unwrap();
    }
    let mut connection = site.connect(SUITES[0]);
    connection.send("GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(connection.read_all().unwrap().ends_with(&payload(1, 4 * MIB)));
    drop(connection);
    stop(site);
}

#[test]
fn http_responses_are_sealed_on_the_device() {
    let text = numbered_lines(60_000);
    let site = Site::on_model("reorder=1", Upstream::http(text.clone()), &["--mode", "http"]);
    for protocol in ["--http1.1", "--http2"] {
        let before = site.operations("qat", "aead_seal");
        assert!(run(curl(&site.root, site.address(), "https://localhost/").arg(protocol)).success() == text);
        assert!(site.operations("qat", "aead_seal") > before, "{protocol}");
    }
    stop(site);
}

#[test]
fn keys_are_derived_on_the_device_only_when_asked() {
    for (flags, offloaded) in [(&[][..], false), (&["--offload", "all"], true)] {
        let site = Site::on_model("", Upstream::echo(), flags);
        for (suites, operation) in [(&SUITES[..2], "hkdf"), (&SUITES[3..5], "prf")] {
            suites.iter().for_each(|&suite| site.connect(suite).echo("hello").unwrap());
            assert_eq!(site.operations("qat", operation) > 0.0, offloaded, "{operation}");
        }
        assert_eq!(fallbacks(&site), 0.0);
    }
}
