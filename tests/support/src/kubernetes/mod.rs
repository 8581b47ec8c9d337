//! A real API server and etcd, pods without a kubelet, and the controller as its chart installs it.
//!
//! Everything runs in network namespaces of its own, which takes root.

mod cluster;
pub mod gateway;
mod http;
mod network;
pub mod objects;
mod pod;
mod release;
mod rollout;

pub use cluster::Cluster;
pub use http::{Response, exchange, get};
pub use network::Namespace;
pub use pod::Pod;
pub use release::{Release, helm};
pub use rollout::{Tally, roll_under_load};
