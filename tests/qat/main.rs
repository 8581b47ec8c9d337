//! The real binary on the real libqat, over the device model.

mod accept;
mod faults;
mod hosts;
mod offload;
mod probe;
mod rig;
mod speed;
