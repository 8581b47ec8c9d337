//! How soon a hung device is worked around, and a late one taken up, on the device model.

use std::time::{Duration, Instant};

use test_support::{KeyType, NamedGroup, PATIENCE};

use super::site;
use crate::bench::Bench;
use crate::load::{Crowd, Work};
use crate::report::Figure;
use crate::server::{Server, Variant};

const FUNCTIONS: usize = 4;
const SETTLING: Duration = Duration::from_secs(4);
/// The waits between attempts grow, so a device is late by each of these.
const ABSENCES_MS: [u64; 2] = [2_000, 21_000];

pub(super) async fn recovery(bench: &Bench<'_>) -> Vec<Figure> {
    let site = site(bench, KeyType::Rsa2048);
    let start = async |model: &str, backend| {
        let variant = Variant { flags: &["--backend", backend], model: Some(model) };
        let server = Server::terminator(bench, &site, variant);
        (Crowd::gather(bench, &server, Work::Handshakes(NamedGroup::X25519)).await, server)
    };
    let mut least_share = f64::MAX;
    for hung in 0..FUNCTIONS {
        let (mut crowd, server) = start(&format!("vfs={FUNCTIONS},hang_vf={hung}"), "qat").await;
        crowd.run(SETTLING).await;
        let before = offloaded(&server);
        let exchanges = crowd.run(2 * bench.turn()).await;
        least_share = least_share.min(100.0 * (offloaded(&server) - before) / exchanges as f64);
    }
    let mut longest_wait = Duration::ZERO;
    for absence in ABSENCES_MS.map(Duration::from_millis) {
        let started = Instant::now();
        let (mut crowd, server) = start(&format!("vfs=1,absent_ms={}", absence.as_millis()), "auto").await;
        tokio::time::sleep(absence).await;
        while offloaded(&server) == 0.0 {
            assert!(started.elapsed() < absence + PATIENCE, "the device is never taken up");
            crowd.run(Duration::from_millis(50)).await;
        }
        longest_wait = longest_wait.max(started.elapsed() - absence);
    }
    vec![
        Figure::ours(
            "One of four modelled functions hung, at worst: signatures offloaded after 4 s",
            "%",
            least_share,
        ),
        Figure::ours(
            "A modelled device that comes late, at worst: until it signs",
            "s",
            longest_wait.as_secs_f64(),
        ),
    ]
}

fn offloaded(server: &Server) -> f64 {
    server.metric("crypto_operations_total", &[("backend", "qat"), ("operation", "rsa_sign")])
}
