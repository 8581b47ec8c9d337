//! What must reach the other side as it was sent: 1xx responses, spellings, cookies and logins.

use std::io::{BufReader, Write};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use test_support::{Request, Upstream, http_response, run, tool};

use crate::frames::{self, DATA, END_HEADERS, END_STREAM, HEADERS, Http2, OK};
use crate::rig::{Gate, Recorder, Rig, VERSIONS, after_head, route};

#[test]
fn cookies_count_as_one_header_over_http2() {
    let recorder = Recorder::new();
    let rig = Rig::to(&recorder.upstream, "");
    let cookies: Vec<_> = (0..1500).map(|number| format!("c{number}=1")).collect();
    let mut fields = frames::fields("GET");
    fields.extend(cookies.iter().map(|cookie| ("cookie".into(), cookie.clone().into())));
    let mut client = Http2::connect(&rig);
    client.send_head(1, &fields, true).unwrap();
    assert!(client.until(HEADERS).unwrap().payload.starts_with(OK));
    assert_eq!(recorder.last().header("cookie"), Some(&*cookies.join("; ")));
}

#[test]
fn java_gets_its_100_in_either_version_unless_it_is_refused() {
    let upstream = Upstream::http_with(|request| http_response(200, &[], &request.body));
    let rig = Rig::to(&upstream, "");
    let program = test_support::repository().join("tests/http/Expecting.java");
    let url = format!("https://localhost:{}/", rig.terminator.address().port());
    let output = run(Command::new(tool("java"))
        .arg("-XX:TieredStopAtLevel=1")
        .arg(program)
        .args([&url, &rig.ca.cert_path]))
    .success();
    assert_eq!(output, "HTTP_1_1 200 body\nHTTP_2 200 body\n");

    let rig = Rig::route(&upstream, "max_body_size = 3");
    let arguments = ["--http2", "-i", "-H", "Expect: 100-continue", "-d", "body"];
    assert!(run(&mut rig.curl("/", &arguments)).stdout.starts_with("HTTP/2 413"));
}

#[test]
fn early_hints_arrive_before_the_response_is_ready() {
    for (version, protocol) in
        VERSIONS.into_iter().flat_map(|version| [(version, "http1"), (version, "http2")])
    {
        let (has_hints, awaits_hints) = Gate::pair();
        let upstream = if protocol == "http1" {
            after_head(move |_, stream| {
                stream
                    .get_mut()
                    .write_all(b"HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\nx-secret: 1\r\n\r\n")?;
                awaits_hints.wait();
                stream.get_mut().write_all(&http_response(200, &[], b"page"))
            })
        } else {
            frames::server(move |server| {
                let stream = server.until(HEADERS)?.stream;
                let hints = [(":status", "103"), ("link", "</a.css>"), ("x-secret", "1")];
                server.send_head(
                    stream,
                    &hints.map(|(name, value)| (name.into(), value.into())).into(),
                    false,
                )?;
                awaits_hints.wait();
                server.send(HEADERS, END_HEADERS, stream, OK)?;
                server.send(DATA, END_STREAM, stream, b"page")
            })
        };
        let rig = Rig::route(
            &upstream,
            &format!("upstream_protocol = '{protocol}'\nresponse_headers_remove = 'x-secret'"),
        );
        let mut curl = test_support::Process::spawn(&mut rig.curl("/", &[version, "-v"]));
        curl.wait_for_log("link: </a.css>");
        has_hints.open();
        assert!(curl.wait().success() && curl.stdout() == "page" && !curl.log().contains("x-secret"));
    }
}

#[test]
fn an_http10_client_gets_no_1xx() {
    let upstream = Upstream::http_with(|_| {
        [b"HTTP/1.1 103 Early Hints\r\n\r\n", &http_response(200, &[], b"")[..]].concat()
    });
    assert_eq!(Rig::to(&upstream, "").connect().ask("GET / HTTP/1.0\n\n").status, 200);
}

