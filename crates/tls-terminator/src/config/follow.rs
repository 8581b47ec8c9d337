//! The life of a running source: a load for each change to its files, and for each identity that is supplied.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::files::{STEADY, Watcher};
use super::{Error, Loaded, Source};
use crate::acme::Keepers;
use crate::publisher::Publisher;
use crate::snapshot::Supplies;
use crate::spiffe::Workload;

/// A load that files changed under is made again, this many times at most.
const MAX_RETRIES: usize = 3;
/// A reload that names a new SPIFFE agent waits this long for it. Then it counts as failed, until the agent answers.
const AGENT_PATIENCE: Duration = Duration::from_secs(2);

struct Follower {
    source: Source,
    publisher: Publisher,
    keepers: Keepers,
    /// The one that is being served, and any that a load is waiting for.
    agents: Vec<Agent>,
    /// The latest load was held back for want of a SPIFFE identity.
    awaits_identity: bool,
}

struct Agent(Arc<Workload>, JoinHandle<()>);

impl Drop for Agent {
    fn drop(&mut self) {
        self.1.abort();
    }
}

impl Source {
    pub(crate) async fn watch(self, publisher: Publisher) -> Result<(), String> {
        let (keepers, agents, awaits_identity) =
            (Keepers::default(), Vec::new(), self.first_supplies.awaits_identity);
        LocalSet::new()
            .run_until(Follower { source: self, publisher, keepers, agents, awaits_identity }.run())
            .await
    }

    /// A failure is believed only if the files then stay as they are: a key may be about to follow its certificate.
    async fn load_when_written(&mut self) -> Result<Loaded, Error> {
        let mut loaded = self.load();
        for _ in 0..MAX_RETRIES {
            match &loaded {
                Ok(loaded) if self.newly_bad(&loaded.snapshot).next().is_none() => break,
                Err(error) if error.is_premature => break,
                _ => sleep(STEADY).await,
            }
            let disk = &mut self.cache.disk;
            if !disk.has_changed(&HashSet::new()) && disk.being_written().is_none() {
                break;
            }
            loaded = self.load();
        }
        loaded
    }
}

impl Follower {
    async fn run(mut self) -> Result<(), String> {
        let mut watcher = Watcher::new(&mut self.source.cache.disk);
        let (supplied, first) =
            (Arc::clone(&self.source.cache.supplied), std::mem::take(&mut self.source.first_supplies));
        self.follow(first);
        loop {
            let cache = &mut self.source.cache;
            // The watcher sees a writer finish, but not one that came and went in the middle of a load.
            let is_owed = cache.met_a_writer && cache.disk.being_written().is_none();
            let is_supply = tokio::select! {
                () = sleep(STEADY), if is_owed => false,
                () = self.publisher.hangup() => false,
                () = supplied.notified() => true,
                () = watcher.changed(&mut cache.disk) => false,
            };
            if is_supply && self.publisher.is_serving() {
                self.resupply();
            }
            if !is_supply || self.awaits_identity {
                self.reload().await?;
            }
        }
    }

    async fn reload(&mut self) -> Result<(), String> {
        self.source.cache.met_a_writer = false;
        let mut loaded = self.source.load_when_written().await;
        if let Some(workload) = awaited(&loaded) {
            self.consult(&workload);
            let answered = async {
                while !workload.state().has_had_one {
                    sleep(AGENT_PATIENCE / 100).await;
                }
            };
            let _ = timeout(AGENT_PATIENCE, answered).await;
            loaded = self.source.load_when_written().await;
        }
        let awaited = awaited(&loaded).inspect(|workload| self.consult(workload));
        self.awaits_identity = awaited.is_some();
        if let Some(workload) = awaited {
            let error = Err(format!("the SPIFFE agent at {} has given no identity yet", workload.agent));
            return if self.publisher.is_serving() { self.publisher.publish(error) } else { Ok(()) };
        }
        match loaded {
            Err(error) if error.is_premature => self.source.cache.met_a_writer = true,
            Err(error) => self.publisher.publish(Err(error.message))?,
            Ok(loaded) => {
                let (snapshot, outline) = self.source.announce(loaded);
                let supplies = snapshot.supplies.clone();
                self.publisher.publish(Ok(snapshot))?;
                if self.publisher.serves_latest() {
                    outline.log_changes_since(&self.source.outline, &self.source.bad_certificates);
                    self.source.outline = outline;
                    self.source.cache.disk.keep(!supplies.is_empty());
                    self.follow(supplies);
                }
            }
        }
        Ok(())
    }

    /// From the files as they last were served: a bad edit must not stand between us and a renewed certificate.
    fn resupply(&mut self) {
        let source = &mut self.source;
        let met_a_writer = source.cache.met_a_writer;
        source.cache.disk.is_replaying = true;
        let loaded = source.load().map(|loaded| source.announce(loaded).0);
        (source.cache.disk.is_replaying, source.cache.met_a_writer) = (false, met_a_writer);
        self.publisher.refresh(loaded.map_err(|error| error.message));
    }

    fn follow(&mut self, supplies: Supplies) {
        // Until a listener is open, an order could only fail.
        if self.publisher.is_serving() {
            self.keepers.follow(&supplies.acme, &self.source.cache.supplied);
        }
        supplies.workload.iter().for_each(|workload| self.consult(workload));
        self.agents
            .retain(|agent| supplies.workload.as_ref().is_some_and(|wanted| Arc::ptr_eq(&agent.0, wanted)));
    }

    fn consult(&mut self, workload: &Arc<Workload>) {
        if !self.agents.iter().any(|agent| Arc::ptr_eq(&agent.0, workload)) {
            self.agents.truncate(1);
            let following = Arc::clone(workload).follow(Arc::clone(&self.source.cache.supplied));
            self.agents.push(Agent(Arc::clone(workload), spawn_local(following)));
        }
    }
}

fn awaited(loaded: &Result<Loaded, Error>) -> Option<Arc<Workload>> {
    let supplies = &loaded.as_ref().ok()?.snapshot.supplies;
    supplies.workload.clone().filter(|_| supplies.awaits_identity)
}
