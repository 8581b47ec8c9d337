//! Debian 13's HAProxy with `ssl-mode-async`, as a master and its workers.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use test_support::{
    Authority, Client, KeyType, Process, ReservedPort, Signal, Upstream, eventually, eventually_some, reset,
};

use crate::fixture::{DEVICE, LANES, Master, Setup, Totals, children, clients, crowd, wait_for_listener};
use crate::programs::haproxy_cfg;

struct Haproxy {
    master: Master,
    address: SocketAddr,
    clients: Vec<Client>,
    _kept: (Setup, Upstream, ReservedPort),
}

impl Haproxy {
    fn start(setup: Setup, key: KeyType, edit: impl FnOnce(String) -> String) -> Self {
        let (authority, upstream, port) = (Authority::root(), Upstream::echo(), ReservedPort::new());
        let bundle = setup.files.write("bundle.pem", authority.localhost(key).bundle_pem());
        // The socket hands the listener to the next worker, so that a reload refuses nobody.
        let global =
            format!("nbthread 2\n    stats socket {} expose-fd listeners", setup.files.path("socket"));
        let config = setup
            .files
            .write("haproxy.cfg", edit(haproxy_cfg(&global, &bundle, port.address(), upstream.address())));
        let master =
            Master(Process::spawn(setup.debian_13("usr/sbin/haproxy").args(["-W", "-db", "-f", &config])));
        master.0.wait_for_log("Loading success");
        wait_for_listener(port.address());
        Self { master, address: port.address(), clients: clients(&authority), _kept: (setup, upstream, port) }
    }

    fn serve(&self, connections: usize) {
        crowd(&self.clients, self.address, connections);
    }

    /// The CPU serves until the device has started.
    fn wait_for_device(&self) {
        self.serve(1);
        self.master.0.wait_for_log("QAT offload has begun");
    }

    fn eventfds(&self) -> usize {
        let [worker] = children(self.master.0.pid())[..] else { panic!("not one worker") };
        let files = fs::read_dir(format!("/proc/{worker}/fd"))
            .unwrap()
            .flatten()
            .filter_map(|it| fs::read_link(it.path()).ok());
        files.filter(|file| file.to_string_lossy().contains("eventfd")).count()
    }

    /// Sends hellos, and hangs up on them: half with a reset.
    fn abandon(&self, count: usize, before_hanging_up: impl FnOnce()) {
        let hello = self.clients[1].hello();
        let mut sockets: Vec<_> = (0..count).map(|_| TcpStream::connect(self.address).unwrap()).collect();
        sockets.iter_mut().for_each(|socket| socket.write_all(&hello).unwrap());
        before_hanging_up();
        sockets.into_iter().step_by(2).for_each(|socket| reset(socket).unwrap());
    }

    /// A soft stop ends only once every paused job has, and each worker must exit by itself.
    fn stop(mut self) -> Totals {
        self.master.0.signal(Signal::USR1);
        let (status, log) = (self.master.0.wait(), self.master.0.log());
        assert!(status.success() && !log.contains("ALERT") && !log.contains("panicked"), "{status}\n{log}");
        Totals::of(&log)
    }
}

#[test]
fn every_signature_and_exchange_goes_through_the_lanes() {
    for (key, signature) in
        [(KeyType::Rsa2048, "rsa_sign"), (KeyType::P256, "ecdsa_sign"), (KeyType::P384, "ecdsa_sign")]
    {
        let haproxy = Haproxy::start(Setup::with_module(LANES), key, |it| it);
        haproxy.serve(5);
        let (handshakes, totals) = (15 * haproxy.clients.len() as u64, haproxy.stop());
        for operation in [signature, "ecdh_keygen", "ecdh_derive"] {
            assert_eq!(totals.sum(operation), handshakes, "{key:?}: {totals:?}");
        }
        totals.assert_has("multibuffer", &[signature, "ecdh_keygen", "ecdh_derive"]);
        assert!(totals.sum("batches") < totals.sum("multibuffer"), "no batch was shared: {totals:?}");
    }
}

#[test]
fn keys_that_no_backend_takes_still_serve() {
    for key in [KeyType::Rsa2560, KeyType::RsaUnbalanced, KeyType::Ed25519] {
        let haproxy = Haproxy::start(Setup::with_module(""), key, |it| it);
        haproxy.serve(1);
        assert_eq!(haproxy.stop().sum("_sign"), 0, "{key:?}");
    }
}

#[test]
fn its_own_lines_load_the_module_without_openssl_cnf() {
    let directory = crate::programs::module().parent().unwrap().display();
    let lines = format!(
        "global\n    ssl-provider-path {directory}\n    ssl-provider default\n    ssl-provider qatcrypto\n    ssl-propquery ?provider=qatcrypto\n"
    );
    let haproxy = Haproxy::start(Setup::with_configuration(""), KeyType::Rsa2048, |it| lines + &it);
    let before = haproxy.eventfds();
    let mut connection = haproxy.clients[1].connect(haproxy.address).unwrap();
    connection.echo("hello").unwrap();
    assert_eq!(haproxy.eventfds(), before + 1, "the handshake did not pause");
    drop(connection);
    haproxy.stop();
}

