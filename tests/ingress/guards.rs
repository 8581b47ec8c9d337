//! Access control, and that it fails closed.

use serde_json::{Value, json};
use test_support::kubernetes::{Pod, exchange, objects};
use test_support::{Authority, eventually};

use crate::tenant::{Tenant, assert_outcomes, https, https_via, let_a_second_pass, seen};

/// An Ingress with TLS under `*.guard.test` that asks for certificates from the Secret `ca`.
fn guarded(tenant: &Tenant, name: &str, rules: &[&str], more: &[(&str, &str)]) -> Value {
    let secret = format!("{}/ca", tenant.name);
    let ingress = objects::annotated(tenant.annotated(name, rules, &[("auth-tls-secret", &secret)]), more);
    objects::with_tls(ingress, "*.guard.test", "tls")
}

fn with_client_authority(tenant: &Tenant) -> Authority {
    let authority = Authority::root();
    tenant.certificate("tls", "*.guard.test");
    tenant.apply(objects::secret(tenant.name, "ca", &[("ca.crt", &authority.cert_pem())]));
    authority
}

#[test]
fn source_ranges_decide_who_gets_in() {
    let tenant = Tenant::new("ranges", &[]);
    let _pod = tenant.backend("app");
    for (name, annotation, ranges) in [
        ("in", "allowlist-source-range", "192.0.2.0/24, 127.0.0.1"),
        ("out", "allowlist-source-range", "192.0.2.0/24"),
        ("old", "whitelist-source-range", "192.0.2.0/24"),
        ("denied", "denylist-source-range", "127.0.0.0/8"),
        ("typo", "allowlist-source-range", "127.0.0.1/8;"),
    ] {
        tenant.apply(tenant.annotated(name, &[&format!("{name}/ app")], &[(annotation, ranges)]));
    }
    let cases = [("in/", "app"), ("out/", "403"), ("old/", "403"), ("denied/", "403"), ("typo/", "403")];
    assert_outcomes(&tenant.release.replica(), &cases);
}

#[test]
fn the_paths_of_a_refused_ingress_do_not_fall_through() {
    let tenant = Tenant::new("refused", &[]);
    let _pod = tenant.backend("app");
    let mut open = tenant.ingress("open", &["app.test/ app", "regex.test/ app"]);
    open["spec"]["defaultBackend"] = objects::backend("app");
    tenant.apply(open);
    let admin =
        tenant.apply(tenant.annotated("admin", &["app.test/admin app"], &[("enable-modsecurity", "true")]));
    let mut foreign = tenant.ingress("foreign", &["app.test/foreign app"]);
    foreign["metadata"]["annotations"] = json!({ "nginx.org/basic-auth-secret": "users" });
    tenant.apply(foreign);
    let unclosed =
        tenant.apply(tenant.annotated("regex", &["regex.test/admin(?!x ~app"], &[("use-regex", "true")]));
    let controller = tenant.release.replica();
    let cases = [
        ("app.test/", "app"),
        ("app.test/admin/users", "403"),
        ("app.test/foreign", "403"),
        ("another-name/admin", "404"),
        ("regex.test/", "app"),
        ("regex.test/admin/users", "403"),
    ];
    assert_outcomes(&controller, &cases);
    tenant.wait_for_event(&admin, "NotServed", "enable-modsecurity");
    tenant.wait_for_event(&unclosed, "NotServed", "not a usable regular expression");
}

#[test]
fn a_guard_covers_what_it_covered_in_ingress_nginx() {
    let tenant = Tenant::new("coverage", &[]);
    let (_pod, authority) = (tenant.backend("app"), with_client_authority(&tenant));
    tenant.apply(tenant.ingress("open", &["app.test/ app"]));
    tenant.apply(tenant.annotated(
        "admin",
        &["app.test/admin ~app"],
        &[("allowlist-source-range", "192.0.2.1")],
    ));
    tenant.apply(guarded(&tenant, "a", &["snippet.guard.test/ app"], &[]));
    tenant.apply(tenant.annotated(
        "b",
        &["snippet.guard.test/b app"],
        &[("server-snippet", "include /etc/guard.conf;")],
    ));
    tenant.apply(tenant.ingress("clash-first", &["clash.test/admin app"]));
    let late =
        tenant.annotated("clash-late", &["clash.test/admin ~app"], &[("denylist-source-range", "::1")]);
    let late = tenant.apply(late);
    let unmeetable = [("auth-tls-verify-client", "off"), ("auth-tls-match-cn", "CN=alice")];
    tenant.apply(guarded(&tenant, "off", &["off.guard.test/ app"], &unmeetable));
    let (controller, member) =
        (tenant.release.replica(), tenant.client().identity(&authority.named("alice")));
    assert_outcomes(&controller, &[("app.test/admin.php", "403"), ("app.test/adm", "app")]);
    tenant.wait_for_event(&late, "Conflict", "path /admin");
    for place in ["snippet.guard.test/", "off.guard.test/"] {
        assert_eq!(https(&controller, &member, place).unwrap().status, 403, "{place}");
    }
}