#[test]
fn header_names_keep_their_spelling_if_asked() {
    let upstream = after_head(|head, stream| {
        let fields = [("ETag", "1"), ("x-CASE", "1"), ("X-case", "2")];
        stream.get_mut().write_all(&http_response(200, &fields, head.as_bytes()))
    });
    let rig = Rig::to(&upstream, "preserve_header_case = true\nrequest_headers_set = 'x-added: 1'");
    let arguments =
        ["--http1.1", "-i", "-H", "SOAPAction: a", "-H", "x-lower: 1", "-H", "X_Forwarded_For: 1"];
    let both = run(&mut rig.curl("/", &arguments)).success();
    for line in
        ["ETag: 1", "x-CASE: 1", "X-case: 2", "Date: ", "SOAPAction: a", "x-lower: 1", "X-Added: 1", "Host: "]
    {
        assert!(both.contains(&format!("\r\n{line}")), "{line} in {both}");
    }
    assert!(!both.contains("X_Forwarded_For"));
    assert!(run(&mut Rig::to(&upstream, "").curl("/", &arguments)).success().contains("soapaction: a"));
}

#[test]
fn odd_characters_in_a_target_pass_as_they_are_or_escaped_after_a_rewrite() {
    let recorder = Recorder::new();
    let rig = Rig::to(&recorder.upstream, &route("/old", &recorder.upstream, "rewrite = '/new'"));
    for (sent, received) in [(r#"/<a>?f={"a":1}"#, r#"/<a>?f={"a":1}"#), ("/old?to=<a>", "/new?to=%3Ca%3E")] {
        assert_eq!((rig.get(sent).status, &*recorder.last().target), (200, received));
    }
}

/// As IIS does, it logs a connection in with NTLM's last message, and then says which connection that is.
fn with_ntlm() -> Upstream {
    static LOGINS: AtomicUsize = AtomicUsize::new(1);
    // A challenge with the flags for Unicode and NTLM.
    const CHALLENGE: &str = "NTLM TlRMTVNTUAACAAAAAAAAACgAAAABggAAU3J2Tm9uY2UAAAAAAAAAAA==";
    Upstream::with(|stream| {
        let (mut reader, mut is_challenged, mut login) = (BufReader::new(&stream), false, None);
        while let Some(request) = Request::read(&mut reader)? {
            let message = request.header("authorization").unwrap_or_default();
            if is_challenged && message.starts_with("NTLM TlRMTVNTUAAD") {
                login = Some(LOGINS.fetch_add(1, Ordering::Relaxed));
            }
            is_challenged = message.starts_with("NTLM TlRMTVNTUAAB");
            (&stream).write_all(&match login {
                _ if is_challenged => http_response(401, &[("www-authenticate", CHALLENGE)], b""),
                Some(login) => http_response(200, &[], format!("{login}\n").as_bytes()),
                None => http_response(401, &[("www-authenticate", "NTLM")], b""),
            })?;
        }
        Ok(())
    })
}

#[test]
fn ntlm_completes_and_logs_in_only_its_own_client() {
    let upstreams = [with_ntlm(), with_ntlm()].map(|upstream| (upstream.to_string(), upstream));
    let rig = Rig::new(&format!("upstream = {:?}", upstreams.each_ref().map(|(address, _)| address)));
    let mut stranger = rig.connect();
    let mut curl = rig.curl("/", &["--http1.1", "--ntlm", "-u", "alice:secret", "--fail"]);
    let logins = run(curl.args(["https://localhost/2", "https://localhost/3"])).success();
    assert!(matches!(logins.lines().collect::<Vec<_>>()[..], [a, b, c] if a == b && b == c), "{logins}");

    let mut member = rig.connect();
    let statuses = ["TlRMTVNTUAAB", "TlRMTVNTUAAD"]
        .map(|text| member.get("/", &format!("Authorization: NTLM {text}\n")).status);
    assert_eq!(statuses, [401, 200]);
    for _ in 0..4 {
        assert_eq!([stranger.get("/", "").status, member.get("/", "").status], [401, 200]);
    }
}

#[test]
fn a_proxy_in_front_gets_no_login_for_its_other_users() {
    let upstream = with_ntlm();
    let rig = Rig::to(&upstream, "trusted_proxies = ['127.0.0.0/8']");
    let mut proxy = rig.connect();
    for headers in ["Authorization: NTLM TlRMTVNTUAAB\n", "Authorization: NTLM TlRMTVNTUAAD\n", ""] {
        assert_eq!(proxy.get("/", headers).status, 401);
    }
}
