//! Routes that are wrong, routes that overlap, and their status.

use std::collections::HashMap;

use serde_json::{Value, json};
use test_support::eventually;
use test_support::kubernetes::gateway::{self, listener, rule};
use test_support::kubernetes::{Pod, get, objects};

use crate::site::{Site, wait_for_outcome};

fn with(mut rule: Value, field: &str, value: Value) -> Value {
    rule[field] = value;
    rule
}

#[test]
fn a_rule_that_cannot_be_served_does_not_fall_through() {
    let site = Site::new("broken");
    let _pod = site.backend("app");
    site.gateway("edge", &[listener("HTTP", 80)]);
    site.route("all", &[], &[rule("/", "app")]);
    let guard =
        json!({ "type": "ExtensionRef", "extensionRef": { "group": "a.io", "kind": "Login", "name": "a" } });
    let framing =
        json!({ "type": "RequestHeaderModifier", "requestHeaderModifier": { "remove": ["content-length"] } });
    let pattern = json!([{ "path": { "type": "RegularExpression", "value": "/pattern/(" } }]);
    let rules = [
        with(rule("/guarded", "app"), "filters", json!([guard])),
        with(rule("/framing", "app"), "filters", json!([framing])),
        with(rule("/", "app"), "matches", pattern),
        rule("/missing", "missing"),
        rule("/sound", "app"),
    ];
    let route = site.route("odd", &["a.test"], &rules);
    let partly = site.wait_for(&route, "/parents/0", ("PartiallyInvalid", "UnsupportedValue"));
    assert!(partly["message"].as_str().unwrap().starts_with("Dropped Rule 2: content-length"), "{partly}");
    for path in ["/guarded", "/framing", "/pattern/x", "/missing"] {
        wait_for_outcome(site.port(80), &format!("a.test{path}"), "500");
    }
    for (place, outcome) in [("a.test/sound", "app"), ("a.test/other", "app"), ("a.test/x/../guarded", "400")]
    {
        wait_for_outcome(site.port(80), place, outcome);
    }
}

#[test]
fn a_grant_opens_one_service_for_as_long_as_it_stands_and_a_bad_backend_fails_only_its_share() {
    let site = Site::new("grants");
    site.apply(objects::named("Namespace", "", "vault"));
    let _pods = (site.backend("app"), site.expose("vault", Pod::start(site.cluster, "safe")));
    site.gateway("edge", &[listener("HTTP", 80)]);
    let backends =
        json!([{ "name": "app", "port": 80 }, { "name": "safe", "namespace": "vault", "port": 80 }]);
    let route = site.route("both", &[], &[json!({ "backendRefs": backends })]);
    let address = site.port(80);
    let outcomes = || {
        let mut counts = HashMap::<_, usize>::new();
        (0..100)
            .for_each(|_| *counts.entry(get(address, "a.test", "/").unwrap().outcome()).or_default() += 1);
        let mut seen: Vec<_> = counts.into_keys().collect();
        seen.sort();
        seen
    };
    let grant = |name: &str| {
        let from =
            json!([{ "group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": site.name }]);
        let to = json!([{ "group": "", "kind": "Service", "name": name }]);
        site.apply(gateway::object("ReferenceGrant", "vault", "grant", json!({ "from": from, "to": to })))
    };
    grant("other");
    wait_for_outcome(address, "a.test/", "app");
    site.wait_for(&route, "/parents/0", ("ResolvedRefs", "RefNotPermitted"));
    assert_eq!(outcomes(), ["500", "app"]);
    let granted = grant("safe");
    site.wait_for(&route, "/parents/0", ("ResolvedRefs", "ResolvedRefs"));
    assert_eq!(outcomes(), ["app", "safe"]);
    site.cluster.delete(&granted);
    site.wait_for(&route, "/parents/0", ("ResolvedRefs", "RefNotPermitted"));
    assert_eq!(outcomes(), ["500", "app"]);
}