#[test]
fn an_ingress_past_the_limits_is_refused_and_does_not_fall_through() {
    let tenant = Tenant::new("oversized", &[]);
    let _pod = tenant.backend("app");
    tenant.apply(tenant.ingress("open", &["regex/ app", "plain/ app", "other/ app"]));
    let ingresses = [("regex", 101, "true"), ("plain", 1001, "false")].map(|(host, count, use_regex)| {
        let rules: Vec<_> = (0..count).map(|number| format!("{host}/p{number}(/|$) ~app")).collect();
        let rules: Vec<_> = rules.iter().map(String::as_str).collect();
        tenant.apply(tenant.annotated(host, &rules, &[("use-regex", use_regex)]))
    });
    let controller = tenant.release.replica();
    assert_outcomes(
        &controller,
        &[("regex/P100", "403"), ("regex/", "app"), ("plain/p1000", "403"), ("other/", "app")],
    );
    tenant.wait_for_event(&ingresses[0], "NotServed", "over 100 regular expressions");
    tenant.wait_for_event(&ingresses[1], "NotServed", "over 1000 paths");
}

#[test]
fn a_guarded_host_is_reached_only_with_a_certificate() {
    let tenant = Tenant::new("mutual", &[]);
    let (_pod, authority) = (tenant.backend("app"), with_client_authority(&tenant));
    let mut ingress = guarded(&tenant, "app", &["app.guard.test/ app"], &[("ssl-redirect", "false")]);
    ingress["spec"]["defaultBackend"] = objects::backend("app");
    tenant.apply(ingress);
    tenant.apply(tenant.ingress("sibling", &["app.guard.test/sibling app", "open.guard.test/open app"]));
    let controller = tenant.release.replica();
    let (member, nobody) = (tenant.client().identity(&authority.named("alice")), tenant.client());
    let stranger = tenant.client().identity(&Authority::root().named("alice"));
    for place in ["app.guard.test/", "app.guard.test/sibling"] {
        assert_eq!(https(&controller, &member, place).unwrap().outcome(), "app");
        assert!(https(&controller, &nobody, place).is_err() && https(&controller, &stranger, place).is_err());
        assert_eq!(https_via(&controller, &nobody, "open.guard.test", place).unwrap().status, 421);
    }
    assert_eq!(https(&controller, &nobody, "open.guard.test/").unwrap().status, 404);
    assert_outcomes(
        &controller,
        &[("app.guard.test/", "403"), ("app.guard.test/sibling", "308"), ("other/", "404")],
    );
}

#[test]
fn the_clients_identity_is_checked_and_passed_on_as_in_ingress_nginx() {
    let tenant = Tenant::new("identity", &[]);
    let (_pod, authority) = (tenant.backend("app"), with_client_authority(&tenant));
    let strict =
        [("auth-tls-match-cn", "CN=(alice|bob)$"), ("auth-tls-pass-certificate-to-upstream", "true")];
    tenant.apply(guarded(&tenant, "strict", &["strict.guard.test/ app"], &strict));
    tenant.apply(guarded(
        &tenant,
        "optional",
        &["optional.guard.test/ app"],
        &[("auth-tls-verify-client", "optional")],
    ));
    let controller = tenant.release.replica();
    let ask = |authority: &Authority, name, place| {
        https(&controller, &tenant.client().identity(&authority.named(name)), place)
    };
    let request = seen(&ask(&authority, "alice", "strict.guard.test/").unwrap());
    assert_eq!([&request["ssl-client-verify"], &request["ssl-client-subject-dn"]], ["SUCCESS", "CN=alice"]);
    assert!(request["ssl-client-issuer-dn"].as_str().unwrap().starts_with("CN="));
    assert!(request["ssl-client-cert"].as_str().unwrap().starts_with("-----BEGIN%20CERTIFICATE-----%0AMII"));
    assert_eq!(ask(&authority, "carol", "strict.guard.test/").unwrap().status, 403);
    let intermediate = authority.intermediate();
    assert_eq!(ask(&intermediate, "bob", "strict.guard.test/").unwrap().status, 200);
    assert!(ask(&intermediate.intermediate(), "bob", "strict.guard.test/").is_err());

    assert!(seen(&ask(&authority, "carol", "optional.guard.test/").unwrap())["ssl-client-cert"].is_null());
    let anonymous = tenant.client().connect_as(controller.listener("https"), "optional.guard.test").unwrap();
    let head = "GET / HTTP/1.1\r\nHost: optional.guard.test\r\nssl-client-subject-dn: CN=alice";
    let request = seen(&exchange(anonymous, head, "").unwrap());
    assert!(
        request["ssl-client-verify"] == "NONE" && request["ssl-client-subject-dn"].is_null(),
        "{request}"
    );
}

