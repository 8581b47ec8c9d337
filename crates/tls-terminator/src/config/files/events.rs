//! What inotify has said about files.
//!
//! The events are read by the thread that reads the files, straight after it does: a watcher on a thread of its own
//! could not say whether a write had come before the read.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// Paths remembered as touched. Past this, the full scan finds the change.
const MAX_TOUCHED: usize = 1024;
/// Paths whose last event is remembered: a few megabytes. Past this, it is as if events had been lost.
const MAX_HEARD: usize = 16_384;
/// A file that was finished this long ago is taken as finished without any event.
const FINISHED_FOR: Duration = Duration::from_secs(2);
/// A close may never come: events can be lost, and `touch -m` is reported as a write. So a wait ends by itself.
const OPEN_FOR: Duration = Duration::from_secs(60);

/// Device and inode.
pub(super) type Inode = (u64, u64);

#[derive(Default)]
pub(super) struct Events {
    inotify: Option<OwnedFd>,
    watches: HashMap<i32, (PathBuf, Inode)>,
    heard: HashMap<PathBuf, Heard>,
    /// The cookie of the last rename, if the file that it took away was open.
    moved_while_open: Option<u32>,
    touched: HashSet<OsString>,
}

/// The last that happened to a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Heard {
    pub(super) what: Happening,
    pub(super) at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Happening {
    Written,
    Closed,
    RenamedInto,
}

impl Events {
    /// Starts listening, and returns a descriptor that is readable when there is something to hear.
    pub(super) fn open(&mut self) -> std::io::Result<OwnedFd> {
        self.inotify.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?).try_clone()
    }

    /// Watches these and nothing else. Says whether any watch is new, and whether all could be had.
    pub(super) fn watch(&mut self, mut wanted: HashMap<PathBuf, Inode>) -> (bool, bool) {
        let Some(inotify) = &self.inotify else { return (false, false) };
        self.watches.retain(|id, (path, inode)| {
            let is_wanted = wanted.get(path) == Some(inode) && wanted.remove(path).is_some();
            if !is_wanted {
                let _ = inotify::remove_watch(inotify, *id);
                self.heard.retain(|heard, _| heard.parent() != Some(path));
            }
            is_wanted
        });
        let (mut is_new, mut has_all) = (false, true);
        for (path, inode) in wanted {
            let mut mask = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
            if path.is_dir() {
                mask |= WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
                mask |= WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::EXCL_UNLINK;
            }
            match inotify::add_watch(inotify, &path, mask) {
                // Two paths to one inode share a watch, which keeps the first.
                Ok(id) if self.watches.contains_key(&id) => has_all = false,
                Ok(id) => is_new |= self.watches.insert(id, (path, inode)).is_none(),
                Err(_) => has_all = false,
            }
        }
        (is_new, has_all)
    }

    /// Of the real `path`, after taking in every event that the kernel has queued.
    pub(super) fn last(&mut self, path: &Path) -> Option<Heard> {
        self.drain();
        self.heard.get(path).copied().filter(|heard| heard.at.elapsed() < OPEN_FOR)
    }

    /// The real paths that events have named since the last call; empty if there was no news.
    pub(super) fn take_touched(&mut self) -> HashSet<OsString> {
        self.heard.retain(|_, heard| match heard.what {
            Happening::Written => heard.at.elapsed() < OPEN_FOR,
            Happening::Closed | Happening::RenamedInto => heard.at.elapsed() < FINISHED_FOR,
        });
        std::mem::take(&mut self.touched)
    }

    pub(super) fn has_news(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Takes in what is queued, and says whether any of it was news.
    pub(super) fn drain(&mut self) -> bool {
        let Some(inotify) = self.inotify.take() else { return false };
        let (mut buffer, mut is_news) = ([MaybeUninit::uninit(); 4096], false);
        let mut reader = inotify::Reader::new(&inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let mut path = self.watches.get(&event.wd()).map(|(path, _)| path.clone());
            if let Some((path, name)) = path.as_mut().zip(event.file_name()) {
                path.push(OsStr::from_bytes(name.to_bytes()));
            }
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || self.heard.len() >= MAX_HEARD {
                self.lose_track();
                is_news = true;
            }
            if event.events().contains(ReadFlags::IGNORED) {
                self.watches.remove(&event.wd());
            }
            is_news |= path.is_some_and(|path| self.note(path, event.events(), event.cookie()));
        }
        self.inotify = Some(inotify);
        is_news
    }

    fn note(&mut self, path: PathBuf, event: ReadFlags, cookie: u32) -> bool {
        let before = self.heard.get(&path).map(|heard| heard.what);
        let was_open = before == Some(Happening::Written);
        let what = if event.contains(ReadFlags::MODIFY) {
            Some(Happening::Written)
        } else if event.contains(ReadFlags::CLOSE_WRITE) {
            // Some writers close a temporary file only after they have renamed it.
            before.filter(|what| *what == Happening::RenamedInto).or(Some(Happening::Closed))
        } else if event.contains(ReadFlags::MOVED_TO) {
            let is_open = self.moved_while_open == Some(cookie);
            Some(if is_open { Happening::Written } else { Happening::RenamedInto })
        } else {
            None
        };
        if event.contains(ReadFlags::MOVED_FROM) {
            self.moved_while_open = was_open.then_some(cookie);
        }
        if let Some(what) = what {
            self.heard.insert(path.clone(), Heard { what, at: Instant::now() });
        } else if !event.intersects(ReadFlags::ATTRIB | ReadFlags::IGNORED) {
            self.heard.remove(&path);
        }
        // A log beside the certificates is written all the time. Only its first write is news.
        let is_news = !(was_open && event.contains(ReadFlags::MODIFY));
        if is_news && self.touched.len() < MAX_TOUCHED {
            self.touched.insert(path.into());
        }
        is_news
    }

    fn lose_track(&mut self) {
        let mut room = MAX_HEARD / 2;
        self.heard.retain(|_, heard| {
            room = room.saturating_sub(usize::from(heard.what == Happening::Written));
            heard.what == Happening::Written && room > 0
        });
        self.touched.insert(OsString::new());
    }
}
