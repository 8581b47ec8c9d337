//! Snippets of nginx configuration.

use test_support::kubernetes::{Pod, objects};

use crate::tenant::{Tenant, ask, assert_outcomes, assert_redirects, http, let_a_second_pass, seen};

#[test]
fn a_snippet_that_we_understand_is_served_and_any_other_fails_closed() {
    let tenant = Tenant::new("snippets", &[]);
    let _pod = tenant.backend("app");
    let site = |name, text| tenant.site(name, &[("configuration-snippet", text)]);
    let usual = r#"
        # The usual lines for WebSockets.
        proxy_http_version 1.1;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header X-From "$namespace at $remote_addr";
        proxy_set_header X-Secret "";
        more_set_headers "X-Frame-Options: DENY" "X-Seen: $http_x_name";
        add_header Cache-Control 'max-age=60';
        add_header X-Always yes always;
        proxy_hide_header Content-Type;
        if ($request_method = DELETE) { return 405; }
        if ( $http_user_agent ~* "bad(bot)?" ) {
            return 403 "no, $http_x_name";
        }
        rewrite ^/old/(.*)$ /new/$1 permanent;
        rewrite ^/v1/(.*) /api/$1?v=1 break;
    "#;
    site("usual", usual);
    site("inside", "allow 127.0.0.1; deny 127.0.0.0/8;");
    site("outside", "deny 127.0.0.1; allow 127.0.0.0/8; deny all;");
    let unknown = site("unknown", "\nadd_header A b;\nauth_request /x;");
    let controller = tenant.release.replica();

    let response = ask(&controller, "usual/v1/a?b", &["X-Secret: 1", "X-Name: n"]);
    let request = seen(&response);
    assert_eq!([&request["target"], &request["x-from"]], ["/api/a?v=1&b", "snippets at 127.0.0.1"]);
    assert!(request["x-secret"].is_null());
    let names = ["x-frame-options", "x-seen", "cache-control", "x-always", "content-type"];
    assert_eq!(
        names.map(|name| response.header(name).unwrap_or("-")),
        ["DENY", "n", "max-age=60", "yes", "-"]
    );
    let refusal = ask(&controller, "usual/", &["User-Agent: a BadBot", "X-Name: <b>"]);
    assert_eq!((refusal.status, &*refusal.body), (403, "no, &#60;b&#62;"));
    assert_eq!([refusal.header("cache-control"), refusal.header("x-always")], [None, Some("yes")]);
    assert_eq!(ask(&controller, "DELETE usual/", &[]).status, 405);
    assert_redirects(&controller, &[("usual/old/a?b", "301 /new/a?b"), ("usual/OLD/a", "200 ")]);
    assert_outcomes(&controller, &[("inside/", "app"), ("outside/", "403"), ("unknown/", "403")]);
    tenant.wait_for_event(&unknown, "NotServed", "configuration-snippet: line 3, auth_request");
}

#[test]
fn a_server_snippet_covers_its_host_but_a_newcomers_covers_only_its_own_paths() {
    let tenant = Tenant::new("server", &[]);
    let neighbour = tenant.neighbour();
    let _pods = [tenant.backend("app"), tenant.expose(&neighbour, Pod::start(tenant.cluster, "theirs"))];
    let locations = r#"
        location /metrics { deny all; }
        location ~* "\.(env|git)$" { return 404; }
        location = /robots.txt { default_type text/plain; return 200 "Disallow: /\n"; }
    "#;
    tenant.site("blocks", &[("server-snippet", locations)]);
    tenant.site("closed", &[("server-snippet", "allow 192.0.2.0/24; deny all;")]);
    tenant.apply(
        tenant
            .ingress("sibling", &["blocks/metrics/public app", "blocks/b app", "closed/b app", "open/ app"]),
    );
    tenant.apply(tenant.annotated(
        "listed",
        &["closed/listed app"],
        &[("allowlist-source-range", "127.0.0.1")],
    ));
    let_a_second_pass();
    let theirs = objects::ingress(&neighbour, "theirs", tenant.name, &["open/theirs theirs"]);
    tenant.apply(objects::annotated(theirs, &[("server-snippet", "return 418;"), ("app-root", "/theirs")]));
    let controller = tenant.release.replica();
    let cases = [
        ("blocks/", "app"),
        ("blocks/metrics", "403"),
        ("blocks/x/../%6detrics.txt", "403"),
        ("blocks/metrics/public", "app"),
        ("blocks/b/.ENV", "404"),
        ("closed/b", "403"),
        ("closed/listed", "app"),
        ("open/", "app"),
        ("open/theirs", "418"),
    ];
    assert_outcomes(&controller, &cases);
    let robots = http(&controller, "blocks/robots.txt");
    assert_eq!((robots.header("content-type"), &*robots.body), (Some("text/plain"), "Disallow: /\n"));
}
