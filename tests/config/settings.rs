//! Settings take effect, wherever they are written.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;

use test_support::{Client, ReservedPort, Terminator, Upstream, Version, payload, run};

use crate::fixture::{Setup, gets_in};

#[test]
fn every_example_is_valid() {
    let setup = Setup::new();
    setup.files.write("tls/tls.crt", setup.identity.chain_pem());
    setup.files.write("tls/tls.key", setup.identity.key_pem());
    setup.files.write("certs/site.pem", setup.identity.bundle_pem());
    setup.files.write("clients/ca.pem", setup.ca.cert_pem());
    setup.files.write("servers/ca.pem", setup.ca.cert_pem());
    setup.files.write("clients/crl.pem", setup.ca.crl(&[]));
    setup.files.write("ticket.key", payload(1, 80));
    setup.files.write("staff.htpasswd", "alice:{PLAIN}example\n");
    let examples: Vec<_> =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")).unwrap().collect();
    assert!(examples.len() >= 4);
    for example in examples.into_iter().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let text = fs::read_to_string(example).unwrap();
        let config = setup.write_config(&text.replace("acme-v02.api.letsencrypt.org", "127.0.0.1:1"));
        let checked = run(Terminator::command().args(["check", "--config", &config]));
        assert_eq!(checked.stderr, "");
        assert!(checked.success().starts_with("ok"));
    }
}

#[test]
fn check_binds_nothing() {
    let (setup, taken) = (Setup::new(), Upstream::echo());
    let report = run(&mut setup.command(Some("check"), &format!("--listen {taken}"))).success();
    assert!(report.contains("1 listener(s), 1 certificate(s), 1 upstream(s)"), "{report}");
}

#[test]
fn variables_alone_make_a_listener_and_a_flag_beats_one() {
    let (setup, dead) = (Setup::new(), ReservedPort::new());
    let mut command = Terminator::command();
    command.current_dir(setup.files.root()).args(["--upstream", &setup.upstream.to_string()]).envs([
        ("TLS_TERMINATOR_LISTEN", "127.0.0.1:0"),
        ("TLS_TERMINATOR_UPSTREAM", &dead.to_string()),
        ("TLS_TERMINATOR_CERT", "tls.crt"),
        ("TLS_TERMINATOR_KEY", "tls.key"),
        ("TLS_TERMINATOR_ALPN", "one, two"),
        ("TLS_TERMINATOR_STRICT_SNI", "true"),
        ("TLS_TERMINATOR_WORKERS", ""),
    ]);
    let terminator = Terminator::spawn(&mut command);
    let mut connection = setup.client().alpn(&["two"]).connect(terminator.listener("default")).unwrap();
    connection.echo("ping").unwrap();
    assert_eq!(connection.alpn(), Some("two"));
    assert!(!gets_in(&setup.client().without_sni(), &terminator));
}

#[test]
fn a_process_wide_flag_beats_the_file() {
    let setup = Setup::new();
    let config = setup.write_config(&format!("log_format = 'text'\n{}", setup.listener("")));
    let terminator = Terminator::start(&["--config", &config, "--log-format", "json"]);
    assert!(terminator.log().starts_with('{'), "{}", terminator.log());
}

#[test]
fn a_file_holds_many_listeners_each_with_its_own_settings() {
    let (setup, other) = (Setup::new(), Upstream::named("other"));
    let second = setup.ca.named("localhost");
    setup.files.write("second.pem", second.bundle_pem());
    let terminator = setup.serve_config(&setup.listener(&format!(
        "[[listener]]\nlisten = '127.0.0.1:0'\nupstream = 'other'\nprofile = 'modern'\n\
         [[listener.certificate]]\ncert = 'second.pem'\n[upstream.other]\naddresses = ['{other}']"
    )));
    let old = setup.client().version(Version::Tls12);
    assert!(old.connect(terminator.listener("listener-1")).unwrap().served_by(&setup.identity));
    assert!(old.connect(terminator.listener("listener-2")).is_err());
    let mut connection = setup.client().connect(terminator.listener("listener-2")).unwrap();
    assert!(connection.served_by(&second));
    assert_eq!(connection.read_line().unwrap().trim(), "other");
}

