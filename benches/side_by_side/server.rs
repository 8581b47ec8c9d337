//! Starting the contenders, and reading their CPU time.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use test_support::{Identity, Process, ReservedPort, Scratch, Terminator, eventually};
use tokio::time::sleep;

use crate::bench::Bench;
use crate::peers;

/// A server that uses less than `QUIET_CPU` in `QUIET_FOR` has finished with its last connections.
const QUIET_FOR: Duration = Duration::from_millis(10);
const QUIET_CPU: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Contender {
    Terminator,
    Nginx,
    Haproxy,
    Rustls,
}

impl Contender {
    pub(crate) const ALL: [Self; 4] = [Self::Terminator, Self::Nginx, Self::Haproxy, Self::Rustls];
    pub(crate) const PEERS: &[Self] = &[Self::Nginx, Self::Haproxy, Self::Rustls];
    pub(crate) const PROXIES: &[Self] = &[Self::Nginx, Self::Haproxy];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Terminator => "tls-terminator",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Rustls => "rustls",
        }
    }
}

/// What every contender of a row serves.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) identity: Identity,
    pub(crate) upstream: SocketAddr,
    pub(crate) http: bool,
    /// The file of the CA that every client must have a certificate from.
    pub(crate) client_ca: Option<String>,
    /// For the rustls relay, in each direction.
    pub(crate) relay_buffer: usize,
    /// For HAProxy. The terminator has a flag.
    pub(crate) gzip: bool,
}

/// One way to run the terminator.
#[derive(Clone, Copy, Default)]
pub(crate) struct Variant<'a> {
    pub(crate) flags: &'a [&'a str],
    /// `QAT_MODEL` settings, to run it on the device model.
    pub(crate) model: Option<&'a str>,
}

pub(crate) struct Server {
    pub(crate) contender: Contender,
    pub(crate) address: SocketAddr,
    running: Running,
}

enum Running {
    Terminator(Terminator),
    Peer { process: Process, _files: Scratch, _port: ReservedPort },
}

impl Server {
    /// Each build of the terminator once for each variant, then the peers; of these, the ones that were asked for.
    pub(crate) fn field(bench: &Bench, site: &Site, variants: &[Variant], peers: &[Contender]) -> Vec<Self> {
        let ours = variants.iter().filter(|_| bench.includes(Contender::Terminator));
        let peers = peers.iter().filter(|peer| bench.includes(**peer));
        ours.flat_map(|variant| {
            bench.binaries.iter().map(|binary| Self::build(bench, binary, site, *variant))
        })
        .chain(peers.map(|peer| Self::start(bench, site, *peer)))
        .collect()
    }

    pub(crate) fn start(bench: &Bench, site: &Site, contender: Contender) -> Self {
        let (files, port) = (Scratch::new(), ReservedPort::new());
        let address = port.address();
        let mut command = match contender {
            Contender::Terminator => return Self::terminator(bench, site, Variant::default()),
            Contender::Nginx => peers::nginx(site, address, &files),
            Contender::Haproxy => peers::haproxy(site, address, &files),
            Contender::Rustls => peers::rustls(site, address),
        };
        let process = bench.on_server_core(|| Process::spawn(&mut command));
        eventually("the peer listens", || {
            assert!(process.is_running(), "{} did not start", contender.name());
            TcpStream::connect(address).is_ok()
        });
        Self { contender, address, running: Running::Peer { process, _files: files, _port: port } }
    }

    pub(crate) fn terminator(bench: &Bench, site: &Site, variant: Variant) -> Self {
        Self::build(bench, &bench.binaries[0], site, variant)
    }

    fn build(bench: &Bench, binary: &Path, site: &Site, variant: Variant) -> Self {
        let mut flags = vec!["--workers", "1"];
        flags.extend(site.client_ca.iter().flat_map(|ca| ["--client-ca", ca]));
        flags.extend(site.http.then_some(["--mode", "http"]).into_iter().flatten());
        flags.extend(variant.flags);
        // A row's own flag wins over the same one from the command line.
        let extra = bench.options.flags.chunk_by(|_, next| !next.starts_with("--"));
        let extra = extra.filter(|flag| !variant.flags.contains(&flag[0].as_str()));
        flags.extend(extra.flatten().map(String::as_str));
        let mut command = match variant.model {
            Some(model) => qat_model_run::command(binary, &format!("cpu={},{model}", bench.client_core)),
            None => Command::new(binary),
        };
        command.args(Terminator::flags(&site.identity, site.upstream, &flags));
        let terminator = bench.on_server_core(|| Terminator::spawn(&mut command));
        let address = terminator.address();
        Self { contender: Contender::Terminator, address, running: Running::Terminator(terminator) }
    }

    pub(crate) fn process(&self) -> &Process {
        match &self.running {
            Running::Terminator(terminator) => terminator,
            Running::Peer { process, .. } => process,
        }
    }

    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let Running::Terminator(terminator) = &self.running else { panic!("a peer has no metrics") };
        terminator.metric(name, labels)
    }

    /// Microseconds of CPU, user and kernel, for each exchange that `work` says it made. The span is from
    /// idle to idle, so no exchange is counted in part.
    pub(crate) async fn cpu_per_exchange(&self, work: impl Future<Output = usize>) -> f64 {
        let before = self.cpu_time_once_quiet().await;
        let exchanges = work.await;
        (self.cpu_time_once_quiet().await - before).as_secs_f64() * 1e6 / exchanges as f64
    }

    pub(crate) async fn cpu_time_once_quiet(&self) -> Duration {
        let mut earlier = self.process().cpu_time();
        for _ in 0..1000 {
            sleep(QUIET_FOR).await;
            let now = self.process().cpu_time();
            if now.abs_diff(earlier) < QUIET_CPU {
                return now;
            }
            earlier = now;
        }
        panic!("{} stays busy without a load", self.contender.name());
    }
}
