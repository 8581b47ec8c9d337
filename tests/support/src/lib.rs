//! Keys, upstreams, clients and a handle on the real binary, for tests and benchmarks.
//!
//! All I/O blocks, with [`PATIENCE`] as its limit. Fixtures clean up on drop, and panic when they cannot
//! be made. What the product may refuse (a handshake, a read) comes back as a `Result`.

mod client;
mod http1;
mod keys;
pub mod kubernetes;
mod metrics;
mod outside;
mod pki;
pub mod postgres;
mod process;
pub mod soak;
mod terminator;
mod tools;
mod upstream;
mod wait;

pub use client::{Client, Connection, Resume, Version};
pub use http1::{Request, http_get, http_response};
pub use keys::KeyType;
pub use metrics::sum_series;
pub use outside::{curl, gnutls_cli, go_client, java_client, node_client, s_client};
pub use pki::{Authority, Identity, Leaf};
pub use process::{Finished, Process, run, run_with_input};
pub use rustix::process::Signal;
pub use rustls::{CipherSuite, NamedGroup};
pub use terminator::Terminator;
pub use tools::{Scratch, build_release, repository, target_directory, tool, tools_directory};
pub use upstream::{ReservedPort, Upstream, connect_from, echo, reset};
pub use wait::{PATIENCE, eventually, eventually_some};

/// Bytes that differ by position and by seed, so that a lost, repeated or swapped block shows.
pub fn payload(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
