//! Pods are replaced under load, and no request fails.

use std::net::SocketAddr;

use serde_json::{Value, json};
use test_support::Authority;
use test_support::kubernetes::gateway::{listener, object, rule};
use test_support::kubernetes::objects;

use crate::load::{EVERY_HABIT, Habit, Load, Resolver};
use crate::node::{ECHO_IMAGE, Node};
use crate::shop::{HOST, Shop, deployment, labels, pod_name};

#[test]
fn the_controller_and_the_application_roll_under_an_ingress_and_a_gateway() {
    let node = Node::enter();
    let _tidy = node.tidy("rolling");
    // The chart's own delays, since they are what is tested.
    node.install("rolling", "gateway.className=rolling");
    let shop = Shop::open(node, "rolling", 2);
    let mut listener = listener("HTTPS", 443);
    listener["tls"] = json!({ "certificateRefs": [{ "name": "shop" }] });
    node.apply(&[
        shop.ingress("rolling"),
        object(
            "Gateway",
            "rolling",
            "shop",
            json!({ "gatewayClassName": "rolling", "listeners": [listener] }),
        ),
        object(
            "HTTPRoute",
            "rolling",
            "shop",
            json!({ "parentRefs": [{ "name": "shop" }], "rules": [rule("/", "shop")] }),
        ),
    ]);
    node.wait_for_rollout("rolling", "deployment/shop");
    node.sh("kubectl --namespace rolling wait pods --all --for=condition=Ready --timeout=3m");

    let [ingress, gateway] =
        ["ingress/shop", "gateway/shop"].map(|object| SocketAddr::new(node.address("rolling", object), 443));
    let fronts: [Resolver<'_>; 2] = [&|| ingress, &|| gateway];
    let clients: Vec<_> =
        fronts.into_iter().flat_map(|front| EVERY_HABIT.map(|habit| (habit, front))).collect();
    let pods = Load::during(&shop.authority, &clients, |_| {
        node.roll("rolling", "shop");
        node.roll("rolling", "tls-terminator");
    });
    assert_eq!(pods.len(), 4, "two old pods and two new: {pods:?}");
}

#[test]
fn the_sidecar_example_rolls() {
    let node = Node::enter();
    let _tidy = node.tidy("sidecar");
    let example = node.sh("kubectl create --dry-run=client --output json --filename deploy/sidecar.yaml");
    let example: Value = serde_json::from_str(&example).unwrap();
    let mut pod = json!({ "metadata": { "labels": example["metadata"]["labels"] }, "spec": example["spec"] });
    let application = &mut pod["spec"]["containers"][0];
    application["image"] = json!(ECHO_IMAGE);
    application["env"] = json!([pod_name(), { "name": "HTTP_PORT", "value": "8080" }]);
    let mut service = objects::named("Service", "sidecar", "app");
    let ports = json!([{ "port": 443, "targetPort": 8443 }]);
    service["spec"] = json!({ "type": "LoadBalancer", "selector": labels("app"), "ports": ports });
    let authority = Authority::root();
    node.apply(&[
        objects::named("Namespace", "", "sidecar"),
        objects::tls_secret("sidecar", "app-tls", &authority.named(HOST)),
        deployment("sidecar", "app", 2, pod),
        service,
    ]);
    node.wait_for_rollout("sidecar", "deployment/app");

    // In TCP mode only the application can end a kept connection in good order, and the echo server does not.
    let address = SocketAddr::new(node.address("sidecar", "service/app"), 443);
    let client: (Habit, Resolver<'_>) = (Habit::Reconnects, &|| address);
    let pods = Load::during(&authority, &[client; 3], |_| node.roll("sidecar", "app"));
    assert_eq!(pods.len(), 4, "two old pods and two new: {pods:?}");
}
