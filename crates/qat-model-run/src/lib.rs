//! Starts programs and tests on the device model, with the libqat that `scripts/setup.sh` unpacked.
//!
//! That is 24.02, or 26.08 when `QAT_MODEL_LIBQAT=26.08` is in the environment. This crate is apart from
//! `qat-model` because linking that one would put its replacements for libc functions into a test itself.

mod qatmgr;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub use qatmgr::Qatmgr;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
/// Marks the process that [`in_subprocess`] started, and holds its settings.
const SUBPROCESS: &str = "QAT_MODEL_SUBPROCESS";

/// A version of Intel's library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libqat {
    /// Debian 13's: polled only.
    V24_02,
    /// Has event mode. It needs a newer glibc, so programs run through the Debian 13 root's loader.
    V26_08,
}

impl Libqat {
    /// The version that `QAT_MODEL_LIBQAT` names.
    pub fn chosen() -> Self {
        match std::env::var("QAT_MODEL_LIBQAT").as_deref() {
            Ok("24.02") | Err(_) => Self::V24_02,
            Ok("26.08") => Self::V26_08,
            Ok(other) => panic!("QAT_MODEL_LIBQAT is `{other}`, not 24.02 or 26.08"),
        }
    }

    /// The version number, such as `24.02`.
    pub fn name(self) -> &'static str {
        match self {
            Self::V24_02 => "24.02",
            Self::V26_08 => "26.08",
        }
    }

    /// A command that runs `program`, a path, on this version and on a model with these `QAT_MODEL` settings.
    pub fn command(self, program: impl AsRef<OsStr>, settings: &str) -> Command {
        let command = match self {
            Self::V24_02 => {
                let mut command = Command::new(program);
                command.env("LD_LIBRARY_PATH", self.directory());
                command
            }
            Self::V26_08 => self.through_debian_13_loader(program),
        };
        on_model(command, settings)
    }

    fn through_debian_13_loader(self, program: impl AsRef<OsStr>) -> Command {
        let libraries = tool("trixie").join(LIBRARIES);
        let path = std::env::join_paths([&self.directory(), &libraries]).expect("paths without a colon");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(path).arg(program);
        command
    }

    fn directory(self) -> PathBuf {
        tool(&format!("qatlib/{}/{LIBRARIES}", self.name()))
    }
}

/// A command that runs `program`, a path, on the chosen libqat and on a model with these `QAT_MODEL` settings.
pub fn command(program: impl AsRef<OsStr>, settings: &str) -> Command {
    Libqat::chosen().command(program, settings)
}

/// Like [`command`], for Debian 13's `openssl`, which can load Intel's `qatengine`.
pub fn openssl_with_qatengine(settings: &str) -> Command {
    let root = tool("trixie");
    let mut command = Libqat::chosen().through_debian_13_loader(root.join("usr/bin/openssl"));
    command.env("OPENSSL_CONF", root.join("etc/ssl/openssl.cnf"));
    command.env("OPENSSL_ENGINES", root.join(LIBRARIES).join("engines-3"));
    on_model(command, settings)
}

/// Runs `body` on the model, by starting the calling `#[test]` again in a process of its own.
///
/// Returns that process's standard error. A test may make several calls with different settings; the
/// process of a later one sees the earlier ones return nothing.
#[track_caller]
pub fn in_subprocess(settings: &str, body: impl FnOnce()) -> String {
    let output = subprocess_output(settings, body);
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "on the model with `{settings}`: {}\n{stdout}\n{stderr}", output.status);
    assert!(stdout.contains(SUBPROCESS), "the test did not run again:\n{stdout}");
    stderr.into_owned()
}

/// Like [`in_subprocess`], but leaves it to the caller to judge how the process ended.
pub fn subprocess_output(settings: &str, body: impl FnOnce()) -> Output {
    if let Some(running) = std::env::var_os(SUBPROCESS) {
        if running == settings {
            body();
            println!("{SUBPROCESS} finished");
            std::process::exit(0);
        }
        // An earlier call of the same test, which has a process of its own.
        return Output { status: Default::default(), stdout: SUBPROCESS.into(), stderr: Vec::new() };
    }
    let thread = std::thread::current();
    let test = thread.name().filter(|&name| name != "main").expect("the caller is a test's own thread");
    command(this_program(), settings)
        .args([test, "--exact", "--nocapture"])
        .env(SUBPROCESS, settings)
        .output()
        .expect("the test program starts")
}

/// A counter, such as `requests`, from the line that `stats=1` leaves in a process's standard error.
#[track_caller]
pub fn stat(stderr: &str, name: &str) -> u64 {
    let words =
        stderr.lines().filter_map(|line| line.strip_prefix("qat-model: ")).flat_map(|line| line.split(' '));
    let value = words.filter_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).next_back();
    value.unwrap_or_else(|| panic!("the model did not report `{name}`:\n{stderr}"))
}

fn on_model(mut command: Command, settings: &str) -> Command {
    command.env("LD_PRELOAD", model_library()).env("QAT_MODEL", settings).env_remove("QAT_POLICY");
    command
}

/// Cargo puts it in `deps`, where tests are too; programs are one level up, and examples beside it.
fn model_library() -> PathBuf {
    let program = this_program();
    let mut places =
        program.ancestors().skip(1).take(2).flat_map(|directory| [directory.join("deps"), directory.into()]);
    let library = places.find_map(|place| Some(place.join("libqat_model.so")).filter(|path| path.exists()));
    library.unwrap_or_else(|| panic!("libqat_model.so is not near {}: build qat-model", program.display()))
}

fn this_program() -> PathBuf {
    std::env::current_exe().expect("the program has a path")
}

fn tool(name: &str) -> PathBuf {
    let home =
        || Path::new(&std::env::var_os("HOME").unwrap_or_default()).join(".cache/tls-terminator/tools");
    let path = std::env::var_os("TLS_TERMINATOR_TOOLS").map_or_else(home, OsString::into).join(name);
    assert!(path.exists(), "{} is missing: run scripts/setup.sh", path.display());
    path
}
