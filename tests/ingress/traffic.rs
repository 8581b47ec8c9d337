//! The annotations that shape traffic: limits, CORS, canaries, affinity, redirects, error pages and backend TLS.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use openssl::ssl::{NameType, SslVerifyMode};
use openssl::x509::X509;
use serde_json::json;
use test_support::kubernetes::{Pod, objects};
use test_support::{Authority, PATIENCE, Request, http_response};

use crate::tenant::{Tenant, ask, assert_outcomes, assert_redirects, http, https, seen};

#[test]
fn limits_and_cors_answer_in_ingress_nginxs_order_and_with_its_statuses() {
    let tenant = Tenant::new("limiting", &[]);
    let ((entered, arrivals), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let _pod = tenant.expose(
        tenant.name,
        Pod::with_hook(tenant.cluster, "app", move |request| {
            if request.target == "/held" {
                entered.send(()).unwrap();
                released.lock().unwrap().recv().ok();
            }
        }),
    );
    let once = [("limit-rpm", "1"), ("limit-burst-multiplier", "1")];
    tenant.site("rate", &[("limit-rpm", "1")]);
    tenant.site("exempt", &[once[0], once[1], ("limit-whitelist", "127.0.0.0/8")]);
    tenant.site("counted", &[once[0], once[1], ("denylist-source-range", "127.0.0.1")]);
    tenant.site("one", &[("limit-connections", "1")]);
    tenant.site("all", &[("enable-cors", "true"), ("force-ssl-redirect", "true")]);
    let listed = [
        ("enable-cors", "true"),
        ("cors-allow-origin", "https://a.test, https://*.b.test"),
        ("cors-allow-methods", "GET"),
        ("cors-allow-headers", "X-A"),
        ("cors-expose-headers", "X-B"),
        ("cors-allow-credentials", "false"),
        ("cors-max-age", "5"),
        ("denylist-source-range", "127.0.0.1"),
    ];
    tenant.site("listed", &listed);
    let controller = tenant.release.replica();
    let statuses = |place, count| (0..count).map(|_| http(&controller, place).status).collect::<Vec<_>>();
    assert_eq!(statuses("rate/", 7), [200, 200, 200, 200, 200, 200, 503]);
    assert_eq!([statuses("exempt/", 3), statuses("counted/", 3)], [[200; 3], [403, 403, 503]]);
    let address = controller.listener("http");
    let held = thread::spawn(move || test_support::kubernetes::get(address, "one", "/held").unwrap().status);
    arrivals.recv_timeout(PATIENCE).unwrap();
    assert_outcomes(&controller, &[("one/", "503")]);
    drop(release);
    assert_eq!(held.join().unwrap(), 200);

    let cors = |place, origin: &str| {
        let response = ask(&controller, place, &[&format!("Origin: {origin}")]);
        let names = ["allow-origin", "allow-credentials", "allow-methods", "expose-headers", "max-age"];
        let values = names.map(|name| response.header(&format!("access-control-{name}")).unwrap_or("-"));
        format!("{} {}", response.status, values.join("|"))
    };
    assert_eq!(
        cors("OPTIONS all/", "https://c.test"),
        "204 *|true|GET, PUT, POST, DELETE, PATCH, OPTIONS|-|1728000"
    );
    assert_eq!(cors("OPTIONS listed/", "https://X.b.test"), "204 https://X.b.test|-|GET|X-B|5");
    assert_eq!(cors("listed/", "https://a.test"), "403 https://a.test|-|GET|X-B|5");
    assert_eq!(cors("OPTIONS listed/", "https://x.y.b.test"), "403 -|-|-|-|-");
    assert_outcomes(&controller, &[("all/", "308")]);
}

#[test]
fn a_canary_joins_its_main_ingress_and_is_under_its_guards() {
    let tenant = Tenant::new("canaries", &[]);
    let neighbour = tenant.neighbour();
    let _pods = [
        tenant.backend("app"),
        tenant.backend("new"),
        tenant.expose(&neighbour, Pod::start(tenant.cluster, "theirs")),
    ];
    tenant.apply(objects::service(tenant.name, "empty"));
    let pair = |host, service, main: &[(&str, &str)], own: &[(&str, &str)]| {
        tenant.site(host, main);
        let annotations = [&[("canary", "true")], own].concat();
        tenant.apply(tenant.annotated(&format!("a-{host}"), &[&format!("{host}/ {service}")], &annotations));
    };
    let all = ("canary-weight", "100");
    pair("chosen", "new", &[], &[("canary-by-header", "X-New"), ("canary-by-cookie", "new"), all]);
    pair("value", "new", &[], &[("canary-by-header", "X-New"), ("canary-by-header-value", "yes")]);
    pair("pattern", "new", &[], &[("canary-by-header", "X-New"), ("canary-by-header-pattern", "^v[23]")]);
    pair(
        "half",
        "new",
        &[("affinity", "cookie")],
        &[("canary-weight", "500"), ("canary-weight-total", "1000")],
    );
    pair("podless", "empty", &[], &[all]);
    pair("guarded", "new", &[("denylist-source-range", "127.0.0.1")], &[all]);
    tenant.site("ours", &[]);
    let thief = objects::ingress(&neighbour, "thief", tenant.name, &["ours/ theirs"]);
    let thief = tenant.apply(objects::annotated(thief, &[("canary", "true"), all]));
    let controller = tenant.release.replica();
    for (place, headers, expected) in [
        ("chosen/", &["X-New: other"][..], "new"),
        ("chosen/", &["X-New: never", "Cookie: new=always"], "app"),
        ("chosen/", &["X-New: always", "Cookie: new=never"], "new"),
        ("chosen/", &["Cookie: new=never"], "app"),
        ("value/", &["X-New: yes"], "new"),
        ("value/", &["X-New: always"], "app"),
        ("pattern/", &["X-New: v2.1"], "new"),
        ("pattern/", &["X-New: v1"], "app"),
        ("podless/", &[], "app"),
        ("guarded/", &[], "403"),
        ("ours/", &[], "app"),
    ] {
        assert_eq!(ask(&controller, place, headers).outcome(), expected, "{place} {headers:?}");
    }
    let first_visits: Vec<_> = (0..40).map(|_| http(&controller, "half/")).collect();
    assert_eq!(first_visits.iter().map(|visit| visit.outcome()).collect::<HashSet<_>>().len(), 2);
    for visit in first_visits {
        let cookie = format!("Cookie: {}", visit.header("set-cookie").unwrap().split(';').next().unwrap());
        assert_eq!(ask(&controller, "half/", &[&cookie]).outcome(), visit.outcome());
    }
    tenant.wait_for_event(&thief, "NotServed", "no Ingress of its namespace");
}

#[test]
fn affinity_hashing_and_retries_pick_among_pods() {
    let tenant = Tenant::new("picking", &[]);
    let pods: Vec<_> = (0..4).map(|number| Pod::start(tenant.cluster, &format!("pod{number}"))).collect();
    let stored = tenant.cluster.apply(&objects::service(tenant.name, "app"));
    pods.iter().for_each(|pod| drop(tenant.apply(objects::slice(tenant.name, "app", pod, json!({})))));
    let _sick = tenant.answering("mixed", |_| http_response(503, &[], b""));
    tenant.apply(objects::slice(tenant.name, "mixed", &pods[0], json!({})));
    let cookie = [
        ("affinity", "cookie"),
        ("session-cookie-name", "route"),
        ("session-cookie-expires", "60"),
        ("session-cookie-samesite", "Lax"),
        ("session-cookie-secure", "true"),
        ("session-cookie-change-on-failure", "true"),
    ];
    tenant.apply(tenant.annotated("sticky", &["sticky/shop app"], &cookie));
    tenant.site("hashed", &[("upstream-hash-by", "$request_uri")]);
    tenant.site("meshed", &[("service-upstream", "true")]);
    tenant.apply(tenant.annotated(
        "retried",
        &["retried/ mixed"],
        &[("proxy-next-upstream", "error http_503")],
    ));
    let [controller, other] = [(); 2].map(|()| tenant.release.replica());

    let first = http(&controller, "sticky/shop");
    let (cookie, attributes) = first.header("set-cookie").unwrap().split_once("; ").unwrap();
    assert!(cookie.starts_with("route="));
    assert_eq!(attributes, "Path=/shop; Max-Age=60; SameSite=Lax; Secure; HttpOnly");
    for replica in [&controller, &other, &controller] {
        let again = ask(replica, "sticky/shop", &[&format!("Cookie: {cookie}")]);
        assert_eq!((again.outcome(), again.header("set-cookie")), (first.outcome(), None));
    }
    let spread =
        |replica| (0..30).map(|path| http(replica, &format!("hashed/{path}")).outcome()).collect::<Vec<_>>();
    assert!(spread(&controller) == spread(&other) && HashSet::<_>::from_iter(spread(&other)).len() > 1);
    let address = format!("{}:80", stored["spec"]["clusterIP"].as_str().unwrap());
    assert_eq!(
        controller
            .metric("upstream_healthy", &[("upstream", "picking/app:80/service"), ("address", &address)]),
        1.0
    );
    assert_outcomes(&controller, &[("retried/", "pod0"); 4]);
    assert!((0..4).any(|_| ask(&controller, "POST retried/", &[]).status == 503));
}

#[test]
fn redirects_and_aliases_lead_where_they_say() {
    let tenant = Tenant::new("leading", &[]);
    let _pod = tenant.backend("app");
    tenant.certificate("tls", "*.alias.test");
    let moved = ("permanent-redirect", "https://new.test$request_uri");
    tenant.apply(tenant.annotated("moved", &["moved/ none"], &[moved, ("force-ssl-redirect", "true")]));
    tenant.site("coded", &[("permanent-redirect", "https://new.test/"), ("permanent-redirect-code", "308")]);
    tenant.site("both", &[moved, ("temporal-redirect", "https://soon.test/")]);
    tenant.apply(tenant.annotated("root", &["root/app app"], &[("app-root", "/app")]));
    tenant.site("bare.test", &[("from-to-www-redirect", "true")]);
    tenant.site("www.long.test", &[("from-to-www-redirect", "true")]);
    let aliased = [("server-alias", "two.alias.test, root"), ("upstream-vhost", "inner.test")];
    tenant.apply(objects::with_tls(
        tenant.annotated("aliased", &["one.alias.test/ app"], &aliased),
        "one.alias.test",
        "tls",
    ));
    tenant.apply(objects::secret(tenant.name, "ca", &[("ca.crt", &Authority::root().cert_pem())]));
    let mutual = [("server-alias", "back.alias.test"), ("auth-tls-secret", "ca"), ("ssl-redirect", "false")];
    tenant.apply(objects::with_tls(
        tenant.annotated("mutual", &["front.alias.test/ app"], &mutual),
        "front.alias.test",
        "tls",
    ));
    let controller = tenant.release.replica();
    let cases = [
        ("moved/a?b", "301 https://new.test/a?b"),
        ("coded/a", "308 https://new.test/"),
        ("both/", "302 https://soon.test/"),
        ("root/", "302 http://root/app"),
        ("root/app", "200 "),
        ("www.bare.test/a?b", "308 http://bare.test/a?b"),
        ("long.test/a", "308 http://www.long.test/a"),
        ("two.alias.test/a", "308 https://two.alias.test/a"),
        ("back.alias.test/", "403 "),
    ];
    assert_redirects(&controller, &cases);
    assert_eq!(seen(&https(&controller, &tenant.client(), "two.alias.test/").unwrap())["host"], "inner.test");
    assert!(https(&controller, &tenant.client(), "back.alias.test/").is_err());
    assert_eq!(controller.count_log("BadBackend"), 0);
}

#[test]
fn error_pages_mirrors_and_response_edits_follow_their_annotations() {
    let tenant = Tenant::new("pages", &[]);
    let headers = [("Location", "http://inner:8080/in"), ("Set-Cookie", "path=/a; Path=/a/b; Domain=.inner")];
    let _app = tenant.answering("app", move |request| {
        http_response(request.target[1..].parse().unwrap(), &headers, b"own")
    });
    let (_pages, (sender, copies)) = (tenant.backend("pages"), mpsc::channel());
    let mirror = Pod::with_hook(tenant.cluster, "mirror", move |request| {
        sender.send(format!("{} {}", request.header("host").unwrap(), request.target)).ok();
    });
    tenant.apply(objects::service(tenant.name, "empty"));
    tenant.config_map("headers", json!({ "X-Price": "$5" }));
    tenant.site("errors", &[("custom-http-errors", "404,503"), ("default-backend", "pages")]);
    tenant.site("bare", &[("custom-http-errors", "500")]);
    tenant.apply(tenant.annotated("podless", &["podless/ empty"], &[("default-backend", "pages")]));
    let edits = [
        ("proxy-redirect-from", "http://inner:8080/"),
        ("proxy-redirect-to", "$scheme://$host/"),
        ("proxy-cookie-domain", "inner $host"),
        ("proxy-cookie-path", "/a /z"),
        ("custom-headers", "pages/headers"),
        ("mirror-target", &format!("http://{}/copy$request_uri", mirror.address())),
        ("mirror-host", "copies.test"),
    ];
    tenant.site("edited", &edits);
    tenant.site("unlogged", &[("enable-access-log", "false")]);
    let controller = tenant.replica_with(&["WATCH_CONFIG_MAPS=true", "ACCESS_LOG=true"]);
    assert_outcomes(&controller, &[("unlogged/200", "200"), ("errors/500", "500"), ("bare/500", "404")]);
    let asked = seen(&ask(&controller, "errors/404", &["Accept: text/x"]));
    let names = [
        "target",
        "host",
        "x-code",
        "x-format",
        "x-original-uri",
        "x-namespace",
        "x-ingress-name",
        "x-service-name",
        "x-service-port",
    ];
    assert_eq!(
        names.map(|name| asked[name].as_str().unwrap()),
        ["/", "errors", "404", "text/x", "/404", "pages", "errors", "app", "80"]
    );
    assert_eq!(seen(&http(&controller, "podless/a"))["x-code"], "503");
    let edited = http(&controller, "edited/302");
    assert_eq!(
        ["location", "set-cookie", "x-price"].map(|name| edited.header(name).unwrap()),
        ["http://edited/in", "path=/a; Path=/z/b; Domain=edited", "$5"]
    );
    assert_eq!(copies.recv_timeout(PATIENCE).unwrap(), "copies.test /copy/302");
    controller.wait_for_stdout("pages/edited");
    assert!(!controller.stdout().contains("unlogged"));
}

#[test]
fn a_backends_certificate_is_checked_and_it_is_shown_ours() {
    let tenant = Tenant::new("backend-tls", &[]);
    let (authority, _plain) = (Authority::root(), tenant.backend("plain"));
    let intermediate = authority.intermediate();
    let mut acceptor = intermediate.named("inner.test").acceptor();
    acceptor.add_extra_chain_cert(X509::from_pem(intermediate.cert_pem().as_bytes()).unwrap()).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER);
    acceptor.cert_store_mut().add_cert(X509::from_pem(authority.cert_pem().as_bytes()).unwrap()).unwrap();
    let acceptor = acceptor.build();
    let pod = Pod::listen(tenant.cluster, "app", move |stream, _, _| {
        let mut stream = acceptor.accept(stream).map_err(io::Error::other)?;
        let ssl = stream.ssl();
        let (name, has_client) =
            (ssl.servername(NameType::HOST_NAME).unwrap_or("-"), ssl.peer_certificate().is_some());
        let summary = format!("{name} {has_client} {}", ssl.version_str());
        Request::read(&mut io::BufReader::new(&mut stream))?;
        stream.write_all(&http_response(200, &[("x-pod", &summary), ("Connection", "close")], b""))
    });
    let _pod = tenant.expose(tenant.name, pod);
    let own = authority.named("controller");
    let data =
        [("ca.crt", &*authority.cert_pem()), ("tls.crt", &*own.chain_pem()), ("tls.key", &*own.key_pem())];
    tenant.apply(objects::secret(tenant.name, "pair", &data));
    tenant.apply(objects::secret(tenant.name, "stranger", &[("ca.crt", &Authority::root().cert_pem())]));
    let site = |name, secret, more: &[(&str, &str)]| {
        let usual = [
            ("backend-protocol", "HTTPS"),
            ("proxy-ssl-secret", secret),
            ("proxy-ssl-verify", "on"),
            ("proxy-ssl-name", "inner.test"),
        ];
        tenant.site(name, &[&usual, more].concat())
    };
    site("usual", "pair", &[]);
    site("named", "pair", &[("proxy-ssl-server-name", "on"), ("proxy-ssl-protocols", "TLSv1.2")]);
    site("misnamed", "pair", &[("proxy-ssl-name", "other.test")]);
    site("shallow", "pair", &[("proxy-ssl-verify-depth", "0")]);
    site("stranger", "stranger", &[]);
    site("unchecked", "stranger", &[("proxy-ssl-verify", "off"), ("proxy-ssl-protocols", "TLSv1.2")]);
    site("missing", "missing", &[]);
    tenant.certificate("tls", "auto.test");
    let auto = [("backend-protocol", "AUTO_HTTP"), ("ssl-redirect", "false")];
    tenant.apply(objects::with_tls(
        tenant.annotated("auto", &["auto.test/ app", "auto.test/plain plain"], &auto),
        "auto.test",
        "tls",
    ));
    let controller = tenant.release.replica();
    assert!(http(&controller, "usual/").outcome().starts_with("- true"));
    let cases = [
        ("named/", "inner.test true TLSv1.2"),
        ("misnamed/", "502"),
        ("shallow/", "502"),
        ("stranger/", "502"),
        ("unchecked/", "- false TLSv1.2"),
        ("missing/", "503"),
        ("auto.test/plain", "plain"),
    ];
    assert_outcomes(&controller, &cases);
    assert!(https(&controller, &tenant.client(), "auto.test/").unwrap().outcome().contains("TLSv1"));
}

