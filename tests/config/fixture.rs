//! A directory with a certificate in it, and an upstream to put behind that.

use std::process::Command;

use test_support::{Authority, Client, Identity, Scratch, Terminator, Upstream, eventually, run};

pub(crate) struct Setup {
    pub(crate) ca: Authority,
    /// In `tls.crt` and `tls.key`, with an intermediate.
    pub(crate) identity: Identity,
    pub(crate) files: Scratch,
    pub(crate) upstream: Upstream,
}

impl Setup {
    pub(crate) fn new() -> Self {
        let (ca, files) = (Authority::root(), Scratch::new());
        let identity = ca.intermediate().named("localhost");
        files.write("tls.crt", identity.chain_pem());
        files.write("tls.key", identity.key_pem());
        files.write("ca.pem", ca.cert_pem());
        Self { ca, identity, files, upstream: Upstream::echo() }
    }

    /// Five lines: a whole listener, to which `rest` adds keys or tables from line 6.
    pub(crate) fn listener(&self, rest: &str) -> String {
        let upstream = &self.upstream;
        format!(
            "[[listener]]\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\ncert = 'tls.crt'\nkey = 'tls.key'\n{rest}\n"
        )
    }

    pub(crate) fn write_config(&self, text: &str) -> String {
        self.files.write("terminator.toml", text)
    }

    /// From another working directory, so that relative paths must follow the file.
    pub(crate) fn serve_config(&self, text: &str) -> Terminator {
        Terminator::start(&["--config", &self.write_config(text), "--admin", "127.0.0.1:0", "--workers", "2"])
    }

    /// `flags` are split at spaces, and name files in the directory.
    pub(crate) fn command(&self, subcommand: Option<&str>, flags: &str) -> Command {
        let flags: Vec<_> = flags.split_whitespace().collect();
        let mut command = Terminator::command();
        command.args(subcommand).args(Terminator::flags(&self.identity, &self.upstream, &flags));
        command.current_dir(self.files.root());
        command
    }

    pub(crate) fn serve(&self, flags: &str) -> Terminator {
        Terminator::spawn(&mut self.command(None, flags))
    }

    #[track_caller]
    pub(crate) fn assert_flags_refused(&self, flags: &str, expected: &[&str]) {
        assert_refused(&mut self.command(Some("check"), flags), expected);
    }

    #[track_caller]
    pub(crate) fn assert_config_refused(&self, text: &str, expected: &[&str]) {
        assert_refused(Terminator::command().args(["check", "--config", &self.write_config(text)]), expected);
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.ca)
    }

    pub(crate) fn serves(&self, terminator: &Terminator, identity: &Identity) -> bool {
        self.serves_name(terminator, "localhost", identity)
    }

    pub(crate) fn serves_name(&self, terminator: &Terminator, name: &str, identity: &Identity) -> bool {
        let connection = self.client().connect_as(terminator.address(), name);
        connection
            .is_ok_and(|mut connection| connection.served_by(identity) && connection.echo("ping").is_ok())
    }

    #[track_caller]
    pub(crate) fn wait_until_served(&self, terminator: &Terminator, identity: &Identity) {
        eventually("the new certificate", || self.serves(terminator, identity));
    }
}

/// It must fail with one line that has all of `expected`.
#[track_caller]
pub(crate) fn assert_refused(command: &mut Command, expected: &[&str]) {
    let message = run(command).failure();
    assert_eq!(message.lines().count(), 1, "{message}");
    assert!(expected.iter().all(|part| message.contains(part)), "{expected:?} is not in: {message}");
}

/// Under TLS 1.3 a refusal shows only on the first read.
pub(crate) fn gets_in(client: &Client, terminator: &Terminator) -> bool {
    client.connect(terminator.address()).and_then(|mut connection| connection.echo("ping")).is_ok()
}

#[track_caller]
pub(crate) fn wait_for_reloads(terminator: &Terminator, result: &str, count: u32) {
    terminator.wait_for_metric("reloads_total", &[("result", result)], count.into());
}
