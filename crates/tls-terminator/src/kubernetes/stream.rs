//! One collection's events: list, then watch, and start again after an error, for as long as the process lives.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::ApiResource;
use kube::runtime::watcher::{self, Event, watcher};
use tokio::time::{Instant, sleep};

use super::api::{Api, WATCH_SECONDS, root_cause};
use super::watched::Watched;
use crate::log::Throttle;
use crate::metrics::METRICS;

/// A page is in memory whole, and a Secret may hold 1 MiB.
pub(super) const PAGE_SIZE: u32 = 250;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Bounds how long we stay behind once the API server is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Errors this far apart are not one outage. A list that succeeds between them does not show that.
const CALM: Duration = Duration::from_secs(15);

pub(super) trait Follower {
    fn take(&mut self, event: Event<Watched>);

    /// An error that is expected is neither logged nor counted.
    fn expects(&mut self, _: &watcher::Error) -> bool {
        false
    }
}

pub(super) fn config() -> watcher::Config {
    watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS)
}

pub(super) async fn follow(
    api: &Api,
    (name, resource): (&'static str, ApiResource),
    namespace: Option<&str>,
    config: watcher::Config,
    mut follower: impl Follower,
) -> Infallible {
    static THROTTLE: Throttle = Throttle::new(5);
    let errors = METRICS.watch_errors(name);
    let start =
        || (watcher(api.collection_of(&resource, namespace), config.clone()).boxed(), api.trust_changes());
    let (mut pause, mut last_error) = (SHORTEST_PAUSE, Instant::now());
    let (mut events, mut trust) = start();
    loop {
        let error = match events.next().await {
            Some(Ok(event)) => {
                follower.take(event);
                continue;
            }
            Some(Err(error)) => error,
            None => watcher::Error::NoResourceVersion,
        };
        if !follower.expects(&error) {
            errors.inc();
            if let Some(suppressed) = THROTTLE.admit() {
                let error = root_cause(&error);
                tracing::warn!(
                    resource = name,
                    error,
                    suppressed,
                    "cannot watch the API server; trying again"
                );
            }
            api.reread_trust().await;
        }
        if needs_new_list(&error) || trust != api.trust_changes() {
            (events, trust) = start();
        }
        if std::mem::replace(&mut last_error, Instant::now()).elapsed() > CALM {
            pause = SHORTEST_PAUSE;
        }
        // At random, so that replicas do not come back all at once.
        sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Whether the server refused our position, as it does after a restore from backup, or no longer has the CRD. kube
/// would offer the same position for ever.
fn needs_new_list(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) => matches!(status.code, 404 | 410 | 504),
        watcher::Error::WatchError(_) | watcher::Error::NoResourceVersion => true,
        _ => false,
    }
}
