//! Just enough HTTP/2 to do what real clients and servers will not do on demand.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use test_support::{Client, Connection, Upstream};

use crate::rig::Rig;

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const RST_STREAM: u8 = 3;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const GOAWAY: u8 = 7;
pub(crate) const END_STREAM: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;
/// `:status: 200`, from HPACK's static table.
pub(crate) const OK: &[u8] = &[0x88];

const CONTINUATION: u8 = 9;
const PING: u8 = 6;
const ACK: u8 = 1;
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(crate) type Fields = Vec<(String, Vec<u8>)>;

pub(crate) struct Http2<S>(S);

#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) kind: u8,
    pub(crate) flags: u8,
    pub(crate) stream: u32,
    pub(crate) payload: Vec<u8>,
}

impl Http2<Connection> {
    pub(crate) fn connect(rig: &Rig) -> Self {
        Self::over(Client::new(&rig.ca).alpn(&["h2"]).connect(rig.terminator.listener("tls")).unwrap())
    }

    pub(crate) fn request(&mut self, stream: u32, method: &str, flags: u8) -> io::Result<()> {
        self.send(HEADERS, flags, stream, &block(&fields(method)))
    }
}

/// Those of a request for `https://localhost/`.
pub(crate) fn fields(method: &str) -> Fields {
    let fields = [(":method", method), (":scheme", "https"), (":authority", "localhost"), (":path", "/")];
    fields.map(|(name, value)| (name.into(), value.into())).into()
}

/// In HPACK, as literals.
fn block(fields: &Fields) -> Vec<u8> {
    let string = |text: &[u8]| {
        let mut length = vec![text.len().min(127) as u8];
        let mut rest = text.len().checked_sub(127);
        while let Some(left) = rest {
            rest = Some(left >> 7).filter(|more| *more > 0);
            length.push(left as u8 & 0x7f | if rest.is_some() { 0x80 } else { 0 });
        }
        [&length, text].concat()
    };
    fields
        .iter()
        .flat_map(|(name, value)| [vec![0], string(name.as_bytes()), string(value)].concat())
        .collect()
}

/// An h2c server that runs `handler` for each connection.
pub(crate) fn server(
    handler: impl Fn(&mut Http2<TcpStream>) -> io::Result<()> + Send + Sync + 'static,
) -> Upstream {
    Upstream::with(move |mut stream| {
        stream.read_exact(&mut [0; PREFACE.len()])?;
        let mut server = Http2(stream);
        server.send(SETTINGS, 0, 0, &[])?;
        handler(&mut server)?;
        loop {
            server.next()?;
        }
    })
}

impl<S: Read + Write> Http2<S> {
    /// As a client.
    pub(crate) fn over(mut stream: S) -> Self {
        stream.write_all(PREFACE).unwrap();
        let mut client = Self(stream);
        client.send(SETTINGS, 0, 0, &[]).unwrap();
        client
    }

    pub(crate) fn send_head(&mut self, stream: u32, fields: &Fields, ends_stream: bool) -> io::Result<()> {
        let block = block(fields);
        let (mut kind, mut flags) = (HEADERS, if ends_stream { END_STREAM } else { 0 });
        let mut parts = block.chunks(16_384).peekable();
        while let Some(part) = parts.next() {
            self.send(kind, flags | if parts.peek().is_none() { END_HEADERS } else { 0 }, stream, part)?;
            (kind, flags) = (CONTINUATION, 0);
        }
        Ok(())
    }

    pub(crate) fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> io::Result<()> {
        let length = (payload.len() as u32).to_be_bytes();
        self.0.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat())?;
        self.0.flush()
    }

    pub(crate) fn until(&mut self, kind: u8) -> io::Result<Frame> {
        loop {
            let frame = self.next()?;
            if frame.kind == kind {
                return Ok(frame);
            }
        }
    }

    /// Reads until the connection ends. False if that took too long.
    pub(crate) fn ends(&mut self) -> bool {
        self.until(u8::MAX).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock)
    }

    /// Settings and pings are acknowledged.
    pub(crate) fn next(&mut self) -> io::Result<Frame> {
        let mut header = [0; 9];
        self.0.read_exact(&mut header)?;
        let [high, middle, low, kind, flags, stream @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        self.0.read_exact(&mut payload)?;
        match (kind, flags) {
            (SETTINGS, 0) => self.send(SETTINGS, ACK, 0, &[])?,
            (PING, 0) => self.send(PING, ACK, 0, &payload)?,
            _ => {}
        }
        Ok(Frame { kind, flags, stream: u32::from_be_bytes(stream), payload })
    }
}
