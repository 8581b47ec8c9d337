//! Snippets of nginx configuration.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use test_support::kubernetes::{Pod, exchange, objects};
use test_support::{Process, ReservedPort, Scratch, eventually, tool};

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

#[test]
fn snippets_answer_as_they_do_in_nginx() {
    // Each is a server's snippet and a location's.
    let cases = [
        ("", "rewrite ^/a/(.*)$ /b/$1 break; return 418;"),
        ("", "rewrite /a/(x)?(.*) /b?c=$2&d=$1 break; rewrite ^/b /drop? break;"),
        (
            "",
            r"rewrite ^(/a)$ $1/ redirect; rewrite \.PHP$ https://b.test$uri; rewrite ^/(?!a)(.+) /a/$1 permanent;",
        ),
        ("", r#"if ($arg_q) { return 302 /q; } if ($uri !~* "^/A") { return 404; } deny 127.0.0.1;"#),
        (
            "",
            "if ($args = 'q=0') { rewrite ^ /zero? break; } if ($request_uri ~ php) { return https://b.test/; }",
        ),
        (
            "",
            r#"proxy_set_header X-Sum "$host|${uri}x|$arg_q \"a\" \d;#"; add_header X-Sum $is_args; add_header X-Sum 1 always;"#,
        ),
        ("deny all;", "allow 127.0.0.0/30; deny 127.0.0.0/8;"),
        ("deny all; add_header X-Sum s always;", "if ($uri = /a) { return 204; }"),
        (
            "location /a { return 401; } location ^~ /a/x { return 402; } location ~* php$ { return 405; } location = /b.php { return 406; }",
            "",
        ),
        (
            "location ~ ^/a { if ($args) { return 410; } deny all; } location = /a { internal; } rewrite ^/b/ /c redirect;",
            "return 200;",
        ),
    ];
    let tenant = Tenant::new("as-nginx", &[]);
    let (pod, files, port) = (tenant.backend("app"), Scratch::new(), ReservedPort::new());
    let mut servers = String::new();
    for (number, (server, location)) in cases.into_iter().enumerate() {
        tenant
            .site(&format!("h{number}"), &[("server-snippet", server), ("configuration-snippet", location)]);
        let app = pod.address();
        servers += &format!(
            "server {{ listen {port}; server_name h{number}; {server} location / {{ {location} proxy_pass http://{app}; }} }}"
        );
    }
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path t;"));
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; absolute_redirect off; {} {servers} }}",
        temporary.concat()
    );
    let arguments = ["-e", "stderr", "-p", &files.path(""), "-c", &files.write("nginx.conf", config)];
    let (nginx, controller) =
        (Process::spawn(Command::new(tool("nginx")).args(arguments)), tenant.release.replica());
    eventually("nginx to listen", || {
        assert!(nginx.is_running(), "{}", nginx.log());
        TcpStream::connect(port.address()).is_ok()
    });
    let answer = |server: SocketAddr, number, target| {
        let head = format!("GET {target} HTTP/1.1\r\nHost: h{number}\r\nConnection: close");
        let response = exchange(TcpStream::connect(server).unwrap(), &head, "").unwrap();
        let request = response.header("x-pod").map(|_| seen(&response)).unwrap_or_default();
        let headers = ["location", "x-sum"].map(|name| response.header(name));
        format!("{} {headers:?} {} {}", response.status, request["target"], request["x-sum"])
    };
    let targets =
        ["/", "/a", "/A?q=1", "/a/x/y?q=0", "/a/x.php", "/a/y.PHP?r", "/b.php", "/b/../a/%7Ez", "/b/?q=0"];
    let mut differences = Vec::new();
    for (number, target) in (0..cases.len()).flat_map(|number| targets.map(|target| (number, target))) {
        let [theirs, ours] =
            [port.address(), controller.listener("http")].map(|server| answer(server, number, target));
        differences.extend((theirs != ours).then(|| format!("h{number}{target}: {theirs}, and not {ours}")));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
