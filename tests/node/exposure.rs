//! The chart's ways in for a cluster with no load balancer.

use std::net::{SocketAddr, TcpStream};

use serde_json::json;
use test_support::eventually;
use test_support::kubernetes::{exchange, get, objects};

use crate::load::wait_until_served;
use crate::node::{NODE_ADDRESS, Node};
use crate::shop::{HOST, Shop};

fn at_node(port: u16) -> SocketAddr {
    SocketAddr::new(NODE_ADDRESS, port)
}

#[test]
fn a_daemon_set_serves_on_the_nodes_own_network() {
    let node = Node::enter();
    let _tidy = node.tidy("daemon");
    node.install("daemon", "kind=DaemonSet,hostNetwork=true,service.type=ClusterIP");
    let shop = Shop::open(node, "daemon", 1);
    node.apply(&[shop.ingress("daemon")]);
    wait_until_served(&shop.authority, at_node(443));
    let redirect = get(at_node(80), HOST, "/").unwrap();
    assert_eq!(redirect.header("location"), Some(&*format!("https://{HOST}/")));
    assert_eq!(node.address("daemon", "ingress/shop"), NODE_ADDRESS);
}

#[test]
fn host_ports_and_fixed_node_ports_lead_to_ingresses_and_tcp_services() {
    let node = Node::enter();
    let _tidy = node.tidy("ports");
    let shop = Shop::open(node, "ports", 1);
    let mut tcp_services = objects::named("ConfigMap", "ports", "tcp");
    tcp_services["data"] = json!({ "22": "ports/shop:80" });
    node.apply(&[shop.ingress("ports"), tcp_services]);
    // Kubernetes hands out the node ports below 30086 last, so no other test's Service has these.
    node.install(
        "ports",
        "replicas=1,hostPort.enabled=true,hostPort.ports.http=81,hostPort.ports.https=444,\
         service.type=NodePort,service.nodePorts.https=30043,service.nodePorts.tcp.22=30022,\
         tcpServices.configMap=ports/tcp,tcpServices.ports={22}",
    );
    for port in [444, 30043] {
        wait_until_served(&shop.authority, at_node(port));
    }
    // Without root, though the port is below 1024.
    for port in [22, 30022] {
        eventually("the TCP service", || {
            let answer =
                TcpStream::connect(at_node(port)).and_then(|it| exchange(it, "GET /health HTTP/1.0", ""));
            answer.is_ok_and(|response| response.body == "OK")
        });
    }
    let redirect = get(at_node(81), HOST, "/").unwrap();
    assert_eq!(redirect.header("location"), Some(&*format!("https://{HOST}:444/")));
    assert_eq!(node.address("ports", "ingress/shop"), NODE_ADDRESS);
}
