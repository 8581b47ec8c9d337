//! Everything that is being served, validated and immutable. Flags, files and Kubernetes each make one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;

use crate::acme::{Challenges, Wish};
use crate::address::Address;
use crate::guard::Guard;
use crate::names::NameMap;
use crate::route::Router;
use crate::spiffe::Workload;
use crate::tls::{Acceptor, Dated, Identity, TicketKeys};
use crate::upstream::{BackendTls, Upstream};

/// The ALPN names of what [`Service::Http`] speaks, best first.
pub(crate) const HTTP_PROTOCOLS: [&str; 3] = ["h2", "http/1.1", "http/1.0"];

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) listeners: Vec<Arc<Listener>>,
    /// Every upstream that a listener refers to, for health checks and metrics. Names are unique.
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    /// Every certificate that a listener holds, for expiry warnings and metrics.
    pub(crate) certificates: Vec<Arc<Identity>>,
    /// Of every CA and CRL that peers are checked against.
    pub(crate) dates: Vec<Dated>,
    /// The files in certificate directories that could not be loaded, each with why.
    pub(crate) bad_certificates: BTreeMap<String, String>,
    pub(crate) supplies: Supplies,
    /// `None` leaves it as it is.
    pub(crate) log_level: Option<tracing::Level>,
    pub(crate) limits: Limits,
    /// `None` leaves the keys to the process, which rotates them in memory.
    pub(crate) ticket_keys: Option<Arc<TicketKeys>>,
}

/// Where identities come from that are in no file.
#[derive(Clone, Default)]
pub(crate) struct Supplies {
    pub(crate) acme: Vec<Wish>,
    pub(crate) workload: Option<Arc<Workload>>,
    /// The workload had never had an identity when the snapshot was made, which is then not fit to serve.
    pub(crate) awaits_identity: bool,
}

impl Supplies {
    pub(crate) fn is_empty(&self) -> bool {
        self.acme.is_empty() && self.workload.is_none()
    }
}

impl Snapshot {
    /// Logs what has expired or soon will, each at most once a day.
    pub(crate) fn warn_about_dates(&self) {
        self.certificates.iter().for_each(|certificate| certificate.warn_about_dates());
        self.dates.iter().for_each(Dated::warn_about_dates);
    }
}

pub(crate) struct Listener {
    /// Unique. It labels metrics and logs, and is part of what a session ticket is bound to.
    pub(crate) name: String,
    pub(crate) address: Address,
    /// `None` for a plain listener.
    pub(crate) tls: Option<Acceptor>,
    pub(crate) starttls: Option<Starttls>,
    /// The names whose ACME challenges it answers itself.
    pub(crate) challenges: Option<Arc<Challenges>>,
    pub(crate) service: Service,
    /// In TCP mode, the TLS that each name's upstream is spoken to with.
    pub(crate) upstream_tls: NameMap<Option<Arc<BackendTls>>>,
    /// Names whose TLS is relayed untouched. `None` terminates a name that a wildcard would pass on.
    pub(crate) passthrough: NameMap<Option<Arc<Upstream>>>,
    /// Peers in these networks must send a PROXY protocol header; no other may.
    pub(crate) accept_proxy: Vec<IpNet>,
    /// Judged once any PROXY header has said who the client is.
    pub(crate) guard: Guard,
    pub(crate) timeouts: Timeouts,
    pub(crate) access_log: bool,
    /// If its address cannot be bound, the rest of the snapshot is served all the same.
    pub(crate) is_optional: bool,
}

impl Listener {
    pub(crate) fn new(name: String, address: Address, tls: Option<Acceptor>, service: Service) -> Self {
        Self {
            name,
            address,
            tls,
            starttls: None,
            challenges: None,
            service,
            upstream_tls: NameMap::default(),
            passthrough: NameMap::default(),
            accept_proxy: Vec::new(),
            guard: Guard::default(),
            timeouts: Timeouts::default(),
            access_log: false,
            is_optional: false,
        }
    }
}

/// A listener that follows reloads.
pub(crate) type LiveListener = Arc<ArcSwap<Listener>>;

/// A protocol whose clients ask for TLS in plaintext first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Starttls {
    #[value(alias = "postgresql")]
    Postgres,
}

pub(crate) enum Service {
    /// The upstream for each SNI name.
    Tcp(NameMap<Arc<Upstream>>),
    Http(Arc<Router>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timeouts {
    /// From accepting a connection to the end of its handshake.
    pub(crate) handshake: Duration,
    /// How long a relayed connection may move no byte in either direction.
    pub(crate) idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { handshake: Duration::from_secs(10), idle: Duration::from_secs(3600) }
    }
}

/// For the whole process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) connections: usize,
    /// Handshakes between their ClientHello and their end. Each holds about 64 KiB.
    pub(crate) handshakes: usize,
    /// Of HTTP bodies that wait for slow peers. `None` goes by the number of workers.
    pub(crate) buffered_bytes: Option<usize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 100_000, handshakes: 4096, buffered_bytes: None }
    }
}
