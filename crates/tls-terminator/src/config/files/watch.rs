//! Notices that files may have changed. Events make that prompt; a poll makes it certain.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep, timeout};

use super::disk::Disk;
use super::events::{Events, Inode};

/// A certificate and its key are renamed one after the other: this much quiet is taken for the end.
const QUIET: Duration = Duration::from_millis(20);
/// How long a busy directory can put a look off.
const MAX_SETTLING: Duration = Duration::from_millis(60);
/// A wait for a writer that lasts this long is logged.
const SLOW_WRITER: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_secs(1);
/// With many files a poll takes time. These keep it to 0.5% of a CPU, or 10% where it is all we have.
const POLL_REST: u32 = 200;
const POLL_REST_WITHOUT_EVENTS: u32 = 10;

pub(in crate::config) struct Watcher {
    /// Readable when the kernel has events. tokio's pipe type serves, for readiness alone.
    events: Option<Receiver>,
    scan_time: Duration,
    /// Since when a file has been unfinished at every look, and whether the log has said so.
    held_up: Option<(Instant, bool)>,
}

impl Watcher {
    pub(in crate::config) fn new(disk: &mut Disk) -> Self {
        let events = disk.events().open().and_then(Receiver::from_owned_fd_unchecked);
        let events =
            events.inspect_err(|error| tracing::warn!(%error, "cannot watch files, and will poll them"));
        Self { events: events.ok(), scan_time: Duration::ZERO, held_up: None }
    }

    /// Returns once a file that the last load used is different, and finished.
    pub(in crate::config) async fn changed(&mut self, disk: &mut Disk) {
        loop {
            self.mention_slow_writer(disk);
            let wanted = wanted(disk);
            let (is_new, hears_everything) = disk.events().watch(wanted);
            // After a new watch, look at once: the change may have come just before it.
            if !is_new {
                let rest = if hears_everything { POLL_REST } else { POLL_REST_WITHOUT_EVENTS };
                if self.rest(disk, Instant::now() + POLL.max(self.scan_time * rest)).await {
                    return;
                }
            }
            let touched = disk.events().take_touched();
            let start = cpu_time();
            if disk.has_changed(&touched) {
                return;
            }
            self.scan_time = cpu_time() - start;
        }
    }

    /// Waits for events or for `deadline`. True if meanwhile a writer finished a change.
    async fn rest(&mut self, disk: &mut Disk, deadline: Instant) -> bool {
        while !disk.events().has_news() && Instant::now() < deadline {
            if disk.being_written().is_none() {
                let _ = timeout(deadline - Instant::now(), self.news(disk.events())).await;
                break;
            }
            let _ = timeout(QUIET, self.news(disk.events())).await;
            if disk.has_finished_changing() {
                return true;
            }
        }
        if disk.events().has_news() {
            let until_quiet = async { while timeout(QUIET, self.news(disk.events())).await.is_ok() {} };
            let _ = timeout(MAX_SETTLING, until_quiet).await;
        }
        false
    }

    fn mention_slow_writer(&mut self, disk: &Disk) {
        let Some(file) = disk.being_written() else { return self.held_up = None };
        let (since, is_logged) = self.held_up.get_or_insert((Instant::now(), false));
        if since.elapsed() >= SLOW_WRITER && !std::mem::replace(is_logged, true) {
            tracing::warn!(?file, "the reload waits for the file's writer to finish and close it");
        }
    }

    async fn news(&self, events: &mut Events) {
        while let Some(descriptor) = &self.events
            && descriptor.readable().await.is_ok()
        {
            // Clears the readiness.
            let _ = descriptor.try_io(|| io::Result::<()>::Err(ErrorKind::WouldBlock.into()));
            if events.drain() {
                return;
            }
            // Or a busy log beside the files would wake us for each of its lines.
            sleep(QUIET / 2).await;
        }
        std::future::pending().await
    }
}

/// The directories that hold the files, a link on the way to them, or the place of a directory that is missing.
/// Each is under its real path, since the kernel keeps one watch for all of a directory's names.
///
/// And the files that guard access themselves: a write through a bind mount or a hard link reaches no directory of ours.
fn wanted(disk: &Disk) -> HashMap<PathBuf, Inode> {
    let holders = disk
        .inputs()
        .filter_map(|(path, is_directory)| if is_directory { Some(path) } else { path.parent() });
    let holders: HashSet<_> = holders.map(Path::as_os_str).collect();
    let (mut wanted, mut visited) = (disk.guards().collect::<HashSet<_>>(), HashSet::new());
    for holder in holders.into_iter().map(Path::new) {
        wanted.insert(holder);
        for step in holder.ancestors().take_while(|step| visited.insert(*step)) {
            if !step.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                wanted.extend(step.parent());
            }
        }
    }
    let real = wanted.into_iter().filter_map(|directory| Path::new(".").join(directory).canonicalize().ok());
    real.filter_map(|directory| Some((inode(&directory)?, directory)))
        .map(|(inode, path)| (path, inode))
        .collect()
}

fn inode(path: &Path) -> Option<Inode> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Of this thread, so that a busy host does not make a scan look dear and the next one late.
fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