#[test]
fn a_revoked_client_is_refused_and_a_lost_ca_closes_the_host() {
    let tenant = Tenant::new("lost-ca", &[]);
    let (_pod, authority) = (tenant.backend("app"), with_client_authority(&tenant));
    let ingress = tenant.apply(guarded(&tenant, "app", &["app.guard.test/app app"], &[]));
    tenant.apply(tenant.ingress("sibling", &["app.guard.test/ app", "*.guard.test/ app"]));
    let (controller, alice) = (tenant.release.replica(), authority.named("alice"));
    let status = |client, place| https(&controller, client, place).map(|response| response.status).ok();
    let (member, nobody) = (tenant.client().identity(&alice), tenant.client());
    assert_eq!(status(&member, "app.guard.test/app"), Some(200));

    let revoking = [("ca.crt", &*authority.cert_pem()), ("ca.crl", &*authority.crl(&[&alice]))];
    let secret = tenant.apply(objects::secret(tenant.name, "ca", &revoking));
    eventually("the revocation", || status(&member, "app.guard.test/app").is_none());

    let assert_closed = |cause| {
        tenant.wait_for_event(&ingress, "NotServed", cause);
        assert_eq!(
            [status(&nobody, "app.guard.test/app"), status(&nobody, "app.guard.test/")],
            [Some(403); 2]
        );
        assert_outcomes(&controller, &[("app.guard.test/app", "403"), ("app.guard.test/", "403")]);
        assert_eq!(status(&nobody, "other.guard.test/"), Some(200));
    };
    tenant.apply(objects::secret(tenant.name, "ca", &[("ca.crt", "not PEM")]));
    assert_closed("ca.crt: it holds no certificate");
    tenant.cluster.delete(&secret);
    assert_closed("not found");
}

#[test]
fn another_namespace_cannot_open_or_take_a_guarded_host() {
    let tenant = Tenant::new("claims", &[]);
    let (pod, authority) = (tenant.backend("app"), with_client_authority(&tenant));
    let (neighbour, their_authority) = (tenant.neighbour(), Authority::root());
    let _theirs = tenant.expose(&neighbour, Pod::start(tenant.cluster, "theirs"));
    tenant.apply(objects::secret(&neighbour, "ca", &[("ca.crt", &their_authority.cert_pem())]));
    let theirs = |name, rule, annotations: &[_]| {
        tenant
            .apply(objects::annotated(objects::ingress(&neighbour, name, tenant.name, &[rule]), annotations))
    };
    theirs("early-open", "open.guard.test/theirs theirs", &[]);
    theirs("early-ca", "ca.guard.test/theirs theirs", &[("auth-tls-secret", "ca")]);
    tenant.apply(guarded(&tenant, "first", &["ours.guard.test/ app", "*.guard.test/ app"], &[]));
    let_a_second_pass();
    let second =
        tenant.apply(guarded(&tenant, "second", &["open.guard.test/ app", "ca.guard.test/ app"], &[]));
    let late = theirs("late-open", "ours.guard.test/theirs theirs", &[]);
    theirs("late-ca", "ours.guard.test/theirs theirs", &[("auth-tls-secret", "ca")]);
    theirs("late-relay", "ours.guard.test/ theirs", &[("ssl-passthrough", "true")]);
    theirs("narrow", "narrow.guard.test/theirs theirs", &[]);
    let borrower = theirs("borrower", "borrow.guard.test/ theirs", &[("auth-tls-secret", "claims/ca")]);

    let controller = tenant.release.replica();
    let outcome =
        |client, place| https(&controller, client, place).map_or("refused".into(), |it| it.outcome());
    let (nobody, their_client) = (tenant.client(), tenant.client().identity(&their_authority.named("eve")));
    for (client, place, expected) in [
        (&nobody, "ours.guard.test/theirs", "refused"),
        (&their_client, "ours.guard.test/", "refused"),
        (&nobody, "open.guard.test/", "403"),
        (&nobody, "open.guard.test/theirs", "theirs"),
        (&their_client, "ca.guard.test/", "404"),
        (&nobody, "narrow.guard.test/", "404"),
        (&nobody, "borrow.guard.test/", "403"),
    ] {
        assert_eq!(outcome(client, place), expected, "{place}");
    }
    assert_eq!(pod.accepted(), 0);
    assert_eq!(
        outcome(&tenant.client().identity(&authority.named("alice")), "ours.guard.test/theirs"),
        "app"
    );
    tenant.wait_for_event(&late, "NotServed", "host ours.guard.test");
    tenant.wait_for_event(&second, "NotServed", "host open.guard.test");
    tenant.wait_for_event(&borrower, "NotServed", "another namespace");
}
