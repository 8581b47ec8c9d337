//! What the tests of this suite share.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::Value;
use test_support::{PATIENCE, Scratch, Terminator, eventually, repository, run};

/// `flags` are split at spaces. Unless they say otherwise, it listens on a free port.
pub(crate) fn command(flags: &str) -> Command {
    let mut command = Terminator::command();
    command.args(flags.split_whitespace()).args(["--admin", "127.0.0.1:0", "--workers", "2"]);
    if !flags.contains("--listen") && !flags.contains("--config") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    command.env_remove("SPIFFE_ENDPOINT_SOCKET");
    command
}

pub(crate) fn serve(flags: &str) -> Terminator {
    Terminator::spawn(&mut command(flags))
}

pub(crate) fn serve_file(files: &Scratch, text: &str) -> Terminator {
    serve(&format!("--config {}", files.write("terminator.toml", text)))
}

#[track_caller]
pub(crate) fn assert_refused(flags: &str, expected: &[&str]) {
    let message = run(&mut command(&format!("check {flags}"))).failure();
    assert!(expected.iter().all(|part| message.contains(part)), "{expected:?} is not in: {message}");
}

/// A file of `examples/`, with each of these quoted values replaced.
pub(crate) fn example(name: &str, values: &[(&str, &str)]) -> String {
    let text = fs::read_to_string(repository().join("examples").join(name)).unwrap();
    values.iter().fold(text, |text, (written, real)| {
        assert!(text.contains(&format!("{written:?}")), "{name} has no {written}");
        text.replace(&format!("{written:?}"), &format!("{real:?}"))
    })
}

pub(crate) fn status(terminator: &Terminator) -> Value {
    serde_json::from_str(&terminator.admin_get("/status").1).unwrap()
}

pub(crate) fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// What a server that speaks first says on a plain connection; empty if it closes instead.
pub(crate) fn greeting(address: SocketAddr) -> String {
    let mut line = String::new();
    let _ = BufReader::new(connect(address)).read_line(&mut line);
    line.trim_end().to_owned()
}

/// Sends `bytes` and closes our half, and returns all of the answer.
pub(crate) fn exchange(address: SocketAddr, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let (mut socket, mut answer) = (connect(address), Vec::new());
    socket.write_all(bytes)?;
    socket.shutdown(std::net::Shutdown::Write)?;
    socket.read_to_end(&mut answer).map(|_| answer)
}

pub(crate) fn wait_until_listening(address: SocketAddr) {
    eventually("a server to listen", || TcpStream::connect(address).is_ok());
}

pub(crate) fn unix_now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}
