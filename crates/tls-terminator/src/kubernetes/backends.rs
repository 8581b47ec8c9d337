//! From a Service's port to the addresses of its pods.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::cluster::{Cluster, EndpointSlice, Key, Kind, Port, Service};
use super::memo::Memo;
use super::report::Report;
use crate::address::Address;
use crate::route::BackendTls;
use crate::tls::{Connector, SetupError};
use crate::upstream::{Upstream, UpstreamSpec};

/// Upstreams and their TLS settings are kept while unchanged, and their pooled connections with them.
pub(super) struct Backends {
    connector: Connector,
    upstreams: Memo<String, Arc<Upstream>>,
    tls: Memo<String, Arc<BackendTls>>,
}

/// The cluster's Services, as one translation sees them.
pub(super) struct Services<'a> {
    cluster: &'a Cluster,
    slices: HashMap<(&'a str, &'a str), Vec<&'a EndpointSlice>>,
    allow_external_names: bool,
}

impl Backends {
    pub(super) fn new() -> Result<Self, SetupError> {
        Ok(Self { connector: Connector::unverified()?, upstreams: Memo::default(), tls: Memo::default() })
    }

    pub(super) fn upstream(
        &mut self,
        services: &Services<'_>,
        (service, port): (&Key, &Port),
        connect_timeout: Option<Duration>,
        report: &mut Report,
    ) -> Result<Arc<Upstream>, String> {
        report.uses(Kind::Service, service);
        let addresses =
            services.addresses(service, port).map_err(|cause| format!("Service {service} {cause}"))?;
        let mut spec = UpstreamSpec::new(format!("{service}:{port}"), addresses);
        if let Some(timeout) = connect_timeout.filter(|timeout| *timeout != spec.connect_timeout) {
            spec.name += &format!("/{timeout:?}");
            spec.connect_timeout = timeout;
        }
        let upstream = self.upstreams.get_or_make(spec.name.clone(), || Upstream::new(spec.clone()));
        if upstream.spec != spec {
            *upstream = Upstream::new(spec);
        }
        Ok(Arc::clone(upstream))
    }

    pub(super) fn tls(&mut self, services: &Services<'_>, service: &Key) -> Arc<BackendTls> {
        let external = services.cluster.services.get(service).and_then(external_name);
        let name =
            external.map_or_else(|| format!("{}.{}.svc", service.name, service.namespace), str::to_owned);
        let make = || Arc::new(BackendTls { connector: self.connector.clone(), server_name: name.clone() });
        Arc::clone(self.tls.get_or_make(name.clone(), make))
    }

    pub(super) fn in_use(&self) -> Vec<Arc<Upstream>> {
        self.upstreams.used().cloned().collect()
    }

    pub(super) fn sweep(&mut self) {
        self.upstreams.sweep();
        self.tls.sweep();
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

    fn addresses(&self, key: &Key, wanted: &Port) -> Result<Vec<Address>, String> {
        let service = self.cluster.services.get(key).ok_or("is not found")?;
        let port = service.ports.iter().find(|port| match &wanted.name {
            Some(name) => port.name == *name,
            None => port.port == wanted.number,
        });
        let no_port = || format!("has no TCP port {wanted}");
        let Some(name) = external_name(service) else {
            return Ok(self.endpoints(key, service, &port.ok_or_else(no_port)?.name));
        };
        if !self.allow_external_names {
            return Err("is an ExternalName, and --allow-external-names is off".into());
        }
        let number = port.map(|port| port.port).or(wanted.name.is_none().then_some(wanted.number));
        let port = number.ok_or_else(no_port)?;
        Ok(vec![match name.parse() {
            Ok(ip) => Address::Ip(SocketAddr::new(ip, port)),
            Err(_) => Address::Host { name: name.to_owned(), port },
        }])
    }

    /// The ready pods. Those that are terminating get new requests only while there is no other.
    fn endpoints(&self, key: &Key, service: &Service, port_name: &str) -> Vec<Address> {
        let slices = self.slices.get(&(&*key.namespace, &*key.name)).map_or(&[][..], Vec::as_slice);
        let gather = |group: fn(&EndpointSlice) -> &[IpAddr]| {
            let of_slice = |slice: &&'a EndpointSlice| {
                let port = slice.ports.iter().find(|port| port.name == port_name)?.port;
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
