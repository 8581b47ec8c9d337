//! Tells each of our Ingresses where it is served.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::RETRY;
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

struct Update {
    ingress: Key,
    version: String,
    addresses: Vec<Published>,
}

pub(super) async fn write(controller: &Controller) -> Infallible {
    let mut marked = HashSet::new();
    loop {
        let mut updates = due(controller, &mut marked);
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

/// `marked` holds the Ingresses seen as ours. If one leaves our class, our addresses are taken off it.
fn due(controller: &Controller, marked: &mut HashSet<Key>) -> Vec<Update> {
    let Some(ours) = addresses(controller) else { return Vec::new() };
    let (cluster, report) = (controller.cluster.borrow(), controller.report.borrow());
    marked.retain(|key| cluster.ingresses.get(key).is_some_and(|it| !ours.is_empty() && it.status == ours));
    marked.extend(report.ingresses.iter().cloned());
    let update = |key: &Key| {
        let ingress = cluster.ingresses.get(key)?;
        let wanted = if report.ingresses.contains(key) { &ours[..] } else { &[] };
        let version = &ingress.version;
        (ingress.status != wanted).then(|| Update {
            ingress: key.clone(),
            version: version.clone(),
            addresses: wanted.to_vec(),
        })
    };
    marked.iter().filter_map(update).collect()
}

/// `None` while we do not know, which leaves every status as it is.
fn addresses(Controller { args, cluster, .. }: &Controller) -> Option<Vec<Published>> {
    let mut addresses = match (&args.publish_service, &args.publish_address[..], &args.listen) {
        (Some(service), ..) => cluster.borrow().services.get(service)?.addresses.to_vec(),
        (_, [], Address::Ip(listen)) if !listen.ip().is_unspecified() => {
            vec![Published::new(listen.ip().to_string())]
        }
        (_, [], _) => return None,
        (_, given, _) => given.iter().cloned().map(Published::new).collect(),
    };
    addresses.sort();
    addresses.dedup();
    Some(addresses)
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
