//! The sidecar beside real certificate authorities, databases and tunnels.

mod acme;
mod addresses;
mod client_mode;
mod common;
mod databases;
mod policies;
mod spiffe;
mod view;
