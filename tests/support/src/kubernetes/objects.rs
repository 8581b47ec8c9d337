//! Kubernetes objects as JSON.

use openssl::base64::encode_block;
use serde_json::{Map, Value, json};

use super::Pod;
use crate::Identity;

/// An object with nothing but its name. An empty namespace means none.
pub fn named(kind: &str, namespace: &str, name: &str) -> Value {
    let version = match kind {
        "Ingress" | "IngressClass" => "networking.k8s.io/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        "Deployment" => "apps/v1",
        "PodDisruptionBudget" => "policy/v1",
        _ => "v1",
    };
    json!({ "apiVersion": version, "kind": kind, "metadata": { "namespace": namespace, "name": name } })
}

/// Where the API server keeps an object.
pub fn path(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (version, kind) = (text("/apiVersion"), text("/kind").to_lowercase());
    let group = if version == "v1" { "api" } else { "apis" };
    let (kind, plural) = match kind.strip_suffix("cy") {
        Some(stem) => (stem, "cies"),
        None => (&*kind, if kind.ends_with('s') { "es" } else { "s" }),
    };
    let namespace = match text("/metadata/namespace") {
        "" => String::new(),
        namespace => format!("/namespaces/{namespace}"),
    };
    format!("/{group}/{version}{namespace}/{kind}{plural}/{}", text("/metadata/name"))
}

/// An Ingress of `class`. Each rule is `HOST/PATH SERVICE`: the host may be empty, and `=` before the
/// service makes the path Exact, `~` ImplementationSpecific.
pub fn ingress(namespace: &str, name: &str, class: &str, rules: &[&str]) -> Value {
    let rule = |rule: &&str| {
        let (place, service) = rule.split_once(' ').unwrap();
        let (host, path) = place.split_at(place.find('/').unwrap());
        let (path_type, service) = match service.split_at(1) {
            ("=", service) => ("Exact", service),
            ("~", service) => ("ImplementationSpecific", service),
            _ => ("Prefix", service),
        };
        let paths = [json!({ "path": path, "pathType": path_type, "backend": backend(service) })];
        json!({ "host": host, "http": { "paths": paths } })
    };
    let mut ingress = named("Ingress", namespace, name);
    ingress["spec"] =
        json!({ "ingressClassName": class, "rules": rules.iter().map(rule).collect::<Value>() });
    ingress
}

/// Port 80 of a Service.
pub fn backend(service: &str) -> Value {
    json!({ "service": { "name": service, "port": { "number": 80 } } })
}

/// Adds a TLS entry to an Ingress.
pub fn with_tls(mut ingress: Value, host: &str, secret: &str) -> Value {
    ingress["spec"]["tls"] = json!([{ "hosts": [host], "secretName": secret }]);
    ingress
}

/// Adds ingress-nginx's annotations to an Ingress.
pub fn annotated(mut ingress: Value, annotations: &[(&str, &str)]) -> Value {
    for (name, value) in annotations {
        ingress["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{name}")] = json!(value);
    }
    ingress
}

/// A Service with port 80, named `web`.
pub fn service(namespace: &str, name: &str) -> Value {
    let mut service = named("Service", namespace, name);
    service["spec"] = json!({ "ports": [{ "name": "web", "port": 80, "targetPort": "pod-side" }] });
    service
}

/// A slice that adds `pod` to a Service, under these conditions.
pub fn slice(namespace: &str, service: &str, pod: &Pod, conditions: Value) -> Value {
    let address = pod.address();
    let mut slice = named("EndpointSlice", namespace, &format!("{service}-{}", pod.name));
    slice["metadata"]["labels"] = json!({ "kubernetes.io/service-name": service });
    slice["addressType"] = json!("IPv4");
    slice["ports"] = json!([{ "name": "other", "port": 1 }, { "name": "web", "port": address.port() }]);
    slice["endpoints"] = json!([{ "addresses": [address.ip()], "conditions": conditions }]);
    slice
}

/// An Opaque Secret.
pub fn secret(namespace: &str, name: &str, data: &[(&str, &str)]) -> Value {
    let encode = |(name, text): &(&str, &str)| (name.to_string(), json!(encode_block(text.as_bytes())));
    let mut secret = named("Secret", namespace, name);
    secret["data"] = data.iter().map(encode).collect::<Map<_, _>>().into();
    secret
}

/// A TLS Secret.
pub fn tls_secret(namespace: &str, name: &str, identity: &Identity) -> Value {
    let mut secret =
        secret(namespace, name, &[("tls.crt", &identity.chain_pem()), ("tls.key", &identity.key_pem())]);
    secret["type"] = json!("kubernetes.io/tls");
    secret
}
