//! Leader election on a Lease, and the writing that only the leader does.
//!
//! Every write is safe to repeat or is conditional on a version, so two leaders would do no harm.

mod events;
mod lease;
mod nodes;
mod status;

use std::convert::Infallible;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use self::lease::Lease;
use super::{Controller, gateway, ticket_keys};
use crate::metrics::METRICS;

/// The pause after a write that failed.
const RETRY: Duration = Duration::from_secs(2);

pub(super) async fn campaign(controller: &Controller) -> Infallible {
    let Controller { api, args, .. } = controller;
    let mut lease = Lease::new(api, api.own(&args.lease), args.lease_duration);
    METRICS.set_leader(&args.lease, false);
    let terms = async {
        loop {
            let won = lease.acquire().await;
            tracing::info!(lease = %lease.key, identity = lease.identity, "became the leader");
            METRICS.set_leader(&args.lease, true);
            tokio::select! {
                () = lease.hold(won) => {}
                never = status::write(controller) => match never {},
                never = gateway::write(controller) => match never {},
                never = events::write(controller) => match never {},
                never = ticket_keys::rotate(api, &args.ticket_secret, controller.ticket_rotation) => match never {},
            }
            tracing::warn!(lease = %lease.key, "no longer the leader");
            METRICS.set_leader(&args.lease, false);
        }
    };
    tokio::select! {
        () = terms => {}
        () = termination() => {}
    }
    // A successor need not wait for the Lease to run out.
    METRICS.set_leader(&args.lease, false);
    if let Err(error) = lease.release().await {
        tracing::warn!(lease = %lease.key, %error, "cannot hand over the Lease");
    }
    std::future::pending().await
}

async fn termination() {
    match signal(SignalKind::terminate()) {
        Ok(mut signals) => drop(signals.recv().await),
        Err(_) => std::future::pending().await,
    }
}
