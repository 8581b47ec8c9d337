//! From a Service's port to the addresses of its pods.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::cluster::{Cluster, EndpointSlice, Key, Kind, NamedPort, Port, Service};
use super::memo::Memo;
use super::report::Report;
use crate::address::Address;
use crate::proxy_protocol;
use crate::route::BackendTls;
use crate::tls::{Connector, SetupError};
use crate::upstream::{Balance, Fence, Upstream, UpstreamSpec};

/// Upstreams and their TLS settings are kept while unchanged, and their pooled connections with them.
pub(super) struct Backends {
    pub(super) fence: Fence,
    connector: Connector,
    upstreams: Memo<String, Arc<Upstream>>,
    tls: Memo<String, Arc<BackendTls>>,
}

/// How a Service's port is reached. Each way is an upstream of its own.
#[derive(Clone, Copy, Default)]
pub(super) struct Dialling {
    pub(super) connect_timeout: Option<Duration>,
    pub(super) balance: Balance,
    /// Through the Service's own address, if it has one, and not straight to its pods.
    pub(super) by_cluster_ip: bool,
    pub(super) sends_proxy: bool,
}

/// The cluster's Services, as one translation sees them.
pub(super) struct Services<'a> {
    cluster: &'a Cluster,
    slices: HashMap<(&'a str, &'a str), Vec<&'a EndpointSlice>>,
    allow_external_names: bool,
}

impl Backends {
    pub(super) fn new() -> Result<Self, SetupError> {
        let (fence, upstreams, tls) = Default::default();
        Ok(Self { fence, connector: Connector::unverified()?, upstreams, tls })
    }

    pub(super) fn upstream(
        &mut self,
        services: &Services<'_>,
        target: (&Key, &Port),
        connect_timeout: Option<Duration>,
        report: &mut Report,
    ) -> Result<Arc<Upstream>, String> {
        self.dialled(services, target, Dialling { connect_timeout, ..Dialling::default() }, report)
    }

    pub(super) fn dialled(
        &mut self,
        services: &Services<'_>,
        (service, port): (&Key, &Port),
        how: Dialling,
        report: &mut Report,
    ) -> Result<Arc<Upstream>, String> {
        report.uses(Kind::Service, service);
        let addresses = services.addresses(service, port, how.by_cluster_ip);
        let addresses = addresses.map_err(|cause| format!("Service {service} {cause}"))?;
        let mut spec = UpstreamSpec::new(format!("{service}:{port}"), addresses);
        if let Some(timeout) = how.connect_timeout.filter(|timeout| *timeout != spec.connect_timeout) {
            spec.name += &format!("/{timeout:?}");
            spec.connect_timeout = timeout;
        }
        let is_least = how.balance == Balance::LeastConnections;
        let ways = [(is_least, "/least"), (how.by_cluster_ip, "/service"), (how.sends_proxy, "/proxy")];
        spec.name.extend(ways.into_iter().filter_map(|(is_used, suffix)| is_used.then_some(suffix)));
        spec.send_proxy = how.sends_proxy.then_some(proxy_protocol::Version::V1);
        Ok(self.share(UpstreamSpec { balance: how.balance, fence: Some(self.fence), ..spec }))
    }

    pub(super) fn share(&mut self, spec: UpstreamSpec) -> Arc<Upstream> {
        let upstream = self.upstreams.get_or_make(spec.name.clone(), || Upstream::new(spec.clone()));
        if upstream.spec != spec {
            *upstream = Upstream::new(spec);
        }
        Arc::clone(upstream)
    }

    /// For one that an earlier translation made, and that is still right.
    pub(super) fn keep(&mut self, upstream: &Arc<Upstream>) {
        self.upstreams.get_or_make(upstream.spec.name.clone(), || Arc::clone(upstream));
    }

    pub(super) fn tls(&mut self, services: &Services<'_>, service: &Key) -> Arc<BackendTls> {
        self.unverified_tls(services.tls_name(service))
    }

    pub(super) fn unverified_tls(&mut self, name: String) -> Arc<BackendTls> {
        let make = || Arc::new(BackendTls { connector: self.connector.clone(), server_name: name.clone() });
        Arc::clone(self.tls.get_or_make(name.clone(), make))
    }

    pub(super) fn in_use(&self) -> Vec<Arc<Upstream>> {
        self.upstreams.used().cloned().collect()
    }

    pub(super) fn sweep(&mut self) {
        self.upstreams.sweep();
        self.tls.sweep_sparing(|tls| Arc::strong_count(tls) > 1);
    }
}

