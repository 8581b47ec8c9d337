//! Listening sockets: bound by us, or inherited from systemd.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, SockAddr, SockFilter, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::address::Address;
use crate::socket;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// Finds clients that vanished, and keeps NAT entries alive for those that did not.
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Binder {
    inherited: Vec<Socket>,
    reuse_port: bool,
}

pub(crate) struct ListeningSocket {
    socket: Socket,
    /// With the real port, if 0 was asked for.
    pub(crate) address: Address,
    /// The socket file that we made, and its inode.
    file: Option<(PathBuf, u64)>,
    shares_port: bool,
}

/// A second descriptor of a listening socket, on its way to the runtime that accepts from it.
pub(crate) struct Duplicate(Socket);

/// A listening socket, registered with one runtime. tokio's listener would register every connection
/// there too, so its stream type serves, for readiness alone.
pub(crate) struct Listening {
    socket: TcpStream,
    /// Unless it listens on every interface.
    local: Option<SocketAddr>,
}

/// A connection that is registered with no runtime yet, since it may be for another worker.
pub(crate) struct Incoming {
    socket: Socket,
    /// `None` on a Unix socket.
    pub(super) peer: Option<SocketAddr>,
    /// If it is known without asking the kernel.
    pub(super) local: Option<SocketAddr>,
}

impl Binder {
    /// Takes the sockets that systemd passed. It edits the environment: call it before any thread starts.
    pub(crate) fn inherit() -> Self {
        let mut passed = listenfd::ListenFd::from_env();
        let inherited = (0..passed.len()).filter_map(|index| match passed.take_tcp_listener(index) {
            Ok(listener) => listener.map(Socket::from),
            Err(_) => passed.take_unix_listener(index).ok()?.map(Socket::from),
        });
        Self { inherited: inherited.collect(), reuse_port: false }
    }

    pub(crate) fn with_reuse_port(self, reuse_port: bool) -> Self {
        Self { reuse_port, ..self }
    }

    /// The addresses of inherited sockets, for telling the operator of those that nothing uses.
    pub(crate) fn inherited_addresses(&self) -> impl Iterator<Item = Address> {
        self.inherited.iter().filter_map(|socket| address_of(socket).ok())
    }

    pub(crate) fn open(&self, address: &Address) -> Result<ListeningSocket, String> {
        self.try_open(address).map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::AddrInUse => "; is another copy running?",
                io::ErrorKind::PermissionDenied if !matches!(address, Address::Unix(_)) => {
                    "; a port below 1024 needs CAP_NET_BIND_SERVICE"
                }
                _ => "",
            };
            format!("cannot listen on {address}: {error}{hint}")
        })
    }

    fn try_open(&self, address: &Address) -> io::Result<ListeningSocket> {
        let choices = choices(address)?;
        let is_wanted = |socket: &&Socket| socket.local_addr().is_ok_and(|bound| choices.contains(&bound));
        let (mut file, mut shares_port) = (None, false);
        let socket = match (self.inherited.iter().find(is_wanted), address) {
            (Some(socket), _) => socket.try_clone()?,
            (None, Address::Unix(path)) => {
                let socket = bind_unix(path)?;
                file = Some((path.clone(), path.symlink_metadata()?.ino()));
                socket
            }
            (None, _) => {
                shares_port = self.reuse_port;
                self.bind_first(&choices, matches!(address, Address::Port(_)))?
            }
        };
        if !matches!(address, Address::Unix(_)) {
            // Accepted sockets inherit these, which saves system calls for each.
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        }
        socket.set_nonblocking(true)?;
        Ok(ListeningSocket { address: address_of(&socket)?, socket, file, shares_port })
    }

    /// Passes over an address family that this host lacks, but not over a port in use.
    fn bind_first(&self, choices: &[SockAddr], dual_stack: bool) -> io::Result<Socket> {
        let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in choices {
            result = self.bind_tcp(address, dual_stack);
            match result.as_ref().map_err(io::Error::raw_os_error) {
                Err(Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)) => {}
                _ => break,
            }
        }
        result
    }

    fn bind_tcp(&self, address: &SockAddr, dual_stack: bool) -> io::Result<Socket> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(!dual_stack)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(self.reuse_port)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    }
}

