//! Passwords and auth services, and where an Ingress's author cannot send the controller.

use std::sync::mpsc;

use serde_json::json;
use test_support::kubernetes::{Pod, objects};
use test_support::{Terminator, Upstream, eventually, http_get, http_response};

use crate::tenant::{Tenant, ask, assert_outcomes, assert_redirects, http, seen};

/// `alice:secret`.
const ALICE: &str = "Authorization: Basic YWxpY2U6c2VjcmV0";

fn hash(password: &str) -> String {
    format!("{{SHA}}{}", openssl::base64::encode_block(&openssl::sha::sha1(password.as_bytes())))
}

#[test]
fn basic_auth_takes_its_users_from_a_secret_of_its_own_namespace() {
    let tenant = Tenant::new("basic", &[]);
    let (_pod, neighbour) = (tenant.backend("app"), tenant.neighbour());
    let file = |namespace, password| {
        objects::secret(namespace, "file", &[("auth", &format!("alice:{}", hash(password)))])
    };
    tenant.apply(file(tenant.name, "secret"));
    tenant.apply(file(&neighbour, "secret"));
    tenant.apply(objects::secret(tenant.name, "map", &[("alice", &hash("secret"))]));
    let site = |name, secret, more: &[(&str, &str)]| {
        tenant.site(name, &[&[("auth-type", "basic"), ("auth-secret", secret)], more].concat())
    };
    site("file", "file", &[("auth-realm", "Our \"site\"")]);
    site("map", "basic/map", &[("auth-secret-type", "auth-map")]);
    site("near", "file", &[("satisfy", "any"), ("allowlist-source-range", "127.0.0.1")]);
    site("far", "file", &[("satisfy", "any"), ("allowlist-source-range", "192.0.2.1")]);
    site("both", "file", &[("allowlist-source-range", "192.0.2.1")]);
    let (missing, borrowed) =
        (site("missing", "missing", &[]), site("borrowed", "basic-neighbour/file", &[]));
    let controller = tenant.release.replica();
    for (place, without, with) in [
        ("file/", 401, 200),
        ("map/", 401, 200),
        ("near/", 200, 200),
        ("far/", 401, 200),
        ("both/", 403, 403),
        ("missing/", 503, 503),
        ("borrowed/", 403, 403),
    ] {
        assert_eq!(
            [http(&controller, place).status, ask(&controller, place, &[ALICE]).status],
            [without, with],
            "{place}"
        );
    }
    assert_eq!(http(&controller, "file/").header("www-authenticate"), Some(r#"Basic realm="Our \"site\"""#));
    assert!(seen(&ask(&controller, "file/", &[ALICE]))["authorization"].is_null());
    tenant.wait_for_event(&missing, "NotServed", "Secret basic/missing is not found");
    tenant.wait_for_event(&borrowed, "NotServed", "another namespace");

    tenant.apply(file(tenant.name, "changed"));
    eventually("the old password to fail", || ask(&controller, "file/", &[ALICE]).status == 401);
}

#[test]
fn an_auth_service_is_asked_and_obeyed() {
    let tenant = Tenant::new("external", &[]);
    let (_pod, (sender, asked)) = (tenant.backend("app"), mpsc::channel());
    let service = tenant.answering("auth", move |request| {
        sender.send((request.method.clone(), request.target.clone(), request.headers.clone())).ok();
        let status = request.header("x-verdict").map_or(401, |status| status.parse().unwrap());
        http_response(status, &[("X-User", "alice"), ("Set-Cookie", "renewed=1")], b"")
    });
    let url = format!("http://{}/check?from=$escaped_request_uri", service.address());
    tenant.config_map("extra", json!({ "X-Tenant": "blue" }));
    tenant.site("plain", &[("auth-url", &url), ("auth-response-headers", "X-User, X-Groups")]);
    let tuned = [
        ("auth-url", &*url),
        ("auth-method", "POST"),
        ("auth-signin", "https://$host/start"),
        ("auth-signin-redirect-param", "next"),
        ("auth-always-set-cookie", "true"),
        ("auth-proxy-set-headers", "extra"),
        ("auth-request-redirect", "/back"),
        ("auth-snippet", "proxy_set_header X-Site $host;"),
    ];
    tenant.site("tuned", &tuned);
    // The rule's host is what `$host` names, and so it is this name that is looked up, and fenced.
    let own_port = Upstream::http_with(|_| http_response(200, &[], b""));
    let on_host = format!("http://$host:{}/", own_port.address().port());
    tenant.site("localhost", &[("auth-url", &on_host)]);
    let wild = tenant.apply(tenant.annotated("wild", &["*.wild/ app"], &[("auth-url", &on_host)]));
    let controller = tenant.replica_with(&["WATCH_CONFIG_MAPS=true"]);
    let question = |names: &[&str]| {
        let (method, target, headers) = asked.try_iter().last().unwrap();
        let value = |name: &&str| headers.iter().find(|(found, _)| found == name).unwrap().1.clone();
        [method, target].into_iter().chain(names.iter().map(value)).collect::<Vec<_>>().join(" ")
    };

    let response = ask(&controller, "plain/a?b", &["X-Verdict: 200", "X-User: eve", "X-Groups: admin"]);
    assert!(seen(&response)["x-user"] == "alice" && seen(&response)["x-groups"].is_null());
    assert_eq!(response.header("set-cookie"), Some("renewed=1"));
    assert_eq!(
        question(&["x-original-url", "x-original-method", "x-sent-from"]),
        "GET /check?from=%2Fa%3Fb http://plain/a?b GET nginx-ingress-controller"
    );
    for (verdict, status) in [(401, 401), (403, 403), (302, 500), (503, 500)] {
        let response = ask(&controller, "plain/", &[&format!("X-Verdict: {verdict}")]);
        assert_eq!((response.status, response.header("set-cookie")), (status, None));
    }
    assert_redirects(&controller, &[("tuned/a", "302 https://tuned/start?next=http%3A%2F%2Ftuned%2Fa")]);
    assert_eq!(
        question(&["x-tenant", "x-site", "x-auth-request-redirect"]),
        "POST /check?from=%2Fa blue tuned /back"
    );
    assert_eq!(ask(&controller, "tuned/", &["X-Verdict: 403"]).header("set-cookie"), Some("renewed=1"));

    assert_outcomes(&controller, &[("localhost/", "500"), ("a.wild/", "403")]);
    assert_eq!(own_port.accepted(), 0);
    tenant.wait_for_event(&wild, "NotServed", "$host would let a client choose");
}

fn replica_with_admin(tenant: &Tenant, admin: &str) -> Terminator {
    let usual = tenant.release.command(&Terminator::binary());
    let mut arguments: Vec<_> = usual.get_args().collect();
    let flag = arguments.iter().position(|argument| *argument == "--admin").unwrap();
    arguments[flag + 1] = admin.as_ref();
    Terminator::spawn(std::process::Command::new(Terminator::binary()).args(arguments).env_clear())
}

/// The Service `own`, whose one endpoint is this port of the controller's address on the pod network.
fn lead_to_port(tenant: &Tenant, pod: &Pod, port: u16) {
    let mut slice = objects::slice(tenant.name, "own", pod, json!({}));
    (slice["endpoints"][0]["addresses"], slice["ports"][1]["port"]) = (json!(["10.244.0.1"]), json!(port));
    tenant.apply(slice);
    tenant.apply(objects::service(tenant.name, "own"));
    tenant.apply(tenant.ingress("admin-pod", &["admin-pod/ own"]));
}

#[test]
fn no_ingress_gets_an_answer_from_another_replicas_admin_port() {
    let tenant = Tenant::new("sibling", &[]);
    // To the other replica this is neither its own admin port, nor a forbidden address.
    let (pod, admin) = (tenant.backend("app"), "10.244.0.1:19098");
    tenant.site("admin-auth", &[("auth-url", &format!("http://{admin}/healthz"))]);
    lead_to_port(&tenant, &pod, 19098);
    let (_sibling, controller) = (replica_with_admin(&tenant, admin), tenant.release.replica());
    assert_eq!(http_get(admin.parse().unwrap(), "/status").unwrap().0, 200);
    assert_outcomes(
        &controller,
        &[("admin-auth/", "500"), ("admin-pod/status", "502"), ("admin-pod/none", "502")],
    );
    controller.wait_for_log("it is a controller's admin port");
}

#[test]
fn no_ingress_reaches_a_loopback_or_admin_address() {
    let tenant = Tenant::new("fenced", &["allowExternalNames=true"]);
    let (pod, near) = (tenant.backend("app"), Upstream::http_with(|_| http_response(200, &[], b"")));
    let port = near.address().port();
    // The controller's own address on the test's pod network. The port is free, since that network is ours alone.
    let admin = "10.244.0.1:19099";
    let external = |name: &str, host: &str, port: u16| {
        let mut service = objects::named("Service", tenant.name, name);
        service["spec"] = json!({ "type": "ExternalName", "externalName": host, "ports": [{ "port": 80, "targetPort": port }] });
        tenant.apply(service);
        tenant.apply(tenant.ingress(name, &[&format!("{name}/ {name}")]))
    };
    let named = external("named", "localhost", port);
    // Only the resolver knows that these two are 127.0.0.1.
    external("resolved", "0x7f000001", port);
    tenant.site("asking", &[("auth-url", &format!("http://0x7f000001:{port}/"))]);
    tenant.site("literal", &[("auth-url", &format!("http://127.0.0.1:{port}/"))]);
    tenant.site("mirrored", &[("mirror-target", &format!("http://0x7f000001:{port}/"))]);
    tenant.site("admin-auth", &[("auth-url", &format!("http://{admin}/healthz"))]);
    lead_to_port(&tenant, &pod, 19099);

    let controller = replica_with_admin(&tenant, admin);
    assert_eq!(http_get(admin.parse().unwrap(), "/healthz").unwrap().0, 200);
    assert_outcomes(&controller, &[("mirrored/", "app")]);
    controller.wait_for_log("is a loopback, link-local or admin address");
    let cases = [
        ("named/", "503"),
        ("resolved/", "502"),
        ("asking/", "500"),
        ("literal/", "403"),
        ("admin-auth/", "500"),
        ("admin-pod/healthz", "502"),
    ];
    assert_outcomes(&controller, &cases);
    tenant.wait_for_event(&named, "BadBackend", "loopback");
    assert_eq!(near.accepted(), 0);
}

#[test]
fn an_auth_request_or_a_copy_that_comes_back_goes_round_only_a_few_times() {
    let tenant = Tenant::new("loops", &[]);
    let (_pod, (sender, arrivals)) = (tenant.backend("app"), mpsc::channel());
    let own = std::sync::Arc::new(std::sync::OnceLock::new());
    let (address, cluster) = (own.clone(), tenant.cluster);
    // It stands for the load balancer, and sends each request back to the controller.
    let balancer = tenant.answering("balancer", move |request| {
        cluster.enter();
        let hops = request.header("x-tls-terminator-hops").unwrap();
        let head =
            format!("GET / HTTP/1.1\r\nHost: {}\r\nx-tls-terminator-hops: {hops}", &request.target[1..]);
        let back = std::net::TcpStream::connect::<std::net::SocketAddr>(*address.wait())
            .and_then(|stream| test_support::kubernetes::exchange(stream, &head, ""));
        let status = back.unwrap().status;
        sender.send((hops.len(), status)).ok();
        http_response(status, &[], b"")
    });
    tenant.site("asking", &[("auth-url", &format!("http://{}/asking", balancer.address()))]);
    tenant.site("copying", &[("mirror-target", &format!("http://{}/copying", balancer.address()))]);
    let controller = tenant.release.replica();
    own.set(controller.listener("http")).unwrap();
    for (place, outcome, status) in [("asking/", "500", 500), ("copying/", "app", 200)] {
        assert_outcomes(&controller, &[(place, outcome)]);
        let mut rounds = [(); 3].map(|()| arrivals.recv_timeout(test_support::PATIENCE).unwrap());
        rounds.sort();
        assert_eq!(rounds, [(1, status), (2, status), (3, 508)]);
    }
}
