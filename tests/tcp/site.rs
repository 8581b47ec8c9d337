//! A terminator with its authority and upstream, and the checks that many tests share.

use std::fmt::{Debug, Display};
use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use test_support::{
    Authority, Client, Connection, Identity, KeyType, PATIENCE, Scratch, Signal, Terminator, Upstream,
    eventually,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Backend {
    Software,
    Multibuffer,
    QatModel,
}

impl Backend {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Software => "software",
            Self::Multibuffer => "multibuffer",
            Self::QatModel => "qat",
        }
    }

    pub(crate) fn serve(self, identity: &Identity, upstream: impl Display, flags: &[&str]) -> Terminator {
        let mut command = match self {
            Self::QatModel => qat_model_run::command(Terminator::binary(), "vfs=1"),
            Self::Software | Self::Multibuffer => Terminator::command(),
        };
        // On a loaded machine the model may miss the usual deadline, and the work would move to the CPU.
        command.args(["--backend", self.name(), "--offload-deadline", "30s"]);
        Terminator::spawn(command.args(Terminator::flags(identity, upstream, flags)))
    }
}

/// One listener for `localhost`.
pub(crate) struct Site {
    pub(crate) server: Terminator,
    pub(crate) ca: Authority,
    pub(crate) upstream: Upstream,
}

impl Site {
    pub(crate) fn echo(flags: &[&str]) -> Self {
        Self::before(Upstream::echo(), flags)
    }

    pub(crate) fn before(upstream: Upstream, flags: &[&str]) -> Self {
        let ca = Authority::root();
        Self { server: Terminator::serve(&ca.localhost(KeyType::P256), &upstream, flags), ca, upstream }
    }

    /// An echo with RSA-2048, which every backend has a path of its own for.
    pub(crate) fn on(backend: Backend, flags: &[&str]) -> Self {
        let (ca, upstream) = (Authority::root(), Upstream::echo());
        Self { server: backend.serve(&ca.localhost(KeyType::Rsa2048), &upstream, flags), ca, upstream }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.ca)
    }

    #[track_caller]
    pub(crate) fn connect(&self) -> Connection {
        self.client().connect(self.address()).unwrap()
    }

    /// A connection that has carried an echo.
    #[track_caller]
    pub(crate) fn established(&self) -> Connection {
        echoed(&self.client(), self.address()).unwrap()
    }

    /// A socket that has sent nothing.
    pub(crate) fn socket(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }
}

/// Connects and has a few bytes echoed, which also brings the ticket, or the refusal of a certificate.
pub(crate) fn echoed(client: &Client, address: SocketAddr) -> io::Result<Connection> {
    with_echo(client.connect(address)?)
}

pub(crate) fn with_echo(mut connection: Connection) -> io::Result<Connection> {
    connection.echo("ping").map(|()| connection)
}

/// Serves `listeners`, which is TOML, from `terminator.toml` in `files`.
pub(crate) fn configured(files: &Scratch, listeners: &str) -> Terminator {
    let config = files.write("terminator.toml", listeners);
    Terminator::start(&["--config", &config, "--admin", "127.0.0.1:0", "--workers", "2"])
}

/// The start of a `[[listener]]` table, to which more keys and tables may be added.
pub(crate) fn listener_table(name: &str, identity: &Identity, upstream: impl Display) -> String {
    let Identity { cert_path, key_path, .. } = identity;
    format!(
        "[[listener]]\nname = '{name}'\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\n\
         cert = '{cert_path}'\nkey = '{key_path}'\n"
    )
}

pub(crate) fn reload(server: &Terminator) {
    let reloads = || server.metric("reloads_total", &[("result", "success")]);
    let before = reloads();
    server.signal(Signal::HUP);
    eventually("a reload", || reloads() > before);
}

/// A shell that runs `script`, in which `"$@"` is the binary and any arguments added to the command.
pub(crate) fn through_shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).arg(Terminator::binary());
    command
}

/// Waits until `count` handshakes have failed for `reason`.
#[track_caller]
pub(crate) fn wait_for_failures(server: &Terminator, reason: &str, count: usize) {
    server.wait_for_metric("handshake_failures_total", &[("reason", reason)], count as f64);
}

/// The server ended the connection, and not cleanly. Running out of patience does not count.
#[track_caller]
pub(crate) fn assert_cut_off(result: io::Result<impl Debug>) {
    let error = result.expect_err("the connection was served");
    assert!(
        !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
        "it is still open: {error}"
    );
}

/// The server closes `socket`, by a FIN or a reset.
#[track_caller]
pub(crate) fn assert_closed(mut socket: impl Read) {
    if let Err(error) = socket.read_to_end(&mut Vec::new()) {
        assert_cut_off(Err::<(), _>(error));
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
