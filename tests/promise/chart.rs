//! The released chart's values, given to today's chart.

use std::process::Command;

use test_support::{Scratch, Terminator, repository, run, tool};

use crate::released;

#[test]
fn the_released_defaults_make_a_controller_that_starts() {
    let rendered = render("values.yaml");
    assert!(rendered.contains("replicas: 2") && rendered.contains("kind: PodDisruptionBudget"));
    assert_takes_its_arguments(&rendered);
}

#[test]
fn every_released_value_still_has_its_effect() {
    let rendered = render("every-value.yaml").replace('"', "");
    let effects = "registry.test/proxy:pinned, imagePullPolicy: Always, pull-secret, --workers=3, \
        --ingress-class=edge, is-default-class: true, controller: tls-terminator.io/edge, --watch-namespace=shop, \
        --default-certificate=shop/fallback, --allow-external-names, --publish-address=192.0.2.1, \
        --accept-proxy=10.1.0.0/16, --trusted-proxies=10.2.0.0/16, --hsts=max-age=600, --access-log, \
        --log-format=json, --log-level=warn, EXTRA_VARIABLE, --drain-delay=11s, --drain-timeout=22s, \
        service-annotation, port: 81, port: 444, externalTrafficPolicy: Cluster, balancer.test/class, 10.3.0.0/16, \
        321m, 123Mi, maxUnavailable: 4, minReplicas: 5, maxReplicas: 6, averageUtilization: 55, interval: 17s, \
        monitor-label, qat.intel.com/generic: 2, IPC_LOCK, runAsNonRoot: true, pod-annotation, pod-label, node-label, \
        tolerated-taint, wanted-label, priorityClassName: urgent";
    for effect in effects.split(", ") {
        assert!(rendered.contains(effect), "`{effect}` is not in:\n{rendered}");
    }
    assert_takes_its_arguments(&rendered);
}

fn render(values: &str) -> String {
    let (mut helm, home) = (Command::new(tool("helm")), Scratch::new());
    helm.env_clear().env("HOME", home.root()).args(["template", "--values"]).arg(released(values));
    run(helm.arg(repository().join("deploy/helm/tls-terminator"))).success()
}

/// It gets as far as looking for its cluster.
fn assert_takes_its_arguments(rendered: &str) {
    let items = rendered.lines().skip_while(|line| line.trim() != "args:").skip(1);
    let items = items.map_while(|line| Some(line.trim().strip_prefix("- ")?.trim_matches('"')));
    let on_loopback = |item: &str| match item.split_once("=:") {
        Some((flag, _port)) => format!("{flag}=127.0.0.1:0"),
        None => item.to_owned(),
    };
    let arguments: Vec<_> = items.map(on_loopback).collect();
    assert_eq!(arguments[0], "ingress");
    let missing = Scratch::new().path("kubeconfig");
    let error = run(Terminator::command().args(arguments).args(["--kubeconfig", &missing])).failure();
    assert!(error.contains(&missing), "{error}");
}
