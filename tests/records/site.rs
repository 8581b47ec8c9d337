//! A terminator in front of an upstream. Its records are pipelined by default.

use std::net::SocketAddr;
use std::process::Command;

use test_support::{Authority, CipherSuite, Client, Connection, KeyType, Terminator, Upstream, eventually};

pub(crate) const MIB: usize = 1 << 20;
pub(crate) const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

pub(crate) const LAYERS: [[&str; 2]; 2] = [["--records", "openssl"], ["--records", "pipelined"]];

pub(crate) const SUITES: [CipherSuite; 6] = [
    CipherSuite::TLS13_AES_128_GCM_SHA256,
    CipherSuite::TLS13_AES_256_GCM_SHA384,
    CipherSuite::TLS13_CHACHA20_POLY1305_SHA256,
    CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
    CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
];

pub(crate) struct Site {
    pub(crate) root: Authority,
    pub(crate) terminator: Terminator,
    _upstream: Upstream,
}

impl Site {
    pub(crate) fn start(upstream: Upstream, flags: &[&str]) -> Self {
        Self::run(Terminator::command(), upstream, flags)
    }

    /// On the device model, with these `QAT_MODEL` settings.
    pub(crate) fn on_model(settings: &str, upstream: Upstream, flags: &[&str]) -> Self {
        let command = qat_model_run::command(Terminator::binary(), &format!("vfs=1,stats=1,{settings}"));
        Self::run(command, upstream, &[flags, &["--backend", "qat", "--workers", "1"]].concat())
    }

    fn run(mut command: Command, upstream: Upstream, flags: &[&str]) -> Self {
        let root = Authority::root();
        let identity = root.localhost(KeyType::Rsa2048);
        let flags = [flags, &["--log-level", "debug"]].concat();
        let terminator = Terminator::spawn(command.args(Terminator::flags(&identity, &upstream, &flags)));
        Self { root, terminator, _upstream: upstream }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.terminator.address()
    }

    pub(crate) fn connect(&self, suite: CipherSuite) -> Connection {
        Client::new(&self.root).suites(&[suite]).connect(self.address()).unwrap()
    }

    /// Exactly this many connections have left libssl.
    #[track_caller]
    pub(crate) fn assert_pipelined(&self, connections: usize) {
        eventually("the hand-overs", || self.terminator.count_log("records are pipelined") == connections);
    }

    pub(crate) fn operations(&self, backend: &str, operation: &str) -> f64 {
        self.terminator.metric("crypto_operations_total", &[("backend", backend), ("operation", operation)])
    }
}

/// Text that differs by position, for clients whose output is read as text.
pub(crate) fn numbered_lines(count: usize) -> String {
    (0..count).map(|number| format!("line {number:010}\n")).collect()
}