#[test]
fn reloads_under_load_fail_no_handshake() {
    for (setup, backend) in
        [(Setup::with_module(""), ""), (Setup::with_module(DEVICE).on_model("latency_us=500"), "qat.")]
    {
        let (haproxy, is_over) = (Haproxy::start(setup, KeyType::Rsa2048, |it| it), AtomicBool::new(false));
        let master = &haproxy.master.0;
        let mut oldest = haproxy.clients[0].connect(haproxy.address).unwrap();
        thread::scope(|scope| {
            let reloads = scope.spawn(|| {
                for loads in 2..=4 {
                    haproxy.serve(1);
                    eventually("the device starts", || {
                        backend.is_empty() || master.count_log("offload has begun") >= loads - 1
                    });
                    haproxy.serve(1);
                    master.signal(Signal::USR2);
                    eventually("the reload", || master.count_log("Loading success") == loads);
                }
                haproxy.serve(1);
                is_over.store(true, Ordering::Relaxed);
            });
            while !is_over.load(Ordering::Relaxed) && !reloads.is_finished() {
                crowd(&haproxy.clients[..2], haproxy.address, 2);
            }
        });
        oldest.echo("the first worker is still here").unwrap();
        drop(oldest);
        let totals = haproxy.stop();
        assert!(totals.sum(&format!("{backend}rsa_sign")) > 0, "{totals:?}");
    }
}

#[test]
fn abandoned_handshakes_hold_up_no_others_and_leave_no_descriptor() {
    let haproxy = Haproxy::start(Setup::with_module(LANES), KeyType::Rsa4096, |it| it);
    let before = haproxy.eventfds();
    thread::scope(|scope| {
        scope.spawn(|| haproxy.serve(2));
        // The first answer shows that the others are under way.
        (0..10).for_each(|_| haproxy.abandon(30, || crowd(&haproxy.clients[1..2], haproxy.address, 1)));
    });
    eventually("every wait fd is closed", || haproxy.eventfds() == before);
    haproxy.serve(1);
    haproxy.stop();
}

/// HAProxy frees such a connection without letting its job end.
#[test]
fn handshakes_reset_while_with_the_device_are_counted_and_bounded() {
    let setup = Setup::with_module(&format!("{DEVICE}\noffload = rsa_sign\nlost_job_limit = 8"))
        .on_model("latency_us=700000");
    let haproxy = Haproxy::start(setup, KeyType::Rsa2048, |it| it);
    haproxy.wait_for_device();
    eventually("the limit is reached", || {
        let before = haproxy.eventfds();
        haproxy.abandon(20, || {
            eventually("the jobs pause", || {
                haproxy.eventfds() >= before + 10 || haproxy.master.0.count_log("lost_job_limit") > 0
            });
        });
        haproxy.serve(1);
        haproxy.master.0.count_log("lost_job_limit") == 1
    });
    assert!((8..40).contains(&haproxy.stop().sum("lost_jobs")));
}

#[test]
fn the_device_takes_signatures_and_exchanges() {
    for (key, signature) in [(KeyType::Rsa2048, "rsa_sign"), (KeyType::P384, "ecdsa_sign")] {
        let haproxy =
            Haproxy::start(Setup::with_module(DEVICE).on_model("latency_us=200,reorder=1"), key, |it| it);
        haproxy.wait_for_device();
        haproxy.serve(3);
        let totals = haproxy.stop();
        totals.assert_has("qat", &[signature, "ecdh_keygen", "ecdh_derive"]);
        assert_eq!(totals.sum("fallback.wrong"), 0, "{totals:?}");
    }
}

#[test]
fn no_fault_of_the_device_fails_a_handshake() {
    let faults = [
        ("corrupt_rsa_every=5", "fallback.wrong_result"),
        ("drop_every=9", "fallback.timeout"),
        ("late_every=9,late_ms=600", "fallback.timeout"),
        ("reset_after=60,down_ms=200", "fallback."),
        ("services=asym/asym,hang_vf=0,hang_after=25", "fallback."),
        ("absent_ms=500", "qat.rsa_sign"),
    ];
    thread::scope(|scope| {
        for (fault, sign) in faults {
            scope.spawn(move || {
                let setup = Setup::with_module("backend = qat")
                    .on_model(&format!("healthy_first=20,latency_us=2000,{fault}"));
                let haproxy = Haproxy::start(setup, KeyType::Rsa2048, |it| it);
                haproxy.wait_for_device();
                haproxy.serve(3);
                haproxy.abandon(10, || ());
                haproxy.serve(1);
                let totals = haproxy.stop();
                assert!(totals.sum(sign) > 0 && totals.sum("qat.") > 0, "{fault}: {totals:?}");
            });
        }
    });
}

/// HAProxy does not count a provider's descriptors, and aborts on one beyond its table.
#[test]
fn the_manuals_two_limits_leave_room_for_every_wait_fd() {
    let scaled =
        |config: String| config.replace("maxconn 6000", "maxconn 150").replace("maxconn 4000", "maxconn 100");
    let haproxy = Haproxy::start(Setup::with_module(LANES), KeyType::P256, |it| {
        assert!(it.contains("maxconn 6000") && it.contains("maxconn 4000"));
        scaled(it)
    });
    let connect = || eventually_some("a connection", || haproxy.clients[1].connect(haproxy.address).ok());
    let mut connections: Vec<_> = (0..100).map(|_| connect()).collect();
    connections.iter_mut().for_each(|connection| connection.echo("hello").unwrap());
    assert!(haproxy.eventfds() >= 100);
    drop(connections);
    haproxy.stop();
}
