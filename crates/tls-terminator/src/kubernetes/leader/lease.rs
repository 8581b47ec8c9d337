//! Taking, holding and giving up a Lease.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::kubernetes::api::{self, Api, ApiError};
use crate::kubernetes::cluster::{Key, Kind};

pub(super) struct Lease<'a> {
    api: &'a Api,
    pub(super) key: Key,
    duration: Duration,
    pub(super) identity: String,
    /// Another's record, and when we first saw it. Its own times are from a clock that is not ours.
    observed: Option<(Value, Instant)>,
}

impl<'a> Lease<'a> {
    pub(super) fn new(api: &'a Api, key: Key, duration: Duration) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{:08x}", host.trim(), fastrand::u32(..));
        Self { api, key, duration, identity, observed: None }
    }

    /// Returns when the attempt that won began.
    pub(super) async fn acquire(&mut self) -> Instant {
        let mut last_refusal = None;
        loop {
            let began = Instant::now();
            match self.claim().await {
                Ok(true) => return began,
                Err(error @ (ApiError::Refused(_) | ApiError::NotFound)) => {
                    if last_refusal.as_ref() != Some(&error) {
                        tracing::warn!(lease = %self.key, %error, "cannot take part in the election");
                    }
                    last_refusal = Some(error);
                }
                Ok(false) | Err(_) => {}
            }
            sleep(self.interval()).await;
        }
    }

    /// Returns once the Lease is lost, or a third of its duration before it could be.
    pub(super) async fn hold(&mut self, mut renewed: Instant) {
        loop {
            sleep(self.interval()).await;
            let began = Instant::now();
            match timeout_at(renewed + self.duration * 2 / 3, self.claim()).await {
                Ok(Ok(true)) => renewed = began,
                Ok(Err(_)) if renewed.elapsed() < self.duration * 2 / 3 => {}
                _ => return,
            }
        }
    }

    /// Takes or renews the Lease, unless another holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let now = api::now();
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "renewTime": now,
        });
        let found = match self.api.get(Kind::Lease, &self.key).await {
            Err(ApiError::NotFound) => {
                spec["acquireTime"] = now.into();
                return self.api.create(Kind::Lease, &self.key, json!({ "spec": spec })).await.map(|_| true);
            }
            found => found?,
        };
        if !self.is_ours(&found) {
            if !self.is_free(&found["spec"]) {
                return Ok(false);
            }
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] = (found["spec"]["leaseTransitions"].as_i64().unwrap_or(0) + 1).into();
        }
        self.update(&found, spec).await.map(|()| true)
    }

    pub(super) async fn release(&self) -> Result<(), ApiError> {
        let found = self.api.get(Kind::Lease, &self.key).await?;
        if self.is_ours(&found) {
            self.update(&found, json!({ "holderIdentity": null })).await?;
        }
        Ok(())
    }

    async fn update(&self, found: &Value, spec: Value) -> Result<(), ApiError> {
        let metadata = json!({ "resourceVersion": found["metadata"]["resourceVersion"] });
        self.api.patch(Kind::Lease, &self.key, json!({ "metadata": metadata, "spec": spec })).await.map(drop)
    }

    fn is_ours(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == *self.identity
    }

    fn is_free(&mut self, spec: &Value) -> bool {
        self.observed.take_if(|(seen, _)| seen != spec);
        let unchanged = self.observed.get_or_insert_with(|| (spec.clone(), Instant::now())).1.elapsed();
        let duration = spec["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs);
        spec["holderIdentity"].as_str().is_none_or(str::is_empty) || unchanged >= duration
    }

    /// Several renewals may fail before the Lease is given up.
    fn interval(&self) -> Duration {
        self.duration / 6
    }
}
