//! A terminator in HTTP mode, and the upstreams to put behind it.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use test_support::{
    Authority, Client, Connection, Identity, PATIENCE, Process, Request, Scratch, Signal, Terminator,
    Upstream, curl, http_response, run, tool,
};

use crate::http1::{Http1, Response};

/// curl's flags for the two versions that TLS offers.
pub(crate) const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];

pub(crate) struct Rig {
    pub(crate) terminator: Terminator,
    pub(crate) ca: Authority,
    pub(crate) identity: Identity,
    pub(crate) files: Scratch,
}

impl Rig {
    /// Everything goes to `upstream`. `more` goes on from the listener's keys.
    pub(crate) fn to(upstream: impl Display, more: &str) -> Self {
        Self::new(&format!("upstream = '{upstream}'\n{more}"))
    }

    /// One route for every path, with `keys`.
    pub(crate) fn route(upstream: impl Display, keys: &str) -> Self {
        Self::new(&route("/", upstream, keys))
    }

    /// One worker, so that there is one pool. `keys` go on from those of a TLS listener.
    pub(crate) fn new(keys: &str) -> Self {
        Self::started_by(Terminator::command(), keys)
    }

    pub(crate) fn started_by(mut command: Command, keys: &str) -> Self {
        let (ca, files) = (Authority::root(), Scratch::new());
        let identity = ca.leaf("localhost").dns("localhost").dns("a.test").dns("b.test").issue();
        let config = write_config(&files, &identity, keys);
        Self { terminator: Terminator::spawn(command.args(["--config", &config])), ca, identity, files }
    }

    pub(crate) fn reload(&self, keys: &str) {
        let before = self.terminator.count_log("reloaded");
        write_config(&self.files, &self.identity, keys);
        self.terminator.signal(Signal::HUP);
        test_support::eventually("the reload", || self.terminator.count_log("reloaded") > before);
    }

    pub(crate) fn connect(&self) -> Http1<Connection> {
        self.connect_with(&Client::new(&self.ca))
    }

    pub(crate) fn connect_with(&self, client: &Client) -> Http1<Connection> {
        Http1::new(client.connect(self.terminator.listener("tls")).unwrap())
    }

    /// To the listener that [`PLAIN`] starts.
    pub(crate) fn connect_plain(&self) -> Http1<TcpStream> {
        let socket = TcpStream::connect(self.terminator.listener("plain")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Http1::new(socket)
    }

    pub(crate) fn get(&self, path: &str) -> Response {
        self.connect().get(path, "")
    }

    pub(crate) fn curl(&self, path: &str, arguments: &[&str]) -> Command {
        let mut command =
            curl(&self.ca, self.terminator.listener("tls"), &format!("https://localhost{path}"));
        command.args(arguments);
        command
    }

    pub(crate) fn curl_status(&self, path: &str, arguments: &[&str]) -> String {
        run(self.curl(path, arguments).args(["-o", "/dev/null", "-w", "%{http_code}"])).stdout
    }
}

/// Asserts that curl was connected, and then found the response incomplete.
#[track_caller]
pub(crate) fn assert_cut_short(curl: &mut Command) {
    // Partial file, an error in receiving, and a reset HTTP/2 stream.
    let finished = run(curl);
    assert!(matches!(finished.status.code(), Some(18 | 56 | 92)), "{}: {}", finished.status, finished.stderr);
}

/// Starts a second listener, without TLS.
pub(crate) const PLAIN: &str =
    "[[listener]]\nname = 'plain'\nlisten = '127.0.0.2:0'\nmode = 'http'\nplain = true\n";

fn write_config(files: &Scratch, identity: &Identity, keys: &str) -> String {
    let Identity { cert_path, key_path, .. } = identity;
    let text = format!(
        "workers = 1\nadmin = '127.0.0.1:0'\n[[listener]]\nname = 'tls'\nlisten = '127.0.0.1:0'\nmode = 'http'\n\
         cert = '{cert_path}'\nkey = '{key_path}'\n{keys}"
    );
    files.write("config.toml", text)
}

pub(crate) fn route(path: &str, upstream: impl Display, keys: &str) -> String {
    format!("[[listener.route]]\npath = '{path}'\nupstream = '{upstream}'\n{keys}\n")
}

/// An upstream that keeps every request.
pub(crate) struct Recorder {
    pub(crate) upstream: Upstream,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        Self::answering(|_| http_response(200, &[], b"ok"))
    }

    pub(crate) fn answering(respond: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&seen);
        let upstream = Upstream::http_with(move |request| {
            log.lock().unwrap().push(request.clone());
            respond(request)
        });
        Self { upstream, seen }
    }

    pub(crate) fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub(crate) fn count_for(&self, target: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|request| request.target == target).count()
    }

    pub(crate) fn last(&self) -> Request {
        self.seen.lock().unwrap().last().expect("no request reached the upstream").clone()
    }
}

/// Runs `handler` once a connection's first request line and headers, which it is given, have been read.
pub(crate) fn after_head(
    handler: impl Fn(&str, &mut BufReader<TcpStream>) -> io::Result<()> + Send + Sync + 'static,
) -> Upstream {
    Upstream::with(move |stream| {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head)? > 0 {
            if head.ends_with("\r\n\r\n") {
                return handler(&head, &mut reader);
            }
        }
        Ok(())
    })
}

/// Reads until the peer closes.
pub(crate) fn hear_out(stream: &mut impl io::Read) -> io::Result<()> {
    io::copy(stream, &mut io::sink()).map(drop)
}

/// Lets one thread wait for another.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub(crate) fn pair() -> (Self, Self) {
        let gate = Self::default();
        (gate.clone(), gate)
    }

    pub(crate) fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    #[track_caller]
    pub(crate) fn wait(&self) {
        let waited = self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, |is_open| !*is_open);
        assert!(*waited.unwrap().0, "the gate was never opened");
    }
}

/// The program in `peer/`.
pub(crate) fn peer(arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("http-peer"));
    command.args(arguments).stdin(Stdio::piped());
    command
}

/// A server of that program, and its address.
pub(crate) fn peer_server(arguments: &[&str]) -> (Process, String) {
    let server = Process::spawn(peer(&["serve"]).args(arguments));
    let address = server.wait_for_stdout("127.0.0.1:").trim().to_owned();
    (server, address)
}
