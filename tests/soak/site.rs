//! One terminator with a listener for each mode and record layer.

use std::net::SocketAddr;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use test_support::{
    Authority, Client, Identity, KeyType, PATIENCE, Process, ReservedPort, Scratch, Terminator, Upstream,
};

use crate::{filtered, origin};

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
    authority: Authority,
    elliptic: Identity,
    origin: Upstream,
    /// Shares a group with the origin, so that connects keep failing over.
    dead: ReservedPort,
    /// The terminator's own plain listener, which serves as its HTTP/2 upstream.
    h2c: ReservedPort,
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
        self.files.write("config.toml", text)
    }
}
