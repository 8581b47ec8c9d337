//! Which pods get traffic.

use std::sync::{Arc, Barrier};
use std::thread;

use serde_json::json;
use test_support::eventually;
use test_support::kubernetes::{Pod, objects, roll_under_load};

use crate::tenant::{Tenant, assert_outcomes, http, wait_for_outcome};

#[test]
fn ready_pods_get_the_traffic_and_terminating_ones_only_as_a_last_resort() {
    let tenant = Tenant::new("readiness", &[]);
    let [ready, unready, leaving] =
        ["ready", "unready", "leaving"].map(|name| Pod::start(tenant.cluster, name));
    let set = |pod, conditions| tenant.apply(objects::slice(tenant.name, "app", pod, conditions));
    tenant.apply(objects::service(tenant.name, "app"));
    let ready_slice = set(&ready, json!({ "ready": true }));
    set(&unready, json!({ "ready": false }));
    set(&leaving, json!({ "ready": false, "serving": true, "terminating": true }));
    tenant.apply(tenant.ingress("app", &["app.test/ app"]));
    let controller = tenant.release.replica();
    assert_outcomes(&controller, &[("app.test/", "ready"); 6]);

    tenant.cluster.delete(&ready_slice);
    wait_for_outcome(&controller, "app.test/", "leaving");
    set(&leaving, json!({ "ready": false, "serving": false, "terminating": true }));
    wait_for_outcome(&controller, "app.test/", "503");
    assert_eq!(unready.accepted(), 0);
}

#[test]
fn a_terminating_pod_finishes_its_request() {
    let tenant = Tenant::new("draining", &[]);
    let gate = Arc::new(Barrier::new(2));
    let inside = gate.clone();
    let slow = Pod::with_hook(tenant.cluster, "app", move |request| {
        if request.target == "/slow" {
            inside.wait();
            inside.wait();
        }
    });
    let (old, new) = (tenant.expose(tenant.name, slow), Pod::start(tenant.cluster, "new"));
    tenant.apply(tenant.ingress("app", &["app.test/ app"]));
    let controller = Arc::new(tenant.release.replica());
    let asker = controller.clone();
    let request = thread::spawn(move || http(&asker, "app.test/slow"));
    eventually("the request to arrive", || old.accepted() == 1);
    gate.wait();
    tenant.apply(objects::slice(tenant.name, "app", &old, json!({ "ready": false, "terminating": true })));
    tenant.apply(objects::slice(tenant.name, "app", &new, json!({})));
    wait_for_outcome(&controller, "app.test/", "new");
    gate.wait();
    assert_eq!(request.join().unwrap().outcome(), "app");
}

#[test]
fn no_request_fails_while_pods_roll() {
    let tenant = Tenant::new("rolling", &[]);
    tenant.certificate("tls", "app.test");
    tenant.apply(objects::service(tenant.name, "app"));
    tenant.apply(objects::with_tls(tenant.ingress("app", &["app.test/ app"]), "app.test", "tls"));
    let (controller, client) = (tenant.release.replica(), tenant.client());
    let tally = roll_under_load(tenant.cluster, &controller, (&client, "app.test"), (tenant.name, "app"), 5);
    assert!(tally.served >= 100 && tally.failures.is_empty(), "{tally:?}");
}

#[test]
fn a_backend_that_is_missing_from_the_namespace_gives_503_until_it_appears() {
    let tenant = Tenant::new("missing", &[]);
    let neighbours = tenant.expose(&tenant.neighbour(), Pod::start(tenant.cluster, "late"));
    let _pod = tenant.backend("app");
    let mut ingress = tenant.ingress("app", &["app.test/port app", "app.test/late late", "app.test/ app"]);
    ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"] = json!(81);
    let ingress = tenant.apply(ingress);
    let controller = tenant.release.replica();
    assert_outcomes(&controller, &[("app.test/late", "503"), ("app.test/port", "503"), ("app.test/", "app")]);
    tenant.wait_for_event(&ingress, "BadBackend", "Service missing/late is not found");
    tenant.wait_for_event(&ingress, "BadBackend", "has no TCP port 81");

    let _late = tenant.backend("late");
    wait_for_outcome(&controller, "app.test/late", "late");
    assert_eq!(neighbours.accepted(), 0);
}

#[test]
fn an_external_name_is_served_only_when_allowed() {
    for (name, allowed, expected) in [("external-off", false, "503"), ("external-on", true, "outside")] {
        let tenant = Tenant::new(name, &[&format!("allowExternalNames={allowed}")]);
        let outside = Pod::start(tenant.cluster, "outside");
        let mut service = objects::named("Service", name, "app");
        service["spec"] = json!({ "type": "ExternalName", "externalName": outside.address().ip() });
        tenant.apply(service);
        let mut ingress = tenant.ingress("app", &["app.test/ app"]);
        let port = json!(outside.address().port());
        ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"] = port;
        let ingress = tenant.apply(ingress);
        let controller = tenant.release.replica();
        assert_outcomes(&controller, &[("app.test/", expected)]);
        if !allowed {
            tenant.wait_for_event(&ingress, "BadBackend", "--allow-external-names");
        }
    }
}
