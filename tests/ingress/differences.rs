//! Ordinary Ingresses are routed as ingress-nginx routes them.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use test_support::kubernetes::{Pod, exchange, objects};
use test_support::{Authority, http_response};

use crate::tenant::{Tenant, ask, assert_outcomes, assert_redirects, http, https, let_a_second_pass, seen};

#[test]
fn paths_and_rewrites_mean_what_they_mean_there() {
    let tenant = Tenant::new("meanings", &[]);
    let _pods = ["app", "other"].map(|name| tenant.backend(name));
    let apply = |name, rules: &[&str], target| {
        tenant.apply(tenant.annotated(name, rules, &[("rewrite-target", target)]))
    };
    apply("same", &["same/ app"], "/");
    apply("url", &["url/old/(.*) ~app"], "https://new.test/$1");
    apply("variable", &["variable/v/(.*) ~app"], "/$host/$1");
    apply("ahead", &["ahead/api/(?!admin)(.*) ~app"], "/$1");
    let prefixed = [("rewrite-target", "/"), ("x-forwarded-prefix", "/r")];
    tenant.apply(tenant.annotated("sibling", &["h0/r other"], &prefixed));
    let hosts: Vec<_> = (0..101).map(|number| format!("h{number}/v{number}.0 app")).collect();
    tenant.apply(tenant.ingress("many", &hosts.iter().map(String::as_str).collect::<Vec<_>>()));
    tenant.apply(
        tenant.ingress("plain", &["same/x other", "string/api ~app", "string/docs/ ~app", "ahead/ other"]),
    );
    tenant.apply(tenant.ingress("tie", &["tie/a ~other", "tie/a/ app"]));
    let controller = tenant.release.replica();
    assert_outcomes(&controller, &[("tie/a/b", "app"), ("tie/ab", "other")]);
    for (place, target) in
        [("same/a/b?c", "/a/b?c"), ("variable/v/a%20b?c", "/variable/a%20b?c"), ("ahead/api/users", "/users")]
    {
        assert_eq!(seen(&http(&controller, place))["target"], target);
    }
    assert_eq!(seen(&http(&controller, "h0/r"))["x-forwarded-prefix"], "/r");
    let cases = [
        ("same/X", "app"),
        ("ahead/api/admin", "other"),
        ("string/api.json", "app"),
        ("string/API", "404"),
        ("h0/v0.0", "app"),
        ("h100/v100.0", "app"),
        ("unknown/healthz", "200"),
        ("string/healthz", "404"),
    ];
    assert_outcomes(&controller, &cases);
    assert_redirects(
        &controller,
        &[("url/old/a?b", "302 https://new.test/a?b"), ("string/docs?a", "301 /docs/?a")],
    );
}

#[test]
fn a_default_backend_takes_nothing_of_other_tenants() {
    let tenant = Tenant::new("own-default", &[]);
    let neighbour = tenant.neighbour();
    let _pods = [
        tenant.backend("app"),
        tenant.backend("pages"),
        tenant.expose(&neighbour, Pod::start(tenant.cluster, "theirs")),
    ];
    tenant.apply(tenant.ingress("app", &["ours/app app", "shared/app app"]));
    let_a_second_pass();
    let mut theirs =
        objects::ingress(&neighbour, "theirs", tenant.name, &["theirs/a theirs", "shared/a theirs"]);
    theirs["spec"]["defaultBackend"] = objects::backend("theirs");
    tenant.apply(theirs);
    let cases = |unmatched| {
        [("theirs/x", "theirs"), ("ours/x", unmatched), ("shared/x", unmatched), ("unknown/", unmatched)]
    };
    assert_outcomes(&tenant.release.replica(), &cases("404"));
    assert_outcomes(&tenant.replica_with(&["DEFAULT_BACKEND=own-default/pages"]), &cases("pages"));
}

#[test]
fn cert_manager_renews_on_a_passthrough_host_and_on_one_with_client_certificates() {
    let tenant = Tenant::new("renewal", &[]);
    let identity = tenant.authority.named("relayed.test");
    let _pods = [
        tenant.backend("app"),
        tenant.backend("solver"),
        tenant.expose(tenant.name, Pod::with_tls(tenant.cluster, "pod", &identity)),
    ];
    tenant.apply(objects::secret(tenant.name, "ca", &[("ca.crt", &Authority::root().cert_pem())]));
    tenant.apply(tenant.annotated("relayed", &["relayed.test/ pod"], &[("ssl-passthrough", "true")]));
    let strict = [("auth-tls-secret", "ca"), ("auth-tls-match-cn", "CN=a"), ("use-regex", "true")];
    tenant.site("mutual", &strict);
    tenant.site("broken", &[("auth-tls-secret", "missing")]);
    let challenges =
        ["relayed.test", "mutual", "broken"].map(|host| format!("{host}/.well-known/acme-challenge/t0k-en"));
    for (number, challenge) in challenges.iter().enumerate() {
        let open = [("whitelist-source-range", "0.0.0.0/0,::/0")];
        tenant.apply(tenant.annotated(
            &format!("cm-acme-{number}"),
            &[&format!("{challenge} ~solver")],
            &open,
        ));
    }
    let controller = tenant.release.replica();
    challenges.iter().for_each(|challenge| assert_outcomes(&controller, &[(challenge, "solver")]));
    let cases = [
        ("relayed.test/", "308"),
        ("mutual/", "308"),
        ("mutual/.well-known/acme-challenge/other", "308"),
        ("mutual/.well-known/acme-challenge/t0k-en/../../../x", "400"),
        ("broken/", "403"),
    ];
    assert_outcomes(&controller, &cases);
    let is_relayed = |controller: &test_support::Terminator| {
        let connection = tenant.client().connect_as(controller.listener("https"), "relayed.test");
        connection.is_ok_and(|connection| connection.served_by(&identity))
    };
    assert!(is_relayed(&controller) && !is_relayed(&tenant.replica_with(&["IGNORE_SSL_PASSTHROUGH=true"])));
}