/// The socket addresses that `address` may mean, best first.
fn choices(address: &Address) -> io::Result<Vec<SockAddr>> {
    let ips: Vec<SocketAddr> = match address {
        Address::Unix(path) => return Ok(vec![SockAddr::unix(path)?]),
        Address::Ip(ip) => vec![*ip],
        Address::Port(port) => {
            vec![(Ipv6Addr::UNSPECIFIED, *port).into(), (Ipv4Addr::UNSPECIFIED, *port).into()]
        }
        Address::Host { name, port } => {
            let mut ips: Vec<_> = (name.as_str(), *port).to_socket_addrs()?.collect();
            // Every client of `localhost` tries 127.0.0.1; not every one tries ::1.
            ips.sort_by_key(SocketAddr::is_ipv6);
            ips
        }
    };
    Ok(ips.into_iter().map(SockAddr::from).collect())
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    let refuses =
        || UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
    if is_socket && refuses() {
        // Left behind by a process that died.
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn address_of(socket: &Socket) -> io::Result<Address> {
    let bound = socket.local_addr()?;
    let path = || Address::Unix(bound.as_pathname().unwrap_or(Path::new("")).to_owned());
    Ok(bound.as_socket().map_or_else(path, Address::Ip))
}

impl ListeningSocket {
    pub(crate) fn duplicate(&self) -> Result<Duplicate, String> {
        self.socket
            .try_clone()
            .map(Duplicate)
            .map_err(|error| format!("cannot listen on {}: {error}", self.address))
    }

    /// Ignores new SYNs, which clients then repeat to a successor on the same port. Closing a shared
    /// port without this would reset the connections that are half open or queued at that moment.
    pub(crate) fn leave_shared_port(&self) {
        const TCP_FLAGS_OFFSET: u32 = 13;
        const SYN: u32 = 0x02;
        let instruction =
            |code: u32, if_true, if_false, value| SockFilter::new(code as u16, if_true, if_false, value);
        if self.shares_port {
            let _ = self.socket.attach_filter(&[
                instruction(libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, 0, 0, TCP_FLAGS_OFFSET),
                instruction(libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K, 0, 1, SYN),
                instruction(libc::BPF_RET | libc::BPF_K, 0, 0, 0),
                instruction(libc::BPF_RET | libc::BPF_K, 0, 0, u32::MAX),
            ]);
        }
    }
}

impl Duplicate {
    pub(crate) fn register(self) -> io::Result<Listening> {
        let local = self.0.local_addr()?.as_socket().map(socket::canonical);
        let local = local.filter(|address| !address.ip().is_unspecified());
        Ok(Listening { socket: TcpStream::from_std(self.0.into())?, local })
    }
}

impl Listening {
    pub(crate) async fn accept(&self) -> io::Result<Incoming> {
        self.socket.async_io(Interest::READABLE, || self.try_accept()).await
    }

    pub(super) fn try_accept(&self) -> io::Result<Incoming> {
        let (socket, peer) = SockRef::from(&self.socket).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        Ok(Incoming { socket, peer: peer.as_socket().map(socket::canonical), local: self.local })
    }
}

impl Incoming {
    pub(crate) fn register(self) -> io::Result<socket::Socket> {
        Ok(match self.peer {
            Some(_) => socket::Socket::Tcp(TcpStream::from_std(self.socket.into())?),
            None => socket::Socket::Unix(tokio::net::UnixStream::from_std(self.socket.into())?),
        })
    }
}

impl Drop for ListeningSocket {
    fn drop(&mut self) {
        // A successor may have put its own socket at the path.
        if let Some((path, inode)) = &self.file
            && path.symlink_metadata().is_ok_and(|metadata| metadata.ino() == *inode)
        {
            let _ = std::fs::remove_file(path);
        }
    }
}
