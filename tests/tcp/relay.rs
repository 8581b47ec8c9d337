//! Bytes, and the ways in which a connection ends.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread::sleep;
use std::time::{Duration, Instant};

use test_support::{PATIENCE, Upstream, Version, eventually, payload, reset};

use crate::site::{Backend, Site, assert_cut_off, echoed};

const MIB: usize = 1 << 20;
/// Far more than the four socket buffers on the way can hold.
const UNBOUNDED: usize = 64 * MIB;
const STALL: Duration = Duration::from_millis(300);

/// Makes a test for each record layer out of each function that takes its flags.
macro_rules! on_both_layers {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[test]
            fn pipelined() {
                super::$test(&["--records", "pipelined"]);
            }

            #[test]
            fn openssl() {
                super::$test(&["--records", "openssl"]);
            }
        })+
    };
}

on_every_backend!(bytes_pass_unchanged_in_any_size);
on_both_layers!(
    a_clean_upstream_end_becomes_close_notify_after_the_last_byte,
    an_upstream_reset_never_looks_like_a_clean_end,
    a_reset_right_behind_the_data_is_no_clean_end_either,
    a_client_that_has_finished_sending_still_gets_the_reply,
    an_upstream_that_has_finished_sending_still_gets_the_upload,
    a_fin_without_close_notify_still_delivers_every_byte,
    a_client_that_writes_and_closes_without_ever_reading_has_every_byte_delivered,
    a_damaged_record_reaches_the_upstream_as_a_reset,
    a_client_that_does_not_read_holds_the_upstream_back,
    an_upstream_that_does_not_read_holds_the_client_back,
);

fn bytes_pass_unchanged_in_any_size(backend: Backend) {
    let site = Site::on(backend, &[]);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        for size in [1, 100, 16_383, 16_384, 16_385, 65_536, MIB + 1] {
            connection.echo(payload(size as u64, size)).unwrap();
        }
    }
}

#[test]
fn an_upstream_may_speak_first() {
    let site = Site::before(Upstream::named("220 ready"), &[]);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        assert_eq!(connection.read_line().unwrap(), "220 ready");
        connection.echo("HELO").unwrap();
    }
}

fn a_clean_upstream_end_becomes_close_notify_after_the_last_byte(layer: &[&str]) {
    let site = Site::before(Upstream::with(|mut stream| stream.write_all(&payload(1, 3 * MIB))), layer);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        assert!(connection.read_all().unwrap() == payload(1, 3 * MIB));
    }
}

fn an_upstream_reset_never_looks_like_a_clean_end(layer: &[&str]) {
    let upstream = Upstream::with(|mut stream| {
        stream.write_all(b"half\n")?;
        stream.read_exact(&mut [0])?;
        reset(stream)
    });
    let site = Site::before(upstream, layer);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        assert_eq!(connection.read_line().unwrap(), "half");
        connection.send("!").unwrap();
        assert_eq!(connection.read_all().unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

fn a_reset_right_behind_the_data_is_no_clean_end_either(layer: &[&str]) {
    let site = Site::before(Upstream::with(|mut stream| stream.write_all(b"half").and(reset(stream))), layer);
    for _ in 0..20 {
        assert_cut_off(
            site.client().connect(site.address()).and_then(|mut connection| connection.read_all()),
        );
    }
}

fn a_client_that_has_finished_sending_still_gets_the_reply(layer: &[&str]) {
    let upstream = Upstream::with(|mut stream| {
        let length = io::copy(&mut stream, &mut io::sink())?;
        stream.write_all(&payload(length, MIB))
    });
    let site = Site::before(upstream, layer);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        connection.send([0; 12_345]).unwrap();
        connection.close_write().unwrap();
        assert!(connection.read_all().unwrap() == payload(12_345, MIB));
    }
}

fn an_upstream_that_has_finished_sending_still_gets_the_upload(layer: &[&str]) {
    let (upstream, uploads) =
        recorder(|mut stream| stream.write_all(b"bye").and(stream.shutdown(Shutdown::Write)));
    let site = Site::before(upstream, layer);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        assert_eq!(connection.read_all().unwrap(), b"bye");
        connection.send(payload(2, MIB)).unwrap();
        connection.close_write().unwrap();
        let (bytes, end) = uploads.recv_timeout(PATIENCE).unwrap();
        assert!(bytes == payload(2, MIB) && end.is_ok());
    }
}

fn a_fin_without_close_notify_still_delivers_every_byte(layer: &[&str]) {
    let (upstream, uploads) = recorder(|_| Ok(()));
    let site = Site::before(upstream, layer);
    for version in Version::ALL {
        let mut connection = site.client().version(version).connect(site.address()).unwrap();
        connection.send(payload(3, 3 * MIB)).unwrap();
        connection.tls.sock.shutdown(Shutdown::Write).unwrap();
        let (bytes, end) = uploads.recv_timeout(PATIENCE).unwrap();
        assert!(bytes == payload(3, 3 * MIB) && end.is_ok(), "{} bytes, then {end:?}", bytes.len());
    }
}

/// With the ticket unread, or arriving later, the client's kernel answers with a reset.
fn a_client_that_writes_and_closes_without_ever_reading_has_every_byte_delivered(layer: &[&str]) {
    let (upstream, uploads) = recorder(|_| Ok(()));
    let site = Site::before(upstream, layer);
    for seed in 0..20 {
        let mut connection =
            site.client().version(Version::ALL[seed as usize % 2]).connect(site.address()).unwrap();
        connection.send(payload(seed, 5000)).unwrap();
        drop(connection);
        let (bytes, end) = uploads.recv_timeout(PATIENCE).unwrap();
        assert!(bytes == payload(seed, 5000) && end.is_ok(), "{} bytes, then {end:?}", bytes.len());
    }
}

