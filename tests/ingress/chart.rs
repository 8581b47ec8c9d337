//! The Helm chart and the sidecar example, as a real API server judges them.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use test_support::kubernetes::{Cluster, Response, get, helm, objects};
use test_support::{Authority, Finished, Scratch, Terminator, eventually, repository, run, tool};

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

fn pod_of(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn has_argument(workload: &Value, argument: &str) -> bool {
    pod_of(workload)["containers"][0]["args"].as_array().unwrap().contains(&json!(argument))
}

/// Installs `values` into a new namespace, and gives Helm's notes, or its error.
fn install(cluster: &Cluster, name: &str, values: Value) -> Finished {
    let files = Scratch::new();
    let own = json!({ "ingressClass": { "name": name, "controller": format!("tls-terminator.io/{name}") } });
    let mut install =
        helm(cluster, &["install", "tls-terminator", "--create-namespace", "--namespace", name]);
    install.args(["--disable-openapi-validation", "--values", &files.write("own.json", own.to_string())]);
    run(install.args(["--values", &files.write("values.json", values.to_string())]))
}

fn installed(cluster: &Cluster, kind: &str, namespace: &str) -> Value {
    let mut object = objects::named(kind, namespace, "tls-terminator");
    if kind == "DaemonSet" {
        object["apiVersion"] = json!("apps/v1");
    }
    cluster.read(&object)
}

/// Asks whether the release in namespace `release` may do `VERB RESOURCE[.GROUP][/PART] [NAMESPACE [NAME]]`.
fn may(cluster: &Cluster, release: &str, request: &str) -> bool {
    let mut words = request.split(' ');
    let [verb, resource, namespace, name] = [(); 4].map(|()| words.next().unwrap_or_default());
    let (resource, part) = resource.split_once('/').unwrap_or((resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let attributes = json!({
        "verb": verb, "group": group, "resource": resource, "subresource": part, "namespace": namespace, "name": name,
    });
    let user = format!("system:serviceaccount:{release}:tls-terminator");
    let review = json!({ "spec": { "user": user, "resourceAttributes": attributes } });
    cluster.expect("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"]
        == true
}

#[track_caller]
fn assert_rights(cluster: &Cluster, release: &str, granted: &[&str], denied: &[&str]) {
    for request in granted {
        eventually(&format!("the right to {request}"), || may(cluster, release, request));
    }
    for request in denied {
        assert!(!may(cluster, release, request), "{request}");
    }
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
    let granted = [
        "patch secrets least tls-terminator-ticket-keys",
        "list ingresses.networking.k8s.io least",
        "watch httproutes.gateway.networking.k8s.io least",
        "patch gateways.gateway.networking.k8s.io/status least",
        "patch gatewayclasses.gateway.networking.k8s.io/status",
    ];
    let denied = [
        "list secrets default",
        "list configmaps default",
        "list httproutes.gateway.networking.k8s.io default",
        "create secrets least",
        "patch secrets least other",
        "patch ingresses.networking.k8s.io least app",
        "patch httproutes.gateway.networking.k8s.io least app",
        "patch gatewayclasses.gateway.networking.k8s.io",
        "list pods least",
        "get nodes",
    ];
    assert_rights(tenant.cluster, "least", &granted, &denied);
}

#[test]
fn rights_come_and_go_with_the_values_that_need_them() {
    let (cluster, _share) = cluster();
    install(cluster, "usual", json!({})).success();
    let granted =
        ["delete services usual", "list configmaps", "patch ingresses.networking.k8s.io/status default"];
    assert_rights(cluster, "usual", &granted, &["create services default", "patch services default"]);

    install(cluster, "more", json!({ "gateway": { "aliases": true }, "service": { "type": "NodePort" } }))
        .success();
    let granted = ["create services default", "list pods more", "get nodes"];
    assert_rights(cluster, "more", &granted, &["delete services default", "list pods default", "list nodes"]);

    let fewer = json!({
        "gateway": { "enabled": false }, "watchConfigMaps": false, "publishStatus": false, "configMap": "usual/defaults",
    });
    install(cluster, "fewer", fewer).success();
    let denied = [
        "list configmaps fewer",
        "create services fewer",
        "list namespaces",
        "list gateways.gateway.networking.k8s.io fewer",
        "patch ingresses.networking.k8s.io/status fewer",
    ];
    assert_rights(
        cluster,
        "fewer",
        &["watch configmaps usual", "list secrets", "create leases.coordination.k8s.io fewer"],
        &denied,
    );
}

#[test]
fn a_controller_with_the_fewest_rights_serves_as_soon_as_it_is_ready() {
    let values = "gateway.enabled=false,watchConfigMaps=false,publishStatus=false,watchNamespace=fewest,\
                  configMap=default/fewest,sslPassthrough=false,defaultBackend=fewest/fallback";
    let tenant = Tenant::new("fewest", &[values]);
    tenant.apply(objects::named("ConfigMap", "default", "fewest"));
    let _fallback = tenant.backend("fallback");
    // Several, since the order in which a replica's tasks start is random.
    for _ in 0..8 {
        let controller = tenant.release.replica();
        let unmatched = get(controller.listener("http"), "unknown.test", "/").unwrap();
        assert_eq!(unmatched.outcome(), "fallback");
        assert_eq!(controller.count_log("forbidden"), 0, "{}", controller.log());
    }
}

#[test]
fn a_daemon_set_on_the_host_network_is_root_only_for_a_low_port() {
    let (cluster, _share) = cluster();
    install(cluster, "low", json!({ "kind": "DaemonSet", "hostNetwork": true })).success();
    let set = installed(cluster, "DaemonSet", "low");
    let pod = pod_of(&set);
    assert_eq!((&pod["hostNetwork"], &pod["dnsPolicy"]), (&json!(true), &json!("ClusterFirstWithHostNet")));
    assert_eq!(pod["securityContext"]["runAsUser"], 0);
    let capabilities = &pod["containers"][0]["securityContext"]["capabilities"];
    assert_eq!(*capabilities, json!({ "add": ["NET_BIND_SERVICE"], "drop": ["ALL"] }));
    assert!(has_argument(&set, "--listen=:443") && has_argument(&set, "--listen-http=:80"));
    // A second pod could not bind the ports.
    assert_eq!(set["spec"]["updateStrategy"]["rollingUpdate"], json!({ "maxSurge": 0, "maxUnavailable": 1 }));

    let ports = json!({ "ports": { "http": 8000, "https": 4443 } });
    install(cluster, "high", json!({ "kind": "DaemonSet", "hostNetwork": true, "hostPort": ports }))
        .success();
    let set = installed(cluster, "DaemonSet", "high");
    assert_eq!(pod_of(&set)["securityContext"]["runAsNonRoot"], true);
    assert!(has_argument(&set, "--listen=:4443") && has_argument(&set, "--https-port=4443"));
}

#[test]
fn the_services_fields_reach_the_api_server() {
    let (cluster, _share) = cluster();
    let mut fields = json!({
        "loadBalancerClass": "balancer.test/class",
        "loadBalancerIP": "192.0.2.7",
        "loadBalancerSourceRanges": ["192.0.2.0/24", "2001:db8::/32"],
        "allocateLoadBalancerNodePorts": false,
        "healthCheckNodePort": 30010,
        "externalIPs": ["192.0.2.8"],
        "clusterIP": "10.96.0.9",
        "ipFamilyPolicy": "PreferDualStack",
        "ipFamilies": ["IPv4"],
    });
    let same = fields.clone();
    fields["nodePorts"] = json!({ "http": 30011, "https": 30012, "tcp": { "5432": 30013 } });
    let tcp = json!({ "configMap": "balanced/tcp", "ports": [5432, 22] });
    install(cluster, "balanced", json!({ "service": fields, "tcpServices": tcp })).success();
    let service = installed(cluster, "Service", "balanced");
    for (field, value) in same.as_object().unwrap() {
        assert_eq!(service["spec"][field], *value, "{field}");
    }
    let ports = service["spec"]["ports"].as_array().unwrap();
    let ports: Value = ports.iter().map(|port| json!([port["port"], port["nodePort"]])).collect();
    assert_eq!(ports, json!([[443, 30012], [80, 30011], [22, null], [5432, 30013]]));

    // Port 22 costs the pod no privilege.
    restricted_namespace(cluster, "balanced");
    let mut pod = objects::named("Pod", "balanced", "replica");
    pod["spec"] = pod_of(&installed(cluster, "Deployment", "balanced")).clone();
    cluster.apply(&pod);
}

#[test]
fn a_pod_takes_volumes_a_digest_and_overrides() {
    let (cluster, _share) = cluster();
    let digest = format!("sha256:{}", "0123".repeat(16));
    let zones = json!({ "maxSkew": 2, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule" });
    let (volumes, mounts) =
        (json!([{ "name": "more", "emptyDir": {} }]), json!([{ "name": "more", "mountPath": "/more" }]));
    let values = json!({
        "image": { "digest": digest },
        "extraVolumes": volumes,
        "extraVolumeMounts": mounts,
        "serviceAccount": { "annotations": { "cloud.test/role": "edge" } },
        "podSecurityContext": { "runAsUser": null, "runAsGroup": null, "fsGroup": 7 },
        "containerSecurityContext": { "readOnlyRootFilesystem": false },
        "topologySpreadConstraints": [zones],
    });
    install(cluster, "overridden", values).success();
    let deployment = installed(cluster, "Deployment", "overridden");
    let (pod, container) = (pod_of(&deployment), &pod_of(&deployment)["containers"][0]);
    assert_eq!(container["image"], format!("tls-terminator:0.1.0@{digest}"));
    assert_eq!((&pod["volumes"], &container["volumeMounts"]), (&volumes, &mounts));
    let seccomp = json!({ "type": "RuntimeDefault" });
    assert_eq!(
        pod["securityContext"],
        json!({ "runAsNonRoot": true, "fsGroup": 7, "seccompProfile": seccomp })
    );
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], false);
    assert_eq!(container["securityContext"]["capabilities"], json!({ "drop": ["ALL"] }));
    let mut spread = zones;
    spread["labelSelector"] = deployment["spec"]["selector"].clone();
    assert_eq!(pod["topologySpreadConstraints"], json!([spread]));
    assert_eq!(
        installed(cluster, "ServiceAccount", "overridden")["metadata"]["annotations"]["cloud.test/role"],
        "edge"
    );
}

#[test]
fn another_controllers_class_is_said_to_be_served_only_when_it_is_adopted() {
    let (cluster, _share) = cluster();
    let mut class = objects::named("IngressClass", "", "foreign");
    class["spec"] = json!({ "controller": "other.test/ingress" });
    cluster.apply(&class);
    let served = r#""ingressClassName: foreign" are now served"#;

    let refusal = install(cluster, "taken", json!({ "ingressClass": { "name": "foreign" } })).failure();
    assert!(refusal.contains("set ingressClass.adopt=foreign"), "{refusal}");
    let notes = install(cluster, "named", json!({ "ingressClass": { "name": "foreign", "create": false } }))
        .success();
    assert!(notes.contains("set ingressClass.adopt=foreign") && !notes.contains(served), "{notes}");
    let notes = install(cluster, "guest", json!({ "ingressClass": { "adopt": "foreign" } })).success();
    assert!(notes.contains(served), "{notes}");
    assert!(has_argument(&installed(cluster, "Deployment", "guest"), "--adopt-class=foreign"));
}

#[test]
fn each_installation_gets_a_gateway_class_of_its_own_if_the_cluster_has_the_kind() {
    let (cluster, _share) = cluster();
    let render = |more: &[&str]| run(helm(cluster, &["template", "edge"]).args(more)).success();
    let with_kind =
        |values| render(&["--api-versions=gateway.networking.k8s.io/v1/GatewayClass", "--set", values]);
    for (values, class, controller) in [
        ("replicas=2", "tls-terminator", "tls-terminator.io/gateway"),
        (
            "watchNamespace=a",
            "edge-tls-terminator.default",
            "tls-terminator.io/gateway/edge-tls-terminator.default",
        ),
        ("gateway.className=b,gateway.controllerName=c.test/d", "b", "c.test/d"),
    ] {
        let rendered = with_kind(values);
        assert!(
            rendered.contains(&format!("kind: GatewayClass\nmetadata:\n  name: \"{class}\"")),
            "{rendered}"
        );
        assert!(rendered.contains(&format!("controllerName: \"{controller}\"")));
        assert!(rendered.contains(&format!("--gateway-controller-name={controller}\"")));
    }
    assert!(!render(&[]).contains("kind: GatewayClass"));
    assert!(!with_kind("gateway.enabled=false").contains("gateway.networking.k8s.io"));
}

/// `helm upgrade --reuse-values` puts the old chart's defaults in place of the new one's.
#[test]
fn the_released_defaults_alone_make_the_same_objects_as_todays() {
    let (cluster, _share) = cluster();
    let files = Scratch::new();
    run(Command::new("cp")
        .arg("--recursive")
        .arg(repository().join("deploy/helm/tls-terminator"))
        .arg(files.root()))
    .success();
    files.write(
        "tls-terminator/values.yaml",
        fs::read(repository().join("tests/promise/released/values.yaml")).unwrap(),
    );
    let mut reused = Command::new(tool("helm"));
    reused.env_clear().env("HOME", files.root()).args(["template", &files.path("tls-terminator")]);
    assert_eq!(run(&mut reused).success(), run(&mut helm(cluster, &["template"])).success());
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
    for (value, named) in [
        ("replicaCount=3", "replicaCount"),
        ("service.httpsPort=0", "httpsPort"),
        ("image.digest=latest", "digest"),
        ("configMap=no-namespace", "configMap"),
        ("kind=DaemonSet,autoscaling.enabled=true", "needs kind Deployment"),
        ("tcpServices.ports={5432}", "needs tcpServices.configMap"),
        ("tcpServices.configMap=a/b,tcpServices.ports={9090}", "both admin and tcp-9090"),
        ("watchNamespace=a,defaultBackend=b/c", "must be in watchNamespace"),
    ] {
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