impl<'a> Services<'a> {
    pub(super) fn new(cluster: &'a Cluster, allow_external_names: bool) -> Self {
        let mut slices = HashMap::<_, Vec<_>>::new();
        for (key, slice) in &cluster.slices {
            slices.entry((&*key.namespace, &*slice.service)).or_default().push(slice);
        }
        Self { cluster, slices, allow_external_names }
    }

    pub(super) fn tls_name(&self, service: &Key) -> String {
        let external = self.cluster.services.get(service).and_then(external_name);
        external.map_or_else(|| format!("{}.{}.svc", service.name, service.namespace), str::to_owned)
    }

    /// As in ingress-nginx, a port may be named by its `targetPort`. `None` is the first.
    pub(super) fn port_meant(&self, key: &Key, wanted: Option<&Port>) -> Port {
        let ports = self.cluster.services.get(key).map_or(&[][..], |service| &service.ports);
        let is_target = |port: &&NamedPort| match wanted {
            Some(Port { name: Some(name), .. }) => port.target == **name,
            Some(Port { number, .. }) => port.target_number() == Some(*number),
            None => true,
        };
        let is_named = wanted.is_some_and(|wanted| ports.iter().any(|port| is_called(port, wanted)));
        let found = ports.iter().find(is_target).filter(|_| !is_named);
        found.map_or_else(
            || wanted.cloned().unwrap_or_default(),
            |port| Port { name: None, number: port.port },
        )
    }

    fn addresses(&self, key: &Key, wanted: &Port, by_cluster_ip: bool) -> Result<Vec<Address>, String> {
        let service = self.cluster.services.get(key).ok_or("is not found")?;
        let port = service.ports.iter().find(|port| is_called(port, wanted));
        let no_port = || format!("has no TCP port {wanted}");
        let Some(name) = external_name(service) else {
            let port = port.ok_or_else(no_port)?;
            return Ok(match service.cluster_ip.filter(|_| by_cluster_ip) {
                Some(ip) => vec![Address::Ip(SocketAddr::new(ip, port.port))],
                None => self.endpoints(key, service, port),
            });
        };
        if !self.allow_external_names {
            return Err("is an ExternalName, and --allow-external-names is off".into());
        }
        let number = port.map(|port| port.target_number().unwrap_or(port.port));
        let number = number.or(wanted.name.is_none().then_some(wanted.number));
        let port = number.ok_or_else(no_port)?;
        let address = named_address(name, port);
        if is_plainly_near(&address) {
            return Err("is an ExternalName for a loopback or link-local address".into());
        }
        Ok(vec![address])
    }

    /// The ready pods. Those that are terminating get new requests only while there is no other.
    fn endpoints(&self, key: &Key, service: &Service, wanted: &NamedPort) -> Vec<Address> {
        let slices = self.slices.get(&(&*key.namespace, &*key.name)).map_or(&[][..], Vec::as_slice);
        let gather = |group: fn(&EndpointSlice) -> &[IpAddr]| {
            let of_slice = |slice: &&'a EndpointSlice| {
                // A slice that was written by hand may name its port otherwise, or not at all.
                let named = slice.ports.iter().find(|port| port.name == wanted.name);
                let only = slice.ports.first().filter(|_| wanted.name.is_empty());
                let port = named.or(only).map(|port| port.port).or(wanted.target_number())?;
                Some(group(slice).iter().map(move |ip| SocketAddr::new(*ip, port)))
            };
            slices.iter().filter_map(of_slice).flatten().collect::<Vec<_>>()
        };
        let mut found = gather(|slice| &slice.ready);
        if found.is_empty() {
            found = gather(|slice| &slice.draining);
        }
        // A dual-stack pod is listed once for each family.
        let is_preferred = |address: &SocketAddr| address.is_ipv6() == service.prefers_ipv6;
        if found.iter().any(is_preferred) {
            found.retain(is_preferred);
        }
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(Address::Ip).collect()
    }
}

fn external_name(service: &Service) -> Option<&str> {
    service.external_name.as_deref().map(|name| name.trim_end_matches('.'))
}

fn is_called(port: &NamedPort, wanted: &Port) -> bool {
    wanted.name.as_ref().map_or(port.port == wanted.number, |name| port.name == *name)
}

pub(super) fn named_address(name: &str, port: u16) -> Address {
    match name.parse() {
        Ok(ip) => Address::Ip(SocketAddr::new(ip, port)),
        Err(_) => Address::Host { name: name.to_owned(), port },
    }
}

/// Only so that its author is told. The [`Fence`] is what stops these, and the names that resolve to them.
pub(super) fn is_plainly_near(address: &Address) -> bool {
    match address {
        Address::Ip(address) => Fence::forbids(address.ip()),
        Address::Host { name, .. } => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Address::Port(_) | Address::Unix(_) => true,
    }
}
