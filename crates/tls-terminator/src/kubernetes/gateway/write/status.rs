//! Writes each status that differs from what the translation wishes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::merge::Merge;
use crate::kubernetes::Controller;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::gateway::objects::Id;
use crate::kubernetes::gateway::translate::Wish;
use crate::log::Throttle;

/// Enough to cover round trips, and few enough to leave the API server to others.
const WRITES_AT_ONCE: usize = 4;
/// A change is noticed after at most this many writes.
const BATCH: usize = 100;
/// Gathers a burst of changes, the echoes of our own writes among them, into one look.
const SETTLE: Duration = Duration::from_millis(50);
/// A write that failed rests this long, and holds up no other.
const REST: Duration = Duration::from_secs(5);

/// This version of an object needs nothing more for this wish.
struct Settled {
    version: Rc<str>,
    wish: Rc<Wish>,
    failed: Option<Instant>,
}

pub(super) async fn write(controller: &Controller) -> Infallible {
    static THROTTLE: Throttle = Throttle::new(5);
    let mut settled = HashMap::<Id, Settled>::new();
    loop {
        let patches = due(controller, &mut settled);
        if patches.is_empty() {
            let _ = timeout(REST, controller.gateways.statuses_stale.notified()).await;
        }
        let send = async |(id, patch): (Id, Value)| {
            (controller.api.call(Method::PATCH, id.0.path(&id.1) + "/status", Some(patch)).await, id)
        };
        let mut answers = stream::iter(patches).map(send).buffer_unordered(WRITES_AT_ONCE);
        while let Some((answer, id)) = answers.next().await {
            // After a conflict, the watch brings another version.
            let Err(error @ (ApiError::Refused(_) | ApiError::Unavailable(_))) = answer else { continue };
            if let Some(suppressed) = THROTTLE.admit() {
                tracing::warn!(resource = id.0.name(), name = %id.1, %error, suppressed, "cannot write a status");
            }
            settled.entry(id).and_modify(|settled| settled.failed = Some(Instant::now()));
        }
        sleep(SETTLE).await;
    }
}

fn due(
    Controller { gateways, args, .. }: &Controller,
    settled: &mut HashMap<Id, Settled>,
) -> Vec<(Id, Value)> {
    let (objects, wishes) = (gateways.objects.borrow(), gateways.wishes.borrow());
    if settled.len() > objects.stored.len() {
        settled.retain(|id, _| objects.stored.contains_key(id));
    }
    let now = format!("{:.0}", Timestamp::now());
    let patch = |(id, wish): &(Id, Rc<Wish>)| {
        // Another generation is about to be translated.
        let stored =
            objects.stored.get(id).filter(|it| *it.uid == *wish.uid && it.generation == wish.generation)?;
        let holds = |done: &Settled| {
            (&done.version, &done.wish) == (&stored.version, wish)
                && done.failed.is_none_or(|at| at.elapsed() < REST)
        };
        if settled.get(id).is_some_and(holds) {
            return None;
        }
        settled.insert(
            id.clone(),
            Settled { version: stored.version.clone(), wish: wish.clone(), failed: None },
        );
        let merge = Merge {
            controller: &args.gateway.gateway_controller_name,
            generation: wish.generation,
            now: &now,
        };
        let status = merge.status(&stored.status.parse().ok()?, wish.status.parse().ok()?)?;
        Some((id.clone(), json!({ "metadata": { "resourceVersion": *stored.version }, "status": status })))
    };
    wishes.iter().flat_map(|wishes| &wishes.statuses).filter_map(patch).take(BATCH).collect()
}
