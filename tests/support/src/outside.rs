//! Commands for clients of other TLS libraries. Each verifies the server's certificate against one root.
//! Add arguments, then pass the command to [`crate::run`] or [`crate::run_with_input`].

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::tools::cached_file;
use crate::{Authority, Scratch, Version, repository, tool};

const GO_CLIENT: &str = include_str!("../go/client.go");
const JAVA_CLIENT: &str = include_str!("../java/Client.java");

/// `s_client` of OpenSSL 3.5, asking for `name`. With `-quiet` or `-ign_eof` it reads until the server closes.
pub fn s_client(root: &Authority, address: SocketAddr, name: &str) -> Command {
    let mut command = Command::new(tool("openssl-3.5"));
    command.args([
        "s_client",
        "-connect",
        &address.to_string(),
        "-servername",
        name,
        "-verify_hostname",
        name,
    ]);
    command.args(["-CAfile", &root.cert_path, "-no-CApath", "-no-CAstore", "-verify_return_error"]);
    command
}

/// curl, fetching `url` from `address` whatever host and port the URL names.
pub fn curl(root: &Authority, address: SocketAddr, url: &str) -> Command {
    let mut command = Command::new(tool("curl"));
    command.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--cacert", &root.cert_path]);
    command.args(["--connect-to", &format!("::{address}"), url]);
    command
}

/// A client on Go's crypto/tls, asking for `name`. It sends its standard input and close_notify, prints
/// the reply, and reports `version=1.3 group=X25519 resumed=false alpn=` on standard error.
///
/// Its flags are `-version 1.2|1.3`, `-alpn LIST`, `-cert FILE`, `-key FILE`, `-connections N` and
/// `-half-close=false`.
pub fn go_client(root: &Authority, address: SocketAddr, name: &str) -> Command {
    let program = compiled("client.go", GO_CLIENT, |output| {
        let mut build = Command::new(tool("go"));
        build.args(["build", "-o"]).arg(output).env("CGO_ENABLED", "0");
        build
    });
    let mut command = Command::new(program);
    command.args(["-connect", &address.to_string(), "-name", name, "-ca", &root.cert_path]);
    command
}

/// A client on Java's `SSLSocket`, asking for `name`. It sends its standard input and prints the reply.
///
/// Its settings are `version=1.2`, `connections=N`, `key-limit=BYTES`, any system property, and `end`: it may
/// `half-close` or `close` after sending, or close after a `nul` in the reply.
pub fn java_client(root: &Authority, address: SocketAddr, name: &str) -> Command {
    let classes = compiled("Client.java", JAVA_CLIENT, |output| {
        let mut build = Command::new(tool("javac"));
        build.args(["-Xlint:all", "-Werror", "-d"]).arg(output);
        build
    });
    let mut command = Command::new(tool("java"));
    // These halve the cost of so short a run.
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]).arg(classes).arg("Client");
    aimed(command, root, address, name)
}

/// A client on Node's `tls`, asking for `name`. It sends its standard input and prints the reply.
///
/// Its settings are `version=1.2`, `connections=N`, `end=half-close` and `tickets=false`.
pub fn node_client(root: &Authority, address: SocketAddr, name: &str) -> Command {
    let mut command = Command::new(tool("node"));
    command.arg(repository().join("tests/support/node/client.js"));
    aimed(command, root, address, name)
}

/// GnuTLS's client, asking for `name`. It sends its standard input and close_notify, and prints the reply.
pub fn gnutls_cli(root: &Authority, address: SocketAddr, name: &str, version: Version) -> Command {
    let mut command = Command::new(tool("gnutls-cli"));
    command.args(["--sni-hostname", name, "--verify-hostname", name, "--x509cafile", &root.cert_path]);
    command.arg(format!("--priority=NORMAL:-VERS-ALL:+VERS-TLS{}", version.number()));
    command.args(["--logfile=/dev/null", "--port", &address.port().to_string(), &address.ip().to_string()]);
    command
}

fn aimed(mut command: Command, root: &Authority, address: SocketAddr, name: &str) -> Command {
    command.args([&address.ip().to_string(), &address.port().to_string(), name, &root.cert_path]);
    command
}

/// What `compiler` makes of `source`, whose file name is added to its arguments.
fn compiled(name: &str, source: &str, compiler: impl FnOnce(&Path) -> Command) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    cached_file(&format!("{name}-{:x}", hasher.finish()), |output| {
        let sources = Scratch::new();
        sources.write(name, source);
        // Not `run`: on an empty cache this may take longer than any test should wait.
        let status = compiler(output).arg(name).current_dir(sources.root()).status();
        assert!(status.unwrap().success(), "{name} does not build");
    })
}
