//! Where programs and files are found.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use tempfile::TempDir;

/// Where `scripts/setup.sh` installs outside tools.
pub fn tools_directory() -> PathBuf {
    env::var_os("TLS_TERMINATOR_TOOLS")
        .map(PathBuf::from)
        .unwrap_or_else(|| env::home_dir().expect("a home directory").join(".cache/tls-terminator/tools"))
}

/// Finds an outside program among the installed tools, or else on `PATH`. Panics if it is missing.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    iter::once(tools_directory().join("bin"))
        .chain(env::split_paths(&path))
        .map(|directory| directory.join(name))
        .find(|program| program.is_file())
        .unwrap_or_else(|| panic!("{name} is missing: run scripts/setup.sh"))
}

/// The directory of the profile that built the running test, such as `target/debug`.
pub(crate) fn build_directory() -> PathBuf {
    let executable = env::current_exe().expect("the test's own path");
    let directory = executable.parent().expect("the test's directory");
    directory.parent().filter(|_| directory.ends_with("deps")).unwrap_or(directory).to_owned()
}

/// Cargo's `target` directory.
pub fn target_directory() -> PathBuf {
    build_directory().parent().expect("a target directory").to_owned()
}

/// The binary in `TERMINATOR_BINARY`, where a relative path starts at the root of the source tree.
pub(crate) fn named_binary() -> Option<PathBuf> {
    let path = repository().join(env::var_os("TERMINATOR_BINARY").filter(|path| !path.is_empty())?);
    assert!(path.is_file(), "TERMINATOR_BINARY: there is no {}", path.display());
    Some(path)
}

/// Builds the release binary and returns its path, unless `TERMINATOR_BINARY` names another.
pub fn build_release() -> PathBuf {
    if let Some(binary) = named_binary() {
        return binary;
    }
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--release", "--target-dir"]).arg(target_directory());
    // The variables that cargo sets for a benchmark would make build scripts run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.current_dir(repository());
    assert!(cargo.status().expect("cargo starts").success(), "the release build failed");
    target_directory().join("release/tls-terminator")
}

/// The root of the source tree.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// A file that `make` writes once per build directory, however many tests ask for it at the same time.
pub(crate) fn cached_file(name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    let directory = build_directory().join("test-cache");
    fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let path = directory.join(name);
    if !path.exists() {
        let partial = directory.join(format!("{name}.partial"));
        make(&partial);
        fs::rename(partial, &path).unwrap();
    }
    path
}

/// A temporary directory whose paths are strings, ready for flags and configuration text.
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes an empty directory.
    pub fn new() -> Self {
        Self(TempDir::new().expect("a temporary directory"))
    }

    /// The directory itself.
    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// The full path of `name`, which need not exist.
    pub fn path(&self, name: &str) -> String {
        self.root().join(name).into_os_string().into_string().expect("a UTF-8 path")
    }

    /// Creates or replaces `name` in one step, with the directories above it, and returns its full path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        let partial = tempfile::NamedTempFile::new_in(self.root()).unwrap();
        fs::write(&partial, contents).unwrap();
        partial.persist(&path).unwrap();
        path
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}
