//! A Gateway's Service. Every replica reads from it which of its own ports stands for which of the Gateway's.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use crate::kubernetes::cluster::Key;

#[derive(PartialEq)]
pub(crate) struct Front {
    /// From the Gateway's port to ours.
    pub(crate) ports: BTreeMap<u16, u16>,
    pub(crate) addresses: Vec<String>,
    /// Of all that we last wrote.
    pub(crate) digest: Option<String>,
    pub(crate) gateway: Option<Key>,
}

impl Front {
    /// A label, whose value is the name of the installation's Lease.
    pub(crate) const OWNER: &str = "tls-terminator.io/gateway-controller";
    pub(crate) const GATEWAY: &str = "tls-terminator.io/gateway";
    pub(crate) const DIGEST: &str = "tls-terminator.io/digest";

    pub(super) fn decode(service: &DynamicObject) -> Self {
        let list = |pointer| service.data.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let number = |value: &Value| u16::try_from(value.as_u64()?).ok();
        let ports =
            list("/spec/ports").filter_map(|port| number(&port["port"]).zip(number(&port["targetPort"])));
        let addresses: Vec<_> = if service.data["spec"]["type"] == "LoadBalancer" {
            list("/status/loadBalancer/ingress")
                .flat_map(|entry| [&entry["ip"], &entry["hostname"]])
                .collect()
        } else {
            list("/spec/clusterIPs").collect()
        };
        Self {
            ports: ports.collect(),
            addresses: addresses.into_iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            digest: service.annotations().get(Self::DIGEST).cloned(),
            gateway: service.annotations().get(Self::GATEWAY).and_then(|key| key.parse().ok()),
        }
    }
}
