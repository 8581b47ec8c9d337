//! How a pipelined connection ends.

use std::io::{ErrorKind, Read, Write};
use std::sync::mpsc;

use test_support::{Client, PATIENCE, Upstream, payload, reset};

use crate::site::{LAYERS, MIB, SUITES, Site};

/// An upstream that reports all that it read, and whether the end was clean.
pub(crate) fn collector() -> (Upstream, mpsc::Receiver<(Vec<u8>, bool)>) {
    let (report, reports) = mpsc::channel();
    let upstream = Upstream::with(move |mut stream| {
        let mut read = Vec::new();
        let clean = stream.read_to_end(&mut read).is_ok();
        report.send((read, clean)).map_err(std::io::Error::other)
    });
    (upstream, reports)
}

#[test]
fn a_request_in_the_same_packet_as_finished_is_delivered() {
    let site = Site::start(Upstream::echo(), &[]);
    let socket = std::net::TcpStream::connect(site.address()).unwrap();
    let mut connection = Client::new(&site.root).start(socket).unwrap();
    // rustls holds this back until it can follow Finished.
    connection.tls.conn.writer().write_all(b"at once\n").unwrap();
    assert_eq!(connection.finish_handshake().unwrap().read_line().unwrap(), "at once");
    site.assert_pipelined(1);
}

#[test]
fn an_upstream_may_speak_first_and_answer_after_the_clients_end() {
    let counter = Upstream::with(|mut stream| {
        writeln!(stream, "hello")?;
        let count = std::io::copy(&mut stream, &mut std::io::sink())?;
        stream.write_all(&payload(count, MIB))
    });
    let site = Site::start(counter, &[]);
    for suite in [SUITES[0], SUITES[3]] {
        let mut connection = site.connect(suite);
        assert_eq!(connection.read_line().unwrap(), "hello");
        connection.send([0; 70_000]).unwrap();
        connection.close_write().unwrap();
        assert!(connection.read_all().unwrap() == payload(70_000, MIB));
    }
    site.assert_pipelined(2);
}

#[test]
fn a_client_that_closes_without_close_notify_has_every_byte_delivered() {
    let (upstream, reports) = collector();
    let site = Site::start(upstream, &[]);
    let mut connection = site.connect(SUITES[0]);
    connection.send(payload(1, MIB)).unwrap();
    connection.tls.sock.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(reports.recv_timeout(PATIENCE).unwrap() == (payload(1, MIB), true));
    site.assert_pipelined(1);
}

#[test]
fn an_upstream_reset_is_not_a_clean_end() {
    let site = Site::start(
        Upstream::with(|mut stream| stream.read_exact(&mut [0]).and_then(|()| reset(stream))),
        &[],
    );
    let mut connection = site.connect(SUITES[0]);
    connection.send(b"a").unwrap();
    assert_eq!(connection.read_all().unwrap_err().kind(), ErrorKind::ConnectionReset);
    site.assert_pipelined(1);
}

#[test]
fn a_flood_of_key_updates_ends_the_connection_even_after_a_download() {
    for layer in LAYERS {
        let site = Site::start(Upstream::echo(), &[&layer[..], &["--access-log"]].concat());
        let mut connection = site.connect(SUITES[0]);
        connection.echo(payload(1, MIB)).unwrap();
        let mut flood = Vec::new();
        for _ in 0..5000 {
            connection.tls.conn.refresh_traffic_keys().unwrap();
            connection.tls.conn.write_tls(&mut flood).unwrap();
        }
        let _may_be_cut_off_already = connection.tls.sock.write_all(&flood);
        site.terminator.wait_for_stdout("client_error");
        site.assert_pipelined(usize::from(layer[1] == "pipelined"));
    }
}

#[test]
fn a_damaged_record_never_reaches_the_upstream() {
    let (upstream, reports) = collector();
    assert_damage_is_contained(&Site::start(upstream, &[]), &reports);
}

/// Sends three full records with the second damaged, under each suite.
pub(crate) fn assert_damage_is_contained(site: &Site, reports: &mpsc::Receiver<(Vec<u8>, bool)>) {
    let text = payload(1, 3 * 16_384);
    for suite in SUITES {
        let (mut connection, mut records) = (site.connect(suite), Vec::new());
        connection.tls.conn.writer().write_all(&text).unwrap();
        while connection.tls.conn.wants_write() {
            connection.tls.conn.write_tls(&mut records).unwrap();
        }
        records[20_000] ^= 1;
        connection.tls.sock.write_all(&records).unwrap();
        let (read, clean) = reports.recv_timeout(PATIENCE).unwrap();
        assert!(read == text[..16_384] && !clean, "{} bytes were delivered", read.len());
        let error = connection.read_all().unwrap_err().to_string();
        assert!(error.contains("BadRecordMac"), "{error}");
    }
    site.assert_pipelined(SUITES.len());
}
