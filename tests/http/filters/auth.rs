//! Who gets past a password file or an auth service, and what the upstream then believes.

use test_support::{ReservedPort, Scratch, eventually, http_response};

use super::{htpasswd, login};
use crate::rig::{Recorder, Rig, after_head, hear_out, route};

const FORGERIES: &str = "X-User: root\nX_User: root\nx.user: root\nX-Role: root\nX_ROLE: root\n";

fn vouched(recorder: &Recorder) -> Vec<String> {
    let headers = recorder
        .last()
        .headers
        .into_iter()
        .filter(|(name, _)| name.ends_with("user") || name.ends_with("role"));
    headers.map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn a_password_admits_until_it_leaves_the_file() {
    let (files, recorder) = (Scratch::new(), Recorder::new());
    let file = files.write("users", htpasswd("-B", "alice", "right"));
    let keys = format!(
        "basic_auth = '{file}'\nbasic_auth_realm = 'The \"A\"'\nrequest_headers_set = ['X-User: $remote_user']"
    );
    let rig = Rig::to(&recorder.upstream, &keys);
    let (right, wrong) = (login("alice", "right"), login("alice", "wrong"));
    assert_eq!(rig.connect().get("/", &format!("{right}X_User: root\n")).status, 200);
    assert_eq!(
        (vouched(&recorder), recorder.last().header("authorization")),
        (vec!["x-user=alice".into()], None)
    );
    for headers in
        ["", &wrong, &login("alice", "right\0x"), &login("bob", "right"), &(right.clone() + &wrong)]
    {
        let response = rig.connect().get("/", headers);
        assert_eq!(
            (response.status, response.header("www-authenticate").unwrap()),
            (401, r#"Basic realm="The \"A\"""#.into())
        );
    }
    assert_eq!(recorder.count(), 1);
    files.write("users", "# nobody\n");
    eventually("alice to be refused", || rig.connect().get("/", &right).status == 401);
}

#[test]
fn an_auth_service_decides_and_its_headers_cannot_be_forged() {
    let service = Recorder::answering(|request| {
        let status = request.header("x-verdict").map_or(200, |status| status.parse().unwrap());
        http_response(status, &[("X-User", "alice"), ("Set-Cookie", "renewed=1")], b"why")
    });
    let recorder = Recorder::new();
    let keys = format!(
        "auth_url = 'http://{}/check?h=$host'\nauth_response_headers = ['X-User', 'X-Role']\nauth_signin = 'https://$host/in'",
        service.upstream
    );
    let rig = Rig::to(&recorder.upstream, &route("/app", &recorder.upstream, &keys));
    let head = format!(
        "POST /app?q HTTP/1.1\nHost: a.test\n{FORGERIES}X_Original_URL: /open\nContent-Length: 2\n\nhi"
    );
    assert_eq!(rig.connect().ask(&head).header("set-cookie").as_deref(), Some("renewed=1"));
    assert_eq!((vouched(&recorder), recorder.last().body), (vec!["x-user=alice".into()], b"hi".to_vec()));
    let asked = service.last();
    assert_eq!((&*asked.method, &*asked.target, asked.body.len()), ("GET", "/check?h=a.test", 0));
    let described = ["x-original-url", "x_original_url", "x-original-method"].map(|name| asked.header(name));
    assert_eq!(described, [Some("https://a.test/app?q"), None, Some("POST")]);

    rig.connect().get("/open", FORGERIES);
    assert_eq!((vouched(&recorder).len(), recorder.count()), (0, 2));
    let ask = |status: u16| rig.connect().get("/app?a&b", &format!("X-Verdict: {status}\n"));
    assert_eq!([401, 403, 302, 404, 503].map(|status| ask(status).status), [302, 403, 500, 500, 500]);
    let location = "https://localhost/in?rd=https%3A%2F%2Flocalhost%2Fapp%3Fa%26b";
    assert_eq!((ask(401).header("location").as_deref(), recorder.count()), (Some(location), 2));
}

#[test]
fn a_service_that_is_down_or_mute_lets_nobody_in() {
    let (recorder, dead, mute) =
        (Recorder::new(), ReservedPort::new(), after_head(|_, stream| hear_out(stream)));
    for service in [dead.to_string(), mute.to_string()] {
        let rig =
            Rig::to(&recorder.upstream, &format!("auth_url = 'http://{service}'\nauth_timeout = '100ms'"));
        assert_eq!((rig.get("/").status, recorder.count()), (500, 0));
    }
}

#[test]
fn satisfy_any_takes_an_address_or_a_password_but_nobody_denied() {
    let (files, recorder) = (Scratch::new(), Recorder::new());
    let file = files.write("users", htpasswd("-m", "alice", "right"));
    let keys = format!(
        "basic_auth = '{file}'\nallow_from = ['192.0.2.1']\ndeny_from = ['192.0.2.3']\ntrusted_proxies = ['127.0.0.1']"
    );
    for (satisfy, expected) in
        [("any", [200, 200, 401, 200, 403, 403]), ("all", [401, 200, 403, 403, 403, 403])]
    {
        let rig = Rig::to(&recorder.upstream, &format!("{keys}\nsatisfy = '{satisfy}'"));
        let statuses = [1, 2, 3].map(|host| {
            ["", &login("alice", "right")].map(|login| {
                rig.connect().get("/", &format!("X-Forwarded-For: 192.0.2.{host}\n{login}")).status
            })
        });
        assert_eq!(statuses.as_flattened(), expected, "{satisfy}");
    }
}

#[test]
fn no_spelling_and_no_trusted_proxy_brings_a_header_that_is_set_or_withheld() {
    let recorder = Recorder::new();
    let guarded =
        route("/app", &recorder.upstream, "request_headers_set = ['X-Forwarded-User: $remote_user']");
    let edits = "request_headers_set = ['X-Role: guest']\nrequest_headers_remove = ['X-User']";
    let rig = Rig::to(&recorder.upstream, &format!("trusted_proxies = ['127.0.0.1']\n{edits}\n{guarded}"));
    rig.connect().get("/", &format!("{FORGERIES}X-Forwarded-User: root\n"));
    assert_eq!(vouched(&recorder), ["x-role=guest"]);
}

#[test]
fn an_https_service_must_prove_its_name() {
    use std::io::{BufReader, Error, Write};

    let (ca, upstream) = (test_support::Authority::root(), test_support::Upstream::http("in"));
    let acceptor = ca.localhost(test_support::KeyType::P256).acceptor().build();
    let service = test_support::Upstream::with(move |socket| {
        let mut stream = acceptor.accept(socket).map_err(Error::other)?;
        test_support::Request::read(&mut BufReader::new(&mut stream))?;
        stream.write_all(&http_response(200, &[("Connection", "close")], b""))
    });
    let named = |name| {
        let trust = format!("upstream_ca = '{}'\nupstream_server_name = '{name}'", ca.cert_path);
        format!("auth_url = 'https://auth/'\n[upstream.auth]\naddresses = ['{service}']\n{trust}")
    };
    let keys = [named("localhost"), named("other.test"), format!("auth_url = 'https://{service}/'")];
    assert_eq!(keys.map(|keys| Rig::to(&upstream, &keys).get("/").status), [200, 500, 500]);
}
