//! Tells the owner of an Ingress what is wrong with it, in Events.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::RETRY;
use crate::kubernetes::Controller;
use crate::kubernetes::api::{self, ApiError};
use crate::kubernetes::cluster::{Key, Kind};
use crate::kubernetes::report::Problem;

/// A problem is written no more often. The API server forgets an Event after an hour.
const REPEAT: Duration = Duration::from_secs(30 * 60);
/// Twenty a second, at most.
const PACE: Duration = Duration::from_millis(50);
/// A problem that has gone meanwhile is dropped after at most this many writes.
const BATCH: usize = 50;
const REVIEW: Duration = Duration::from_secs(60);
/// An Event's name is at most 253 bytes: the Ingress's, and a hash.
const LONGEST_STEM: usize = 200;

struct Event {
    /// The same for the same problem, so a new leader refreshes an Event and does not add one.
    key: Key,
    uid: String,
    problem: Problem,
}

pub(super) async fn write(controller: &Controller) -> Infallible {
    let mut written = HashMap::<Key, Instant>::new();
    loop {
        written.retain(|_, when| when.elapsed() < REPEAT);
        let events = due(controller, &written);
        if events.is_empty() {
            let _ = timeout(REVIEW, controller.events_stale.notified()).await;
        }
        for event in events {
            match send(controller, &event).await {
                Err(ApiError::Unavailable(_)) => {
                    sleep(RETRY).await;
                    break;
                }
                Err(error) => {
                    tracing::warn!(ingress = %event.problem.ingress, %error, "cannot write an Event")
                }
                Ok(()) => {}
            }
            written.insert(event.key, Instant::now());
            sleep(PACE).await;
        }
    }
}

fn due(controller: &Controller, written: &HashMap<Key, Instant>) -> Vec<Event> {
    let (cluster, report) = (controller.cluster.borrow(), controller.report.borrow());
    let event = |problem: &Problem| {
        let uid = &cluster.ingresses.get(&problem.ingress)?.uid;
        let key = name(uid, problem);
        (!written.contains_key(&key)).then(|| Event { key, uid: uid.clone(), problem: problem.clone() })
    };
    report.problems.iter().filter_map(event).take(BATCH).collect()
}

fn name(uid: &str, Problem { ingress, reason, message }: &Problem) -> Key {
    let mut hash = openssl::sha::Sha256::new();
    hash.update(format!("{uid} {reason:?} {message}").as_bytes());
    let hash = hash.finish().iter().take(8).fold(0, |all, byte| all << 8 | u64::from(*byte));
    let stem = ingress.name.get(..LONGEST_STEM).unwrap_or(&ingress.name).trim_end_matches(['-', '.']);
    ingress.sibling(&format!("{stem}.{hash:016x}"))
}

async fn send(
    Controller { api, .. }: &Controller,
    Event { key, uid, problem }: &Event,
) -> Result<(), ApiError> {
    let now = api::now();
    let event = json!({
        "involvedObject": {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "namespace": *problem.ingress.namespace,
            "name": *problem.ingress.name,
            "uid": uid,
        },
        "type": "Warning",
        "reason": format!("{:?}", problem.reason),
        "message": problem.message,
        "source": { "component": "tls-terminator" },
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    match api.create(Kind::Event, key, event).await {
        Err(ApiError::Conflict) => api.patch(Kind::Event, key, json!({ "lastTimestamp": now })).await,
        outcome => outcome,
    }
    .map(drop)
}
