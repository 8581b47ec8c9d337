//! A terminator that dies if it takes more memory than it should.

use std::fmt::Display;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use test_support::{Authority, Client, Connection, Identity, KeyType, Terminator};

/// Of writable mappings, touched or not. Threads' stacks and the allocator's reserves take about half.
const CAP_MIB: u64 = 256;

pub(crate) struct Capped {
    pub(crate) terminator: Terminator,
    pub(crate) authority: Authority,
    resident_at_start: u64,
    _identity: Identity,
}

pub(crate) fn command() -> Command {
    let mut command = Command::new("sh");
    let script = format!("ulimit -d {} && exec \"$0\" \"$@\"", CAP_MIB * 1024);
    command.args(["-c", &script]).arg(Terminator::binary());
    command
}

/// For a test that opens more than the usual 1,024.
pub(crate) fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}

impl Capped {
    /// One worker, with timeouts so long that only a limit can end a connection.
    pub(crate) fn serve(upstream: impl Display, flags: &[&str]) -> Self {
        Self::with_key(KeyType::P256, upstream, flags)
    }

    pub(crate) fn with_key(key: KeyType, upstream: impl Display, flags: &[&str]) -> Self {
        let authority = Authority::root();
        let identity = authority.localhost(key);
        let flags = [&["--workers", "1", "--handshake-timeout", "1h"], flags].concat();
        let terminator = Terminator::spawn(command().args(Terminator::flags(&identity, upstream, &flags)));
        Self {
            resident_at_start: terminator.status_kib("RssAnon"),
            terminator,
            authority,
            _identity: identity,
        }
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.authority)
    }

    pub(crate) fn connect(&self, protocols: &[&str]) -> Connection {
        self.client().alpn(protocols).connect(self.terminator.address()).unwrap()
    }

    /// How far its resident memory has ever been above that at the start, less pages of code.
    pub(crate) fn peak_growth_kib(&self) -> u64 {
        let [peak, code] = ["VmHWM", "RssFile"].map(|field| self.terminator.status_kib(field));
        peak.saturating_sub(code + self.resident_at_start)
    }
}
