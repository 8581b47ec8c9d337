//! Certificates on both sides.

use serde_json::{Value, json};
use test_support::kubernetes::gateway::{listener, rule};
use test_support::kubernetes::{Pod, objects};
use test_support::{Authority, CipherSuite, Client, KeyType, Version, eventually};

use crate::site::{Site, https, wait_for_outcome};

fn secure(protocol: &str, secrets: &[&str]) -> Value {
    let mut listener = listener(protocol, 443);
    let references: Value = secrets.iter().map(|name| json!({ "name": name })).collect();
    listener["tls"] = json!({ "mode": "Terminate", "certificateRefs": references });
    listener
}

fn bundle(name: &str) -> Value {
    json!([{ "group": "", "kind": "ConfigMap", "name": name }])
}

#[test]
fn a_listener_chooses_among_its_certificates_by_name_and_by_key_type() {
    let site = Site::new("certificates");
    let identities = [
        ("rsa", "a.test", KeyType::Rsa2048),
        ("ecdsa", "a.test", KeyType::P256),
        ("b", "b.test", KeyType::P256),
    ];
    let [rsa, ecdsa, other] = identities.map(|(secret, host, key_type)| {
        let identity = site.authority.leaf(host).dns(host).key_type(key_type).issue();
        site.apply(objects::tls_secret(site.name, secret, &identity));
        identity
    });
    site.wait_for(
        &site.gateway("edge", &[secure("HTTPS", &["b", "rsa", "ecdsa"])]),
        "/listeners/0",
        ("Programmed", "Programmed"),
    );
    for (host, suite, identity) in [
        ("a.test", CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, &rsa),
        ("a.test", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, &ecdsa),
        ("b.test", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, &other),
    ] {
        let client = Client::new(&site.authority).version(Version::Tls12).suites(&[suite]);
        assert!(client.connect_as(site.port(443), host).unwrap().served_by(identity), "{host} {suite:?}");
    }
}

#[test]
fn only_a_client_certificate_that_passed_is_vouched_for() {
    let site = Site::new("clients");
    let (_pod, issuer) = (site.backend("app"), Authority::root());
    let (good, revoked, stranger) =
        (issuer.named("good"), issuer.named("revoked"), Authority::root().named("good"));
    let map = site.bundle("ca", json!({ "ca.crt": issuer.cert_pem(), "ca.crl": issuer.crl(&[&revoked]) }));
    site.apply(objects::tls_secret(site.name, "tls", &site.authority.named("a.test")));
    site.route("all", &[], &[rule("/", "app")]);
    let gateway = |mode: &str| {
        let tls = json!({ "frontend": { "default": { "validation": { "mode": mode, "caCertificateRefs": bundle("ca") } } } });
        let spec =
            json!({ "gatewayClassName": site.name, "listeners": [secure("HTTPS", &["tls"])], "tls": tls });
        let edge = site.put("Gateway", "edge", spec);
        site.wait_for(&edge, "/listeners/0", ("Programmed", "Programmed"));
        edge
    };
    // Twice each, since the second resumes if it may.
    let is_vouched = |identity| {
        let answers = [Version::Tls12, Version::Tls13].map(|version| {
            let client = Client::new(&site.authority).version(version).identity(identity).resuming();
            [(); 2].map(|()| {
                https(site.port(443), &client, "a.test")
                    .ok()
                    .map(|it| it.body.contains("x-forwarded-client-cert"))
            })
        });
        assert!(answers.as_flattened().iter().all(|answer| *answer == answers[0][0]), "{answers:?}");
        answers[0][0]
    };
    gateway("AllowInsecureFallback");
    assert_eq!([&good, &revoked, &stranger].map(is_vouched), [Some(true), Some(false), Some(false)]);
    let edge = gateway("AllowValidOnly");
    assert_eq!([&good, &revoked, &stranger].map(is_vouched), [Some(true), None, None]);
    site.cluster.delete(&map);
    site.wait_for(&edge, "/listeners/0", ("Accepted", "NoValidCACertificate"));
    assert_eq!([&good, &stranger].map(is_vouched), [None, None]);
}

