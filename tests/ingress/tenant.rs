//! One test's share of the cluster: a namespace, a class and an installation of the chart.

use std::io;
use std::net::TcpStream;
use std::process::Command;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use serde_json::{Value, json};
use test_support::kubernetes::{Cluster, Pod, Release, Response, exchange, get, objects};
use test_support::{Authority, Client, Identity, Request, Terminator, eventually, eventually_some};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);
/// Written by the test that stops the API server.
static API_SERVER: RwLock<()> = RwLock::new(());

/// The shared cluster, with this thread in its network.
pub(crate) fn cluster() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    CLUSTER.enter();
    (&CLUSTER, API_SERVER.read().unwrap_or_else(PoisonError::into_inner))
}

pub(crate) struct Tenant {
    /// Of the namespace and of the class.
    pub(crate) name: &'static str,
    pub(crate) cluster: &'static Cluster,
    pub(crate) release: Release,
    pub(crate) authority: Authority,
    share: Option<RwLockReadGuard<'static, ()>>,
}

impl Tenant {
    pub(crate) fn new(name: &'static str, values: &[&str]) -> Self {
        let (cluster, share) = cluster();
        let release = Release::install(cluster, name, values);
        Self { name, cluster, release, authority: Authority::root(), share: Some(share) }
    }

    /// Waits until no other test is using the API server.
    pub(crate) fn take_api_server(&mut self) -> RwLockWriteGuard<'static, ()> {
        self.share = None;
        API_SERVER.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The chart's command with more flags, each as `NAME=VALUE` of its variable, and the rights that they need.
    pub(crate) fn command_with(&self, flags: &[&str]) -> Command {
        let name = format!("{}-more", self.name);
        let mut role = objects::named("ClusterRole", "", &name);
        role["rules"] = json!([
            { "apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"] },
            { "apiGroups": [""], "resources": ["pods"], "verbs": ["list"] },
            { "apiGroups": [""], "resources": ["nodes"], "verbs": ["get"] },
        ]);
        let mut binding = objects::named("ClusterRoleBinding", "", &name);
        binding["roleRef"] =
            json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name });
        binding["subjects"] =
            json!([{ "kind": "ServiceAccount", "namespace": self.name, "name": "tls-terminator" }]);
        self.apply(role);
        self.apply(binding);
        let mut command = self.release.command(&Terminator::binary());
        for (name, value) in flags.iter().map(|flag| flag.split_once('=').unwrap()) {
            command.env(format!("TLS_TERMINATOR_{name}"), value);
        }
        command
    }

    pub(crate) fn replica_with(&self, flags: &[&str]) -> Terminator {
        Terminator::spawn(&mut self.command_with(flags))
    }

    pub(crate) fn config_map(&self, name: &str, data: Value) -> Value {
        let mut map = objects::named("ConfigMap", self.name, name);
        map["data"] = data;
        self.apply(map)
    }

    /// An Ingress of this name, for the host of this name, to the Service `app`.
    pub(crate) fn site(&self, name: &str, annotations: &[(&str, &str)]) -> Value {
        self.apply(self.annotated(name, &[&format!("{name}/ app")], annotations))
    }

    /// A Service whose one pod answers as `answer` says.
    pub(crate) fn answering(
        &self,
        name: &str,
        answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    ) -> Pod {
        let pod = Pod::listen(self.cluster, name, move |stream, _, _| {
            let mut reader = io::BufReader::new(stream);
            while let Some(request) = Request::read(&mut reader)? {
                io::Write::write_all(reader.get_mut(), &answer(&request))?;
            }
            Ok(())
        });
        self.expose(self.name, pod)
    }

    /// Makes a second namespace.
    pub(crate) fn neighbour(&self) -> String {
        let name = format!("{}-neighbour", self.name);
        self.apply(objects::named("Namespace", "", &name));
        name
    }

    #[track_caller]
    pub(crate) fn apply(&self, object: Value) -> Value {
        self.cluster.apply(&object);
        object
    }

    pub(crate) fn ingress(&self, name: &str, rules: &[&str]) -> Value {
        objects::ingress(self.name, name, self.name, rules)
    }

    pub(crate) fn annotated(&self, name: &str, rules: &[&str], annotations: &[(&str, &str)]) -> Value {
        objects::annotated(self.ingress(name, rules), annotations)
    }

    /// A Service with one pod, both of this name.
    pub(crate) fn backend(&self, name: &str) -> Pod {
        self.expose(self.name, Pod::start(self.cluster, name))
    }

    pub(crate) fn expose(&self, namespace: &str, pod: Pod) -> Pod {
        self.apply(objects::service(namespace, &pod.name));
        self.apply(objects::slice(namespace, &pod.name, &pod, json!({})));
        pod
    }

    /// Stores a new certificate for `host` in a Secret.
    pub(crate) fn certificate(&self, secret: &str, host: &str) -> Identity {
        let identity = self.authority.named(host);
        self.apply(objects::tls_secret(self.name, secret, &identity));
        identity
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&self.authority)
    }

    pub(crate) fn events(&self, ingress: &Value) -> Vec<Value> {
        let [namespace, name] =
            ["namespace", "name"].map(|field| ingress["metadata"][field].as_str().unwrap());
        let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name={name}");
        serde_json::from_value(self.cluster.expect("GET", &path, &Value::Null)["items"].take()).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_event(&self, ingress: &Value, reason: &str, text: &str) -> Value {
        let is_wanted =
            |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(text);
        eventually_some(&format!("a {reason} Event with `{text}`"), || {
            self.events(ingress).into_iter().find(is_wanted)
        })
    }

    pub(crate) fn status(&self, ingress: &Value) -> Value {
        self.cluster.read(ingress)["status"]["loadBalancer"]["ingress"].take()
    }
}

