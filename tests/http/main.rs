//! HTTP mode, through the real binary.

mod bodies;
mod clients;
mod early_data;
mod fidelity;
mod filters;
mod frames;
mod gzip;
mod headers;
mod health;
mod http1;
mod lifecycle;
mod limits;
mod observing;
mod peers;
mod rig;
mod routing;
mod sharing;
mod shortage;
mod upgrades;
mod upstreams;
