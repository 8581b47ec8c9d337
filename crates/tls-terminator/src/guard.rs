//! Which addresses a listener lets connect, and how much each may take.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default)]
pub(crate) struct Guard {
    /// `None` is every address.
    pub(crate) allow: Option<Vec<IpNet>>,
    pub(crate) deny: Vec<IpNet>,
    /// Open connections of one address.
    pub(crate) connections: Option<u32>,
    pub(crate) handshakes: Option<Pace>,
    /// From those two limits.
    pub(crate) exempt: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) per_second: f64,
    /// How many may come at once after a pause.
    pub(crate) burst: u32,
}

/// A client whose address is unknown passes no list.
impl Guard {
    pub(crate) fn allows(&self, client: Option<IpAddr>) -> bool {
        self.allow.as_ref().is_none_or(|allow| client.is_some_and(|client| is_in(allow, client)))
    }

    pub(crate) fn denies(&self, client: Option<IpAddr>) -> bool {
        !self.deny.is_empty() && client.is_none_or(|client| is_in(&self.deny, client))
    }

    pub(crate) fn limits(&self, client: IpAddr) -> bool {
        (self.connections.is_some() || self.handshakes.is_some()) && !is_in(&self.exempt, client)
    }
}

fn is_in(networks: &[IpNet], client: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&client) || network.contains(&client.to_canonical()))
}
