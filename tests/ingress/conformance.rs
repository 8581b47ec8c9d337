//! What Ingress v1 requires: the cases of Kubernetes' conformance suite, and of its API reference.

use std::collections::HashSet;
use std::net::TcpStream;

use serde_json::{Value, json};
use test_support::eventually;
use test_support::kubernetes::{Pod, exchange, objects};

use crate::tenant::{
    Tenant, assert_outcomes, http, https, https_via, let_a_second_pass, seen, wait_for_outcome,
};

#[test]
fn paths_match_by_type_and_the_longest_wins() {
    let tenant = Tenant::new("paths", &[]);
    let _pods = ["one", "two", "three"].map(|name| tenant.backend(name));
    let rules = [
        "exact/foo =one",
        "exact-slash/foo/ =one",
        "prefix/foo one",
        "prefix/aaa two",
        "prefix/aaa/bbb three",
        "prefix-slash/aaa/bbb/ one",
        "mixed/foo one",
        "mixed/foo =two",
        "specific/foo ~one",
    ];
    tenant.apply(tenant.ingress("paths", &rules));
    let cases = [
        ("exact/foo", "one"),
        ("exact/foo/", "404"),
        ("exact/FOO", "404"),
        ("exact/bar", "404"),
        ("exact-slash/foo/", "one"),
        ("exact-slash/foo", "404"),
        ("prefix/foo", "one"),
        ("prefix/foo/", "one"),
        ("prefix/FOO", "404"),
        ("prefix/aaa/ccc", "two"),
        ("prefix/aaaccc", "404"),
        ("prefix/aaa/bbb", "three"),
        ("prefix/aaa/bbb/ccc", "three"),
        ("prefix-slash/aaa/bbb", "one"),
        ("prefix-slash/aaa/bbb/", "one"),
        ("mixed/foo", "two"),
        ("mixed/foo/x", "one"),
        ("specific/foo/x", "one"),
    ];
    assert_outcomes(&tenant.release.replica(), &cases);
}

#[test]
fn hosts_match_exactly_then_by_one_label_then_by_a_rule_without_one() {
    let tenant = Tenant::new("hosts", &[]);
    let _pods = ["exact", "wild", "any"].map(|name| tenant.backend(name));
    tenant.apply(
        tenant.ingress("hosts", &["foo.bar.com/ exact", "*.foo.com/ wild", "www.foo.com/ exact", "/any any"]),
    );
    let cases = [
        ("foo.bar.com/", "exact"),
        ("FOO.bar.com:80/", "exact"),
        ("subdomain.bar.com/", "404"),
        ("bar.foo.com/", "wild"),
        ("www.foo.com/", "exact"),
        ("baz.bar.foo.com/", "404"),
        ("foo.com/", "404"),
        ("foo.com/any", "any"),
    ];
    assert_outcomes(&tenant.release.replica(), &cases);
}

#[test]
fn a_default_backend_gets_the_requests_for_unknown_hosts_unchanged() {
    let tenant = Tenant::new("fallback", &[]);
    let _pods = ["app", "fallback", "own"].map(|name| tenant.backend(name));
    tenant.apply(tenant.ingress("app", &["app.test/app app"]));
    for (name, rules) in [("a-own", &["own.test/app app"][..]), ("z-fallback", &[])] {
        let mut ingress = tenant.ingress(name, rules);
        ingress["spec"]["defaultBackend"] = objects::backend(&name[2..]);
        tenant.apply(ingress);
    }
    let controller = tenant.release.replica();
    assert_outcomes(&controller, &[("app.test/app", "app"), ("app.test/x", "404"), ("own.test/x", "own")]);
    for method in ["GET", "POST", "PUT", "DELETE", "PATCH"] {
        let head = format!("{method} /sub/path?q=1 HTTP/1.1\r\nHost: my-host\r\nUser-Agent: agent/1");
        let response = exchange(TcpStream::connect(controller.listener("http")).unwrap(), &head, "").unwrap();
        let request = seen(&response);
        let fields =
            ["method", "target", "version", "host", "user-agent"].map(|field| request[field].clone());
        assert_eq!(fields, [method, "/sub/path?q=1", "HTTP/1.1", "my-host", "agent/1"]);
        assert_eq!(response.outcome(), "fallback");
        for header in ["content-length", "content-type", "date", "server"] {
            assert!(response.header(header).is_some(), "{header}");
        }
    }
}

