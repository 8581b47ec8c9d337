//! Every read of a file goes through here, so that we know what to watch and what has changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use openssl::sha::Sha256;
use zeroize::Zeroizing;

use super::events::Events;
use super::writers::{Contents, Writers, changed};
use crate::config::Error;
use crate::config::section::Field;
use crate::tls::files::{Role, Trust};

/// A certificate with its chain and key takes about 10 KiB.
pub(in crate::config) const SMALL_FILE: u64 = 1 << 20;
/// Room for 100,000 certificate tables.
pub(in crate::config) const CONFIG_FILE: u64 = 16 << 20;
/// The largest public CRLs take tens of megabytes.
pub(in crate::config) const LARGE_FILE: u64 = 64 << 20;
/// Stands for a size limit where a directory is expected.
const DIRECTORY: u64 = 0;

pub(in crate::config) type Digest = [u8; 32];
type Bytes = Zeroizing<Vec<u8>>;
/// The names in a directory, and whether each is a plain file. A link is not.
pub(in crate::config) type Listing = BTreeMap<String, bool>;

#[derive(Default)]
pub(in crate::config) struct Disk {
    /// Keyed by bytes, which hash several times faster than a path's components.
    seen: HashMap<OsString, Seen>,
    /// Counts loads.
    round: u64,
    writers: Writers,
    /// Those that were being written at the last look.
    unfinished: HashSet<OsString>,
    /// What [`keep`](Self::keep) saw.
    kept: HashMap<OsString, Kept>,
    /// While set, a load is given what was kept, and leaves no trace here.
    pub(in crate::config) is_replaying: bool,
}

struct Kept {
    content: Result<Digest, Unreadable>,
    bytes: Option<Bytes>,
    listing: Option<Arc<Listing>>,
}

struct Seen {
    round: u64,
    limit: u64,
    /// While the file has this stamp it need not be read. `None` if a stamp would prove nothing.
    stamp: Option<Stamp>,
    content: Result<Digest, Unreadable>,
    listing: Option<Arc<Listing>>,
    /// Where its links lead, if elsewhere.
    target: Option<PathBuf>,
}

/// Device, inode, size and time of last change.
type Stamp = (u64, u64, u64, SystemTime);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::config) enum Unreadable {
    #[error("no such file")]
    Missing,
    #[error("it is a directory, not a file")]
    Directory,
    #[error("it is still being written, or its writer has not closed it")]
    BeingWritten,
    #[error("{0}")]
    Other(String),
}

pub(in crate::config) struct File {
    pub(in crate::config) path: PathBuf,
    pub(in crate::config) digest: Digest,
    limit: u64,
    /// `None` if the stamp spared us the read.
    bytes: Option<Bytes>,
}

impl Disk {
    pub(in crate::config) fn begin_load(&mut self) {
        if !self.is_replaying {
            self.round += 1;
            self.unfinished.clear();
        }
    }

    /// Holds on to the files of the last load if `is_wanted`, so that it can be made again whatever becomes of them.
    pub(in crate::config) fn keep(&mut self, is_wanted: bool) {
        let mut before = std::mem::take(&mut self.kept);
        for (path, seen) in self.seen.iter().filter(|(_, seen)| is_wanted && seen.round == self.round) {
            let unchanged = before.remove(path).filter(|kept| kept.content == seen.content);
            let bytes = unchanged.and_then(|kept| kept.bytes).or_else(|| {
                let digest = seen.content.clone().ok().filter(|_| seen.limit != DIRECTORY)?;
                File { path: path.into(), digest, limit: seen.limit, bytes: None }.take_bytes().ok()
            });
            self.kept.insert(
                path.clone(),
                Kept { content: seen.content.clone(), bytes, listing: seen.listing.clone() },
            );
        }
    }

    /// After a failure, the files that the load did not reach are worth remembering.
    pub(in crate::config) fn forget_unused(&mut self) {
        if self.is_replaying {
            return;
        }
        self.seen.retain(|_, seen| seen.round == self.round);
        let real = |path: &OsString| self.seen.get(path).map(|seen| seen.real(path).to_owned());
        let unfinished: HashSet<_> = self.unfinished.iter().filter_map(real).collect();
        self.writers.keep_only(|path| unfinished.contains(path.as_os_str()));
        self.writers.is_serving = true;
    }

    pub(super) fn events(&mut self) -> &mut Events {
        &mut self.writers.events
    }

    /// One of the files that were being written at the last look.
    pub(in crate::config) fn being_written(&self) -> Option<&Path> {
        self.unfinished.iter().next().map(Path::new)
    }

    pub(in crate::config) fn open(&mut self, path: &Path, limit: u64) -> Result<File, Unreadable> {
        if self.is_replaying {
            let Kept { content, bytes, .. } = self.kept.get(path.as_os_str()).ok_or(Unreadable::Missing)?;
            return Ok(File { path: path.to_owned(), digest: content.clone()?, limit, bytes: bytes.clone() });
        }
        let (seen, bytes) = self.look(path, limit);
        Ok(File { path: path.to_owned(), digest: seen.content.clone()?, limit, bytes })
    }

