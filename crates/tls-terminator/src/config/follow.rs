//! The life of a running source: a load for each change to its files, and for each identity that is supplied.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::task::LocalSet;
use tokio::time::sleep;

use super::files::{STEADY, Watcher};
use super::{Error, Loaded, Source};
use crate::acme::Keepers;
use crate::publisher::Publisher;
use crate::snapshot::Supplies;

/// A load that files changed under is made again, this many times at most.
const MAX_RETRIES: usize = 3;

struct Follower {
    source: Source,
    publisher: Publisher,
    keepers: Keepers,
}

impl Source {
    pub(crate) async fn watch(self, publisher: Publisher) -> Result<(), String> {
        LocalSet::new()
            .run_until(Follower { source: self, publisher, keepers: Keepers::default() }.run())
            .await
    }

    /// A failure is believed only if the files then stay as they are: a key may be about to follow its certificate.
    async fn load_when_written(&mut self) -> Result<Loaded, Error> {
        let mut loaded = self.load();
        for _ in 0..MAX_RETRIES {
            match &loaded {
                Ok((snapshot, _)) if self.newly_bad(snapshot).next().is_none() => break,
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
            if is_supply {
                self.resupply();
            } else {
                self.reload().await?;
            }
        }
    }

    async fn reload(&mut self) -> Result<(), String> {
        self.source.cache.met_a_writer = false;
        match self.source.load_when_written().await {
            Err(error) if error.is_premature => self.source.cache.met_a_writer = true,
            Err(error) => self.publisher.publish(Err(error.message))?,
            Ok(loaded) => {
                let snapshot = self.source.announce(loaded);
                let supplies = snapshot.supplies.clone();
                self.publisher.publish(Ok(snapshot))?;
                if self.publisher.serves_latest() {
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
        let loaded = source.load().map(|loaded| source.announce(loaded));
        (source.cache.disk.is_replaying, source.cache.met_a_writer) = (false, met_a_writer);
        self.publisher.refresh(loaded.map_err(|error| error.message));
    }

    fn follow(&mut self, supplies: Supplies) {
        self.keepers.follow(&supplies.acme, &self.source.cache.supplied);
    }
}
