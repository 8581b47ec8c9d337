//! An identity and trust bundles from a SPIFFE agent's Workload API.

mod api;
mod svid;
mod workload;

pub(crate) use self::svid::Svid;
pub(crate) use self::workload::Workload;