/// No load on the machine can make a response come too soon.
#[test]
fn limit_rate_slows_a_response_only_where_ingress_nginx_would() {
    let tenant = Tenant::new("pacing", &[]);
    let text: String = (0..40_000).map(|number| format!("{number:09}\n")).collect();
    let body = text.clone();
    let _pod = tenant.answering("app", move |request| {
        let buffering = request.header("x-buffering").unwrap_or("yes");
        http_response(200, &[("X-Accel-Buffering", buffering)], body.as_bytes())
    });
    let buffered = ("proxy-buffering", "on");
    tenant.site("slow", &[buffered, ("limit-rate", "100"), ("limit-rate-after", "90")]);
    // At 1 KiB a second, these three would outlast the client's patience.
    tenant.site("late", &[buffered, ("limit-rate", "1"), ("limit-rate-after", "390")]);
    tenant.site("live", &[buffered, ("limit-rate", "1")]);
    let unbuffered = tenant.site("unbuffered", &[("limit-rate", "1")]);
    let controller = tenant.release.replica();
    let started = Instant::now();
    assert!(http(&controller, "slow/").body == text);
    // 400,000 bytes, less the 90 KiB and the first second's 100.
    assert!(started.elapsed() >= Duration::from_secs(2));
    let started = Instant::now();
    assert!(http(&controller, "late/").body == text && http(&controller, "unbuffered/").body == text);
    assert!(ask(&controller, "live/", &["X-Buffering: no"]).body == text);
    assert!(started.elapsed() < PATIENCE);
    tenant.wait_for_event(&unbuffered, "IgnoredAnnotation", "needs proxy-buffering: on");
}
