//! The Ingress controller on a real API server, and everything under `deploy/`. These tests need root.

mod annotations;
mod auth;
mod auth_cache;
mod certificates;
mod chart;
mod check;
mod config_maps;
mod conformance;
mod differences;
mod endpoints;
mod guards;
mod image;
mod monitoring;
mod moving;
mod replicas;
mod snippets;
mod tenant;
mod traffic;
mod units;