    pub(in crate::config) fn open_for(
        &mut self,
        field: &Field,
        path: &Path,
        limit: u64,
    ) -> Result<File, Error> {
        self.open(path, limit).map_err(|cause| cause.blame(field, path))
    }

    pub(in crate::config) fn open_all(&mut self, field: &Field, limit: u64) -> Result<Vec<File>, Error> {
        field.paths().iter().map(|path| self.open_for(field, path, limit)).collect()
    }

    pub(in crate::config) fn list(&mut self, path: &Path) -> Result<Arc<Listing>, Unreadable> {
        if self.is_replaying {
            let Kept { content, listing, .. } = self.kept.get(path.as_os_str()).ok_or(Unreadable::Missing)?;
            return content.clone().map(|_| listing.clone().unwrap_or_default());
        }
        let (seen, _) = self.look(path, DIRECTORY);
        seen.content.clone().map(|_| seen.listing.clone().unwrap_or_default())
    }

    pub(in crate::config) fn is_directory(&self, path: &Path) -> bool {
        match self.is_replaying {
            true => self.kept.get(path.as_os_str()).is_some_and(|kept| kept.listing.is_some()),
            false => path.is_dir(),
        }
    }

    /// Whether another load could come out differently. `suspects`, by real path, are looked at first.
    pub(in crate::config) fn has_changed(&mut self, suspects: &HashSet<OsString>) -> bool {
        let used = || self.seen.iter().filter(|(_, seen)| seen.round == self.round);
        let suspects = used().filter(|(path, seen)| suspects.contains(seen.real(path)));
        let suspects: Vec<_> = suspects.map(|(path, _)| path.clone()).collect();
        if suspects.iter().any(|path| self.differs(path)) {
            return true;
        }
        let mut used = self.seen.iter_mut().filter(|(_, seen)| seen.round == self.round);
        used.any(|(path, seen)| seen.differs(path, &mut self.writers, &mut self.unfinished))
    }

    /// As [`has_changed`](Self::has_changed), for the few files that were being written.
    pub(super) fn has_finished_changing(&mut self) -> bool {
        self.unfinished.clone().iter().any(|path| self.differs(path))
    }

    fn differs(&mut self, path: &OsStr) -> bool {
        self.seen
            .get_mut(path)
            .is_some_and(|seen| seen.differs(path, &mut self.writers, &mut self.unfinished))
    }

    /// The configuration, CAs and CRLs of the last load.
    pub(super) fn guards(&self) -> impl Iterator<Item = &Path> {
        let guards = self.seen.iter().filter(|(_, seen)| seen.round == self.round && is_guard(seen.limit));
        guards.map(|(path, _)| Path::new(path))
    }

    /// Of the files that the last load read.
    pub(in crate::config) fn digests(&self) -> impl Iterator<Item = (&Path, Digest)> {
        let read = self.seen.iter().filter(|(_, seen)| seen.round == self.round && seen.limit != DIRECTORY);
        read.filter_map(|(path, seen)| Some((Path::new(path), seen.content.clone().ok()?)))
    }

    /// What the last load read or looked for, where links lead, and whether each is a directory.
    pub(in crate::config) fn inputs(&self) -> impl Iterator<Item = (&Path, bool)> {
        let used = self.seen.iter().filter(|(_, seen)| seen.round == self.round);
        used.flat_map(|(path, seen)| {
            let paths = std::iter::once(Path::new(path)).chain(seen.target.as_deref());
            paths.map(|path| (path, seen.listing.is_some()))
        })
    }

    fn look(&mut self, path: &Path, limit: u64) -> (&Seen, Option<Bytes>) {
        let mut bytes = None;
        match self.seen.get_mut(path.as_os_str()) {
            Some(seen) if seen.limit == limit && seen.is_current(path) => seen.round = self.round,
            known => {
                let in_use = known.and_then(|seen| seen.content.clone().ok());
                let (seen, read) = Seen::read(path, limit, self.round, in_use, &mut self.writers);
                if seen.content == Err(Unreadable::BeingWritten) {
                    self.unfinished.insert(path.into());
                }
                self.seen.insert(path.into(), seen);
                bytes = read;
            }
        }
        (&self.seen[path.as_os_str()], bytes)
    }
}

impl Seen {
    /// A file that is being written does not differ yet. It is noted in `unfinished`.
    fn differs(&mut self, path: &OsStr, writers: &mut Writers, unfinished: &mut HashSet<OsString>) -> bool {
        unfinished.remove(path);
        if self.is_current(Path::new(path)) {
            return false;
        }
        let (now, _) =
            Self::read(Path::new(path), self.limit, self.round, self.content.clone().ok(), writers);
        if now.content == Err(Unreadable::BeingWritten) {
            unfinished.insert(path.into());
            return false;
        }
        // A change is left for the load to record, so that it is never reported only once and lost.
        if now.content != self.content {
            return true;
        }
        *self = now;
        false
    }

