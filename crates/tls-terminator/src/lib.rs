//! The tls-terminator program. Its interface is the command line; see the README.
//!
//! The modules stand in layers, and each uses only lower ones; `.ci/layers` checks that.

// Without `main`, a fuzzer's build compiles only what the targets reach.
#![cfg_attr(fuzzing, allow(dead_code, unreachable_pub, unused_imports))]

mod app;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod config;
mod kubernetes;

mod admin;

mod listener;

mod proxy;

mod process;
mod publisher;
mod snapshot;

mod acme;
mod route;
mod spiffe;
mod upstream;

mod tls;

mod address;
mod cache;
mod drain;
mod duration;
#[cfg(any(test, fuzzing))]
mod fuzz_input;
mod guard;
mod heap;
mod log;
mod metrics;
mod names;
mod near;
mod proxy_protocol;
mod shortage;
mod socket;
mod turn;

#[cfg(not(fuzzing))]
pub use app::main;
#[doc(hidden)]
pub use heap::Heap;

/// Property tests give the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
