//! This process as its agent knows it. It outlives reloads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::api::{self, Ended, Response};
use super::svid::Svid;
use crate::address::Address;
use crate::tls::{Identity, unix_now};

/// Between calls. It doubles up to the longest while they fail.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// How long a call lasts at least, though it brings no fresh identity.
const SILENCE: Duration = Duration::from_secs(20);
/// The clock may jump, so expiry is looked for rather than waited for.
const EXPIRY_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct Workload {
    pub(crate) agent: Address,
    /// Which of several identities. `None` is the agent's first.
    pub(crate) wanted: Option<String>,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    /// `None` before the first, and once it has been withdrawn or has expired.
    pub(crate) svid: Option<Arc<Svid>>,
    pub(crate) has_had_one: bool,
    pub(crate) is_connected: bool,
    pub(crate) error: Option<String>,
}

impl Workload {
    pub(crate) fn new(agent: Address, wanted: Option<String>) -> Arc<Self> {
        Arc::new(Self { agent, wanted, state: Mutex::default() })
    }

    pub(crate) fn state(&self) -> State {
        self.lock().clone()
    }

    /// Follows the agent for ever. `supplied` is told of each change.
    pub(crate) async fn follow(self: Arc<Self>, supplied: Arc<Notify>) {
        let expire = async {
            loop {
                sleep(EXPIRY_CHECK).await;
                if self.state().svid.is_some_and(|svid| svid.identity.not_after < unix_now()) {
                    self.withdraw("it has expired", &supplied);
                }
            }
        };
        tokio::join!(self.listen(&supplied), expire);
    }

    async fn listen(&self, supplied: &Notify) {
        let mut pause = FIRST_PAUSE;
        loop {
            let take = |response: &Response| {
                pause = FIRST_PAUSE;
                self.take(response, supplied);
            };
            let ended = tokio::select! {
                Err(ended) = api::stream(&self.agent, take) => ended,
                () = self.overdue() => Ended::Broken("it has gone silent".to_owned()),
            };
            self.lock().is_connected = matches!(ended, Ended::Denied(_));
            if let Ended::Denied(_) = ended {
                self.withdraw("the agent has withdrawn it", supplied);
            }
            self.complain(ended.to_string());
            sleep(pause.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Returns when an agent that still heard us would have spoken: it renews at half of an identity's life.
    /// A ping would tell sooner, but gRPC servers hang up on clients that send them.
    async fn overdue(&self) {
        let is_fresh = |svid: Arc<Svid>| {
            let Identity { not_before, not_after, .. } = *svid.identity;
            unix_now() < not_after - (not_after - not_before) / 4
        };
        loop {
            sleep(SILENCE).await;
            if !self.state().svid.is_some_and(is_fresh) {
                return;
            }
        }
    }

    /// Each message is the whole state, so what it leaves out is withdrawn.
    fn take(&self, response: &Response, supplied: &Notify) {
        self.lock().is_connected = true;
        let entry = response.svids.iter().find(|entry| self.wanted.as_ref().is_none_or(|id| *id == entry.id));
        match entry.map(|entry| Svid::new(entry, response)) {
            Some(Ok(svid)) => {
                let svid = Some(Arc::new(svid));
                *self.lock() = State { svid, has_had_one: true, is_connected: true, error: None };
                supplied.notify_one();
            }
            Some(Err(cause)) => self.complain(format!("its message is no use: {cause}")),
            None => {
                self.withdraw("the agent has withdrawn it", supplied);
                self.complain(format!(
                    "it does not give {}",
                    self.wanted.as_deref().unwrap_or("any identity")
                ));
            }
        }
    }

    fn withdraw(&self, why: &str, supplied: &Notify) {
        if let Some(svid) = self.lock().svid.take() {
            tracing::error!(id = svid.id, "the SPIFFE identity is no longer used: {why}");
            supplied.notify_one();
        }
    }

    fn complain(&self, error: String) {
        if self.lock().error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!(agent = %self.agent, error, "no identity from the SPIFFE agent");
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
