//! One terminator with a listener for each mode and record layer.

use std::net::SocketAddr;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use test_support::{
    Authority, Client, Identity, KeyType, PATIENCE, Process, ReservedPort, Scratch, Terminator, Upstream,
};

use crate::{filtered, origin, postgres};

/// Each is named after its mode and its record layer.
pub(crate) const LISTENERS: [&str; 4] = ["tcp-openssl", "tcp-pipelined", "http-openssl", "http-pipelined"];
/// The name whose upstream keeps dying.
pub(crate) const MORTAL: &str = "mortal.test";
/// The name with an ECDSA certificate.
pub(crate) const ELLIPTIC: &str = "elliptic.test";

pub(crate) struct Site {
    pub(crate) terminator: Terminator,
    pub(crate) setup: Setup,
}

pub(crate) struct Setup {
    /// Reloads swap between these.
    pub(crate) identities: [Identity; 2],
    pub(crate) mortal: ReservedPort,
    pub(crate) authority: Authority,
    pub(crate) databases: postgres::Servers,
    elliptic: Identity,
    origin: Upstream,
    /// Shares a group with the origin, so that connects keep failing over.
    dead: ReservedPort,
    /// The terminator's own plain listener, which serves as its HTTP/2 upstream.
    h2c: ReservedPort,
    /// Its own listener for mutual TLS, which is the far end of its tunnel.
    far_end: ReservedPort,
    files: Scratch,
}

impl Site {
    pub(crate) fn start(command: &mut Command) -> Self {
        let authority = Authority::root();
        let rsa = || authority.leaf("localhost").dns("localhost").dns(MORTAL).key_type(KeyType::Rsa2048);
        let setup = Setup {
            identities: [rsa().issue(), rsa().key(KeyType::Rsa2048.generate()).issue()],
            elliptic: authority.leaf(ELLIPTIC).dns(ELLIPTIC).key_type(KeyType::P256).issue(),
            authority,
            origin: Upstream::with(|stream| origin::serve(&stream)),
            mortal: ReservedPort::new(),
            dead: ReservedPort::new(),
            h2c: ReservedPort::new(),
            far_end: ReservedPort::new(),
            databases: postgres::Servers::start(),
            files: Scratch::new(),
        };
        let config = setup.write_config(&setup.identities[0].key_path, 0);
        command.args(["--config", &config, "--backend", "qat", "--offload", "all"]);
        let process = Process::spawn(command);
        // Under Valgrind on a loaded machine, starting takes longer than any other wait.
        let start = Instant::now();
        while process.is_running() && process.count_log("listening") == 0 && start.elapsed() < 5 * PATIENCE {
            sleep(Duration::from_millis(50));
        }
        Self { terminator: Terminator::adopt(process), setup }
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.setup.authority)
    }

    /// Each listener in turn.
    pub(crate) fn address(&self, round: usize) -> SocketAddr {
        self.terminator.listener(LISTENERS[round % LISTENERS.len()])
    }
}

impl Setup {
    /// Serves the certificate of that one of the `identities`, with `key`.
    pub(crate) fn write_config(&self, key: &str, identity: usize) -> String {
        let Self { origin, mortal, dead, h2c, elliptic, .. } = self;
        let mut text = format!(
            "workers = 2\nadmin = '127.0.0.1:0'\n\
             [upstream.origin]\naddresses = ['{dead}', '{origin}']\nfail_timeout = '1s'\nconnect_timeout = '1m'\n"
        );
        for (index, name) in LISTENERS.iter().enumerate() {
            let (mode, records) = name.split_once('-').unwrap();
            text += &format!(
                "[[listener]]\nname = '{name}'\nlisten = '127.0.0.{}:0'\nmode = '{mode}'\nrecords = '{records}'\n\
                 cert = ['{}', '{}']\nkey = ['{key}', '{}']\nupstream = 'origin'\nhandshake_timeout = '1m'\n",
                index + 1,
                self.identities[identity].cert_path,
                elliptic.cert_path,
                elliptic.key_path,
            );
            if mode == "http" {
                text += &format!(
                    "gzip = true\nheader_timeout = '1m'\n\
                     [[listener.route]]\npath = '/h2c'\nupstream = '{h2c}'\nupstream_protocol = 'http2'\n"
                );
                text += &filtered::routes(origin, &self.files);
            }
            text += &format!("[[listener.host]]\nnames = ['{MORTAL}']\nupstream = '{mortal}'\n");
        }
        text += &format!(
            "[[listener]]\nname = 'h2c'\nlisten = '{h2c}'\nmode = 'http'\nplain = true\nupstream = 'origin'\n\
             header_timeout = '1m'\nkeep_alive_timeout = '1s'\n"
        );
        self.files.write("config.toml", text + &self.sidecar_listeners())
    }

    fn sidecar_listeners(&self) -> String {
        let Self { far_end, elliptic: Identity { cert_path, key_path, .. }, .. } = self;
        let (ca, [one, two]) = (&self.authority.cert_path, &self.databases.upstreams);
        let tls = format!("cert = '{cert_path}'\nkey = '{key_path}'\nhandshake_timeout = '1m'");
        format!(
            "[[listener]]\nname = 'postgres'\nlisten = '127.0.0.5:0'\nstarttls = 'postgres'\n{tls}\n\
             upstream = ['{one}', '{two}']\nconnect_timeout = '1m'\n\
             [[listener]]\nname = 'limited'\nlisten = '127.0.0.6:0'\n{tls}\nupstream = 'origin'\n\
             deny_from = '127.2.0.0/16'\nmax_connections_per_address = 2\n\
             handshake_rate_per_address = '1/h'\nhandshake_burst_per_address = 3\n\
             [[listener]]\nname = 'far-end'\nlisten = '{far_end}'\n{tls}\nclient_ca = '{ca}'\nupstream = 'origin'\n\
             [[listener]]\nname = 'tunnel'\nlisten = '127.0.0.7:0'\nplain = true\nupstream = '{far_end}'\n\
             upstream_ca = '{ca}'\nupstream_server_name = '{ELLIPTIC}'\nconnect_timeout = '1m'\n\
             upstream_cert = '{}'\nupstream_key = '{}'\n",
            self.identities[0].cert_path, self.identities[0].key_path,
        )
    }
}
