//! A handle on the real binary.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use crate::tools::{build_directory, named_binary};
use crate::{Identity, Process, eventually, http_get, sum_series};

const ADMIN: &str = "admin";

/// A running tls-terminator that has said that it is ready. Its log, signals, descriptors and memory are
/// reached through [`Process`]. A drop fails the test if the program panicked.
pub struct Terminator {
    process: Process,
    /// The name and address of each socket.
    sockets: Vec<(String, String)>,
}

impl Terminator {
    /// The binary that was built with the running test, unless `TERMINATOR_BINARY` names another.
    pub fn binary() -> PathBuf {
        named_binary().unwrap_or_else(|| build_directory().join("tls-terminator"))
    }

    /// A command for the binary, with no arguments and none of the caller's settings.
    pub fn command() -> Command {
        let mut command = Command::new(Self::binary());
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("TLS_TERMINATOR_") {
                command.env_remove(name);
            }
        }
        command
    }

    /// Serves `identity` in front of `upstream`. See [`Self::flags`].
    pub fn serve(identity: &Identity, upstream: impl Display, extra: &[&str]) -> Self {
        Self::spawn(Self::command().args(Self::flags(identity, upstream, extra)))
    }

    /// The flags for one listener: `extra`, and unless that has them, free loopback ports for
    /// `--listen` and `--admin`, and two workers. A `--cert` there replaces `identity`.
    pub fn flags(identity: &Identity, upstream: impl Display, extra: &[&str]) -> Vec<String> {
        let upstream = upstream.to_string();
        let defaults = [
            ["--listen", "127.0.0.1:0"],
            ["--admin", "127.0.0.1:0"],
            ["--workers", "2"],
            ["--cert", &identity.cert_path],
            ["--key", &identity.key_path],
        ];
        let is_given = |flag| extra.contains(&flag) || (flag == "--key" && extra.contains(&"--cert"));
        let missing = defaults.into_iter().filter(|[flag, _]| !is_given(*flag)).flatten();
        missing.chain(["--upstream", &upstream]).chain(extra.iter().copied()).map(str::to_owned).collect()
    }

    /// Starts the binary with exactly these arguments.
    pub fn start(arguments: &[&str]) -> Self {
        Self::spawn(Self::command().args(arguments).stdin(Stdio::null()))
    }

    /// Starts a prepared command, which may set the environment or `exec` the binary from a wrapper.
    pub fn spawn(command: &mut Command) -> Self {
        Self::adopt(Process::spawn(command))
    }

    /// Takes over a process that is starting, and waits until it is ready.
    pub fn adopt(process: Process) -> Self {
        process.wait_for_log_matching("ready", |line| {
            line.ends_with(" ready") || line.contains(r#""message":"ready""#)
        });
        let socket =
            |line: &str| Some((field(line, "listener").unwrap_or_default(), field(line, "address")?));
        let sockets =
            process.log().lines().filter(|line| line.contains("listening")).filter_map(socket).collect();
        Self { process, sockets }
    }

    /// The address of the first listener.
    pub fn address(&self) -> SocketAddr {
        self.socket("a listener", |name| name != ADMIN)
    }

    /// The address of the listener called `name`.
    pub fn listener(&self, name: &str) -> SocketAddr {
        self.socket(name, |candidate| candidate == name)
    }

    /// The admin server's address.
    pub fn admin(&self) -> SocketAddr {
        self.listener(ADMIN)
    }

    /// The status and body of an admin path.
    pub fn admin_get(&self, path: &str) -> (u16, String) {
        http_get(self.admin(), path).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    /// How many descriptors it has open, once its file watcher, which starts after it is ready, has its own.
    pub fn descriptors(&self) -> usize {
        let is_watch = |entry: fs::DirEntry| {
            fs::read_to_string(entry.path()).is_ok_and(|info| info.contains("inotify wd:"))
        };
        let infos = format!("/proc/{}/fdinfo", self.process.pid());
        eventually("a file to be watched", || fs::read_dir(&infos).unwrap().flatten().any(is_watch));
        self.process.descriptors()
    }

    /// The text of `/metrics`.
    pub fn metrics(&self) -> String {
        let (status, text) = self.admin_get("/metrics");
        assert_eq!(status, 200, "{text}");
        text
    }

    /// The sum of the series of `tls_terminator_{name}` that carry `labels`; zero if there is none yet.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        sum_series(&self.metrics(), &format!("tls_terminator_{name}"), labels).unwrap_or(0.0)
    }

    /// Waits until such a series exists and the sum is `value`.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        let name = format!("tls_terminator_{name}");
        eventually(&format!("{name}{labels:?} = {value}"), || {
            sum_series(&self.metrics(), &name, labels) == Some(value)
        });
    }

    fn socket(&self, what: &str, matches: impl Fn(&str) -> bool) -> SocketAddr {
        let found = self.sockets.iter().filter(|(name, _)| matches(name)).find_map(|(_, at)| at.parse().ok());
        found.unwrap_or_else(|| panic!("{what} is not among {:?}", self.sockets))
    }
}

impl Deref for Terminator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Terminator {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Terminator {
    fn drop(&mut self) {
        // A task that panics takes one connection with it, which a test of a refusal would not notice.
        if !thread::panicking() {
            assert_eq!(self.count_log("panicked at"), 0, "the terminator panicked");
        }
    }
}

/// A field of a log line in either format.
fn field(line: &str, name: &str) -> Option<String> {
    let after = |key: String| line.split_once(&key).map(|(_, rest)| rest);
    let rest = after(format!(" {name}=")).or_else(|| after(format!("\"{name}\":")))?;
    let value =
        rest.strip_prefix('"').map_or_else(|| rest.split(' ').next(), |quoted| quoted.split('"').next());
    value.map(str::to_owned)
}
