//! The storage directory, whose layout `docs/acme.md` gives.
//!
//! A file appears whole, by a rename, and only the holder of its folder's lock writes it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;
use zeroize::Zeroizing;

use super::records::Record;

const FORMAT: &str = "1";
const FORMAT_FILE: &str = "format";
/// A long chain with an RSA key takes 15 KiB.
pub(super) const MAX_FILE: u64 = 256 * 1024;
pub(super) const LOCK_POLL: Duration = Duration::from_millis(250);

/// An error names the file.
#[derive(Clone)]
pub(super) struct Folder(PathBuf);

/// The kernel lets go of it when its holder dies, so none is ever stale.
pub(super) struct Locked {
    folder: Folder,
    _lock: File,
}

impl Folder {
    pub(super) fn root(storage: &Path) -> Self {
        Self(storage.to_owned())
    }

    /// Named for people by its host, and told apart by the hash of its whole URL.
    pub(super) fn authority(&self, directory: &str) -> Self {
        let host = directory.split(['/', ':']).nth(3).unwrap_or_default();
        let host = host.replace(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it), "");
        let [a, b, c, d, ..] = openssl::sha::sha256(directory.as_bytes());
        Self(self.0.join(format!("{host:.128}-{:08x}", u32::from_be_bytes([a, b, c, d]))))
    }

    pub(super) fn name(&self, name: &str) -> Self {
        Self(self.0.join("names").join(name))
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    /// Whether the root says which format it has. Another than ours is an error.
    pub(super) fn has_format(&self) -> io::Result<bool> {
        match self.read(FORMAT_FILE)? {
            Some(format) if format.trim_ascii() != FORMAT.as_bytes() => {
                let cause = format!("it is not format {FORMAT}, the only one that this release knows");
                Err(self.blame(FORMAT_FILE, &io::Error::other(cause)))
            }
            format => Ok(format.is_some()),
        }
    }

    pub(super) async fn settle_format(&self) -> io::Result<()> {
        if self.has_format()? {
            Ok(())
        } else {
            self.lock().await?.write(FORMAT_FILE, format!("{FORMAT}\n").as_bytes())
        }
    }

    pub(super) fn read(&self, file: &str) -> io::Result<Option<Zeroizing<Vec<u8>>>> {
        let read = || {
            // Opening a FIFO would otherwise wait for a writer.
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.path(file))?;
            let metadata = file.metadata()?;
            if !metadata.is_file() || metadata.len() > MAX_FILE {
                return Err(io::Error::other(format!("it is not a file of up to {} KiB", MAX_FILE >> 10)));
            }
            let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len() as usize + 1));
            file.take(MAX_FILE).read_to_end(&mut bytes).map(|_| bytes)
        };
        match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.blame(file, &error)),
        }
    }

    pub(super) fn load<R: Record>(&self) -> Option<R> {
        R::parse(&self.read(R::FILE).ok()??)
    }

    /// Makes the folder if need be. `None` while another has the lock.
    pub(super) fn try_lock(&self) -> io::Result<Option<Locked>> {
        let lock = || {
            make_directories(&self.0)?;
            let lock = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.path("lock"))?;
            match lock.try_lock() {
                Ok(()) => Ok(Some(Locked { folder: self.clone(), _lock: lock })),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        lock().map_err(|error| self.blame("lock", &error))
    }

    pub(super) async fn lock(&self) -> io::Result<Locked> {
        loop {
            match self.try_lock()? {
                Some(locked) => return Ok(locked),
                None => tokio::time::sleep(LOCK_POLL).await,
            }
        }
    }

    fn blame(&self, file: &str, cause: &io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("{}: {cause}", self.path(file).display()))
    }
}

