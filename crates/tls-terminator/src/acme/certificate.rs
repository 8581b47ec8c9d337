//! One name's certificate as it is being served, and how its renewal stands. Both outlive reloads.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use arc_swap::ArcSwapOption;

use super::storage::Folder;
use crate::tls::{Identity, files};

/// The chain and the key share it, so that one rename replaces both.
pub(super) const CERTIFICATE_FILE: &str = "certificate.pem";

pub(crate) struct Managed {
    /// Normalized, or an IP address.
    pub(crate) name: String,
    pub(crate) directory: String,
    pub(super) folder: Folder,
    identity: ArcSwapOption<Identity>,
    progress: Mutex<Progress>,
}

#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// In a row, by any replica.
    pub(crate) failures: u32,
    pub(crate) error: Option<String>,
    pub(crate) next_order: Option<i64>,
    /// By this process.
    pub(crate) issued: u64,
    pub(crate) failed: u64,
    /// Of the file that the identity came from.
    digest: [u8; 32],
}

/// The certificates that snapshots hold, by their files.
#[derive(Default)]
pub(crate) struct Registry(HashMap<PathBuf, Weak<Managed>>);

impl Registry {
    /// Only reads. A damaged certificate is no error, since another can be ordered.
    pub(crate) fn get(
        &mut self,
        storage: &std::path::Path,
        directory: &str,
        name: &str,
    ) -> io::Result<Arc<Managed>> {
        let root = Folder::root(storage);
        let folder = root.authority(directory).name(name);
        let slot = self.0.entry(folder.path(CERTIFICATE_FILE)).or_default();
        if let Some(known) = slot.upgrade() {
            return Ok(known);
        }
        root.has_format()?;
        let (name, directory, (identity, progress)) =
            (name.to_owned(), directory.to_owned(), Default::default());
        let managed = Arc::new(Managed { name, directory, folder, identity, progress });
        match managed.take_up() {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("{error}; it will be ordered anew")
            }
            stored => drop(stored?),
        }
        *slot = Arc::downgrade(&managed);
        Ok(managed)
    }

    pub(crate) fn forget_unused(&mut self) {
        self.0.retain(|_, managed| managed.strong_count() > 0);
    }
}

impl Managed {
    pub(crate) fn identity(&self) -> Option<Arc<Identity>> {
        self.identity.load_full()
    }

    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the stored certificate, which is served from now on. Without a sound one, the last goes on serving.
    pub(super) fn take_up(&self) -> io::Result<Option<Arc<Identity>>> {
        let Some(bytes) = self.folder.read(CERTIFICATE_FILE)? else { return Ok(None) };
        let digest = openssl::sha::sha256(&bytes);
        if self.progress().digest != digest {
            let file = self.folder.path(CERTIFICATE_FILE).display().to_string();
            let damaged = |cause| io::Error::new(io::ErrorKind::InvalidData, format!("{file}: {cause}"));
            self.identity.store(Some(parse(&self.name, &bytes).map_err(damaged)?.into()));
            self.progress().digest = digest;
        }
        Ok(self.identity())
    }
}

pub(super) fn parse(name: &str, bytes: &[u8]) -> Result<Identity, String> {
    let identity =
        files::identity(format!("acme:{name}"), bytes, None, None).map_err(|error| error.to_string())?;
    match identity.all_names().iter().any(|own| own == name) {
        true => Ok(identity),
        false => Err(format!("the certificate is not for {name}")),
    }
}
