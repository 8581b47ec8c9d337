//! Tells a file that is finished from one that is still being written.
//!
//! Half a configuration or half a list of CRLs is often valid, and lets in clients that the whole would not.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::events::{Events, Happening, Heard};
use super::lease::{self, Lease};

/// A script may close a file between its lines, so new contents must stand for this long.
pub(in crate::config) const STEADY: Duration = Duration::from_millis(200);
/// Or for this long, where there is neither a lease nor an event to say that no writer has the file open.
const STEADY_UNHEARD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Writers {
    pub(super) events: Events,
    /// Until then, a certificate that was written just before the start need not stand.
    pub(super) is_serving: bool,
    /// When each change that has yet to stand was first seen, since a file server's clock may be ahead of ours.
    first_seen: HashMap<PathBuf, (SystemTime, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents {
    /// The same as at the last load.
    InUse,
    New,
    /// Of the configuration, CAs or CRLs.
    NewGuard,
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

    /// Whether what was read is the whole file. `metadata` is from after the read.
    pub(super) fn finish(&mut self, reading: Reading<'_>, metadata: &Metadata, contents: Contents) -> bool {
        let Reading { path, lease, heard } = reading;
        if lease != Lease::Held && self.events.last(path) != heard {
            return false;
        }
        let needed = match heard.map(|heard| heard.what) {
            _ if contents == Contents::InUse => Duration::ZERO,
            None if lease != Lease::Held => STEADY_UNHEARD,
            Some(Happening::RenamedInto) => Duration::ZERO,
            _ if self.is_serving || contents == Contents::NewGuard => STEADY,
            _ => Duration::ZERO,
        };
        let changed = changed(metadata);
        let mut stood = changed.elapsed().unwrap_or_default();
        if stood < needed {
            let seen = self.first_seen.entry(path.to_owned()).or_insert((changed, Instant::now()));
            if seen.0 != changed {
                *seen = (changed, Instant::now());
            }
            stood = stood.max(seen.1.elapsed());
        }
        heard.map_or(stood, |heard| stood.min(heard.at.elapsed())) >= needed
    }

    /// After a good load.
    pub(super) fn keep_only(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        self.first_seen.retain(|path, _| is_wanted(path));
    }
}

/// The time of last change, which unlike that of modification cannot be set.
pub(super) fn changed(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32)
}
