//! The Gateway API's CRDs, and its objects as JSON.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use super::Cluster;
use crate::{eventually_some, run, tool, tools_directory};

/// Installs the standard channel of a version that `scripts/setup.sh` has fetched.
pub fn install_crds(cluster: &Cluster, version: &str) {
    let kubectl = || {
        let mut kubectl = Command::new(tool("kubectl"));
        kubectl
            .env_clear()
            .env("HOME", cluster.files.root())
            .args(["--kubeconfig", &cluster.admin_kubeconfig()]);
        kubectl
    };
    let folder = tools_directory().join("gateway-api").join(version);
    run(kubectl().args(["apply", "--server-side", "--validate=false", "--filename"]).arg(folder)).success();
    run(kubectl().args(["wait", "customresourcedefinitions", "--all", "--for=condition=Established"]))
        .success();
}

/// An empty namespace means none.
pub fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({ "namespace": namespace, "name": name });
    json!({ "apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec })
}

/// Named after its protocol and port, and open to routes of all namespaces.
pub fn listener(protocol: &str, port: u16) -> Value {
    let (name, all) =
        (format!("{}-{port}", protocol.to_lowercase()), json!({ "namespaces": { "from": "All" } }));
    json!({ "name": name, "protocol": protocol, "port": port, "allowedRoutes": all })
}

/// A rule from a prefix to port 80 of a Service.
pub fn rule(prefix: &str, service: &str) -> Value {
    json!({ "matches": [{ "path": { "value": prefix } }], "backendRefs": [{ "name": service, "port": 80 }] })
}

/// The Services that the controller in `namespace` has made for a Gateway.
pub fn fronts(cluster: &Cluster, namespace: &str, gateway: &str) -> Vec<Value> {
    let selector = format!("labelSelector=gateway.networking.k8s.io/gateway-name%3D{gateway}");
    let mut list =
        cluster.expect("GET", &format!("/api/v1/namespaces/{namespace}/services?{selector}"), &Value::Null);
    serde_json::from_value(list["items"].take()).unwrap()
}

/// Where kube-proxy would send a port of that Gateway, once the controller has chosen.
pub fn target(cluster: &Cluster, namespace: &str, gateway: &str, port: u16) -> SocketAddr {
    eventually_some(&format!("port {port} in the Service of {gateway}"), || {
        let service = fronts(cluster, namespace, gateway).pop()?;
        let entry = service["spec"]["ports"].as_array()?.iter().find(|entry| entry["port"] == port)?;
        Some(([127, 0, 0, 1], entry["targetPort"].as_u64()? as u16).into())
    })
}
