//! Tells a file that is finished from one that is still being written.
//!
//! Half a configuration or half a list of CRLs is often valid, and lets in clients that the whole would not.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::Digest;
use super::events::{Events, Happening, Heard};
use super::lease::{self, Lease};

/// A script may close a file between its lines, so new contents must stand for this long.
pub(in crate::config) const STEADY: Duration = Duration::from_millis(200);
/// Or for this long, where there is neither a lease nor an event to say that no writer has the file open.
const STEADY_UNHEARD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Writers {
    pub(super) events: Events,
    /// Off for the first load: nothing is serving yet, and whoever starts us has written the files before.
    pub(super) wants_steady: bool,
    /// New contents that have yet to stand for long enough.
    waiting: HashMap<PathBuf, Candidate>,
}

struct Candidate {
    digest: Digest,
    changed: SystemTime,
    since: Instant,
}

/// A read that began with no writer in sight.
pub(super) struct Reading<'a> {
    path: &'a Path,
    lease: Lease,
    heard: Option<Heard>,
}

impl Writers {
    /// `path` is the real one of `file`. `None` if a writer has it open.
    pub(super) fn begin<'a>(&mut self, path: &'a Path, file: &File) -> Option<Reading<'a>> {
        let (lease, heard) = (lease::take(file), self.events.last(path));
        let is_open = match lease {
            Lease::Held => false,
            Lease::Refused => true,
            Lease::Unavailable => heard.is_some_and(|heard| heard.what == Happening::Written),
        };
        (!is_open).then_some(Reading { path, lease, heard })
    }

    /// Whether what was read is the whole file. `metadata` is from after the read; `in_use` is the digest being served.
    pub(super) fn finish(
        &mut self,
        Reading { path, lease, heard }: Reading<'_>,
        metadata: &Metadata,
        digest: Digest,
        in_use: Option<Digest>,
    ) -> bool {
        if lease != Lease::Held && self.events.last(path) != heard {
            return false;
        }
        let is_unheard = lease != Lease::Held && heard.is_none();
        let needed = match heard.map(|heard| heard.what) {
            _ if in_use == Some(digest) => Duration::ZERO,
            _ if is_unheard => STEADY_UNHEARD,
            Some(Happening::RenamedInto) => Duration::ZERO,
            _ if self.wants_steady => STEADY,
            _ => Duration::ZERO,
        };
        let changed = changed(metadata);
        if needed.is_zero() || changed.elapsed().is_ok_and(|age| age >= needed) {
            self.waiting.remove(path);
            return true;
        }
        // A file that is written over and over never ages. It has stood if each look between two writes finds the same.
        let fresh = || Candidate { digest, changed, since: Instant::now() };
        let candidate = self.waiting.entry(path.to_owned()).or_insert_with(fresh);
        if candidate.digest != digest || is_unheard && candidate.changed != changed {
            *candidate = fresh();
        }
        candidate.since.elapsed() >= needed
    }

    /// After a good load.
    pub(super) fn keep_only(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        self.waiting.retain(|path, _| is_wanted(path));
    }
}

/// The time of last change, which unlike that of modification cannot be set.
pub(super) fn changed(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32)
}
