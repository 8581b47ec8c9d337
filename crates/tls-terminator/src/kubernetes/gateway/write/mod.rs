//! What the leader writes for Gateways.

mod merge;
mod services;
mod status;

use std::convert::Infallible;

use crate::kubernetes::Controller;

pub(crate) async fn write(controller: &Controller) -> Infallible {
    tokio::select! {
        never = services::write(controller) => never,
        never = status::write(controller) => never,
    }
}
