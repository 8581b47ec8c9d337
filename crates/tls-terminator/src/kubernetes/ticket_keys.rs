//! Session ticket keys that all replicas share through a Secret.
//!
//! The Secret holds a row of keys, newest first. The second one seals. The first only opens, and so has
//! a whole rotation period in which to reach every replica before any ticket needs it.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use zeroize::Zeroizing;

use super::api::{self, Api, ApiError};
use super::cluster::{Key, Kind, Secret};
use crate::tls::{TicketKey, TicketKeys};

const FIELD: &str = Secret::TICKET_KEYS;
const ROTATED_AT: &str = "tls-terminator.io/rotated-at";
const KEY_LENGTH: usize = 80;
/// The next key, the sealing one, and two old ones, which cover a ticket's life at the default period.
const KEYS: usize = 4;
/// How often the leader looks. It is also the least time that it gives a key to spread, whatever
/// the clock of an earlier leader said.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

pub(super) fn parse(secret: &Secret) -> Option<TicketKeys> {
    let keys = row(secret)?.chunks(KEY_LENGTH).map(TicketKey::from_bytes);
    let mut keys = keys.collect::<Result<Vec<_>, _>>().ok()?;
    Some(TicketKeys::new(keys.remove(1), keys))
}

fn row(secret: &Secret) -> Option<&[u8]> {
    secret.field(FIELD).ok().filter(|row| row.len() == KEYS * KEY_LENGTH)
}

/// Fills the Secret if nobody has, so that even the first replica's first ticket is good on the others.
pub(super) async fn seed(api: &Api, name: &str) {
    let key = api.own(name);
    let mut has_warned = false;
    loop {
        match renew(api, &key, |_| false).await {
            Ok(()) | Err(ApiError::Conflict) => return,
            Err(ApiError::Unavailable(error)) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(error, "cannot reach the API server; trying again");
                }
                sleep(RETRY).await;
                api.reread_trust().await;
            }
            Err(error) => return warn(&key, &error),
        }
    }
}

/// The leader's part.
pub(super) async fn rotate(api: &Api, name: &str, period: Duration) -> Infallible {
    let key = api.own(name);
    let least = period.min(CHECK_INTERVAL);
    let mut first_seen: Option<(Value, Instant)> = None;
    loop {
        let is_due = |stamp: &Value| {
            first_seen.take_if(|(seen, _)| seen != stamp);
            let watched = first_seen.get_or_insert_with(|| (stamp.clone(), Instant::now())).1.elapsed();
            watched >= period || (watched >= least && age(stamp).is_none_or(|age| age >= period))
        };
        match renew(api, &key, is_due).await {
            // The watches report an outage.
            Ok(()) | Err(ApiError::Conflict | ApiError::Unavailable(_)) => {}
            Err(error) => warn(&key, &error),
        }
        sleep((period / 4).min(CHECK_INTERVAL)).await;
    }
}

/// Writes new keys if there are none, or one new key if `is_due` says so of the last rotation's time.
async fn renew(api: &Api, key: &Key, is_due: impl FnOnce(&Value) -> bool) -> Result<(), ApiError> {
    let mut object = match api.get(Kind::Secret, key).await {
        Err(ApiError::NotFound) => return api.create(Kind::Secret, key, rotated(&[])?).await.map(drop),
        found => found?,
    };
    let secret = Secret::take_from(&mut object);
    let old = secret.as_ref().and_then(row);
    if old.is_some() && !is_due(&object["metadata"]["annotations"][ROTATED_AT]) {
        return Ok(());
    }
    let mut patch = rotated(old.map_or(&[], |old| &old[..old.len() - KEY_LENGTH]))?;
    patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].take();
    api.patch(Kind::Secret, key, patch).await?;
    tracing::info!(secret = %key, "rotated the ticket keys");
    Ok(())
}

/// A Secret whose row ends in `kept`.
fn rotated(kept: &[u8]) -> Result<Value, ApiError> {
    let mut row = Zeroizing::new(vec![0; KEYS * KEY_LENGTH]);
    let (fresh, rest) = row.split_at_mut(KEYS * KEY_LENGTH - kept.len());
    openssl::rand::rand_priv_bytes(fresh).map_err(|error| ApiError::Refused(error.to_string()))?;
    rest.copy_from_slice(kept);
    let metadata = json!({ "annotations": { ROTATED_AT: api::now() } });
    Ok(json!({ "metadata": metadata, "data": { FIELD: BASE64_STANDARD.encode(&*row) } }))
}

fn age(stamp: &Value) -> Option<Duration> {
    let then: Timestamp = stamp.as_str()?.parse().ok()?;
    Some(Timestamp::now().duration_since(then).try_into().unwrap_or_default())
}

fn warn(secret: &Key, error: &ApiError) {
    tracing::warn!(%secret, %error, "cannot write the ticket keys that replicas share");
}
