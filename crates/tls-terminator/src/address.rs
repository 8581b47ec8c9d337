//! Addresses as people write them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;

/// `sun_path` holds 108 bytes, one of them the terminator.
const MAX_SOCKET_PATH: usize = 107;

/// Somewhere to listen or to connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Ip(SocketAddr),
    /// `:8443`: every interface when listening, loopback when connecting.
    Port(u16),
    Host {
        name: String,
        port: u16,
    },
    Unix(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not an address: {cause}")]
pub(crate) struct AddressError {
    text: String,
    cause: &'static str,
}

impl Address {
    /// Another port of the same host, or of every host if this is no TCP address.
    pub(crate) fn with_port(&self, port: u16) -> Self {
        match self {
            Self::Ip(address) => Self::Ip((address.ip(), port).into()),
            Self::Host { name, .. } => Self::Host { name: name.clone(), port },
            Self::Port(_) | Self::Unix(_) => Self::Port(port),
        }
    }

    pub(crate) fn port(&self) -> Option<u16> {
        match self {
            Self::Ip(address) => Some(address.port()),
            Self::Port(port) | Self::Host { port, .. } => Some(*port),
            Self::Unix(_) => None,
        }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        parse(text.trim()).map_err(|cause| AddressError { text: text.to_owned(), cause })
    }
}

fn parse(text: &str) -> Result<Address, &'static str> {
    if let Some(path) = text.strip_prefix("unix:") {
        return match path.len() {
            0 => Err("the path after unix: is missing"),
            1..=MAX_SOCKET_PATH => Ok(Address::Unix(path.into())),
            _ => Err("a socket path holds at most 107 bytes"),
        };
    }
    if let Ok(address) = text.parse() {
        return Ok(Address::Ip(address));
    }
    if text.contains("://") {
        return Err("write HOST:PORT, without a scheme");
    }
    if text.parse::<Ipv6Addr>().is_ok() {
        return Err("write an IPv6 address in brackets with a port, as in [::1]:8443");
    }
    let (name, port) = text.rsplit_once(':').ok_or("write HOST:PORT, :PORT or unix:PATH")?;
    let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
    if name.is_empty() {
        return Ok(Address::Port(port));
    }
    if name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Err("an IPv4 address is four numbers from 0 to 255");
    }
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return Err("the host is neither an IP address nor a DNS name");
    }
    Ok(Address::Host { name: name.to_ascii_lowercase(), port })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Port(port) => write!(f, ":{port}"),
            Self::Host { name, port } => write!(f, "{name}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A CIDR, or one address.
pub(crate) fn network(text: &str) -> Result<IpNet, String> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| format!("{text:?} is not a network, such as 10.0.0.0/8 or ::1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_it_was_written() {
        for text in ["127.0.0.1:80", "[::1]:443", ":8443", "app.internal:9000", "unix:/run/app.sock"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, hint) in [
            ("8443", ":PORT"),
            ("http://app:80", "scheme"),
            ("::1", "brackets"),
            ("app:99999", "65535"),
            ("10.0.0.256:80", "IPv4"),
            ("unix:", "missing"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(hint), "{message}");
        }
    }
}
