//! The alert rules and the dashboard.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};
use test_support::kubernetes::objects;
use test_support::{Authority, Scratch, Terminator, eventually, repository, run, sum_series, tool};

use crate::tenant::{Tenant, https};

fn file(name: &str) -> String {
    fs::read_to_string(repository().join("deploy/monitoring").join(name)).unwrap()
}

fn promtool(arguments: &[&str]) {
    run(Command::new(tool("promtool")).args(arguments).current_dir(repository())).success();
}

#[test]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    promtool(&["check", "rules", "deploy/monitoring/alerts.yaml"]);
    promtool(&["test", "rules", "tests/ingress/alerts.yaml"]);
}

#[test]
fn every_query_of_the_dashboard_is_valid() {
    let dashboard: Value = serde_json::from_str(&file("dashboard.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({ "record": format!("query{number}"), "expr": query })
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    assert!(rules.len() > 10);
    let (scratch, groups) = (Scratch::new(), json!({ "groups": [{ "name": "dashboard", "rules": rules }] }));
    promtool(&["check", "rules", &scratch.write("rules.yaml", groups.to_string())]);
}

#[test]
fn every_metric_that_the_dashboard_and_the_alerts_name_exists() {
    let tenant = Tenant::new("metrics", &["extraArgs={--max-connections=4}"]);
    let _pod = tenant.backend("app");
    tenant.certificate("tls", "app.test");
    tenant.apply(objects::with_tls(tenant.ingress("app", &["app.test/ app"]), "app.test", "tls"));
    let (controller, client) = (tenant.release.replica(), tenant.client());
    https(&controller, &client, "app.test/").unwrap();
    https(&controller, &client, "untrusted.test/").unwrap_err();
    // A counter with labels has no series until it first counts.
    let _crowd = [(); 8].map(|()| TcpStream::connect(controller.listener("http")).unwrap());
    let traffic =
        ["refused_connections_total", "http_requests_total", "handshake_failures_total", "ingress_leader"];
    eventually("counted traffic", || traffic.iter().all(|name| controller.metric(name, &[]) > 0.0));

    let (metrics, text) =
        (controller.metrics() + &metrics_of_files(), file("alerts.yaml") + &file("dashboard.json"));
    let named: BTreeSet<_> =
        Regex::new(r"tls_terminator_\w+").unwrap().find_iter(&text).map(|it| it.as_str()).collect();
    assert!(named.len() > 15);
    // The sidecar's own suite has an ACME authority and a SPIFFE agent, and finds their metrics.
    let is_elsewhere = |name: &str| name.contains("_acme_") || name.contains("_spiffe_");
    let exists = |name: &&str| is_elsewhere(name) || sum_series(&metrics, name, &[]).is_some();
    assert_eq!(named.into_iter().filter(|name| !exists(name)).collect::<Vec<_>>(), [""; 0]);
}

/// Those that need a CRL, and a directory of certificates with a bad file in it.
fn metrics_of_files() -> String {
    let (ca, files) = (Authority::root(), Scratch::new());
    let (identity, crl) = (ca.named("localhost"), files.write("crl.pem", ca.crl(&[])));
    files.write("certs/good.pem", identity.bundle_pem());
    let flags = ["--cert", &files.path("certs"), "--client-ca", &ca.cert_path, "--crl", &crl];
    let sidecar = Terminator::serve(&identity, "127.0.0.1:1", &flags);
    files.write("certs/bad.pem", "");
    sidecar.wait_for_metric("certificate_load_failed", &[], 1.0);
    sidecar.metrics()
}
