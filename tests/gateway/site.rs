//! One test's share of the cluster: a namespace, a class, and a running controller.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;

use serde_json::{Value, json};
use test_support::kubernetes::{Cluster, Pod, Release, Response, exchange, gateway, get, objects};
use test_support::{Authority, Client, Terminator, eventually, eventually_some};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let cluster = Cluster::start();
    gateway::install_crds(&cluster, "1.6.3");
    cluster
});

pub(crate) struct Site<'a> {
    /// Of the namespace and of the class.
    pub(crate) name: &'static str,
    pub(crate) cluster: &'a Cluster,
    pub(crate) release: Release,
    pub(crate) controller: Terminator,
    pub(crate) authority: Authority,
}

impl<'a> Site<'a> {
    pub(crate) fn new(name: &'static str) -> Self {
        Self::on(&CLUSTER, name)
    }

    pub(crate) fn on(cluster: &'a Cluster, name: &'static str) -> Self {
        cluster.enter();
        let values = format!(
            "gateway.className={name},gateway.controllerName=test.io/{name},gateway.serviceType=ClusterIP"
        );
        let release = Release::install(cluster, name, &[&values]);
        Self { name, cluster, controller: release.replica(), release, authority: Authority::root() }
    }

    #[track_caller]
    pub(crate) fn apply(&self, object: Value) -> Value {
        self.cluster.apply(&object);
        object
    }

    #[track_caller]
    pub(crate) fn put(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.apply(gateway::object(kind, self.name, name, spec))
    }

    #[track_caller]
    pub(crate) fn gateway(&self, name: &str, listeners: &[Value]) -> Value {
        self.put("Gateway", name, json!({ "gatewayClassName": self.name, "listeners": listeners }))
    }

    /// On the Gateway `edge`.
    #[track_caller]
    pub(crate) fn route(&self, name: &str, hosts: &[&str], rules: &[Value]) -> Value {
        self.put(
            "HTTPRoute",
            name,
            json!({ "parentRefs": [{ "name": "edge" }], "hostnames": hosts, "rules": rules }),
        )
    }

    pub(crate) fn backend(&self, name: &str) -> Pod {
        self.expose(self.name, Pod::start(self.cluster, name))
    }

    pub(crate) fn expose(&self, namespace: &str, pod: Pod) -> Pod {
        self.apply(objects::service(namespace, &pod.name));
        self.apply(objects::slice(namespace, &pod.name, &pod, json!({})));
        pod
    }

    /// A ConfigMap `name` that holds a CA.
    pub(crate) fn bundle(&self, name: &str, data: Value) -> Value {
        let mut map = objects::named("ConfigMap", self.name, name);
        map["data"] = data;
        self.apply(map)
    }

    pub(crate) fn port(&self, port: u16) -> SocketAddr {
        gateway::target(self.cluster, self.name, "edge", port)
    }

    /// Waits until the condition at `pointer` in the status has that reason, for the present generation.
    #[track_caller]
    pub(crate) fn wait_for(&self, object: &Value, pointer: &str, (name, reason): (&str, &str)) -> Value {
        eventually_some(&format!("{name} to be {reason}"), || {
            let stored = self.cluster.read(object);
            let conditions = stored["status"].pointer(pointer)?["conditions"].as_array()?;
            let is_current = |it: &Value| it["observedGeneration"] == stored["metadata"]["generation"];
            conditions
                .iter()
                .find(|it| it["type"] == name && it["reason"] == reason && is_current(it))
                .cloned()
        })
    }
}

/// Waits until plain HTTP to `HOST/PATH` is answered by that pod, or with that status.
#[track_caller]
pub(crate) fn wait_for_outcome(address: SocketAddr, place: &str, expected: &str) {
    let (host, path) = place.split_at(place.find('/').unwrap());
    eventually(&format!("{expected} for {place}"), || {
        get(address, host, path).is_ok_and(|it| it.outcome() == expected)
    });
}

pub(crate) fn https(address: SocketAddr, client: &Client, host: &str) -> io::Result<Response> {
    exchange(client.connect_as(address, host)?, &format!("GET / HTTP/1.1\r\nHost: {host}"), "")
}
