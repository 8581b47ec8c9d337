//! Matching, rewrites, answers of our own, request IDs, CORS and mirrors.

use test_support::{ReservedPort, Upstream, eventually, http_response, payload};

use super::table;
use crate::rig::{Recorder, Rig, after_head, hear_out, route};

#[test]
fn conditions_choose_among_the_routes_of_a_path() {
    let routes = [
        ("wide", "path = '/'"),
        ("query", "path = '/a'\nmatch_query = ['v=a b', 'debug']"),
        ("header", "path = '/a'\nmatch_headers = ['X-Canary: always']"),
        ("two", "path = '/a'\nmatch_headers = ['User-Agent ~ ^bot/[0-9]']\nmatch_cookies = ['beta=1']"),
        ("method", "path = '/a'\nmethods = ['delete']"),
    ];
    let rig = Rig::new(&routes.map(|(name, keys)| table(&format!("body = '{name}'\n{keys}"))).concat());
    let all = "X-Canary: always\nUser-Agent: bot/2\nCookie: a=b; beta=1\n";
    for (line, headers, expected) in [
        ("GET /a", "X-Canary: never\n", "wide"),
        ("GET /a?%76=a+b&debug", "", "query"),
        ("GET /a?v=a+b", "", "wide"),
        ("GET /a/x%2Fy?v=a+b&debug", "X-Canary: always\n", "header"),
        ("GET /a", all, "two"),
        ("DELETE /%61", all, "method"),
        ("delete /a", "", "method"),
    ] {
        assert_eq!(
            rig.connect().ask(&format!("{line} HTTP/1.1\nHost: a\n{headers}\n")).text(),
            expected,
            "{line}"
        );
    }
}

#[test]
fn a_prefix_is_replaced_and_the_rest_kept() {
    let recorder = Recorder::new();
    let routes = [("/a", "strip_prefix = true"), ("/b/c", "replace_prefix = '/v2/'")];
    let rig = Rig::new(&routes.map(|(path, keys)| route(path, &recorder.upstream, keys)).concat());
    for (sent, forwarded) in [
        ("/a", "/"),
        ("/%61/x%2Fy?q=%20", "/x%2Fy?q=%20"),
        ("/a//host/admin", "/host/admin"),
        ("/b/c", "/v2"),
        ("/b/c/d/../e/", "/v2/e/"),
    ] {
        assert_eq!((rig.get(sent).status, &*recorder.last().target), (200, forwarded), "{sent}");
    }
    assert_eq!(rig.get("/b/c/../../secret").status, 400);
}

#[test]
fn a_clients_text_stays_text_and_an_unknown_variable_literal() {
    let routes = [
        "path_regex = '/old(.*)'\nredirect = 'https://b.test$1?from=$request_uri'\nstatus = 308",
        "path = '/page'\ncontent_type = 'text/html'\nbody = '<b>$http_x_name</b>'\n\
         response_headers_set = ['X-Price: $5 $nope', 'X-Path: $uri', 'X-None: $arg_none']",
    ];
    let rig = Rig::new(&routes.map(table).concat());
    let moved = rig.get("/old.c.test/%0d%0a?a&b");
    let location = "https://b.test/.c.test/%0D%0A?from=%2Fold.c.test%2F%250d%250a%3Fa%26b";
    assert_eq!((moved.status, moved.header("location").as_deref()), (308, Some(location)));
    let page = rig.connect().get("/page/%0aX:1", "X-Name: <i>\n");
    assert_eq!(page.text(), "<b>&#60;i&#62;</b>");
    assert_eq!(page.header("content-type").as_deref(), Some("text/html"));
    let headers = ["x-price", "x-path", "x-none"].map(|name| page.header(name).unwrap_or_default());
    assert_eq!(headers, ["$5 $nope", "/page/%0AX:1", ""]);
    rig.terminator.wait_for_log("$nope is not a variable");
}

#[test]
fn error_pages_replace_our_errors_and_if_asked_the_upstreams() {
    let (dead, failing) = (ReservedPort::new(), Upstream::http_with(|_| http_response(500, &[], b"trace")));
    let pages = Recorder::answering(|_| http_response(200, &[], b"fetched"));
    let fetch = |from: &dyn std::fmt::Display| {
        format!("error_page = [{{ on = '5xx', intercept = true, url = 'http://{from}/$status' }}]")
    };
    let routes = [
        route("/dead", &dead, ""),
        route("/theirs", &failing, ""),
        route("/fetched", &failing, &fetch(&pages.upstream)),
        route("/unfetched", &failing, &fetch(&dead)),
    ];
    let rig = Rig::new(&format!(
        "error_page = [{{ on = [404, '5xx'], body = 'sorry $status' }}]\n{}",
        routes.concat()
    ));
    for (path, status, text) in [
        ("/none", 404, "sorry 404"),
        ("/dead", 502, "sorry 502"),
        ("/theirs", 500, "trace"),
        ("/fetched", 500, "fetched"),
        ("/unfetched", 500, "trace"),
    ] {
        let response = rig.connect().get(path, "Cookie: a=b\n");
        assert_eq!((response.status, response.text()), (status, text), "{path}");
    }
    let asked = pages.last();
    assert_eq!(
        (&*asked.target, asked.header("x-original-uri"), asked.header("cookie")),
        ("/500", Some("/fetched"), None)
    );
}

