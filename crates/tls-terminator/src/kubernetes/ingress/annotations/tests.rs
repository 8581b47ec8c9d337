//! Which annotations refuse an Ingress, which are reported, and which pass in silence.

use clap::Parser;

use super::*;
use crate::kubernetes::Args;
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::report::Reason;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    args: Args,
}

/// From lines of `NAME: VALUE`.
fn read(lines: &str) -> (Annotations, Report) {
    let (args, mut report) = (Cli::parse_from(["ingress"]).args, Report::default());
    let defaults = Defaults::read(&Cluster::default(), &args, &mut Default::default(), &mut report).unwrap();
    let pairs = lines.lines().filter_map(|line| line.split_once(':'));
    let own = pairs.map(|(name, value)| (name.trim().to_owned(), value.to_owned())).collect();
    (Annotations::read(&Key::new("own", "app"), &own, &defaults, &mut report), report)
}

#[test]
fn a_guard_that_cannot_be_honoured_refuses_the_ingress() {
    for lines in [
        "auth-url:",
        "auth-url: ftp://auth/",
        "auth-url: http://$http_x_auth/",
        "auth-url: http://auth$http_x/",
        "auth-url: http://$host.example.com/",
        "auth-url: http://user@auth/",
        "auth-url: http://auth:99999/",
        "auth-url: http://127.0.0.1:9090/",
        "auth-url: http://[::ffff:169.254.0.1]/",
        "auth-url: http://a.LOCALHOST./",
        "auth-url: http://auth/\nauth-snippet: return 200;",
        "auth-url: http://auth/\nauth-proxy-set-headers: other/headers",
        "auth-type: basic",
        "auth-secret: users",
        "auth-type: digest\nauth-secret: users",
        "auth-type: basic\nauth-secret: other/users",
        "auth-of-a-new-kind: true",
        "configuration-snippet: access_by_lua_file /a;",
        "server-snippet: include /a;",
        "enable-modsecurity: true",
        "proxy-ssl-secret: other/ca",
        "proxy-ssl-secret: ca\nproxy-ssl-verify: yes",
        "custom-headers: other/headers",
        "whitelist-source-range:",
        "allowlist-source-range: 10.0.0.0/8, office",
        "denylist-source-range: 10.0.0.0/33",
        "auth-tls-secret: other/ca",
        "auth-tls-verify-client: on",
        "auth-tls-verify-client: optional_no_ca",
        "auth-tls-match-cn: CN=admin",
        "rewrite-target: /$upstream_addr",
        "backend-protocol: FCGI",
        "permanent-redirect: https://$geoip_city/",
        &format!("allowlist-source-range: {}", "::1,".repeat(1001)),
        &format!("auth-url: http://auth/\nauth-response-headers: {}", "a,".repeat(1001)),
        &format!("permanent-redirect: /{}", "a".repeat(16 * 1024)),
    ] {
        let (read, report) = read(lines);
        let reasons: Vec<_> = report.problems.iter().map(|problem| problem.reason).collect();
        assert!(read.is_refused && read.restricts && reasons == [Reason::NotServed], "{lines}: {reasons:?}");
    }
}

#[test]
fn a_harmless_annotation_that_cannot_be_honoured_is_reported() {
    for lines in [
        "limit-rate: 100",
        "proxy-body-size: 1.5m",
        "server-alias: ~^a",
        "default-backend: other/pages",
        "mirror-target: http://localhost/",
        "ssl-ciphers: HIGH",
        "auth-url: http://auth/\nauth-cache-key: $cookie_a$ssl_client_serial",
        "auth-url: http://auth/\nauth-cache-key: $host${http_authorization",
        "auth-url: http://auth/\nauth-cache-key: $host$ http_authorization",
        "auth-url: http://auth/\nauth-cache-key: http_authorization",
        "upstream-vhost: ${host",
        "auth-url: http://auth/\nauth-cache-key: $cookie_a\nauth-cache-duration: 200 soon",
        "auth-url: http://auth/\nauth-cache-key: $cookie_a\nauth-cache-duration: 18446744073709551615s1000ms",
        "limit-rate: 100\nproxy-buffering: on\nbackend-protocol: GRPC",
        "enable-cors: true\ncors-allow-origin: example.com",
        "affinity: cookie\nsession-cookie-path: /; Domain=other.test",
    ] {
        let (read, report) = read(lines);
        let reasons: Vec<_> = report.problems.iter().map(|problem| problem.reason).collect();
        assert!(!read.is_refused && reasons == [Reason::IgnoredAnnotation], "{lines}: {reasons:?}");
        let allows_all = |filter: &Filter| matches!(filter, Filter::Cors(cors) if !cors.origins.is_empty());
        assert!(
            !read.filters.iter().any(allows_all) && read.mirror.is_none() && read.default_backend.is_none()
        );
        assert!(read.external.is_none_or(|external| external.cache.is_none()), "{lines}");
        assert!(!read.filters.iter().any(|filter| matches!(filter, Filter::Pace(_))), "{lines}");
    }
}

/// So the manual cannot list one that we do not know.
#[test]
fn every_annotation_in_the_manual_is_taken_in_silence() {
    let manual = std::fs::read_to_string(test_support::repository().join("docs/annotations.md")).unwrap();
    let manual = manual.split("## Not implemented").next().unwrap();
    let cells = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    let names: Vec<_> =
        cells.flat_map(|cell| cell.split('`').step_by(2)).filter(|name| !name.is_empty()).collect();
    assert!(names.len() >= 110, "{}", names.len());
    let masters = "affinity: cookie\nenable-cors: true\nauth-url: http://auth/\nproxy-ssl-secret: ca";
    for name in names {
        let (_, report) = read(&format!("{masters}\n{name}: 7"));
        let is_unknown = |problem: &&crate::kubernetes::report::Problem| {
            ["have no effect", "may control access"].iter().any(|words| problem.message.contains(words))
        };
        assert_eq!(report.problems.iter().find(is_unknown), None, "{name}");
    }
}

#[test]
fn what_changes_nothing_in_ingress_nginx_changes_nothing_here() {
    for lines in [
        "enable-global-auth: true",
        "proxy-ssl-verify: on",
        "enable-modsecurity: false",
        "proxy-buffer-size: 8k\nproxy-buffering: on",
        "cors-allow-origin: https://a.test\nauth-signin: https://a.test\ncanary-weight: 5",
        "whitelist-source-range: 0.0.0.0/0,::/0",
        "configuration-snippet:\nproxy-read-timeout:",
        "canary: true\nconfiguration-snippet: lua;",
    ] {
        let (read, report) = read(lines);
        assert!(!read.restricts && report.problems.is_empty(), "{lines}: {:?}", report.problems);
    }
}
