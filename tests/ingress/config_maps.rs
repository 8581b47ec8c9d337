//! ingress-nginx's ConfigMap of settings, and that of TCP services.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use serde_json::json;
use test_support::kubernetes::{Pod, exchange, get, objects};
use test_support::{eventually, http_response, run};

use crate::tenant::{Tenant, ask, assert_outcomes, https, seen, wait_for_outcome};

#[test]
fn its_keys_are_every_ingresss_defaults_and_outlast_it() {
    let tenant = Tenant::new("defaults", &[]);
    let _pod = tenant.backend("app");
    tenant.certificate("tls", "tls.test");
    tenant.site("usual", &[]);
    tenant.site("own", &[("allowlist-source-range", "192.0.2.0/24")]);
    tenant.apply(objects::with_tls(tenant.ingress("tls", &["tls.test/ app"]), "tls.test", "tls"));
    let flags = ["CONFIG_MAP=defaults/settings"];
    let without = run(&mut tenant.command_with(&flags));
    assert!(without.failure().contains("--config-map: defaults/settings is not found"));

    tenant.config_map("to-pods", json!({ "X-Region": "north", "X-Odd": "$geoip_city" }));
    tenant.config_map("to-clients", json!({ "X-Frame-Options": "DENY" }));
    let settings = json!({
        "whitelist-source-range": "127.0.0.0/8, 198.51.100.0/24",
        "block-cidrs": "192.0.2.66",
        "block-user-agents": "~*scanner,curl/1",
        "use-forwarded-headers": "true",
        "proxy-real-ip-cidr": "127.0.0.1",
        "proxy-set-headers": "defaults/to-pods",
        "add-headers": "defaults/to-clients",
        "enable-underscores-in-headers": "true",
        "http-redirect-code": "301",
        "worker-processes": "4",
        "enable-brotli": "true",
    });
    let map = tenant.config_map("settings", settings);
    let controller = tenant.replica_with(&flags);
    let check = || {
        for (place, header, status) in [
            ("usual/", "X-Forwarded-For: 198.51.100.1", 200),
            ("usual/", "X-Forwarded-For: 192.0.2.1", 403),
            ("own/", "X-Forwarded-For: 192.0.2.1", 200),
            ("own/", "X-Forwarded-For: 192.0.2.66", 403),
            ("usual/", "User-Agent: A Scanner", 403),
            ("usual/", "User-Agent: CURL/1", 403),
            ("usual/", "User-Agent: curl/10", 200),
            ("tls.test/", "A: b", 301),
        ] {
            assert_eq!(ask(&controller, place, &[header]).status, status, "{place} {header}");
        }
    };
    check();
    let response = ask(&controller, "usual/", &["X_A: 1", "X-Odd: mine", "X-Forwarded-For: 198.51.100.1"]);
    let request = seen(&response);
    assert_eq!(
        [&request["x-region"], &request["x_a"], &request["x-forwarded-for"]],
        ["north", "1", "198.51.100.1"]
    );
    assert!(request["x-odd"].is_null() && response.header("x-frame-options") == Some("DENY"));
    let secure = https(&controller, &tenant.client(), "tls.test/").unwrap();
    assert_eq!(secure.header("strict-transport-security"), Some("max-age=31536000; includeSubDomains"));
    assert!(controller.wait_for_log("have no effect").trim_end().ends_with(": enable-brotli"));

    tenant.cluster.delete(&map);
    controller.wait_for_log("ConfigMap defaults/settings is gone");
    check();
}

