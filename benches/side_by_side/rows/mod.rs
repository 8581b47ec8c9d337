//! What is measured. A row yields one or more lines of the table.

mod cpu;
mod devices;
mod http_memory;
mod latency;
mod records;
mod scale;

use std::path::Path;

use clap::ValueEnum;
use test_support::{KeyType, NamedGroup};

use crate::bench::Bench;
use crate::client::Client;
use crate::load::{Caller, Work};
use crate::report::Figure;
use crate::server::{Contender, Server, Site, Variant};
use crate::upstream;

const DEFAULTS: Variant = Variant { flags: &[], model: None };
const LIBSSL_RECORDS: Variant = Variant { flags: &["--records", "openssl"], model: None };

/// The rustls relay gets the size that suits it best: it clears its buffers for each connection.
const SMALL_RELAY_BUFFER: usize = 2 << 10;
const BULK_RELAY_BUFFER: usize = 256 << 10;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Row {
    Rsa2048,
    Rsa4096,
    Ecdsa,
    Hybrid,
    P384,
    Resumed,
    ClientCertificate,
    ClientResumed,
    ClientUnseen,
    Bulk,
    Http1,
    Http2,
    LatencyAlone,
    LatencyLoaded,
    IdleMemory,
    IdleHttp,
    UnreadResponses,
    OpenConnections,
    Certificates,
    Reload,
    Ab,
    QatModel,
    QatRecovery,
    RecordsInFlight,
}

impl Row {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("no row is skipped").get_name().to_owned()
    }

    pub(crate) async fn measure(self, bench: &Bench<'_>) -> Vec<Figure> {
        use KeyType::{P256, P384, Rsa2048, Rsa4096};
        const CLASSICAL: Work = Work::Handshakes(NamedGroup::X25519);
        const HYBRID: Work = Work::Handshakes(NamedGroup::X25519MLKEM768);
        let compare = async |key, work, title| cpu::compare(bench, key, work, &[(title, DEFAULTS)]).await;
        let has_terminator = bench.includes(Contender::Terminator);
        match self {
            Self::Rsa2048 => compare(Rsa2048, CLASSICAL, "RSA-2048").await,
            Self::Rsa4096 => compare(Rsa4096, CLASSICAL, "RSA-4096").await,
            Self::Ecdsa => compare(P256, CLASSICAL, "ECDSA P-256").await,
            Self::Hybrid => compare(P256, HYBRID, "ECDSA P-256, X25519MLKEM768").await,
            Self::P384 => compare(P384, CLASSICAL, "ECDSA P-384").await,
            Self::ClientCertificate => compare(P256, Work::Mutual(Caller::Known), "Client certificate").await,
            Self::ClientResumed => {
                compare(P256, Work::Mutual(Caller::Resuming), "Client certificate, resumed").await
            }
            Self::ClientUnseen => {
                compare(P256, Work::Mutual(Caller::Unseen), "Client certificate, never seen").await
            }
            Self::Resumed => compare(P256, Work::Resumptions, "Resumed").await,
            Self::Bulk => {
                let lines =
                    [("1 MiB response", DEFAULTS), ("1 MiB response, libssl's records", LIBSSL_RECORDS)];
                cpu::compare(bench, P256, Work::Bulk, &lines).await
            }
            Self::Http1 => compare(P256, Work::Http1, "HTTP/1.1, 1 KiB, kept alive").await,
            Self::Http2 => compare(P256, Work::Http2, "HTTP/2, 1 KiB, kept alive").await,
            Self::LatencyAlone => latency::alone(bench).await,
            Self::LatencyLoaded => latency::loaded(bench).await,
            Self::IdleMemory => scale::idle_memory(bench).await,
            Self::IdleHttp => http_memory::idle(bench).await,
            Self::UnreadResponses => http_memory::unread(bench).await,
            Self::OpenConnections => scale::open_connections(bench).await,
            Self::Ab => cpu::apache_bench(bench).await,
            Self::Certificates if has_terminator => scale::certificates(bench).await,
            Self::Reload if has_terminator => scale::reload(bench).await,
            Self::QatModel if has_terminator => cpu::on_the_model(bench).await,
            Self::QatRecovery if has_terminator => devices::recovery(bench).await,
            Self::RecordsInFlight if has_terminator => records::in_flight(bench).await,
            Self::RecordsInFlight
            | Self::Certificates
            | Self::Reload
            | Self::QatModel
            | Self::QatRecovery => Vec::new(),
        }
    }
}

fn site(bench: &Bench, key_type: KeyType) -> Site {
    let (identity, upstream) = (bench.authority.localhost(key_type), upstream::start());
    let relay_buffer = bench.options.relay_buffer.unwrap_or(SMALL_RELAY_BUFFER);
    Site { identity, upstream, http: false, gzip: false, client_ca: None, relay_buffer }
}

fn client(bench: &Bench, server: &Server) -> Client {
    Client::new(&bench.authority, server.address, NamedGroup::X25519, &[])
}

/// A line for each variant and build of the terminator, which lead `servers`, with the same peers in each.
fn lines(
    bench: &Bench,
    titles: &[&str],
    unit: &'static str,
    servers: &[Server],
    values: &[f64],
) -> Vec<Figure> {
    // A build is named after its directory, such as `optimized`.
    let build = |binary: &Path| {
        let directory = binary.parent().and_then(Path::file_name).filter(|_| bench.binaries.len() > 1);
        directory.map(|name| name.display().to_string())
    };
    let titles =
        titles.iter().flat_map(|title| bench.binaries.iter().map(move |binary| (*title, build(binary))));
    let line = |(variant, (title, build)): (usize, (&str, Option<String>))| {
        let cells = servers.iter().zip(values).enumerate();
        let cells = cells
            .filter(|(index, (server, _))| server.contender != Contender::Terminator || *index == variant);
        Figure::new(title, unit, cells.map(|(_, (server, value))| (server.contender, *value))).of_build(build)
    };
    titles.enumerate().map(line).collect()
}