#[test]
fn a_backend_whose_policy_breaks_gets_no_plaintext() {
    let site = Site::new("policy");
    let pod = site.expose(site.name, Pod::with_tls(site.cluster, "app", &site.authority.named("app.test")));
    let map = site.bundle("ca", json!({ "ca.crt": site.authority.cert_pem() }));
    let validation = json!({ "hostname": "app.test", "caCertificateRefs": bundle("ca") });
    let targets = json!([{ "group": "", "kind": "Service", "name": "app" }]);
    let policy =
        site.put("BackendTLSPolicy", "app", json!({ "targetRefs": targets, "validation": validation }));
    site.apply(objects::tls_secret(site.name, "tls", &site.authority.named("a.test")));
    site.gateway("edge", &[listener("HTTP", 80), secure("TLS", &["tls"])]);
    site.route("all", &[], &[rule("/", "app")]);
    let rules = json!([{ "backendRefs": [{ "name": "app", "port": 80 }] }]);
    site.put(
        "TLSRoute",
        "all",
        json!({ "parentRefs": [{ "name": "edge" }], "hostnames": ["a.test"], "rules": rules }),
    );
    let relayed =
        || https(site.port(443), &Client::new(&site.authority), "a.test").ok().map(|it| it.outcome());
    wait_for_outcome(site.port(80), "a.test/", "app");
    eventually("TLS to the pod of a TLSRoute", || relayed().as_deref() == Some("app"));

    site.cluster.delete(&map);
    site.wait_for(&policy, "/ancestors/0", ("Accepted", "NoValidCACertificate"));
    let accepted = pod.accepted();
    wait_for_outcome(site.port(80), "a.test/", "500");
    assert_eq!((relayed(), pod.accepted()), (None, accepted));
}

#[test]
fn a_tls_route_shares_its_connections_by_weight() {
    let site = Site::new("weights");
    let identity = site.authority.named("a.test");
    let pods = ["one", "two", "idle"]
        .map(|name| site.expose(site.name, Pod::with_tls(site.cluster, name, &identity)));
    let mut passthrough = listener("TLS", 443);
    passthrough["tls"] = json!({ "mode": "Passthrough" });
    site.gateway("edge", &[passthrough]);
    let backends = [("one", 1), ("two", 1), ("idle", 0)]
        .map(|(name, weight)| json!({ "name": name, "port": 80, "weight": weight }));
    let rules = json!([{ "backendRefs": backends }]);
    site.put(
        "TLSRoute",
        "all",
        json!({ "parentRefs": [{ "name": "edge" }], "hostnames": ["a.test"], "rules": rules }),
    );
    let (address, client) = (site.port(443), Client::new(&site.authority));
    eventually("five connections at each pod", || {
        https(address, &client, "a.test").is_ok() && pods[..2].iter().all(|pod| pod.accepted() >= 5)
    });
    assert_eq!(pods[2].accepted(), 0);
}

#[test]
fn a_crl_counts_in_der_and_one_that_is_damaged_lets_nobody_in() {
    let site = Site::new("revoked");
    let (_pod, issuer) = (site.backend("app"), Authority::root());
    let [good, revoked] = ["good", "revoked"].map(|name| issuer.named(name));
    site.bundle("bare", json!({ "ca.crt": issuer.cert_pem() }));
    let listed = |base64: &str| {
        let mut map = objects::named("ConfigMap", site.name, "listed");
        (map["data"], map["binaryData"]) =
            (json!({ "ca.crt": issuer.cert_pem() }), json!({ "ca.crl": base64 }));
        site.apply(map);
    };
    let der: String = issuer.crl(&[&revoked]).lines().filter(|line| !line.starts_with('-')).collect();
    listed(&der);
    site.apply(objects::tls_secret(site.name, "tls", &site.authority.named("a.test")));
    let validation = json!({ "caCertificateRefs": [bundle("bare")[0], bundle("listed")[0]] });
    let tls = json!({ "frontend": { "default": { "validation": validation } } });
    let spec = json!({ "gatewayClassName": site.name, "listeners": [secure("HTTPS", &["tls"])], "tls": tls });
    let edge = site.put("Gateway", "edge", spec);
    let gets_in =
        |identity| https(site.port(443), &Client::new(&site.authority).identity(identity), "a.test").is_ok();
    site.wait_for(&edge, "/listeners/0", ("Programmed", "Programmed"));
    assert_eq!([&good, &revoked].map(gets_in), [true, false]);
    listed(&der[..40]);
    site.wait_for(&edge, "/listeners/0", ("Accepted", "NoValidCACertificate"));
    assert_eq!([&good, &revoked].map(gets_in), [false, false]);
}

#[test]
fn a_policy_for_a_mistyped_port_keeps_plaintext_from_its_service() {
    let site = Site::new("astray");
    let pod = site.backend("app");
    let targets = json!([{ "group": "", "kind": "Service", "name": "app", "sectionName": "wbe" }]);
    let validation = json!({ "hostname": "app.test", "wellKnownCACertificates": "System" });
    let policy =
        site.put("BackendTLSPolicy", "app", json!({ "targetRefs": targets, "validation": validation }));
    site.gateway("edge", &[listener("HTTP", 80)]);
    site.route("all", &[], &[rule("/", "app")]);
    site.wait_for(&policy, "/ancestors/0", ("Accepted", "TargetNotFound"));
    wait_for_outcome(site.port(80), "a.test/", "500");
    assert_eq!(pod.accepted(), 0);
}
