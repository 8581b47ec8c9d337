//! Runs a program with or without the module, and reads what the module says it did.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use qat_model_run::Libqat;
use test_support::{
    Authority, Client, NamedGroup, Scratch, Version, eventually, repository, run, target_directory, tool,
};

use crate::programs::{on_debian_13, openssl_cnf};

/// Every operation that can be is put in lanes, so that the counts do not depend on the machine's speed.
pub(crate) const LANES: &str = "backend = multibuffer";
/// With a deadline that a busy machine does not miss.
pub(crate) const DEVICE: &str = "backend = qat\noffload_deadline = 20s";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Openssl {
    /// The one that the module was built with, which may be as old as 3.0.
    System,
    Debian13,
}

pub(crate) const BOTH: [Openssl; 2] = [Openssl::System, Openssl::Debian13];

pub(crate) struct Setup {
    pub(crate) files: Scratch,
    model: Option<String>,
}

impl Setup {
    pub(crate) fn with_module(settings: &str) -> Self {
        Self::with_configuration(&openssl_cnf(&format!("log_level = info\n{settings}")))
    }

    pub(crate) fn with_configuration(text: &str) -> Self {
        let files = Scratch::new();
        files.write("openssl.cnf", text);
        Self { files, model: None }
    }

    pub(crate) fn on_model(self, settings: &str) -> Self {
        Self { model: Some(settings.into()), ..self }
    }

    pub(crate) fn openssl(&self, version: Openssl) -> Command {
        match version {
            Openssl::System => self.command(&tool("openssl")),
            Openssl::Debian13 => self.debian_13("usr/bin/openssl"),
        }
    }

    /// The program in `tests/module/host`.
    pub(crate) fn host(&self, version: Openssl) -> Command {
        static HOST: LazyLock<String> = LazyLock::new(|| {
            let program = target_directory().join("module-host").display().to_string();
            let sources =
                ["main.c", "jobs.c", "compare.c"].map(|it| repository().join("tests/module/host").join(it));
            let mut compiler = Command::new(tool("cc"));
            compiler
                .args(["-Wall", "-Werror", "-pthread", "-o", &program])
                .args(sources)
                .args(["-lcrypto", "-lm"]);
            run(&mut compiler).success();
            program
        });
        match version {
            Openssl::System => self.command(HOST.as_ref()),
            Openssl::Debian13 => self.debian_13(&HOST),
        }
    }

    pub(crate) fn debian_13(&self, program: &str) -> Command {
        self.command(on_debian_13(&self.files, program.as_ref()).as_ref())
    }

    fn command(&self, program: &Path) -> Command {
        // Debian 13's own libqat is this version.
        let mut command = self
            .model
            .as_ref()
            .map_or_else(|| Command::new(program), |it| Libqat::V24_02.command(program, it));
        command.env("OPENSSL_CONF", self.files.path("openssl.cnf")).current_dir(self.files.root());
        command
    }
}

/// The sum of the `totals` lines in a log.
#[derive(Debug)]
pub(crate) struct Totals(BTreeMap<String, u64>);

impl Totals {
    pub(crate) fn of(log: &str) -> Self {
        let mut totals = BTreeMap::new();
        let words =
            log.lines().filter_map(|line| line.split_once("INFO totals")).flat_map(|line| line.1.split(' '));
        for (name, count) in words.filter_map(|word| word.split_once('=')) {
            *totals.entry(name.to_owned()).or_default() += count.parse::<u64>().unwrap();
        }
        Self(totals)
    }

    /// The sum of the counts whose names contain `part`.
    pub(crate) fn sum(&self, part: &str) -> u64 {
        self.0.iter().filter(|(name, _)| name.contains(part)).map(|(_, count)| count).sum()
    }

    #[track_caller]
    pub(crate) fn assert_has(&self, backend: &str, operations: &[&str]) {
        for operation in operations {
            assert!(self.sum(&format!("{backend}.{operation}")) > 0, "no {backend}.{operation} in {self:?}");
        }
    }
}

/// One for each version and group that the module has a part in.
pub(crate) fn clients(authority: &Authority) -> Vec<Client> {
    let client = |version, groups: &[NamedGroup]| Client::new(authority).version(version).groups(groups);
    let mut clients = vec![client(Version::Tls13, &[NamedGroup::X25519MLKEM768])];
    for group in [NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1] {
        clients.push(client(Version::Tls13, &[group]));
        // In TLS 1.2 the list must also have the curve of the server's certificate.
        let mut groups = vec![group];
        groups.extend([NamedGroup::secp256r1, NamedGroup::secp384r1].into_iter().filter(|&it| it != group));
        clients.push(client(Version::Tls12, &groups));
    }
    clients
}

/// Each client makes so many connections to an echo service, on each of three threads.
pub(crate) fn crowd(clients: &[Client], address: SocketAddr, connections: usize) {
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(3 * clients.len()) {
            scope.spawn(move || {
                (0..connections).for_each(|_| client.connect(address).unwrap().echo("hello").unwrap())
            });
        }
    });
}

pub(crate) fn wait_for_listener(address: SocketAddr) {
    eventually("the server listens", || TcpStream::connect(address).is_ok());
}

pub(crate) fn children(pid: u32) -> Vec<u32> {
    let parent_of = |child: &u32| {
        let status = fs::read_to_string(format!("/proc/{child}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse::<u32>().ok()
    };
    let all =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(|child| parent_of(child) == Some(pid)).collect()
}

/// A server whose workers end with the test too.
pub(crate) struct Master(pub(crate) test_support::Process);

impl Drop for Master {
    fn drop(&mut self) {
        if self.0.is_running() {
            for child in children(self.0.pid())
                .into_iter()
                .filter_map(|pid| rustix::process::Pid::from_raw(pid as i32))
            {
                let _ = rustix::process::kill_process(child, test_support::Signal::KILL);
            }
        }
    }
}