#[test]
fn sni_picks_the_certificate_and_the_host_header_picks_the_route() {
    let tenant = Tenant::new("sni", &[]);
    let _pods = ["a", "b"].map(|name| tenant.backend(name));
    let identities =
        [("a", "a.test", "a.test"), ("b", "*.b.test", "x.b.test")].map(|(name, pattern, host)| {
            tenant.apply(objects::with_tls(
                tenant.ingress(name, &[&format!("{host}/ {name}")]),
                pattern,
                name,
            ));
            (host, tenant.certificate(name, pattern))
        });
    let (controller, client) = (tenant.release.replica(), tenant.client());
    for (host, identity) in &identities {
        assert!(client.connect_as(controller.listener("https"), host).unwrap().served_by(identity));
    }
    assert_eq!(https(&controller, &client, "a.test/").unwrap().outcome(), "a");
    assert_eq!(https_via(&controller, &client, "a.test", "x.b.test/").unwrap().outcome(), "b");
}

#[test]
fn requests_reach_all_ten_pods_of_a_named_port() {
    let tenant = Tenant::new("balance", &[]);
    let pods: Vec<_> = (0..10).map(|number| Pod::start(tenant.cluster, &format!("pod{number}"))).collect();
    tenant.apply(objects::service(tenant.name, "app"));
    pods.iter().for_each(|pod| drop(tenant.apply(objects::slice(tenant.name, "app", pod, json!({})))));
    let mut ingress = tenant.ingress("app", &["app.test/ app"]);
    ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({ "name": "web" });
    tenant.apply(ingress);
    let controller = tenant.release.replica();
    let reached: HashSet<_> = (0..100).map(|_| http(&controller, "app.test/").outcome()).collect();
    assert_eq!(reached, pods.iter().map(|pod| pod.name.clone()).collect());
}

#[test]
fn only_our_classes_are_served_and_given_a_status() {
    let tenant = Tenant::new("classes", &["publishAddresses={192.0.2.7,lb.test}"]);
    let _pod = tenant.backend("app");
    let with_class = |name: &str, field: Value, annotation: Option<&str>| {
        let mut ingress = tenant.ingress(name, &[&format!("{name}/ app")]);
        ingress["spec"]["ingressClassName"] = field;
        if let Some(class) = annotation {
            ingress["metadata"]["annotations"] = json!({ "kubernetes.io/ingress.class": class });
        }
        tenant.apply(ingress)
    };
    let unknown = with_class("unknown", json!("nobody"), None);
    with_class("old-other", Value::Null, Some("nobody"));
    with_class("old", Value::Null, Some("classes"));
    with_class("none", Value::Null, None);
    let ours = with_class("ours", json!("classes"), None);
    let controller = tenant.release.replica();
    let cases =
        [("ours/", "app"), ("old/", "app"), ("unknown/", "404"), ("old-other/", "404"), ("none/", "404")];
    assert_outcomes(&controller, &cases);
    eventually("a status", || {
        tenant.status(&ours) == json!([{ "hostname": "lb.test" }, { "ip": "192.0.2.7" }])
    });

    let mut class = objects::named("IngressClass", "", "classes-default");
    class["metadata"]["annotations"] = json!({ "ingressclass.kubernetes.io/is-default-class": "true" });
    class["spec"] = json!({ "controller": "tls-terminator.io/classes" });
    tenant.apply(class);
    wait_for_outcome(&controller, "none/", "app");
    assert_outcomes(&controller, &[("unknown/", "404"), ("old-other/", "404")]);

    with_class("ours", json!("nobody"), None);
    wait_for_outcome(&controller, "ours/", "404");
    let later = with_class("later", json!("classes"), None);
    eventually("a later status", || !tenant.status(&later).is_null());
    assert!(!tenant.status(&ours).is_null(), "its next controller replaces the address");
    assert!(tenant.status(&unknown).is_null());
}

#[test]
fn the_oldest_ingress_wins_a_path_and_a_certificate() {
    let tenant = Tenant::new("oldest", &[]);
    let _pods = ["old", "new"].map(|name| tenant.backend(name));
    let [old_identity, new_identity] = ["old", "new"].map(|name| tenant.certificate(name, "app.test"));
    let old = tenant.apply(objects::with_tls(tenant.ingress("z", &["app.test/ old"]), "app.test", "old"));
    let_a_second_pass();
    let new = tenant.ingress("a", &["app.test/ new", "app.test/new new"]);
    let new = tenant.apply(objects::with_tls(new, "app.test", "new"));
    let (controller, client) = (tenant.release.replica(), tenant.client().name("app.test"));
    let outcome = |place| https(&controller, &client, place).unwrap().outcome();
    assert_eq!([outcome("app.test/"), outcome("app.test/new")], ["old", "new"]);
    assert!(client.connect(controller.listener("https")).unwrap().served_by(&old_identity));
    tenant.wait_for_event(&new, "Conflict", "host app.test, path /:");
    tenant.wait_for_event(&new, "Conflict", "the certificate of the older Ingress oldest/z");

    tenant.cluster.delete(&old);
    eventually("the younger to take over", || outcome("app.test/") == "new");
    assert!(client.connect(controller.listener("https")).unwrap().served_by(&new_identity));
}