#[test]
fn a_request_has_one_id_at_the_upstream_in_its_response_and_in_the_log() {
    let recorder = Recorder::new();
    let rig = Rig::to(&recorder.upstream, "request_id = true\naccess_log = true");
    let ids = ["", "X-Request-ID: a\" b\nX_Request_ID: c\n", "X-Request-ID: brought-1\n"].map(|headers| {
        let id = rig.connect().get("/", headers).header("x-request-id").unwrap();
        assert_eq!(
            ["x-request-id", "x_request_id"].map(|name| recorder.last().header(name) == Some(&id)),
            [true, false]
        );
        rig.terminator.wait_for_stdout(&id);
        id
    });
    assert!(ids[0] != ids[1] && ids[0].len() == 32 && ids[1].len() == 32 && ids[2] == "brought-1", "{ids:?}");
}

#[test]
fn cors_answers_listed_origins_before_auth_and_on_errors() {
    let upstream = Upstream::http_with(|_| http_response(200, &[("Access-Control-Allow-Origin", "*")], b""));
    let closed = route("/closed", &upstream, "allow_from = ['192.0.2.1']");
    let rig =
        Rig::to(&upstream, &format!("cors_origins = ['https://*.a.test']\ncors_headers = ['*']\n{closed}"));
    let asked =
        "Origin: https://x.a.test\nAccess-Control-Request-Method: PUT\nAccess-Control-Request-Headers: x-y\n";
    let preflight = rig.connect().ask(&format!("OPTIONS /closed HTTP/1.1\nHost: a\n{asked}\n"));
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-headers").as_deref()),
        (204, Some("x-y"))
    );
    for (path, origin, is_allowed) in [
        ("/closed", "https://X.a.test", true),
        ("/", "https://y.x.a.test", false),
        ("/", "https://x.a.test.b.test", false),
        ("/", "https://b.test/.a.test", false),
        ("/", "http://x.a.test", false),
    ] {
        let response = rig.connect().get(path, &format!("Origin: {origin}\n"));
        assert_eq!(response.header("access-control-allow-origin").as_deref(), is_allowed.then_some(origin));
        assert_eq!(response.header("vary").as_deref(), Some("Origin"));
    }
}

#[test]
fn a_mirror_gets_the_whole_request_and_holds_up_nothing() {
    let (main, mirror, mute) = (Recorder::new(), Recorder::new(), after_head(|_, stream| hear_out(stream)));
    let rig = Rig::to(&main.upstream, &format!("mirror = ['http://{}', 'http://{mute}']", mirror.upstream));
    let body = payload(1, 300_000);
    let file = format!("@{}", rig.files.write("body", &body));
    for (flags, count) in
        [&["--http2"][..], &["--http1.1", "-H", "Transfer-Encoding: chunked"]].into_iter().zip(1..)
    {
        assert_eq!(rig.curl_status("/a?b", &[flags, &["--data-binary", &file]].concat()), "200");
        eventually("the copy", || mirror.count_for("/a?b") == count);
        assert!(main.last().body == body && mirror.last().body == body);
    }
}

#[test]
fn a_mirror_gets_its_share_of_the_requests() {
    let (main, mirror) = (Upstream::http("ok"), Recorder::new());
    let copied = |(path, percent)| {
        route(path, &main, &format!("mirror = 'http://{}'\nmirror_percent = {percent}", mirror.upstream))
    };
    let rig = Rig::new(&[("/none", 0), ("/half", 50), ("/all", 100)].map(copied).concat());
    let mut client = rig.connect();
    for path in ["/none", "/half", "/all"] {
        assert!((0..100).all(|_| client.get(path, "").status == 200));
    }
    eventually("the copies", || mirror.count_for("/all") == 100);
    assert!(mirror.count_for("/none") == 0 && (20..=80).contains(&mirror.count_for("/half")));
}

#[test]
fn a_group_cannot_begin_a_rewritten_path_with_two_slashes() {
    let recorder = Recorder::new();
    Rig::to(&recorder.upstream, &table("path_regex = '/app(.*)'\nrewrite = '/$1'")).get("/app/x/admin");
    assert_eq!(recorder.last().target, "/x/admin");
}