#[test]
fn its_guards_apply_to_every_ingress_or_else_none_is_served() {
    let tenant = Tenant::new("global", &[]);
    let _pod = tenant.backend("app");
    // The operator, unlike an Ingress's author, may name a loopback address.
    let service = test_support::Upstream::http_with(|request| {
        http_response(if request.header("x-key").is_some() { 200 } else { 401 }, &[("X-User", "alice")], b"")
    });
    let ingress = tenant.site("usual", &[]);
    tenant.site("exempt", &[("enable-global-auth", "false")]);
    tenant.apply(tenant.ingress("solver", &["usual/.well-known/acme-challenge/a =app"]));
    let url = format!("http://{}/", service.address());
    tenant
        .config_map("settings", json!({ "global-auth-url": url, "global-auth-response-headers": "X-User" }));
    let controller = tenant.replica_with(&["CONFIG_MAP=global/settings"]);
    assert_outcomes(
        &controller,
        &[("usual/", "401"), ("exempt/", "app"), ("usual/.well-known/acme-challenge/a", "app")],
    );
    assert_eq!(seen(&ask(&controller, "usual/", &["X-Key: 1"]))["x-user"], "alice");

    for (key, value) in [
        ("enable-modsecurity", "true"),
        ("block-cidrs", "10.0.0.0/33"),
        ("http-snippet", "map $a $b { }"),
        ("whitelist-source-range", "office"),
    ] {
        tenant.config_map("settings", json!({ key: value }));
        tenant.wait_for_event(&ingress, "NotServed", key);
        assert_outcomes(&controller, &[("usual/", "403"), ("exempt/", "403")]);
    }

    // Behind a balancer that speaks PROXY, a client's own header must not pass for its address.
    let both = json!({ "use-proxy-protocol": "true", "use-forwarded-headers": "true", "whitelist-source-range": "192.0.2.1" });
    tenant.config_map("settings", both);
    let from = |client| {
        let head = format!(
            "PROXY TCP4 {client} 192.0.2.9 1 80\r\nGET / HTTP/1.1\r\nHost: usual\r\nX-Forwarded-For: 192.0.2.1"
        );
        exchange(TcpStream::connect(controller.listener("http")).unwrap(), &head, "").map(|it| it.status).ok()
    };
    eventually("the PROXY protocol", || from("192.0.2.1") == Some(200));
    assert_eq!(from("192.0.2.2"), Some(403));
}

#[test]
fn tcp_services_come_and_go_and_a_bad_one_harms_no_other() {
    let tenant = Tenant::new("streams", &[]);
    let _pod = tenant.backend("app");
    let echo = Pod::listen(tenant.cluster, "echo", |mut stream, _, _| {
        let line = BufReader::new(&stream).lines().next().unwrap_or(Ok(String::new()))?;
        writeln!(stream, "{line}")
    });
    let _echo = tenant.expose(tenant.name, echo);
    // Fixed ports are safe, since the network is ours, and below those that the kernel hands out.
    let taken = TcpListener::bind("127.0.0.1:19003").unwrap();
    let at = |port| SocketAddr::from(([127, 0, 0, 1], port));
    let ports = json!({ "19001": "streams/app:web", "19002": "streams/echo:80:PROXY:PROXY", "19003": "streams/app:80", "19004": "app" });
    tenant.config_map("tcp", ports);
    tenant.config_map("settings", json!({}));
    let controller = tenant.replica_with(&["TCP_SERVICES=streams/tcp", "CONFIG_MAP=streams/settings"]);
    assert_eq!(get(at(19001), "any", "/").unwrap().outcome(), "app");
    let (mut stream, header) = (TcpStream::connect(at(19002)).unwrap(), "PROXY TCP4 192.0.2.1 192.0.2.2 1 2");
    write!(stream, "{header}\r\n").unwrap();
    assert_eq!(BufReader::new(stream).lines().next().unwrap().unwrap(), header);
    controller.wait_for_log("port 19004: write NAMESPACE/SERVICE:PORT");

    tenant.config_map("tcp", json!({ "19003": "streams/app:80", "19005": "streams/app:80" }));
    tenant.site("later", &[]);
    wait_for_outcome(&controller, "later/", "app");
    eventually("the new ports", || {
        get(at(19005), "any", "/").is_ok() && TcpStream::connect(at(19001)).is_err()
    });
    drop(taken);
    eventually("the freed port, with no change to the cluster", || get(at(19003), "any", "/").is_ok());

    tenant.config_map("settings", json!({ "stream-snippet": "deny all;" }));
    eventually("the guarded port to close", || TcpStream::connect(at(19005)).is_err());
}

