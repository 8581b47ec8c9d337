//! HTTP mode, through the real binary.

mod bodies;
mod clients;
mod early_data;
mod frames;
mod gzip;
mod headers;
mod http1;
mod lifecycle;
mod limits;
mod observing;
mod rig;
mod routing;
mod shortage;
mod upgrades;
mod upstreams;
