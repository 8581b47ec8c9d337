//! The one node that every test shares. It ends with this process.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::sync::LazyLock;
use std::{env, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use test_support::{Terminator, eventually_some, repository, run_with_input, tools_directory};

use crate::host::Settings;

pub(crate) const NODE_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
/// The name under which the examples pull the echo server.
pub(crate) const ECHO_IMAGE: &str = "registry.k8s.io/gateway-api/echo-basic:v1.5.1";

static NODE: LazyLock<Node> = LazyLock::new(Node::start);

pub(crate) struct Node {
    directory: PathBuf,
    pub(crate) host_before: Settings,
}

impl Node {
    /// The node, with this thread in its network.
    pub(crate) fn enter() -> &'static Self {
        let keeper = fs::read_to_string(NODE.directory.join("pid")).unwrap();
        let network = File::open(format!("/proc/{}/ns/net", keeper.trim())).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).expect("setns");
        &NODE
    }

    /// The node, with this thread left where it is.
    pub(crate) fn from_outside() -> &'static Self {
        &NODE
    }

    fn start() -> Self {
        let directory = env::temp_dir().join(format!("node-{:08x}", fastrand::u32(..)));
        let node = Self { directory, host_before: Settings::read() };
        finish(node.script("start").arg(process::id().to_string()));
        thread::scope(|scope| {
            scope.spawn(|| finish(node.script("load").arg(Terminator::binary())));
            finish(node.script("ctr").args(["images", "tag", "localhost/echo:latest", ECHO_IMAGE]));
            let definitions = tools_directory().join("gateway-api/1.6.3");
            node.sh(&format!("kubectl apply --server-side --filename '{}'", definitions.display()));
            node.sh("kubectl wait customresourcedefinitions --all --for=condition=Established --timeout=2m");
        });
        node
    }

    fn script(&self, command: &str) -> Command {
        let mut script = Command::new(repository().join("scripts/node.sh"));
        script.arg(command).arg(&self.directory).stdin(Stdio::null());
        script
    }

    /// A shell in the repository's root, where kubectl and helm reach the cluster.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut shell = self.script("exec");
        shell.args(["bash", "-euo", "pipefail", "-c", script]).current_dir(repository());
        shell
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        finish(&mut self.shell(script))
    }

    #[track_caller]
    pub(crate) fn apply(&self, objects: &[Value]) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        let mut apply = self.shell("kubectl apply --server-side --validate=false --filename -");
        run_with_input(&mut apply, list.to_string().as_bytes()).success();
    }

    /// Installs the chart into a new namespace `name`, for the class `name`. `values` is for `--set`.
    pub(crate) fn install(&self, name: &str, values: &str) {
        self.sh(&format!(
            "helm install tls-terminator deploy/helm/tls-terminator --namespace {name} --create-namespace \
             --disable-openapi-validation --set ingressClass.name={name},ingressClass.controller=tls-terminator.io/{name} \
             --set '{values}'"
        ));
    }

    /// Waits until a workload has only ready pods of its newest template.
    #[track_caller]
    pub(crate) fn wait_for_rollout(&self, namespace: &str, workload: &str) {
        self.sh(&format!("kubectl --namespace {namespace} rollout status {workload} --timeout=3m"));
    }

    /// Replaces every pod of the Deployment `name`, and waits until the old ones have ended.
    #[track_caller]
    pub(crate) fn roll(&self, namespace: &str, name: &str) {
        self.sh(&format!(
            "old=$(kubectl --namespace {namespace} get pods --selector app.kubernetes.io/name={name} --output name)
             kubectl --namespace {namespace} rollout restart deployment/{name}
             kubectl --namespace {namespace} rollout status deployment/{name} --timeout=3m
             kubectl --namespace {namespace} wait --for=delete $old --timeout=3m"
        ));
    }

    /// Waits for the address in the status of a Service, an Ingress or a Gateway.
    pub(crate) fn address(&self, namespace: &str, object: &str) -> IpAddr {
        let fields = "{.status.loadBalancer.ingress[0].ip}{.status.addresses[0].value}";
        let get = format!("kubectl --namespace {namespace} get {object} --output 'jsonpath={fields}'");
        eventually_some(&format!("the address of {object}"), || self.sh(&get).parse().ok())
    }

    /// Shows a namespace's pods and logs if the test fails, and then ends them, so that they leave the CPU to others.
    pub(crate) fn tidy<'a>(&'a self, namespace: &'a str) -> Tidy<'a> {
        Tidy { node: self, namespace }
    }
}

pub(crate) struct Tidy<'a> {
    node: &'a Node,
    namespace: &'a str,
}

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        let kubectl = format!("kubectl --namespace {}", self.namespace);
        if thread::panicking() {
            let show = format!(
                "{kubectl} get pods,services,ingresses --output wide
                 {kubectl} get events --field-selector type=Warning,reason!=MissingClusterDNS
                 {kubectl} logs --selector app.kubernetes.io/name --all-containers --prefix --tail=15 | grep -v Echoing"
            );
            if let Ok(shown) = self.node.shell(&show).output() {
                eprintln!("{}", String::from_utf8_lossy(&shown.stdout));
            }
        }
        self.node.shell(&format!("{kubectl} delete deployments,daemonsets --all --wait=false")).output().ok();
    }
}

/// Not `run`: a rollout can outlast its patience, and each command has a limit of its own.
#[track_caller]
pub(crate) fn finish(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
