//! `auth-cache-key`: which of an auth service's answers are used again, and for whom.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use test_support::kubernetes::{Pod, Response};
use test_support::{Terminator, eventually, http_response};

use crate::tenant::{Tenant, ask, let_a_second_pass, seen};

/// An auth service that answers with the status in `X-Verdict` and the header in `X-Say`, and counts its questions.
struct Service {
    url: String,
    asked: Arc<AtomicUsize>,
    _pods: [Pod; 2],
}

impl Service {
    fn start(tenant: &Tenant) -> Self {
        let asked = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&asked);
        let pod = tenant.answering("auth", move |request| {
            let serial = count.fetch_add(1, Ordering::SeqCst).to_string();
            let status = request.header("x-verdict").map_or(200, |status| status.parse().unwrap());
            let mut headers = vec![("X-User", &*serial), ("WWW-Authenticate", "Bearer")];
            headers.extend(request.header("x-say").and_then(|line| line.split_once(": ")));
            http_response(status, &headers, b"")
        });
        Self { url: format!("http://{}/", pod.address()), asked, _pods: [pod, tenant.backend("app")] }
    }

    fn guard(&self, tenant: &Tenant, name: &str, rules: &[&str], more: &[(&str, &str)]) {
        let usual = [("auth-url", &*self.url), ("auth-response-headers", "X-User")];
        tenant.apply(tenant.annotated(name, rules, &[&usual, more].concat()));
    }

    /// With whether the service was asked.
    fn send(&self, controller: &Terminator, place: &str, headers: &[&str]) -> (Response, bool) {
        let before = self.asked.load(Ordering::SeqCst);
        let response = ask(controller, place, headers);
        (response, self.asked.load(Ordering::SeqCst) > before)
    }
}

#[test]
fn an_answer_serves_again_only_for_its_own_key_host_and_route() {
    let tenant = Tenant::new("cached", &[]);
    let service = Service::start(&tenant);
    let rules = ["*.keyed/ app", "*.keyed/other app"];
    service.guard(&tenant, "keyed", &rules, &[("auth-cache-key", "$cookie_a$cookie_b")]);
    service.guard(&tenant, "named", &["named/ app"], &[("auth-cache-key", "$remote_user$host")]);
    let controller = tenant.release.replica();

    let (first, _) = service.send(&controller, "a.keyed/", &["Cookie: a=12; b=3"]);
    // Each is a new connection, so they meet every worker.
    for _ in 0..8 {
        let forged = ["Cookie: a=12; b=3", "X-User: eve", "X-Verdict: 403"];
        let (again, was_asked) = service.send(&controller, "a.keyed/deeper", &forged);
        assert!(!was_asked && seen(&again)["x-user"] == seen(&first)["x-user"]);
    }
    service.send(&controller, "a.keyed/", &[]);
    service.send(&controller, "named/", &["Authorization: Basic YTpyaWdodA=="]);
    for (place, header) in [
        ("a.keyed/", "Cookie: a=1; b=23"),
        ("b.keyed/", "Cookie: a=12; b=3"),
        ("a.keyed/other", "Cookie: a=12; b=3"),
        ("a.keyed/", "Cookie: c=1"),
        ("named/", "Authorization: Basic YTp3cm9uZw=="),
        ("named/", "Accept: */*"),
    ] {
        let (response, was_asked) = service.send(&controller, place, &[header, "X-Verdict: 403"]);
        assert_eq!((response.status, was_asked), (403, true), "{place} {header}");
    }

    service.send(&controller, "a.keyed/", &["Cookie: a=stranger", "X-Verdict: 401"]);
    let (refused, was_asked) = service.send(&controller, "a.keyed/", &["Cookie: a=stranger"]);
    assert_eq!((refused.status, refused.header("www-authenticate"), was_asked), (401, Some("Bearer"), false));

    service.guard(
        &tenant,
        "keyed",
        &rules,
        &[("auth-cache-key", "$cookie_a$cookie_b"), ("auth-method", "POST")],
    );
    eventually("the change to end the answers", || {
        ask(&controller, "a.keyed/", &["Cookie: a=12; b=3", "X-Verdict: 403"]).status == 403
    });
}