#[test]
fn a_listener_may_be_on_a_host_name_or_a_socket_beside_the_file() {
    let setup = Setup::new();
    let on = |address| setup.listener("").replace("'127.0.0.1:0'", address);
    let terminator = setup.serve_config(&(on("'localhost:0'") + &on("'unix:front.sock'")));
    assert!(setup.serves(&terminator, &setup.identity));
    let mut socket = UnixStream::connect(setup.files.path("front.sock")).unwrap();
    socket.write_all(&setup.client().hello()).unwrap();
    let mut record_type = [0];
    socket.read_exact(&mut record_type).unwrap();
    assert_eq!(record_type, [22], "a handshake record");
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let setup = Setup::new();
    let text =
        format!("\u{feff}# Größe\n{}", setup.listener("idle_timeout = '1h 30m'")).replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        run(Terminator::command().args(["check", "--config", &setup.files.write("saved.toml", bytes)]))
            .success();
    }
}

#[test]
fn an_upstream_for_a_name_leaves_its_client_policy_in_force() {
    let (setup, own) = (Setup::new(), Upstream::echo());
    setup.files.write(
        "tls.crt",
        setup.ca.leaf("a").dns("*.test.example").key(setup.identity.key.clone()).issue().chain_pem(),
    );
    let host = format!("[[listener.host]]\nnames = 'a.test.example'\nupstream = '{own}'");
    let client = || setup.client().name("a.test.example");
    for holder in ["", "[[listener.host]]\nnames = '*.test.example'\nupstream = ':1'"] {
        let terminator =
            setup.serve_config(&setup.listener(&format!("{holder}\nclient_ca = 'ca.pem'\n{host}")));
        let before = own.accepted();
        assert!(!gets_in(&client(), &terminator));
        assert!(gets_in(&client().identity(&setup.ca.named("client")), &terminator));
        assert_eq!(own.accepted(), before + 1);
    }
}

#[test]
fn a_guarded_name_shares_an_upstream_with_open_ones_only_on_request_and_with_a_warning() {
    let setup = Setup::new();
    let guarded = "[[listener.host]]\nnames = 'admin.test'\nclient_ca = 'ca.pem'";
    let wildcard = "[[listener.host]]\nnames = '*.test'\nupstream = ':1'";
    let exempt = "client_ca = 'ca.pem'\n[[listener.host]]\nnames = 'admin.test'\nclient_auth = 'off'";
    for rest in [guarded, &format!("{wildcard}\n{guarded}"), exempt] {
        setup.assert_config_refused(&setup.listener(rest), &["admin.test", "its own upstream"]);
    }
    let terminator =
        setup.serve_config(&setup.listener(&format!("{guarded}\nupstream = '{}'", setup.upstream)));
    assert!(terminator.wait_for_log("both lead to").contains("WARN"));
    setup.serve_config(&setup.listener(&format!("mode = 'http'\n{guarded}"))).wait_for_log("both lead to");
}

#[test]
fn a_route_for_one_host_leaves_a_guard_on_every_host_in_force() {
    let (setup, site) = (Setup::new(), Upstream::http("site"));
    let terminator = setup.serve_config(&format!(
        "[[listener]]\nlisten = '127.0.0.1:0'\nmode = 'http'\nplain = true\nupstream = '{site}'\n\
         [[listener.route]]\npath = '/admin'\nallow_from = '192.0.2.0/24'\n\
         [[listener.route]]\nhosts = 'a.test'\npath = '/api'\nstatus = 204\n\
         [[listener.route]]\nhosts = 'b.test'\npath = '/admin'\nstatus = 410"
    ));
    for (host, path, expected) in [
        ("a.test", "/api", "204"),
        ("a.test", "/admin", "403"),
        ("a.test", "/", "200"),
        ("b.test", "/admin", "410"),
        ("c.test", "/api", "200"),
    ] {
        assert_eq!(status(terminator.address(), host, path), expected, "{host}{path}");
    }
}

#[test]
fn the_legacy_profile_and_a_misspelt_variable_are_warned_about() {
    let setup = Setup::new();
    let mut command = setup.command(None, "--profile legacy");
    let terminator = Terminator::spawn(command.env("TLS_TERMINATOR_CLIENTCA", "ca.pem"));
    assert!(terminator.wait_for_log("legacy profile").contains("WARN"));
    terminator.wait_for_log("did you mean TLS_TERMINATOR_CLIENT_CA");
    assert!(gets_in(&Client::new(&setup.ca), &terminator));
}

fn status(address: SocketAddr, host: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    socket.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start["HTTP/1.1 ".len()..]).into_owned()
}