#[test]
fn a_status_is_written_when_it_changes_and_another_controllers_entry_stays() {
    let mut site = Site::new("status");
    let _pod = site.backend("app");
    let edge = site.gateway("edge", &[listener("HTTP", 80)]);
    let route = site.route("shared", &[], &[rule("/", "app")]);
    site.wait_for(&route, "/parents/0", ("Accepted", "Accepted"));
    let mut stored = site.cluster.read(&route);
    let mut theirs = stored["status"]["parents"][0].clone();
    theirs["controllerName"] = json!("other.io/controller");
    stored["status"]["parents"].as_array_mut().unwrap().insert(0, theirs.clone());
    site.cluster.expect("PUT", &(objects::path(&route) + "/status"), &stored);

    // A new leader looks at every status before it writes that of a later route.
    site.wait_for(&edge, "", ("Programmed", "Programmed"));
    eventually("the route's count", || {
        site.cluster.read(&edge)["status"]["listeners"][0]["attachedRoutes"] == 1
    });
    let versions = |site: &Site<'_>| {
        [&edge, &route].map(|it| site.cluster.read(it)["metadata"]["resourceVersion"].clone())
    };
    let before = versions(&site);
    drop(site.controller);
    site.cluster.delete(&objects::named("Lease", site.name, "tls-terminator"));
    site.controller = site.release.replica();
    let stray =
        site.put("HTTPRoute", "stray", json!({ "parentRefs": [{ "name": "edge", "sectionName": "none" }] }));
    site.wait_for(&stray, "/parents/0", ("Accepted", "NoMatchingParent"));
    assert_eq!(versions(&site), before);

    site.cluster.delete(&edge);
    eventually("our entry's removal", || site.cluster.read(&route)["status"]["parents"] == json!([theirs]));
}

#[test]
fn a_route_follows_the_labels_of_its_namespace_and_the_pods_of_its_service() {
    let site = Site::new("labels");
    let old = site.backend("app");
    let mut chosen = listener("HTTP", 80);
    let selector = json!({ "matchExpressions": [{ "key": "team", "operator": "In", "values": ["web"] }] });
    chosen["allowedRoutes"]["namespaces"] = json!({ "from": "Selector", "selector": selector });
    site.gateway("edge", &[chosen]);
    site.route("all", &["*.a.test"], &[rule("/", "app")]);
    let label = |team: &str| {
        let mut namespace = objects::named("Namespace", "", site.name);
        namespace["metadata"]["labels"] = json!({ "team": team });
        site.apply(namespace);
    };
    wait_for_outcome(site.port(80), "x.y.a.test/", "404");
    label("web");
    wait_for_outcome(site.port(80), "x.y.a.test/", "app");
    site.cluster.delete(&objects::slice(site.name, "app", &old, json!({})));
    wait_for_outcome(site.port(80), "x.y.a.test/", "503");
    label("other");
    wait_for_outcome(site.port(80), "x.y.a.test/", "404");
}

#[test]
fn patterns_have_a_limit_and_a_broken_one_outranks_what_it_would_have() {
    let site = Site::new("patterns");
    let _pod = site.backend("app");
    site.gateway("edge", &[listener("HTTP", 80)]);
    let by_pattern = |value| {
        with(
            rule("/", "app"),
            "matches",
            json!([{ "path": { "type": "RegularExpression", "value": value } }]),
        )
    };
    site.route("ranks", &["a.test"], &[by_pattern("/admin/.*"), by_pattern("/admin/x(?!y)")]);
    wait_for_outcome(site.port(80), "a.test/admin/a", "app");
    wait_for_outcome(site.port(80), "a.test/admin/x", "500");

    let headers: Value = (0..16)
        .map(|name| json!({ "type": "RegularExpression", "name": format!("h{name}"), "value": "a+" }))
        .collect();
    let many = with(rule("/", "app"), "matches", vec![json!({ "headers": headers }); 17].into());
    let refusal = site.wait_for(
        &site.route("many", &["b.test"], &[many]),
        "/parents/0",
        ("Accepted", "UnsupportedValue"),
    );
    assert!(refusal["message"].as_str().unwrap().contains("256 regular expressions"), "{refusal}");
}
