//! Service and EndpointSlice.

use std::net::IpAddr;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::take;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(PartialEq)]
pub(crate) struct Service {
    /// The TCP ones.
    pub(crate) ports: Box<[NamedPort]>,
    pub(crate) external_name: Option<String>,
    pub(crate) prefers_ipv6: bool,
    /// Where clients reach it.
    pub(crate) addresses: Box<[Published]>,
    /// Clients outside the cluster reach it at the nodes, and not at those addresses.
    pub(crate) is_only_on_nodes: bool,
    pub(crate) cluster_ip: Option<IpAddr>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NamedPort {
    /// Empty for a Service's only port.
    pub(crate) name: String,
    pub(crate) port: u16,
    /// A Service's: a number, or the name of a pod's port.
    #[serde(rename = "targetPort")]
    pub(crate) target: Value,
    protocol: Protocol,
    #[serde(rename = "appProtocol")]
    pub(crate) app_protocol: String,
}

impl NamedPort {
    pub(crate) fn target_number(&self) -> Option<u16> {
        self.target.as_u64()?.try_into().ok().filter(|number| *number != 0)
    }
}

#[derive(Default, PartialEq, Deserialize)]
enum Protocol {
    #[default]
    #[serde(rename = "TCP")]
    Tcp,
    #[serde(other)]
    Other,
}

/// An entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) struct Published {
    #[serde(skip_serializing_if = "Option::is_none")]
    ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<String>,
}

impl Published {
    pub(crate) fn new(address: String) -> Self {
        match address.parse::<IpAddr>() {
            Ok(_) => Self { ip: Some(address), hostname: None },
            Err(_) => Self { ip: None, hostname: Some(address) },
        }
    }
}

impl Service {
    pub(super) fn decode(DynamicObject { mut data, .. }: DynamicObject) -> serde_json::Result<Self> {
        let kind: String = take(&mut data, "/spec/type")?;
        let external_name: Option<String> = take(&mut data, "/spec/externalName")?;
        let external_name = external_name.filter(|_| kind == "ExternalName");
        let mut addresses: Vec<Published> = take(&mut data, "/status/loadBalancer/ingress")?;
        let mut more: Vec<String> = take(&mut data, "/spec/externalIPs")?;
        let is_only_on_nodes = more.is_empty() && kind == "NodePort";
        if more.is_empty() && kind != "LoadBalancer" {
            more = take(&mut data, "/spec/clusterIPs")?;
            more.retain(|address| address != "None");
        }
        addresses.extend(more.into_iter().chain(external_name.clone()).map(Published::new));
        Ok(Self {
            ports: tcp_ports(take(&mut data, "/spec/ports")?),
            external_name,
            prefers_ipv6: data["spec"]["ipFamilies"][0] == "IPv6",
            addresses: addresses.into(),
            is_only_on_nodes,
            cluster_ip: data["spec"]["clusterIP"].as_str().and_then(|address| address.parse().ok()),
        })
    }
}

#[derive(PartialEq)]
pub(crate) struct EndpointSlice {
    pub(crate) service: String,
    pub(crate) ports: Box<[NamedPort]>,
    pub(crate) ready: Box<[IpAddr]>,
    /// Terminating, but still serving.
    pub(crate) draining: Box<[IpAddr]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    addresses: Vec<String>,
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl EndpointSlice {
    /// A slice of host names is left out: like an ExternalName, it could point anywhere.
    pub(super) fn decode(mut object: DynamicObject) -> serde_json::Result<Option<Self>> {
        let service = object.labels().get(SERVICE_LABEL).filter(|_| object.data["addressType"] != "FQDN");
        let Some(service) = service.cloned() else { return Ok(None) };
        let (mut ready, mut draining) = (Vec::new(), Vec::new());
        for Endpoint { addresses, conditions } in take::<Vec<_>>(&mut object.data, "/endpoints")? {
            let address = addresses.first().and_then(|address| address.parse::<IpAddr>().ok());
            match conditions.terminating {
                Some(true) => draining.extend(address.filter(|_| conditions.serving != Some(false))),
                _ => ready.extend(address.filter(|_| conditions.ready != Some(false))),
            }
        }
        let ports = tcp_ports(take(&mut object.data, "/ports")?);
        Ok(Some(Self { service, ports, ready: ready.into(), draining: draining.into() }))
    }
}

fn tcp_ports(ports: Vec<NamedPort>) -> Box<[NamedPort]> {
    ports.into_iter().filter(|port| port.protocol == Protocol::Tcp && port.port != 0).collect()
}