impl Locked {
    /// Once this returns, not even a power cut loses it.
    pub(super) fn write(&self, file: &str, bytes: &[u8]) -> io::Result<()> {
        let write = || {
            let partial = self.folder.path(".partial");
            let _ = fs::remove_file(&partial);
            let mut new = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
            new.write_all(bytes)?;
            new.sync_all()?;
            fs::rename(partial, self.folder.path(file))?;
            File::open(&self.folder.0)?.sync_all()
        };
        write().map_err(|error| self.folder.blame(file, &error))
    }

    pub(super) fn save<R: Record>(&self, record: &R) -> io::Result<()> {
        // With room, so that growing leaves no copy of a key behind.
        let mut json = Zeroizing::new(Vec::with_capacity(8192));
        serde_json::to_writer_pretty(&mut *json, record)?;
        json.push(b'\n');
        self.write(R::FILE, &json)
    }

    pub(super) fn remove<R: Record>(&self) -> io::Result<()> {
        match fs::remove_file(self.folder.path(R::FILE)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.folder.blame(R::FILE, &error)),
            _ => Ok(()),
        }
    }
}

fn make_directories(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|step| !step.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mut parents = path.ancestors().skip(1).take(missing);
    parents.try_for_each(|parent| File::open(Path::new(".").join(parent))?.sync_all())
}

/// systemd's state directory, or else the user's.
pub(crate) fn default_directory() -> PathBuf {
    let variable = |name| std::env::split_paths(&std::env::var_os(name)?).find(|path| path.is_absolute());
    let users = || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let state = variable("STATE_DIRECTORY");
    state.unwrap_or_else(|| users().unwrap_or_else(|| "/var/lib".into()).join("tls-terminator")).join("acme")
}

/// Judged without making anything.
pub(crate) fn why_unwritable(storage: &Path) -> Option<io::Error> {
    let nearest = storage.ancestors().find(|step| step.exists()).unwrap_or(Path::new("."));
    rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK).err().map(io::Error::from)
}

#[cfg(test)]
mod tests {
    use test_support::Scratch;

    use super::*;
    use crate::acme::records::Attempts;

    #[test]
    fn the_folder_of_an_authority_is_part_of_the_format() {
        let folder = |url| Folder::root(Path::new("")).authority(url).0;
        assert_eq!(folder("https://ca.example:8443/directory"), Path::new("ca.example-57b2294f"));
        assert_ne!(folder("https://ca.example/a"), folder("https://ca.example/b"));
        assert_eq!(folder("https://[::1]/../..").components().count(), 1);
    }

    #[test]
    fn what_is_too_large_or_no_file_is_refused_at_once() {
        let scratch = Scratch::new();
        let folder = Folder::root(scratch.root());
        scratch.write("largest", vec![0; MAX_FILE as usize]);
        assert_eq!(folder.read("largest").unwrap().unwrap().len() as u64, MAX_FILE);
        File::create(folder.path("huge")).unwrap().set_len(1 << 40).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("fifo"), rustix::fs::Mode::RWXU).unwrap();
        fs::create_dir(folder.path("directory")).unwrap();
        for file in ["huge", "fifo", "directory"] {
            assert!(folder.read(file).unwrap_err().to_string().contains(file));
        }
        scratch.write(Attempts::FILE, "[".repeat(MAX_FILE as usize));
        assert_eq!(folder.load::<Attempts>(), None);
    }

    #[test]
    fn one_holder_writes_and_a_reader_never_sees_half_a_file() {
        let scratch = Scratch::new();
        let folder = Folder::root(scratch.root()).name("a.test");
        let locked = folder.try_lock().unwrap().unwrap();
        assert!(folder.try_lock().unwrap().is_none());
        locked.write("file", &[0; 60_000]).unwrap();
        std::thread::scope(|scope| {
            let writer =
                scope.spawn(|| (0..20).for_each(|byte| locked.write("file", &[byte; 60_000]).unwrap()));
            while !writer.is_finished() {
                let bytes = folder.read("file").unwrap().unwrap();
                assert!(bytes[..] == [bytes[0]; 60_000]);
            }
        });
    }
}
