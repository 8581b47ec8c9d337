//! The addresses that an upstream may not have when somebody other than the operator names it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use http::HeaderName;

/// Clouds' metadata services that are not link-local.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// It is applied to each address as it is dialled, so no answer from DNS gets round it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fence {
    pub(crate) admin_port: Option<u16>,
}

impl Fence {
    /// On every answer from a controller's admin port. No address tells another replica's apart, since a Service can lead
    /// there from any address and port, so it is the answer that is refused.
    pub(crate) const ADMIN_MARK: HeaderName = HeaderName::from_static("x-tls-terminator-admin");

    /// Whether it reaches this host's or its link's private services, whatever the port.
    pub(crate) fn forbids(ip: IpAddr) -> bool {
        let is_near = match ip.to_canonical() {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
            IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.is_unspecified(),
        };
        let ip = ip.to_canonical();
        is_near || ip.is_loopback() || ip.is_multicast() || METADATA.contains(&ip)
    }

    pub(super) fn check(self, address: SocketAddr) -> io::Result<()> {
        // Only an address of our own can be bound. Any other failure leaves it in doubt.
        let may_be_ours = || {
            let bound = UdpSocket::bind((address.ip().to_canonical(), 0));
            !bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
        };
        if Self::forbids(address.ip()) || self.admin_port == Some(address.port()) && may_be_ours() {
            let cause = format!("{address} is a loopback, link-local or admin address");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_near_address_is_forbidden() {
        let forbids = |text: &str| Fence::forbids(text.parse().unwrap());
        for near in
            ["127.8.0.1", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "169.254.0.1", "fe80::1", "ff02::1"]
        {
            assert!(forbids(near), "{near}");
        }
        assert!(!["10.0.0.1", "192.0.2.1", "fd12::1", "::ffff:10.0.0.1"].into_iter().any(forbids));
    }
}