fn a_damaged_record_reaches_the_upstream_as_a_reset(layer: &[&str]) {
    let (upstream, uploads) = recorder(|mut stream| stream.write_all(b"go\n"));
    let site = Site::before(upstream, layer);
    let mut connection = site.connect();
    connection.read_line().unwrap();
    connection.tls.sock.write_all(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
    let (bytes, end) = uploads.recv_timeout(PATIENCE).unwrap();
    assert_eq!((bytes, end.unwrap_err().kind()), (vec![], ErrorKind::ConnectionReset));
}

fn a_client_that_does_not_read_holds_the_upstream_back(layer: &[&str]) {
    let (report, written) = mpsc::channel();
    let upstream = Upstream::with(move |stream| {
        report.send(write_until_stalled(&stream, &stream)).map_err(io::Error::other)
    });
    let site = Site::before(upstream, layer);
    let mut connection = site.connect();
    let written = written.recv_timeout(PATIENCE).unwrap();
    assert!(written < UNBOUNDED);
    assert_eq!(connection.read_all().unwrap().len(), written);
}

fn an_upstream_that_does_not_read_holds_the_client_back(layer: &[&str]) {
    let (hand_over, accepted) = mpsc::channel();
    let site =
        Site::before(Upstream::with(move |stream| hand_over.send(stream).map_err(io::Error::other)), layer);
    let mut connection = site.connect();
    let socket = connection.tls.sock.try_clone().unwrap();
    let written = write_until_stalled(&socket, &mut connection);
    assert!(written < UNBOUNDED);

    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    let mut upstream = accepted.recv_timeout(PATIENCE).unwrap();
    let reader = std::thread::spawn(move || io::copy(&mut upstream, &mut io::sink()).unwrap());
    connection.close_write().unwrap();
    assert_eq!(reader.join().unwrap(), written as u64);
}

#[test]
fn an_idle_connection_keeps_no_buffer_and_two_descriptors() {
    const CONNECTIONS: usize = 150;
    let site = Site::on(Backend::Software, &["--workers", "1"]);
    let bytes = payload(4, 64 * 1024);
    let busy_then_idle = |count| -> Vec<_> {
        (0..count).map(|_| site.connect()).map(|mut it| it.echo(&bytes).map(|()| it).unwrap()).collect()
    };
    let _filling_the_pools = busy_then_idle(20);
    let (memory, descriptors) = (site.server.resident_kib(), site.server.descriptors());
    let _idle = busy_then_idle(CONNECTIONS);
    assert_eq!(site.server.descriptors() - descriptors, 2 * CONNECTIONS);
    // One buffer for a full record would be more than this, and so would libssl's connection object.
    let each = site.server.resident_kib().saturating_sub(memory) / CONNECTIONS as u64;
    assert!(each < 12, "{each} KiB for each idle connection");
}

#[test]
fn an_idle_connection_is_cut_off_after_the_idle_timeout() {
    let site = Site::echo(&["--idle-timeout", "300ms"]);
    let started = Instant::now();
    assert_cut_off(site.client().connect(site.address()).and_then(|mut connection| connection.read_all()));
    assert!(started.elapsed() >= Duration::from_millis(300));
    site.server.wait_for_metric("open_connections", &[], 0.0);
}

#[test]
fn traffic_in_one_direction_is_not_idleness() {
    let upstream = Upstream::with(|mut stream| {
        (0..30).try_for_each(|_| stream.write_all(b".").map(|()| sleep(Duration::from_millis(50))))
    });
    let site = Site::before(upstream, &["--idle-timeout", "700ms"]);
    // A stalled machine may really idle for that long, so one whole transfer is enough.
    eventually("a transfer that outlasts the timeout", || {
        site.connect().read_all().is_ok_and(|dots| dots.len() == 30)
    });
}

#[test]
fn finished_connections_give_their_descriptors_back() {
    let site = Site::echo(&["--backend", "software"]);
    let before = site.server.descriptors();
    for (index, version) in Version::ALL.into_iter().cycle().take(30).enumerate() {
        let mut connection = echoed(&site.client().version(version), site.address()).unwrap();
        match index % 3 {
            0 => connection.close_write().unwrap(),
            1 => reset(connection.tls.sock).unwrap(),
            _ => drop(connection),
        }
    }
    eventually("the descriptors are back", || site.server.descriptors() <= before);
}

/// What one connection sent, and how that ended.
type Upload = (Vec<u8>, io::Result<usize>);

/// An upstream that does `first`, then reads to the end.
fn recorder(first: fn(&TcpStream) -> io::Result<()>) -> (Upstream, Receiver<Upload>) {
    let (report, uploads) = mpsc::channel();
    let upstream = Upstream::with(move |mut stream| {
        first(&stream)?;
        let mut bytes = Vec::new();
        let end = stream.read_to_end(&mut bytes);
        report.send((bytes, end)).map_err(io::Error::other)
    });
    (upstream, uploads)
}

/// How much `writer` takes before `socket` stays full, up to [`UNBOUNDED`].
fn write_until_stalled(socket: &TcpStream, mut writer: impl Write) -> usize {
    socket.set_write_timeout(Some(STALL)).unwrap();
    // rustls turns to reading when it cannot write.
    socket.set_read_timeout(Some(STALL)).unwrap();
    let mut written = 0;
    while written < UNBOUNDED {
        match writer.write(&[0; 16 * 1024]) {
            Ok(length) => written += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("{error}"),
        }
    }
    written
}
