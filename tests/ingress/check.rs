//! `ingress check`.

use std::process::Command;

use serde_json::{Value, json};
use test_support::kubernetes::objects;
use test_support::{Scratch, Terminator};

use crate::tenant::Tenant;

/// The exit status, and what it printed.
fn check(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(Terminator::binary())
        .args(["ingress", "check"])
        .args(arguments)
        .env_clear()
        .output()
        .unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, errors)
}

const MANIFESTS: &str = r#"
# A chart's output.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  labels:
  annotations:
    nginx.ingress.kubernetes.io/auth-type: basic
    nginx.ingress.kubernetes.io/auth-secret: users
    nginx.ingress.kubernetes.io/auth-tls-secret: default/ca
    nginx.ingress.kubernetes.io/custom-headers: headers
    nginx.ingress.kubernetes.io/configuration-snippet: |
      more_set_headers "X-Frame-Options: DENY";
spec:
  ingressClassName: nginx
  tls: [{hosts: [shop.test], secretName: tls}]
  rules:
    - host: shop.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
"#;

#[test]
fn manifests_are_judged_without_a_cluster() {
    let files = Scratch::new();
    let shop = files.write("shop.yaml", MANIFESTS);
    let (status, out, _) = check(&["--strict", &shop]);
    assert!(
        status == 0 && out.starts_with("default/shop: served\n") && out.contains("Secret default/users"),
        "{out}"
    );

    let with = |name: &str, annotation| {
        objects::annotated(objects::ingress("a", name, "other", &[&format!("{name}/ app")]), &[annotation])
    };
    let slow = files.write(
        "slow.json",
        json!({ "kind": "List", "items": [with("slow", ("limit-rate", "1"))] }).to_string(),
    );
    assert_eq!([check(&[&slow]).0, check(&["--strict", &slow]).0], [0, 1]);
    files.write("lua.json", with("lua", ("configuration-snippet", "a b;\u{1b}[2J")).to_string());
    let (status, out, _) = check(&["--json", &files.path("")]);
    let report: Value = serde_json::from_str(&out).unwrap();
    let verdicts: Vec<_> =
        report["ingresses"].as_array().unwrap().iter().map(|it| [&it["name"], &it["verdict"]]).collect();
    assert_eq!(
        json!(verdicts),
        json!([["lua", "refused"], ["slow", "served differently"], ["shop", "served"]])
    );
    assert!(
        status == 1 && report["ingresses"][0]["causes"][0]["message"].as_str().unwrap().contains("line 1")
    );
    let (status, _, errors) = check(&["--adopt-class", "nginx", &files.path("")]);
    assert!(status == 0 && errors.contains("another class or none: 2 Ingresses"), "{errors}");
    assert_eq!(check(&["--adopt-class", "ngnix", &files.path("")]).0, 2);

    let mut settings = objects::named("ConfigMap", "edge", "settings");
    settings["data"] = json!({ "enable-modsecurity": "true" });
    let settings = files.write("settings.txt", settings.to_string());
    assert_eq!(check(&["--config-map", "edge/settings", &shop, &settings]).0, 1);
    assert_eq!(check(&["--config-map", "edge/settings", &shop]).0, 2);
}

#[test]
fn a_manifest_that_cannot_be_read_is_named_and_never_passes() {
    let files = Scratch::new();
    let doubling: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    for (text, cause) in [
        ("kind: Secret\nstringData: {password: hunter2\n".to_owned(), "line"),
        (MANIFESTS.replace("auth-type: basic", "auth-type: [basic]"), "Ingress shop: metadata.annotations"),
        (MANIFESTS.replace("annotations:", "annotation:"), "metadata.annotation: there is no such field"),
        (MANIFESTS.replace("backend:", "backends:"), "spec.rules.0.http.paths.0.backends"),
        (MANIFESTS.replace("number: 80", "number: http"), "paths[0].backend.service.port.number"),
        (MANIFESTS.replace("Prefix", "prefix"), "pathType: \"prefix\""),
        (MANIFESTS.replace("kind: Ingress", "kind: Ingres"), "shop: kind: \"Ingres\" is not Ingress"),
        (MANIFESTS.replace("networking.k8s.io/v1", "networking.k8s.io/vl"), "Ingress shop: apiVersion"),
        ("kind: Namespace".to_owned(), "no Ingress"),
        (MANIFESTS.replace("networking.k8s.io/v1", "extensions/v1beta1"), "only networking.k8s.io/v1"),
        (format!("a0: &a0 x\n{doubling}"), "bad.yaml"),
        ("[".repeat(100_000), "bad.yaml"),
    ] {
        let (status, out, errors) = check(&[&files.write("bad.yaml", text)]);
        assert!(
            status == 2 && out.is_empty() && errors.contains(cause) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
    assert_eq!(check(&[&files.path("missing.yaml")]).0, 2);
    let many: String = (0..2000).map(|number| MANIFESTS.replace("shop", &format!("shop{number}"))).collect();
    assert!(
        check(&[&files.write("many.yaml", many)])
            .1
            .ends_with("2000 served, 0 served differently, 0 refused\n")
    );
}

#[test]
fn a_cluster_is_judged_and_left_as_it_was() {
    let tenant = Tenant::new("checked", &[]);
    let _pod = tenant.backend("app");
    let ingresses = [
        tenant.site("good", &[]),
        tenant.site("locked", &[("auth-type", "basic"), ("auth-secret", "missing")]),
    ];
    let written = [objects::named("Secret", tenant.name, "tls-terminator-ticket-keys"), ingresses[0].clone()];
    let before = written.each_ref().map(|object| tenant.cluster.read(object));
    let (status, out, errors) =
        check(&["--kubeconfig", &tenant.cluster.admin_kubeconfig(), "--watch-namespace", tenant.name]);
    assert!(
        status == 1
            && out.starts_with("checked/good: served\nchecked/locked: refused\n  NotServed: auth-secret"),
        "{out}{errors}"
    );
    assert!(
        written.each_ref().map(|object| tenant.cluster.read(object)) == before
            && tenant.events(&ingresses[1]).is_empty()
    );
}