fn replica_passing_underscores(tenant: &Tenant) -> Terminator {
    tenant.config_map("settings", json!({ "enable-underscores-in-headers": "true" }));
    tenant.replica_with(&[&format!("CONFIG_MAP={}/settings", tenant.name)])
}

/// With `$host` in the key, clients without credentials share an answer. It must be none that credentials earned.
#[test]
fn the_key_sees_credentials_however_the_service_comes_by_them() {
    let tenant = Tenant::new("spelling", &[]);
    let service = Service::start(&tenant);
    let settings = [
        ("auth-cache-key", "$host$http_authorization$http_api_key$cookie_my_session$arg_ticket"),
        ("configuration-snippet", "more_set_input_headers \"Authorization: Bearer $cookie_token\";"),
    ];
    service.guard(&tenant, "site", &["*.site/ app"], &settings);
    let snippet = ("configuration-snippet", "more_set_input_headers \"X-Name: $cookie_name\";");
    service.guard(&tenant, "named", &["named/ app"], &[("auth-cache-key", "$http_x_name"), snippet]);
    let controller = replica_passing_underscores(&tenant);
    assert_eq!(ask(&controller, "named/", &["Cookie: name=alice"]).status, 200);
    assert_eq!(ask(&controller, "named/", &["X-Name: alice", "X-Verdict: 403"]).status, 403);
    let cases = [
        ("", "Cookie: token=secret"),
        ("", "api_key: secret"),
        ("", "Cookie: my_session=; my_session=secret"),
        ("", "Cookie: my_session = secret"),
        ("", "Cookie: My.Session=secret"),
        ("", "Cookie: theme=dark, my_session=secret"),
        ("?ticket=&ticket=secret", "Accept: */*"),
    ];
    for (number, (query, header)) in cases.into_iter().enumerate() {
        let place = format!("host{number}.site/");
        let known = || service.send(&controller, &format!("{place}{query}"), &[header]).1;
        assert_eq!([known(), known()], [true, false], "{query} {header}");
        assert_eq!(ask(&controller, &place, &["X-Verdict: 403"]).status, 403, "{query} {header}");
    }
}

#[test]
fn the_durations_and_the_service_decide_what_is_kept() {
    let tenant = Tenant::new("lifetimes", &[]);
    let service = Service::start(&tenant);
    let settings = [("auth-cache-key", "$http_x_token"), ("auth-cache-duration", "202 1s, 200 403 1h")];
    service.guard(&tenant, "site", &["site/ app"], &settings);
    let controller = replica_passing_underscores(&tenant);
    let is_asked = |line: &str, more: &[&str]| {
        service.send(&controller, "site/", &[&[&format!("X-Token: {line}"), line], more].concat()).1
    };
    for (line, is_kept) in [
        ("X-Verdict: 200", true),
        ("X-Verdict: 403", true),
        ("X-Verdict: 401", false),
        ("X-Verdict: 503", false),
        ("X-Say: Cache-Control: public, max-age=600", true),
        ("X-Say: Cache-Control: s-maxage=600", true),
        ("X-Say: Cache-Control: max-age=0", false),
        ("X-Say: Cache-Control: No-Store", false),
        ("X-Say: Cache-Control: no-cache", false),
        ("X-Say: Cache-Control: max-age=600, private", false),
        ("X-Say: Cache-Control: private; max-age=600", false),
        ("X-Say: Expires: 0", false),
        ("X-Say: Expires: Thu, 01 Jan 2015 00:00:00 GMT", false),
        ("X-Say: X-Accel-Expires: 0", false),
        ("X-Say: Set-Cookie: session=1", false),
        ("X-Say: Vary: *", false),
        ("X-Say: Vary: a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", false),
        ("X-Say: Vary: Accept, X-Team", true),
    ] {
        assert_eq!([is_asked(line, &[]), is_asked(line, &[])], [true, !is_kept], "{line}");
    }
    assert!(is_asked("X-Say: Vary: Accept, X-Team", &["X_Team: blue"]));
    assert!(is_asked("X-Say: Vary: Accept, X-Team", &["X-Team: blue"]));

    let brief = ["X-Verdict: 202", "X-Say: Cache-Control: s-maxage=1"];
    assert!(brief.iter().all(|line| is_asked(line, &[])));
    let_a_second_pass();
    assert!(brief.iter().all(|line| is_asked(line, &[])) && !is_asked("X-Verdict: 200", &[]));
}
