//! Gateways and their listeners coming and going.

use std::net::{TcpListener, TcpStream};

use serde_json::json;
use test_support::eventually;
use test_support::kubernetes::gateway::{self, listener, rule};
use test_support::kubernetes::{Cluster, exchange, objects};

use crate::site::{Site, wait_for_outcome};

fn ask(connection: &mut TcpStream) -> Option<String> {
    exchange(connection, "GET / HTTP/1.1\r\nHost: a.test", "").ok().map(|response| response.outcome())
}

#[test]
fn the_crds_may_come_later_and_be_newer() {
    let cluster = Cluster::start();
    let site = Site::on(&cluster, "later");
    let _pod = site.backend("app");
    site.apply(objects::ingress(site.name, "old", site.name, &["a.test/ app"]));
    wait_for_outcome(site.controller.listener("http"), "a.test/", "app");
    assert!(!site.controller.log().contains("Gateway"), "{}", site.controller.log());

    gateway::install_crds(&cluster, "1.7.1");
    site.apply(gateway::object("GatewayClass", "", site.name, json!({ "controllerName": "test.io/later" })));
    let edge = site.gateway("edge", &[listener("HTTP", 80)]);
    let route = site.route("new", &[], &[rule("/", "app")]);
    wait_for_outcome(site.port(80), "b.test/", "app");
    site.wait_for(&edge, "", ("Programmed", "Programmed"));
    site.wait_for(&route, "/parents/0", ("Accepted", "Accepted"));
    wait_for_outcome(site.controller.listener("http"), "b.test/", "404");
    assert_eq!(site.controller.metrics().matches("tls_terminator_upstream_healthy{").count(), 1);
}

#[test]
fn a_listener_comes_and_goes_without_touching_the_connections_of_another() {
    let site = Site::new("ports");
    let _pod = site.backend("app");
    site.gateway("edge", &[listener("HTTP", 80)]);
    site.route("all", &[], &[rule("/", "app")]);
    let first = site.port(80);
    wait_for_outcome(first, "a.test/", "app");
    let mut stays = TcpStream::connect(first).unwrap();

    site.gateway("edge", &[listener("HTTP", 8080), listener("HTTP", 80)]);
    let second = site.port(8080);
    wait_for_outcome(second, "a.test/", "app");
    let mut goes = TcpStream::connect(second).unwrap();
    assert_eq!(ask(&mut goes).as_deref(), Some("app"));

    let edge = site.gateway("edge", &[listener("HTTP", 80)]);
    eventually("the end of the removed listener's routes", || ask(&mut goes).as_deref() != Some("app"));
    assert_eq!((site.port(80), ask(&mut stays).as_deref()), (first, Some("app")));
    site.cluster.delete(&edge);
    eventually("the Service's deletion", || gateway::fronts(site.cluster, site.name, "edge").is_empty());
    eventually("a closed port", || TcpStream::connect(first).is_err());
}

#[test]
fn a_port_that_is_taken_holds_up_nothing_else_and_is_opened_before_a_replica_is_ready() {
    let mut site = Site::new("taken");
    let _pod = site.backend("app");
    site.gateway("edge", &[listener("HTTP", 80), listener("HTTP", 81)]);
    site.route("all", &[], &[rule("/", "app")]);
    let (taken, free) = (site.port(80), site.port(81));
    wait_for_outcome(taken, "a.test/", "app");
    drop(site.controller);
    let _squatter = TcpListener::bind(taken).unwrap();
    site.controller = site.release.replica();
    assert_eq!(ask(&mut TcpStream::connect(free).unwrap()).as_deref(), Some("app"));
    assert!(site.controller.log().contains(&taken.to_string()));
}

#[test]
fn a_gateway_that_is_wrong_for_a_moment_keeps_its_address() {
    let site = Site::new("typo");
    let mut edge = site.gateway("edge", &[listener("HTTP", 80)]);
    site.wait_for(&edge, "", ("Programmed", "Programmed"));
    let uid = || gateway::fronts(site.cluster, site.name, "edge")[0]["metadata"]["uid"].clone();
    let before = uid();
    edge["spec"]["addresses"] = json!([{ "type": "Hostname", "value": "a.test" }]);
    site.wait_for(&site.apply(edge), "", ("Accepted", "UnsupportedAddress"));
    site.wait_for(&site.gateway("edge", &[listener("HTTP", 80)]), "", ("Programmed", "Programmed"));
    assert_eq!(uid(), before);
}

#[test]
fn a_listener_in_conflict_keeps_its_name_from_a_broader_one_and_ports_have_a_limit() {
    let site = Site::new("conflict");
    let _pod = site.backend("app");
    let listeners: Vec<_> = (80..140).map(|port| listener("HTTP", port)).collect();
    let allowed = json!({ "namespaces": { "from": "Same" } });
    site.put(
        "Gateway",
        "edge",
        json!({ "gatewayClassName": site.name, "listeners": listeners, "allowedListeners": allowed }),
    );
    let mut listeners: Vec<_> = (140..181).map(|port| listener("HTTP", port)).collect();
    listeners.push(json!({ "name": "odd", "protocol": "TLS", "port": 80, "hostname": "odd.test", "tls": { "mode": "Passthrough" } }));
    let set =
        site.put("ListenerSet", "more", json!({ "parentRef": { "name": "edge" }, "listeners": listeners }));
    site.route("all", &[], &[rule("/", "app")]);
    site.wait_for(&set, "/listeners/39", ("Programmed", "Programmed"));
    site.wait_for(&set, "/listeners/40", ("Accepted", "PortUnavailable"));
    site.wait_for(&set, "/listeners/41", ("Conflicted", "ProtocolConflict"));
    wait_for_outcome(site.port(80), "a.test/", "app");
    wait_for_outcome(site.port(80), "odd.test/", "404");
}

#[test]
fn two_gateways_that_were_given_one_port_are_parted() {
    let site = Site::new("contest");
    for name in ["edge", "rival"] {
        site.gateway(name, &[listener("HTTP", 80)]);
    }
    let targets = || ["edge", "rival"].map(|name| gateway::target(site.cluster, site.name, name, 80));
    let [shared, _] = targets();
    let mut service = gateway::fronts(site.cluster, site.name, "rival").remove(0);
    service["spec"]["ports"][0]["targetPort"] = shared.port().into();
    service["metadata"]["resourceVersion"].take();
    (service["apiVersion"], service["kind"]) = (json!("v1"), json!("Service"));
    site.cluster.expect("PUT", &objects::path(&service), &service);
    eventually("two open ports", || {
        let [one, other] = targets();
        one != other && [one, other].iter().all(|address| TcpStream::connect(address).is_ok())
    });
}
