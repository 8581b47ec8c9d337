//! Tells each of our Ingresses where it is served.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::{RETRY, nodes};
use crate::address::Address;
use crate::kubernetes::Controller;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::cluster::{Key, Kind, Published};

/// Enough to cover round trips, and few enough to leave the API server to others.
const WRITES_AT_ONCE: usize = 4;
/// A new address is noticed after at most this many writes of the old one.
const BATCH: usize = 200;
/// Gathers a burst of changes, the echoes of our own writes among them, into one look.
const SETTLE: Duration = Duration::from_millis(100);

/// Pods are not watched, so a new node is noticed this late at most.
const NODE_INTERVAL: Duration = Duration::from_secs(5);

struct Update {
    ingress: Key,
    version: String,
    addresses: Vec<Published>,
}

pub(super) async fn write(controller: &Controller) -> Infallible {
    if controller.args.no_status {
        return std::future::pending().await;
    }
    let nodes = RefCell::default();
    tokio::select! {
        never = follow_nodes(controller, &nodes) => never,
        never = keep_current(controller, &nodes) => never,
    }
}

async fn follow_nodes(controller: &Controller, known: &RefCell<Vec<Published>>) -> Infallible {
    let Some(selector) = &controller.args.publish_nodes else { return std::future::pending().await };
    loop {
        match nodes::addresses(&controller.api, selector).await {
            Ok(found) if known.replace(found.clone()) != found => controller.statuses_stale.notify_one(),
            Ok(_) | Err(ApiError::Unavailable(_)) => {}
            Err(error) => tracing::warn!(%error, "--publish-nodes: cannot read our pods and their nodes"),
        }
        sleep(NODE_INTERVAL).await;
    }
}

async fn keep_current(controller: &Controller, nodes: &RefCell<Vec<Published>>) -> Infallible {
    loop {
        let mut updates = due(controller, &nodes.borrow());
        let is_last = updates.len() <= BATCH;
        // At random, so that Ingresses that cannot be written do not hold up the others.
        fastrand::shuffle(&mut updates);
        let writes = stream::iter(updates).take(BATCH).map(|update| apply(controller, update));
        let results: Vec<_> = writes.buffer_unordered(WRITES_AT_ONCE).collect().await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            tracing::warn!(%error, "cannot write the status of an Ingress");
            sleep(RETRY).await;
        } else if is_last {
            controller.statuses_stale.notified().await;
        }
        sleep(SETTLE).await;
    }
}

/// An address is only ever replaced, never taken away: external-dns would delete its records.
fn due(controller: &Controller, nodes: &[Published]) -> Vec<Update> {
    let ours = addresses(controller, nodes);
    let (cluster, report) = (controller.cluster.borrow(), controller.report.borrow());
    let update = |key: &Key| {
        let ingress = cluster.ingresses.get(key).filter(|it| !ours.is_empty() && it.status != ours)?;
        Some(Update { ingress: key.clone(), version: ingress.version.clone(), addresses: ours.clone() })
    };
    report.ingresses.iter().filter_map(update).collect()
}

/// Empty while we do not know.
fn addresses(Controller { args, cluster, .. }: &Controller, nodes: &[Published]) -> Vec<Published> {
    let mut addresses = match (&args.publish_service, &args.publish_address[..], &args.listen) {
        _ if args.publish_nodes.is_some() => nodes.to_vec(),
        (Some(service), ..) => {
            let cluster = cluster.borrow();
            let service = cluster.services.get(service).filter(|service| !service.is_only_on_nodes);
            service.map(|service| service.addresses.to_vec()).unwrap_or_default()
        }
        (_, [], Address::Ip(listen)) if !listen.ip().is_unspecified() => {
            vec![Published::new(listen.ip().to_string())]
        }
        (_, given, _) => given.iter().cloned().map(Published::new).collect(),
    };
    addresses.sort();
    addresses.dedup();
    addresses
}

async fn apply(
    controller: &Controller,
    Update { ingress, version, addresses }: Update,
) -> Result<(), ApiError> {
    let patch = json!({
        "metadata": { "resourceVersion": version },
        "status": { "loadBalancer": { "ingress": addresses } },
    });
    match controller.api.patch_status(Kind::Ingress, &ingress, patch).await {
        Ok(_) | Err(ApiError::Conflict | ApiError::NotFound) => {}
        Err(error) => return Err(error),
    }
    // This version is dealt with, however late the watch brings the next.
    let mut cluster = controller.cluster.borrow_mut();
    if let Some(stored) = cluster.ingresses.get_mut(&ingress).filter(|stored| stored.version == version) {
        stored.status = addresses;
    }
    Ok(())
}
