//! The chart, the image and the manual's Kubernetes pages on a real node, from `scripts/node.sh`. These tests need root.

mod exposure;
mod gateway;
mod host;
mod load;
mod moving;
mod node;
mod page;
mod rollouts;
mod shop;
