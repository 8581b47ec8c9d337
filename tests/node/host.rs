//! The node leaves the host as it was.

use std::fs;
use std::process::Command;

use test_support::{run, tool};

use crate::node::Node;
use crate::shop::Shop;

/// Those that a kubelet and kube-proxy set on a node of their own.
const SYSCTLS: [&str; 9] = [
    "kernel/hostname",
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "net/ipv4/ip_forward",
    "net/netfilter/nf_conntrack_max",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];
const DIRECTORIES: [&str; 6] =
    ["/etc/cni", "/opt/containerd", "/run/containerd", "/var/lib/cni", "/var/lib/kubelet", "/var/log/pods"];

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    sysctls: Vec<(&'static str, Option<String>)>,
    directories: Vec<&'static str>,
    routes: String,
    cgroups: String,
    mounts: Vec<String>,
}

impl Settings {
    pub(crate) fn read() -> Self {
        let mut find = Command::new("find");
        find.args(["/sys/fs/cgroup", "-maxdepth", "2", "-name", "k8s.io", "-o", "-name", "kube*"]);
        let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
        let is_of_pods = |mount: &&str| mount.contains("kubelet") || mount.contains("containerd");
        Self {
            sysctls: SYSCTLS.map(|name| (name, fs::read_to_string(format!("/proc/sys/{name}")).ok())).into(),
            directories: DIRECTORIES.into_iter().filter(|path| fs::exists(path).unwrap()).collect(),
            routes: run(Command::new(tool("ip")).args(["-4", "route", "show", "table", "all"])).success(),
            cgroups: run(&mut find).success(),
            mounts: mounts.lines().filter(is_of_pods).map(str::to_owned).collect(),
        }
    }
}

#[test]
fn a_node_with_pods_changes_nothing_on_the_host() {
    let node = Node::from_outside();
    let _tidy = node.tidy("host");
    Shop::open(node, "host", 1);
    node.wait_for_rollout("host", "deployment/shop");
    assert_eq!(Settings::read(), node.host_before);
}
