//! Taking over from another controller: its class, and the addresses in status.

use serde_json::{Value, json};
use test_support::kubernetes::objects;
use test_support::{Terminator, eventually};

use crate::tenant::{Tenant, assert_outcomes, wait_for_outcome};

fn set_status(tenant: &Tenant, object: &Value, status: Value) {
    let text = |pointer| object.pointer(pointer).unwrap().as_str().unwrap();
    let mut patch = objects::named(text("/kind"), text("/metadata/namespace"), text("/metadata/name"));
    patch["status"] = status;
    tenant.cluster.expect(
        "PATCH",
        &(objects::path(object) + "/status?fieldManager=other&force=true"),
        &patch,
    );
}

#[test]
fn an_adopted_class_is_served_and_a_deleted_one_stays_served() {
    let tenant = Tenant::new("adopting", &[]);
    let _pod = tenant.backend("app");
    let class = |name, controller| {
        let mut class = objects::named("IngressClass", "", name);
        class["spec"] = json!({ "controller": controller });
        tenant.apply(class)
    };
    let classes = [class("adopted", "k8s.io/ingress-nginx"), class("second", "tls-terminator.io/adopting")];
    let [theirs, ours] = ["adopted", "second"]
        .map(|name| tenant.apply(objects::ingress(tenant.name, name, name, &[&format!("{name}/ app")])));
    assert_outcomes(&tenant.replica_with(&["LEASE_DURATION=2s"]), &[("adopted/", "404")]);
    let adopting = || tenant.replica_with(&["ADOPT_CLASS=adopted", "LEASE_DURATION=2s"]);
    let controller = adopting();
    assert_outcomes(&controller, &[("adopted/", "app"), ("second/", "app")]);

    classes.iter().for_each(|class| tenant.cluster.delete(class));
    tenant.wait_for_event(&theirs, "MissingClass", "the IngressClass adopted does not exist");
    tenant.wait_for_event(&ours, "MissingClass", "still served");
    assert_outcomes(&controller, &[("adopted/", "app"), ("second/", "app")]);
    assert_outcomes(&adopting(), &[("adopted/", "app")]);

    class("second", "example.com/other");
    wait_for_outcome(&controller, "second/", "404");
}

#[test]
fn another_controllers_address_stays_until_we_have_one_and_may_write_it() {
    let tenant = Tenant::new("pending", &["extraArgs={--lease-duration=3s}"]);
    let ingress = tenant.site("app", &[]);
    let (old, new) = (json!([{ "ip": "192.0.2.1" }]), json!([{ "ip": "192.0.2.2" }]));
    set_status(&tenant, &ingress, json!({ "loadBalancer": { "ingress": old } }));
    // The leader writes status beside Events, so a few of those show that it has had its turn.
    let leaves_it_alone = |mut controller: Terminator, name: &str| {
        for round in ["first", "second", "third"] {
            tenant.wait_for_event(&tenant.site(&format!("{name}-{round}"), &[]), "BadBackend", "not found");
        }
        assert_eq!(tenant.status(&ingress), old, "{name}");
        controller.terminate();
    };
    leaves_it_alone(tenant.release.replica(), "pending");
    let service = objects::named("Service", tenant.name, "tls-terminator");
    set_status(&tenant, &service, json!({ "loadBalancer": { "ingress": new } }));
    leaves_it_alone(tenant.replica_with(&["NO_STATUS=true"]), "off");

    let _controller = tenant.release.replica();
    eventually("our address", || tenant.status(&ingress) == new);
}

#[test]
fn the_nodes_of_ready_pods_are_published_in_place_of_a_cluster_ip() {
    let tenant = Tenant::new("nodes", &[]);
    let ingress = tenant.site("app", &[]);
    let place = |name, addresses: Value, ready| {
        let node = tenant.apply(objects::named("Node", "", name));
        set_status(&tenant, &node, json!({ "addresses": addresses }));
        let mut pod = objects::named("Pod", tenant.name, name);
        pod["metadata"]["labels"] = json!({ "app": "edge" });
        pod["spec"] = json!({ "nodeName": name, "serviceAccountName": "tls-terminator", "containers": [{ "name": "a", "image": "a" }] });
        set_status(
            &tenant,
            &tenant.apply(pod),
            json!({ "conditions": [{ "type": "Ready", "status": ready }] }),
        );
    };
    let internal = |address| json!({ "type": "InternalIP", "address": address });
    place("outer", json!([internal("10.0.0.1"), { "type": "ExternalIP", "address": "192.0.2.1" }]), "True");
    place("inner", json!([internal("10.0.0.2")]), "True");
    place("unready", json!([internal("10.0.0.3")]), "False");
    let usual = tenant.command_with(&[]);
    let arguments =
        usual.get_args().filter(|argument| !argument.to_string_lossy().starts_with("--publish-service"));
    let mut command = std::process::Command::new(Terminator::binary());
    let _controller =
        Terminator::spawn(command.args(arguments).arg("--publish-nodes=app in (edge)").env_clear());
    eventually("the nodes' addresses", || {
        tenant.status(&ingress) == json!([{ "ip": "10.0.0.2" }, { "ip": "192.0.2.1" }])
    });
}
