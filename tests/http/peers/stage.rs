//! The three proxies before one upstream, and clients that say what came of a message.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use test_support::{
    PATIENCE, Process, Request, ReservedPort, Scratch, Upstream, eventually, http_response, tool,
};

use super::requests::Streamed;
use crate::frames::{DATA, END_STREAM, GOAWAY, HEADERS, Http2, RST_STREAM};
use crate::rig::{PLAIN, Rig};

/// How the echoing upstream's body begins.
pub(super) const ECHO: &str = "echo ";
/// The headers that must pass as they are, in either direction.
const WATCHED: [&str; 8] = [
    "authorization",
    "content-disposition",
    "content-range",
    "cookie",
    "link",
    "location",
    "set-cookie",
    "x-probe",
];

/// What was served; `None` for a refusal, or a response that was cut short.
pub(super) type Outcome = Option<String>;

pub(super) struct Stage {
    rig: Rig,
    peers: [(Process, ReservedPort); 2],
    _kept: (Upstream, Scratch),
}

impl Stage {
    /// Its upstream describes each request in the response's body.
    pub(super) fn echoing() -> Self {
        Self::before(Upstream::http_with(|request| {
            let fields = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
            let Request { method, target, body, .. } = request;
            let text = format!("{ECHO}{method} {target} {} {}", watched(fields), body.escape_ascii());
            http_response(200, &[], text.as_bytes())
        }))
    }

    /// Its upstream answers `/N` with response number N, and closes.
    pub(super) fn replaying(responses: Vec<Vec<u8>>) -> Self {
        Self::before(Upstream::with(move |mut stream| {
            let request = Request::read(&mut BufReader::new(&stream))?;
            request.map_or(Ok(()), |request| {
                stream.write_all(&responses[request.target[1..].parse::<usize>().unwrap()])
            })
        }))
    }

