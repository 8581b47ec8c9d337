//! The Gateway API on a real API server: what its conformance suite does not try. These tests need root.

mod listeners;
mod routes;
mod site;
mod soak;
mod tls;