#[test]
fn guards_of_several_layers_leave_no_gap_between_them() {
    let tenant = Tenant::new("layers", &[]);
    let _pod = tenant.backend("app");
    let near = test_support::Upstream::http_with(|_| http_response(200, &[], b""));
    let roles = tenant.answering("roles", |request| {
        http_response(if request.header("x-role") == Some("admin") { 200 } else { 403 }, &[], b"")
    });
    tenant.apply(objects::secret(tenant.name, "users", &[("auth", "alice:{PLAIN}secret")]));
    let (own, basic) = (("enable-global-auth", "false"), [("auth-type", "basic"), ("auth-secret", "users")]);
    tenant.site("localhost", &[]);
    tenant.site("open", &[own]);
    tenant.site(
        "narrow",
        &[own, basic[0], basic[1], ("satisfy", "any"), ("server-snippet", "allow 127.0.0.1; deny all;")],
    );
    let input = ("configuration-snippet", "more_clear_input_headers X-Role;");
    tenant.site("input", &[("auth-url", &format!("http://{}/", roles.address())), input]);
    let firm = [own, ("use-regex", "true"), ("server-snippet", "location ^~ /app/admin { deny all; }")];
    tenant.apply(tenant.annotated("firm", &["firm/app(/|$)(.*) ~app"], &firm));
    tenant.apply(tenant.annotated("tie-a", &["tie/admin ~app"], &[own]));
    tenant.apply(tenant.annotated(
        "tie-b",
        &["tie/admin/ app", "tie/.well-known/acme-challenge/a =app"],
        &[own, basic[0], basic[1]],
    ));
    tenant.apply(tenant.annotated("alias-a", &["z/ app"], &[own, ("server-alias", "alias")]));
    let late = tenant.apply(tenant.annotated("alias-b", &["a/ none"], &[own, ("server-alias", "alias")]));
    // Another test may have made a class the default, which the server would fill in.
    let mut classless = tenant.annotated("classless", &["classless/ app"], &[own]);
    classless["spec"]["ingressClassName"].take();
    classless["metadata"]["annotations"]["kubernetes.io/ingress.class"] = json!("nobody");
    tenant.apply(classless.clone());
    classless["metadata"]["annotations"].as_object_mut().unwrap().remove("kubernetes.io/ingress.class");
    tenant.apply(classless.clone());
    let mut settings = json!({
        "global-auth-url": format!("http://$host:{}/", near.address().port()),
        "http-snippet": "allow all;",
        "server-snippet": "allow 127.0.0.0/8; deny all;",
        "enable-real-ip": "true",
        "no-auth-locations": "",
    });
    tenant.config_map("settings", settings.clone());
    let flags = [
        "CONFIG_MAP=layers/settings",
        "DEFAULT_BACKEND=layers/app",
        "SERVE_WITHOUT_CLASS=true",
        "WATCH_NAMESPACE=layers",
    ];
    let controller = tenant.replica_with(&flags);
    for (place, header, status) in [
        ("localhost/", "A: b", 500),
        ("open/", "X-Forwarded-For: 192.0.2.1", 403),
        ("narrow/", "A: b", 200),
        ("narrow/", "X-Forwarded-For: 127.0.0.2", 401),
        ("input/", "X-Role: admin", 403),
        ("firm/app/a", "A: b", 200),
        ("firm/app/admin", "A: b", 403),
        ("tie/admin/a", "A: b", 401),
        ("tie/.well-known/acme-challenge/a", "A: b", 401),
        ("alias/", "A: b", 200),
    ] {
        assert_eq!(ask(&controller, place, &[header]).status, status, "{place} {header}");
    }
    let request = seen(&ask(&controller, "open/", &["X-Forwarded-Host: a", "X-Forwarded-Proto: https"]));
    assert_eq!([&request["x-forwarded-host"], &request["x-forwarded-proto"]], ["open", "http"]);
    assert_eq!(near.accepted(), 0);
    tenant.wait_for_event(&late, "Conflict", "an older Ingress has alias");

    settings["block-cidrs"] = json!("office");
    tenant.config_map("settings", settings);
    wait_for_outcome(&controller, "unknown/", "403");
    tenant.wait_for_event(&classless, "NotServed", "block-cidrs");
}
