//! Plain TCP servers to put behind the terminator.

use std::fmt;
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::{PATIENCE, Request, http_response};

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A server with a thread per connection. It displays as its address. A drop stops it accepting;
/// open connections last until their handler returns.
pub struct Upstream {
    address: SocketAddr,
    listener: Arc<TcpListener>,
    accepted: Arc<AtomicUsize>,
    acceptor: Option<JoinHandle<()>>,
}

impl Upstream {
    /// Runs [`echo`].
    pub fn echo() -> Self {
        Self::with(echo)
    }

    /// Sends `name` and a line feed before the client speaks, then runs [`echo`].
    pub fn named(name: &str) -> Self {
        Self::named_at(ANY_PORT, name)
    }

    /// [`Self::named`] on a chosen address.
    pub fn named_at(address: SocketAddr, name: &str) -> Self {
        let greeting = format!("{name}\n");
        Self::at(address, move |mut stream| stream.write_all(greeting.as_bytes()).and_then(|()| echo(stream)))
    }

    /// Answers every HTTP/1 request with 200 and `body`.
    pub fn http(body: impl Into<Vec<u8>>) -> Self {
        let response = http_response(200, &[], &body.into());
        Self::http_with(move |_| response.clone())
    }

    /// Answers each HTTP/1 request with the bytes that `respond` returns, and keeps connections alive.
    pub fn http_with(respond: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::with(move |stream| {
            let mut reader = BufReader::new(&stream);
            while let Some(request) = Request::read(&mut reader)? {
                (&stream).write_all(&respond(&request))?;
                let close =
                    request.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
                if close || request.version == "HTTP/1.0" {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Runs `handler` for each connection. Its errors are dropped: report through a channel or the stream.
    pub fn with(handler: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self::at(ANY_PORT, handler)
    }

    /// [`Self::with`] on a chosen address, such as a [`ReservedPort`]'s or `[::1]:0`.
    pub fn at(
        address: SocketAddr,
        handler: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let socket = bind(address);
        socket.listen(1024).unwrap();
        let listener = Arc::new(TcpListener::from(socket));
        let accepted = Arc::new(AtomicUsize::new(0));
        let (incoming, count, handler) = (listener.clone(), accepted.clone(), Arc::new(handler));
        let acceptor = thread::spawn(move || {
            while let Ok((stream, _)) = incoming.accept() {
                count.fetch_add(1, Ordering::SeqCst);
                let handler = handler.clone();
                thread::spawn(move || be_patient(&stream).and_then(|()| handler(stream)).ok());
            }
        });
        Self { address: listener.local_addr().unwrap(), listener, accepted, acceptor: Some(acceptor) }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections it has accepted.
    pub fn accepted(&self) -> usize {
        self.accepted.load(Ordering::SeqCst)
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(formatter)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        // On Linux this fails the blocked accept, and new connections are refused.
        SockRef::from(&*self.listener).shutdown(Shutdown::Both).ok();
        self.acceptor.take().map(JoinHandle::join);
    }
}

/// A loopback port that refuses connections and that the kernel gives to nobody else. A server that
/// sets `SO_REUSEADDR`, as all here do, can still listen on it, stop, and listen again.
pub struct ReservedPort(Socket);

impl ReservedPort {
    /// Reserves a free port.
    pub fn new() -> Self {
        Self(bind(ANY_PORT))
    }

    /// The address with that port.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}

impl Default for ReservedPort {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for ReservedPort {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.address())
    }
}

/// Sends back what it reads until the end of the stream, then closes.
pub fn echo(stream: TcpStream) -> io::Result<()> {
    io::copy(&mut &stream, &mut &stream).map(drop)
}

/// A plain connection from a chosen loopback address.
pub fn connect_from(source: [u8; 4], to: SocketAddr) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
    socket.connect(&to.into()).unwrap();
    let stream = socket.into();
    be_patient(&stream).unwrap();
    stream
}

/// Closes with a TCP reset.
pub fn reset(stream: TcpStream) -> io::Result<()> {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO))
}

pub(crate) fn be_patient(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))
}

fn bind(address: SocketAddr) -> Socket {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"));
    socket
}