#[test]
fn ports_and_certificates_are_found_as_they_are_there() {
    let tenant = Tenant::new("finding", &["allowExternalNames=true"]);
    let pod = tenant.backend("app");
    let (ip, port) = (pod.address().ip(), pod.address().port());
    let service = |name, mut spec: Value| {
        let mut service = objects::named("Service", tenant.name, name);
        spec["ports"] = json!([{ "name": "unmatched", "port": 80, "targetPort": port }]);
        service["spec"] = spec;
        tenant.apply(service);
    };
    service("numeric", json!({}));
    tenant.apply(objects::slice(tenant.name, "numeric", &pod, json!({})));
    service("external", json!({ "type": "ExternalName", "externalName": ip }));
    let mut ingress = tenant
        .ingress("ports", &["by-number/ numeric", "by-name/ app", "slice/ numeric", "external/ external"]);
    for (rule, port) in [json!({ "number": port }), json!({ "name": "pod-side" })].into_iter().enumerate() {
        ingress["spec"]["rules"][rule]["http"]["paths"][0]["backend"]["service"]["port"] = port;
    }
    tenant.apply(ingress);
    tenant.certificate("wrong", "other.test");
    tenant.certificate("right", "app.test");
    let older =
        tenant.apply(objects::with_tls(tenant.ingress("a", &["app.test/a app"]), "app.test", "wrong"));
    tenant.apply(objects::with_tls(tenant.ingress("b", &["app.test/ app"]), "app.test", "right"));
    let controller = tenant.release.replica();
    assert_outcomes(
        &controller,
        &["by-number/", "by-name/", "slice/", "external/"].map(|place| (place, "app")),
    );
    assert_eq!(https(&controller, &tenant.client(), "app.test/").unwrap().outcome(), "app");
    tenant.wait_for_event(&older, "BadCertificate", "not valid for app.test");
}

#[test]
fn a_pod_gets_the_headers_that_it_got_there() {
    let tenant = Tenant::new("headers", &[]);
    let _pod = tenant.backend("app");
    let _cased = tenant.answering("cased", |_| http_response(200, &[("X-MiXed", "1")], b""));
    tenant.certificate("tls", "tls.test");
    tenant.apply(objects::with_tls(
        tenant.ingress("app", &["app/ app", "tls.test/ app", "cased/ cased"]),
        "tls.test",
        "tls",
    ));
    let controller = tenant.release.replica();
    let claims = [
        "X-Scheme: https",
        "X.Scheme: https",
        "X-Forwarded-For: 192.0.2.1",
        "X-Forwarded-Host: a",
        "X-Forwarded-Port: 1",
        "X_A: 1",
    ];
    let response = ask(&controller, "app/", &claims);
    let request = seen(&response);
    for (name, value) in [
        ("x-scheme", json!("http")),
        ("x-forwarded-scheme", json!("http")),
        ("x-forwarded-port", json!("80")),
        ("x-forwarded-for", json!("127.0.0.1")),
        ("x-original-forwarded-for", json!("192.0.2.1")),
        ("x-original-forwarded-host", json!("a")),
        ("x.scheme", Value::Null),
        ("x_a", Value::Null),
    ] {
        assert_eq!(request[name], value, "{name}");
    }
    assert!(
        request["x-request-id"].as_str().unwrap().len() == 32 && response.header("x-request-id").is_none()
    );
    assert_eq!(seen(&ask(&controller, "app/", &["X-Request-ID: own"]))["x-request-id"], "own");
    let secure = seen(&https(&controller, &tenant.client(), "tls.test/").unwrap());
    assert_eq!([&secure["x-scheme"], &secure["x-forwarded-port"]], ["https", "443"]);

    let (mut stream, mut text) = (TcpStream::connect(controller.listener("http")).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.1\r\nHost: cased\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    assert!(text.contains("X-MiXed: 1"), "{text}");

    let behind_balancer = tenant.replica_with(&["ACCEPT_PROXY=127.0.0.1"]);
    let via = |port| {
        let head = format!("PROXY TCP4 192.0.2.1 192.0.2.2 5000 {port}\r\nGET / HTTP/1.1\r\nHost: tls.test");
        exchange(TcpStream::connect(behind_balancer.listener("http")).unwrap(), &head, "").unwrap()
    };
    assert_eq!((via(80).status, &seen(&via(443))["x-forwarded-proto"]), (308, &json!("https")));
}
