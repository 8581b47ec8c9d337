//! The opening of a PostgreSQL connection, byte by byte, against servers that only record.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use test_support::postgres::{GSS_REQUEST, SSL_REQUEST, STARTUP, cancel, welcome};
use test_support::{Authority, Client, Connection, KeyType, Scratch, Terminator, Upstream};

use crate::common::{connect, exchange, serve_file};

/// Gives every session the same key, and keeps every first packet that is no startup message.
struct Server {
    upstream: Upstream,
    key: Vec<u8>,
    others: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Server {
    fn new(key: &[u8]) -> Self {
        let others = Arc::new(Mutex::new(Vec::new()));
        let (seen, welcome) = (Arc::clone(&others), welcome(key));
        let upstream = Upstream::with(move |mut stream| {
            let mut packet = vec![0; 4096];
            let length = stream.read(&mut packet)?;
            if &packet[..length] != STARTUP {
                seen.lock().unwrap().push(packet[..length].to_vec());
                return Ok(());
            }
            stream.write_all(&welcome).and_then(|()| test_support::echo(stream))
        });
        Self { upstream, key: key.to_vec(), others }
    }

    fn take(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.others.lock().unwrap())
    }
}

struct Site {
    ca: Authority,
    /// The first two are the listener's, and the third is `tenant.test`'s.
    servers: [Server; 3],
    front: Terminator,
    _files: Scratch,
}

impl Site {
    fn new(more: &str) -> Self {
        let (ca, files) = (Authority::root(), Scratch::new());
        let servers = [&b"11111111"[..], &[b'2'; 260], b"33333333"].map(Server::new);
        let identity = ca.leaf("db").dns("localhost").dns("tenant.test").key_type(KeyType::P256).issue();
        files.write("tls.pem", identity.bundle_pem());
        let [one, two, three] = servers.each_ref().map(|server| server.upstream.address());
        let config = format!(
            "[[listener]]\nlisten = '127.0.0.1:0'\nstarttls = 'postgres'\ncert = 'tls.pem'\nupstream = ['{one}', '{two}']\n\
             {more}\n[[listener.host]]\nnames = 'tenant.test'\nmax_conns = 1\nupstream = '{three}'"
        );
        Self { front: serve_file(&files, &config), ca, servers, _files: files }
    }

    fn asking(&self, requests: &[(&[u8], u8)]) -> TcpStream {
        let mut socket = connect(self.front.address());
        socket.set_nodelay(true).unwrap();
        for (request, expected) in requests {
            let mut answer = [0];
            request.chunks(1).try_for_each(|byte| socket.write_all(byte)).unwrap();
            socket.read_exact(&mut answer).unwrap();
            assert_eq!(answer, [*expected]);
        }
        socket
    }

    fn secure(&self, name: &str) -> Connection {
        Client::new(&self.ca).name(name).start(self.asking(&[(SSL_REQUEST, b'S')])).unwrap()
    }

    fn cancels_seen(&self) -> [usize; 3] {
        self.servers.each_ref().map(|server| server.take().len())
    }
}

/// Returns the end of the server's welcome, which is its key.
fn start_session(connection: &mut Connection) -> io::Result<String> {
    connection.send(STARTUP).and_then(|()| connection.read_line())
}

#[test]
fn tls_follows_the_request_or_comes_directly_with_its_protocol() {
    let site = Site::new("");
    let client = || Client::new(&site.ca);
    let after_gss = site.asking(&[(GSS_REQUEST, b'N'), (SSL_REQUEST, b'S')]);
    start_session(&mut client().start(after_gss).unwrap()).unwrap();
    let mut direct = client().alpn(&["postgresql"]).connect(site.front.address()).unwrap();
    start_session(&mut direct).unwrap();
    assert_eq!(direct.alpn(), Some("postgresql"));
    for other in [client(), client().alpn(&["http/1.1"])] {
        other.connect(site.front.address()).unwrap_err();
    }
    site.front.wait_for_metric("handshake_failures_total", &[("reason", "alpn")], 2.0);
}

#[test]
fn nothing_that_is_sent_in_plaintext_beside_a_request_is_passed_on() {
    let site = Site::new("");
    let hello = Client::new(&site.ca).hello();
    let together = [
        [SSL_REQUEST, STARTUP],
        [SSL_REQUEST, &hello],
        [GSS_REQUEST, STARTUP],
        [&cancel(b"11111111"), STARTUP],
    ];
    let malformed = [
        cancel(b"1234567"),
        cancel(&[0; 261]),
        vec![0; 1 << 20],
        vec![255; 8],
        b"\0\0\0\x08\x04\xd2".to_vec(),
    ];
    let openings = Vec::from_iter(together.map(|parts| parts.concat()).into_iter().chain(malformed));
    for opening in &openings {
        assert_eq!(exchange(site.front.address(), opening).unwrap_or_default(), b"");
    }
    for (request, answer, next) in
        [(SSL_REQUEST, b'S', STARTUP), (SSL_REQUEST, b'S', SSL_REQUEST), (GSS_REQUEST, b'N', GSS_REQUEST)]
    {
        let mut socket = site.asking(&[(request, answer)]);
        socket.write_all(next).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    }
    site.front.wait_for_metric("handshake_failures_total", &[], openings.len() as f64 + 3.0);
    site.front.wait_for_log("plaintext behind PostgreSQL's request");
    assert!(site.servers.iter().all(|server| server.upstream.accepted() == 0));
}

#[test]
fn a_request_that_is_never_finished_or_followed_up_is_timed_out() {
    let site = Site::new("handshake_timeout = '1s'");
    let stalled = [&SSL_REQUEST[..5], &cancel(&[1; 260])[..200], SSL_REQUEST].map(|part| {
        let mut socket = connect(site.front.address());
        socket.write_all(part).map(|()| socket).unwrap()
    });
    assert_eq!(stalled.map(|socket| io::read_to_string(socket).unwrap()), ["", "", "S"]);
    site.front.wait_for_metric("handshake_failures_total", &[("reason", "timeout")], 3.0);
}

#[test]
fn a_cancel_request_reaches_the_server_of_its_session_and_no_other() {
    let site = Site::new("max_conns = 1");
    let mut sessions = ["localhost", "localhost", "tenant.test"].map(|name| site.secure(name));
    sessions.iter_mut().for_each(|session| drop(start_session(session).unwrap()));
    for (server, name) in site.servers.iter().zip(["localhost", "localhost", "tenant.test"]) {
        let request = cancel(&server.key);
        assert_eq!(exchange(site.front.address(), &request).unwrap(), b"");
        let mut secure = site.secure(name);
        secure.send(&request).and_then(|()| secure.read_all()).unwrap();
        assert_eq!(server.take(), [request.clone(), request]);
        assert_eq!(site.cancels_seen(), [0; 3]);
    }
    // As for a session that another replica holds.
    drop(sessions);
    site.front.wait_for_metric("open_connections", &[], 0.0);
    exchange(site.front.address(), &cancel(b"33333333")).unwrap();
    assert_eq!(site.cancels_seen(), [1, 1, 0]);
}