/// Creation times are whole seconds, so an Ingress made after this is younger than those before.
pub(crate) fn let_a_second_pass() {
    std::thread::sleep(Duration::from_secs(1));
}

/// A GET of `HOST/PATH` over plain HTTP.
pub(crate) fn http(controller: &Terminator, place: &str) -> Response {
    let (host, path) = split(place);
    get(controller.listener("http"), host, path).unwrap()
}

/// The same with more header lines. A method and a space may come first.
pub(crate) fn ask(controller: &Terminator, place: &str, headers: &[&str]) -> Response {
    let (method, place) = place.split_once(' ').unwrap_or(("GET", place));
    let (host, path) = split(place);
    let more: String = headers.iter().map(|line| format!("\r\n{line}")).collect();
    let head = format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close{more}");
    exchange(TcpStream::connect(controller.listener("http")).unwrap(), &head, "").unwrap()
}

/// Asserts, for each `HOST/PATH`, the status and the `Location` that plain HTTP gets, with a space between.
#[track_caller]
pub(crate) fn assert_redirects(controller: &Terminator, cases: &[(&str, &str)]) {
    for (place, expected) in cases {
        let response = http(controller, place);
        assert_eq!(
            format!("{} {}", response.status, response.header("location").unwrap_or("")),
            *expected,
            "{place}"
        );
    }
}

/// A GET of `HOST/PATH` over TLS to that host.
pub(crate) fn https(controller: &Terminator, client: &Client, place: &str) -> io::Result<Response> {
    https_via(controller, client, split(place).0, place)
}

/// The same on a connection to another name.
pub(crate) fn https_via(
    controller: &Terminator,
    client: &Client,
    name: &str,
    place: &str,
) -> io::Result<Response> {
    let (host, path) = split(place);
    let connection = client.connect_as(controller.listener("https"), name)?;
    exchange(connection, &format!("GET {path} HTTP/1.1\r\nHost: {host}"), "")
}

/// Asserts, for each `HOST/PATH`, the pod that answers plain HTTP or else the status.
#[track_caller]
pub(crate) fn assert_outcomes(controller: &Terminator, cases: &[(&str, &str)]) {
    for (place, expected) in cases {
        assert_eq!(http(controller, place).outcome(), *expected, "{place}");
    }
}

#[track_caller]
pub(crate) fn wait_for_outcome(controller: &Terminator, place: &str, expected: &str) {
    eventually(&format!("{expected} for {place}"), || http(controller, place).outcome() == expected);
}

/// The request as the pod saw it.
#[track_caller]
pub(crate) fn seen(response: &Response) -> Value {
    assert_eq!(response.status, 200, "{response:?}");
    serde_json::from_str(&response.body).unwrap()
}

fn split(place: &str) -> (&str, &str) {
    place.split_at(place.find('/').unwrap())
}