    /// Each has its own defaults, as far as they let it proxy at all.
    fn before(upstream: Upstream) -> Self {
        let (files, ports) = (Scratch::new(), [ReservedPort::new(), ReservedPort::new()]);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
            http {{ access_log off; {} server {{ listen {}; http2 on;
                location / {{ proxy_pass http://{upstream}; proxy_http_version 1.1; proxy_redirect off; }} }} }}",
            temporary.concat(),
            ports[0]
        );
        let mut nginx = Command::new(tool("nginx"));
        nginx.args(["-e", "stderr", "-p", &files.path(""), "-c", &files.write("nginx.conf", config)]);
        let config = format!(
            "global\n nbthread 1\n maxconn 200\nlisten peer\n mode http\n timeout connect 1m\n timeout client 1m\n \
             timeout server 1m\n bind {}\n server origin {upstream}\n",
            ports[1]
        );
        let mut haproxy = Command::new(tool("haproxy"));
        haproxy.args(["-db", "-f", &files.write("haproxy.cfg", config)]);
        let [first, second] = ports;
        let peers = [(Process::spawn(&mut nginx), first), (Process::spawn(&mut haproxy), second)];
        for (process, port) in &peers {
            eventually("a peer to listen", || {
                assert!(process.is_running(), "{}", process.log());
                TcpStream::connect(port.address()).is_ok()
            });
        }
        let rig = Rig::to(&upstream, &format!("{PLAIN}upstream = '{upstream}'"));
        Self { rig, peers, _kept: (upstream, files) }
    }

    /// We, nginx and HAProxy.
    pub(super) fn each(&self, ask: impl Fn(SocketAddr) -> Outcome) -> [Outcome; 3] {
        [self.rig.terminator.listener("plain"), self.peers[0].1.address(), self.peers[1].1.address()].map(ask)
    }
}

pub(super) fn echo_over_http1(address: SocketAddr, request: &[u8]) -> Outcome {
    let (_, _, body) = over_http1(address, request).ok()?;
    String::from_utf8(body).ok().filter(|body| body.starts_with(ECHO))
}

pub(super) fn replay_over_http1(address: SocketAddr, request: &[u8]) -> Outcome {
    let (status, fields, body) = over_http1(address, request).ok()?;
    (status != 502).then(|| format!("{status} {fields} {}", body.escape_ascii()))
}

/// The response's body.
pub(super) fn over_http2(address: SocketAddr, request: &Streamed) -> Outcome {
    let mut client = Http2::over(connect(address));
    client.send_head(1, &request.fields, request.pieces.is_empty()).ok()?;
    for (number, piece) in (1..).zip(&request.pieces) {
        let is_last = number == request.pieces.len() && request.trailers.is_empty();
        client.send(DATA, if is_last { END_STREAM } else { 0 }, 1, piece).ok()?;
    }
    if !request.trailers.is_empty() {
        client.send_head(1, &request.trailers, true).ok()?;
    }
    let mut body = Vec::new();
    loop {
        let frame = client.next().ok().filter(|frame| !matches!(frame.kind, RST_STREAM | GOAWAY))?;
        body.extend(frame.payload.iter().filter(|_| frame.kind == DATA));
        if matches!(frame.kind, DATA | HEADERS) && frame.flags & END_STREAM != 0 {
            return Some(String::from_utf8_lossy(&body).into());
        }
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE / 4)).unwrap();
    socket
}

fn watched<'a>(fields: impl Iterator<Item = (&'a str, &'a [u8])>) -> String {
    let mut kept: Vec<_> =
        fields.map(|(name, value)| (name.to_lowercase(), value.escape_ascii().to_string())).collect();
    kept.retain(|(name, _)| WATCHED.contains(&name.as_str()));
    kept.sort_by(|one, other| one.0.cmp(&other.0));
    // Two lines of cookies mean the same as one.
    kept.iter()
        .map(|(name, value)| format!("[{name}: {value}]"))
        .collect::<String>()
        .replace("][cookie: ", "; ")
}

/// The final response's status, watched headers and body. It takes whatever a lenient client would.
fn over_http1(address: SocketAddr, request: &[u8]) -> io::Result<(u16, String, Vec<u8>)> {
    let mut stream = BufReader::new(connect(address));
    stream.get_mut().write_all(request)?;
    let (status, lines) = loop {
        let start = line(&mut stream)?;
        let status = start.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).nth(1);
        let status = status
            .and_then(|word| str::from_utf8(word).ok()?.parse().ok())
            .ok_or(io::ErrorKind::InvalidData)?;
        let lines = std::iter::repeat_with(|| line(&mut stream));
        let lines = lines
            .take_while(|line| !line.as_ref().is_ok_and(Vec::is_empty))
            .collect::<io::Result<Vec<_>>>()?;
        if status >= 200 {
            break (status, lines);
        }
    };
    let fields = || {
        lines.iter().filter_map(|line| {
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            Some((str::from_utf8(name).ok()?, value[1..].trim_ascii()))
        })
    };
    let value = |wanted| fields().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value);
    let mut body = Vec::new();
    if request.starts_with(b"HEAD") || matches!(status, 204 | 304) {
    } else if value("transfer-encoding").is_some() {
        while let size @ 1.. = number(&line(&mut stream)?, 16)? {
            append(&mut stream, size, &mut body)?;
            line(&mut stream)?;
        }
    } else if let Some(length) = value("content-length") {
        append(&mut stream, number(length, 10)?, &mut body)?;
    } else {
        stream.read_to_end(&mut body)?;
    }
    Ok((status, watched(fields()), body))
}

fn line(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line)?;
    line.pop_if(|byte| *byte == b'\n').ok_or(io::ErrorKind::UnexpectedEof)?;
    line.pop_if(|byte| *byte == b'\r');
    Ok(line)
}

fn number(text: &[u8], radix: u32) -> io::Result<usize> {
    usize::from_str_radix(&String::from_utf8_lossy(text), radix).map_err(io::Error::other)
}

fn append(stream: &mut impl Read, length: usize, body: &mut Vec<u8>) -> io::Result<()> {
    let start = body.len();
    body.resize(start + length, 0);
    stream.read_exact(&mut body[start..])
}
