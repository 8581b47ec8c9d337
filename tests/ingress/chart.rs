//! The Helm chart and the sidecar example, as a real API server judges them.

use std::process::Command;

use serde_json::{Value, json};
use test_support::kubernetes::{Cluster, Response, helm, objects};
use test_support::{Authority, Scratch, Terminator, eventually, repository, run, tool};

use crate::tenant::{Tenant, cluster};

fn restricted_namespace(cluster: &Cluster, name: &str) {
    let mut namespace = objects::named("Namespace", "", name);
    namespace["metadata"]["labels"] = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    cluster.apply(&namespace);
}

/// What the API server says to one of the Deployment's pods, at level `restricted`.
fn admit_pod(tenant: &Tenant) -> Response {
    restricted_namespace(tenant.cluster, tenant.name);
    let mut pod = objects::named("Pod", tenant.name, "replica");
    pod["spec"] = tenant.release.deployment["spec"]["template"]["spec"].clone();
    tenant.cluster.call("POST", &format!("/api/v1/namespaces/{}/pods", tenant.name), &pod).unwrap()
}

#[test]
fn the_default_pod_is_restricted_and_its_ports_are_those_of_its_arguments() {
    let tenant = Tenant::new("restricted", &[]);
    let response = admit_pod(&tenant);
    assert_eq!(response.status, 201, "{}", response.body);
    let container = &tenant.release.deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    for (port, flag) in container["ports"].as_array().unwrap().iter().zip(["listen", "listen-http", "admin"])
    {
        let argument = json!(format!("--{flag}=:{}", port["containerPort"]));
        assert!(container["args"].as_array().unwrap().contains(&argument), "{argument}");
    }
    let controller = tenant.release.replica();
    for probe in ["readinessProbe", "livenessProbe"] {
        assert_eq!(controller.admin_get(container[probe]["httpGet"]["path"].as_str().unwrap()).0, 200);
    }
    let budget = tenant.cluster.read(&objects::named("PodDisruptionBudget", tenant.name, "tls-terminator"));
    assert_eq!(budget["spec"]["selector"], tenant.release.deployment["spec"]["selector"]);
}

#[test]
fn qat_and_autoscaling_are_there_when_asked_for() {
    let tenant = Tenant::new("options", &["qat.enabled=true,qat.devices=2,autoscaling.enabled=true"]);
    let container = &tenant.release.deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["resources"]["limits"], json!({ "qat.intel.com/cy": "2" }));
    assert_eq!(container["env"], json!([{ "name": "QAT_POLICY", "value": "2" }]));
    let refusal = admit_pod(&tenant);
    assert!(refusal.status == 403 && refusal.body.contains("IPC_LOCK"), "{}", refusal.body);
    let path = "/apis/autoscaling/v2/namespaces/options/horizontalpodautoscalers/tls-terminator";
    let target = tenant.cluster.expect("GET", path, &Value::Null)["spec"]["scaleTargetRef"]["name"].take();
    assert_eq!(target, tenant.release.deployment["metadata"]["name"]);
}

#[test]
fn a_pod_may_have_several_kinds_of_qat_device() {
    let values = r"qat.enabled=true,qat.resources.qat\.intel\.com/asym=2,qat.resources.qat\.intel\.com/dc=1";
    let tenant = Tenant::new("kinds", &[values]);
    let container = &tenant.release.deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        container["resources"]["limits"],
        json!({ "qat.intel.com/asym": "2", "qat.intel.com/dc": "1" })
    );
    assert_eq!(container["env"], json!([{ "name": "QAT_POLICY", "value": "3" }]));
}

#[test]
fn the_service_account_can_do_no_more_than_it_needs() {
    let tenant = Tenant::new("least", &["watchNamespace=least"]);
    let may = |verb, resource, namespace, name| {
        let group = if resource == "ingresses" { "networking.k8s.io" } else { "" };
        let attributes = json!({ "verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name });
        let spec =
            json!({ "user": "system:serviceaccount:least:tls-terminator", "resourceAttributes": attributes });
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        tenant.cluster.expect("POST", path, &json!({ "spec": spec }))["status"]["allowed"] == true
    };
    eventually("its roles", || {
        may("patch", "secrets", "least", "tls-terminator-ticket-keys")
            && may("list", "ingresses", "least", "")
    });
    for (verb, resource, namespace, name) in [
        ("list", "secrets", "default", ""),
        ("create", "secrets", "least", ""),
        ("patch", "secrets", "least", "other"),
        ("patch", "ingresses", "least", "app"),
        ("list", "pods", "least", ""),
    ] {
        assert!(!may(verb, resource, namespace, name), "{verb} {resource}");
    }
}

#[test]
fn the_chart_lints_renders_a_service_monitor_and_refuses_bad_values() {
    let (cluster, _share) = cluster();
    run(&mut helm(cluster, &["lint", "--strict"])).success();
    let rendered = run(&mut helm(cluster, &["template", "--set", "serviceMonitor.enabled=true"])).success();
    assert!(
        rendered.contains("kind: ServiceMonitor")
            && rendered.contains("controller: \"tls-terminator.io/ingress\"")
    );
    for (value, named) in [("replicaCount=3", "replicaCount"), ("service.httpsPort=0", "httpsPort")] {
        let refusal = run(&mut helm(cluster, &["template", "--set", value])).failure();
        assert!(refusal.contains(named), "{refusal}");
    }
}

#[test]
fn the_sidecar_example_is_restricted_and_its_flags_are_real() {
    let (cluster, _share) = cluster();
    restricted_namespace(cluster, "sidecar");
    cluster.apply(&objects::named("ServiceAccount", "sidecar", "default"));
    let mut create = Command::new(tool("kubectl"));
    let cache = Scratch::new();
    create.env_clear().args([
        "--kubeconfig",
        &cluster.admin_kubeconfig(),
        "--cache-dir",
        &cache.path("cache"),
    ]);
    create.args(["create", "--namespace=sidecar", "--output=json", "--filename"]);
    let pod: Value =
        serde_json::from_str(&run(create.arg(repository().join("deploy/sidecar.yaml"))).success()).unwrap();

    let identity = Authority::root().named("app.test");
    let arguments = pod["spec"]["initContainers"][0]["args"].as_array().unwrap().iter().map(|argument| {
        let argument = argument.as_str().unwrap();
        argument
            .replace("/etc/tls/tls.crt", &identity.cert_path)
            .replace("/etc/tls/tls.key", &identity.key_path)
    });
    run(Terminator::command().arg("check").args(arguments)).success();
}
