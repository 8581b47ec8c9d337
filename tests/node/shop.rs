//! An application to send requests to: echo servers, their Service, and a certificate.

use serde_json::{Value, json};
use test_support::Authority;
use test_support::kubernetes::objects;

use crate::node::{ECHO_IMAGE, Node};

pub(crate) const HOST: &str = "shop.example.com";

pub(crate) struct Shop {
    namespace: &'static str,
    pub(crate) authority: Authority,
}

impl Shop {
    /// Makes the namespace, and in it a Deployment, a Service and a Secret, all named `shop`.
    pub(crate) fn open(node: &Node, namespace: &'static str, replicas: u32) -> Self {
        // The echo server dies at SIGTERM, so only the pause that the manual asks for saves its requests.
        let container = json!({
            "name": "shop",
            "image": ECHO_IMAGE,
            "env": [pod_name()],
            "ports": [{ "name": "pod-side", "containerPort": 3000 }],
            "readinessProbe": { "httpGet": { "path": "/health", "port": 3000 }, "periodSeconds": 1, "timeoutSeconds": 10 },
            "lifecycle": { "preStop": { "sleep": { "seconds": 5 } } },
        });
        let pod = json!({ "metadata": { "labels": labels("shop") }, "spec": { "containers": [container] } });
        let mut service = objects::service(namespace, "shop");
        service["spec"]["selector"] = labels("shop");
        let authority = Authority::root();
        node.apply(&[
            objects::named("Namespace", "", namespace),
            objects::tls_secret(namespace, "shop", &authority.named(HOST)),
            deployment(namespace, "shop", replicas, pod),
            service,
        ]);
        Self { namespace, authority }
    }

    pub(crate) fn ingress(&self, class: &str) -> Value {
        objects::with_tls(
            objects::ingress(self.namespace, "shop", class, &[&format!("{HOST}/ shop")]),
            HOST,
            "shop",
        )
    }
}

pub(crate) fn labels(name: &str) -> Value {
    json!({ "app.kubernetes.io/name": name })
}

/// The variable by which an echo server tells who it is.
pub(crate) fn pod_name() -> Value {
    json!({ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } })
}

pub(crate) fn deployment(namespace: &str, name: &str, replicas: u32, pod: Value) -> Value {
    let mut deployment = objects::named("Deployment", namespace, name);
    deployment["spec"] =
        json!({ "replicas": replicas, "selector": { "matchLabels": labels(name) }, "template": pod });
    deployment
}