    fn real<'a>(&'a self, path: &'a OsStr) -> &'a OsStr {
        self.target.as_ref().map_or(path, |target| target.as_os_str())
    }

    fn is_current(&self, path: &Path) -> bool {
        self.stamp.is_some() && self.stamp == fs::metadata(path).ok().map(|metadata| stamp(&metadata))
    }

    fn read(
        path: &Path,
        limit: u64,
        round: u64,
        in_use: Option<Digest>,
        writers: &mut Writers,
    ) -> (Self, Option<Bytes>) {
        let (mut listing, mut bytes) = (None, None);
        let stamp = fs::metadata(path).ok().filter(has_settled).map(|metadata| stamp(&metadata));
        let target = fs::canonicalize(path).ok().filter(|target| target.as_os_str() != path.as_os_str());
        let content = if limit == DIRECTORY {
            list(path).map(|names| digest_of(listing.insert(Arc::new(names)).keys()))
        } else {
            open(path, limit).and_then(|file| {
                let reading = writers.begin(target.as_deref().unwrap_or(path), &file);
                let reading = reading.ok_or(Unreadable::BeingWritten)?;
                let (read, metadata) = (read(&file, limit)?, file.metadata()?);
                // Closed first, since a writer may be waiting for the lease.
                drop(file);
                let digest = digest_of([&**bytes.insert(read)]);
                let contents = match in_use == Some(digest) {
                    true => Contents::InUse,
                    false if is_guard(limit) => Contents::NewGuard,
                    false => Contents::New,
                };
                writers.finish(reading, &metadata, contents).then_some(digest).ok_or(Unreadable::BeingWritten)
            })
        };
        (Self { round, limit, stamp: stamp.filter(|_| content.is_ok()), content, listing, target }, bytes)
    }
}

impl File {
    pub(in crate::config) fn parse<T, E: Display>(
        self,
        field: &Field,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, Error> {
        let path = self.path.clone();
        parse(&self.read_for(field)?).map_err(|cause| field.file_error(&path, cause))
    }

    pub(in crate::config) fn add_to(self, trust: &mut Trust, field: &Field, role: Role) -> Result<(), Error> {
        let origin = self.path.display().to_string();
        self.parse(field, |bytes| trust.add(role, &origin, bytes))
    }

    pub(in crate::config) fn read_for(mut self, field: &Field) -> Result<Bytes, Error> {
        self.take_bytes().map_err(|cause| cause.blame(field, &self.path))
    }

    /// Always the bytes that `digest` stands for.
    pub(in crate::config) fn take_bytes(&mut self) -> Result<Bytes, Unreadable> {
        if let Some(bytes) = self.bytes.take() {
            return Ok(bytes);
        }
        let bytes = open(&self.path, self.limit).and_then(|file| read(&file, self.limit));
        // Whatever has happened to it, the next look finds out.
        bytes.ok().filter(|bytes| digest_of([&**bytes]) == self.digest).ok_or(Unreadable::BeingWritten)
    }
}

impl Unreadable {
    pub(in crate::config) fn blame(self, field: &Field, path: &Path) -> Error {
        Error { is_premature: self == Self::BeingWritten, ..field.file_error(path, self) }
    }
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            _ => Self::Other(format!("cannot read it: {error}")),
        }
    }
}

/// It asks no provider, since the configuration that chooses them is hashed too.
pub(in crate::config) fn digest_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(&part.as_ref().len().to_be_bytes());
        hash.update(part.as_ref());
    }
    hash.finish()
}

fn open(path: &Path, limit: u64) -> Result<fs::File, Unreadable> {
    // Opening a FIFO would otherwise wait for a writer.
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(Unreadable::Directory);
    } else if !metadata.is_file() {
        return Err(Unreadable::Other("it is a pipe or a device, not a regular file".into()));
    } else if metadata.len() > limit {
        return Err(too_large(limit));
    }
    Ok(file)
}

fn too_large(limit: u64) -> Unreadable {
    Unreadable::Other(format!("it is larger than the limit of {} MiB", limit >> 20))
}

fn read(file: &fs::File, limit: u64) -> Result<Bytes, Unreadable> {
    // Room for all of it, so that growing leaves no copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1));
    let length = file.take(limit + 1).read_to_end(&mut bytes)?;
    if length as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

/// Less hidden names: editors' scratch files, and the versions behind a Kubernetes volume.
fn list(path: &Path) -> Result<Listing, Unreadable> {
    let mut names = Listing::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        // Such a file is then not found, which is its fault alone and not the directory's.
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') {
            names.insert(name, entry.file_type().is_ok_and(|kind| kind.is_file()));
        }
    }
    Ok(names)
}

/// Only the configuration, CAs and CRLs may be large.
fn is_guard(limit: u64) -> bool {
    limit > SMALL_FILE
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.dev(), metadata.ino(), metadata.len(), changed(metadata))
}

/// A file written again within one tick of the file system's clock may keep its stamp.
fn has_settled(metadata: &Metadata) -> bool {
    let tick = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 50 });
    changed(metadata).elapsed().unwrap_or_else(|ahead| ahead.duration()) > tick
}
