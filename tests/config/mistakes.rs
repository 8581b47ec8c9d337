//! A mistake in the settings is one line that says where it is and why.

use test_support::{Terminator, run};

use crate::fixture::{Setup, assert_refused};

#[test]
fn an_unknown_key_gets_its_line_and_the_nearest_valid_key() {
    let setup = Setup::new();
    for (rest, line, hint) in [
        ("clinet_ca = 'ca.pem'", "line 6", "\"client_ca\""),
        ("Idle-Timeout = 5", "line 6", "\"idle_timeout\""),
        ("\n[[listener.host]]\nname = 'a.test'", "line 8", "\"names\""),
        ("[[listeners]]", "line 6", "\"listener\""),
        ("workers = 2", "line 6", "at the top"),
    ] {
        setup.assert_config_refused(&setup.listener(rest), &["terminator.toml", line, hint]);
    }
    setup.assert_config_refused("listen = ':8443'", &["line 1", "[[listener]]"]);
}

#[test]
fn a_key_that_is_like_no_valid_one_gets_no_suggestion() {
    let setup = Setup::new();
    for key in ["throttle_rate", "worker_processes", "root", "x", "ssl_session_cache", "bind"] {
        let config = setup.write_config(&setup.listener(&format!("{key} = 1")));
        let message = run(Terminator::command().args(["check", "--config", &config])).failure();
        assert!(message.trim_end().ends_with(&format!("unknown key \"{key}\"")), "{message}");
    }
}

#[test]
fn a_file_that_is_not_a_configuration_is_named() {
    let setup = Setup::new();
    setup.assert_config_refused("", &["terminator.toml", "no [[listener]]"]);
    setup.assert_config_refused(&setup.listener("name = “web”"), &["line 6", "curly quotes"]);
    setup.assert_config_refused("listener:\n  listen: 1", &["line 1", "TOML"]);
    setup.assert_config_refused(&format!("a = {}", "[".repeat(100_000)), &["line 1"]);
}

#[test]
fn a_value_that_is_zero_huge_or_garbled_is_refused() {
    let setup = Setup::new();
    for flags in [
        "--workers 0",
        "--workers 100000",
        "--max-connections -1",
        "--max-handshakes 0",
        "--handshake-timeout 0",
        "--idle-timeout 9999years",
        "--connect-timeout soon",
        "--ticket-rotation 1ms",
        "--offload-threshold lots",
        "--offload rsa",
        "--records-in-flight 65 --records pipelined",
        "--max-header-size 1 --mode http",
        "--accept-proxy 10.0.0.0/33",
        "--tls-versions 1.1",
        "--suites RC4-MD5",
        "--groups P-192",
        "--backend gpu",
        "--listen 8443",
        "--allow-dns a.*.test --client-ca ca.pem",
        "--allow-uri spiffe://corp* --client-ca ca.pem",
    ] {
        let mut words = flags.split(' ');
        setup.assert_flags_refused(flags, &[words.next().unwrap(), words.next().unwrap()]);
    }
    setup.assert_config_refused(&setup.listener("idle_timeout = 0"), &["line 6: idle_timeout"]);
    assert_refused(
        setup.command(Some("check"), "").env("TLS_TERMINATOR_MODE", "udp"),
        &["TLS_TERMINATOR_MODE", "tcp, http"],
    );
}

#[test]
fn a_setting_that_would_have_no_effect_is_refused() {
    let setup = Setup::new();
    for (flags, why) in [
        ("--crl ca.pem", "--client-ca"),
        ("--allow-cn alice", "--client-ca"),
        ("--client-auth required", "--client-ca"),
        ("--client-ca ca.pem --client-auth off", "switched off"),
        ("--early-data", "HTTP mode"),
        ("--upstream-protocol http2", "HTTP mode"),
        ("--upstream-alpn h2 --upstream-ca ca.pem --mode http", "TCP mode"),
        ("--upstream-allow-uri spiffe://corp/db", "--upstream-tls"),
        ("--starttls postgres --mode http", "TCP mode"),
        ("--alpn h2 --starttls postgres", "--starttls"),
        ("--handshake-burst-per-address 5", "--handshake-rate-per-address"),
        ("--per-address-exempt ::1", "no effect"),
        ("--allow-from ::1 --listen unix:socket", "no address"),
        ("--acme-email a@example.com", "--acme"),
        ("--spiffe-socket unix:///nowhere", "no effect"),
        ("--cert tls.crt --mode http --plain", "no TLS"),
        ("--redirect-to-https --mode http", "plain"),
        ("--hsts-preload --mode http", "--hsts"),
        ("--health-rise 2", "--health-check"),
        ("--records-in-flight 4 --records openssl", "pipelined"),
    ] {
        setup.assert_flags_refused(flags, &[flags.split(' ').next().unwrap(), why]);
    }
}

#[test]
fn a_listeners_flag_or_variable_beside_a_file_is_refused() {
    let setup = Setup::new();
    let arguments = ["check", "--config", &setup.write_config(&setup.listener(""))];
    assert_refused(
        Terminator::command().args(arguments).args(["--client-ca", "ca.pem"]),
        &["--client-ca", "--config"],
    );
    assert_refused(
        Terminator::command().args(arguments).env("TLS_TERMINATOR_CRL", "crl.pem"),
        &["TLS_TERMINATOR_CRL"],
    );
}

#[test]
fn an_empty_value_never_switches_a_check_off() {
    let setup = Setup::new();
    assert_refused(
        setup.command(Some("check"), "").env("TLS_TERMINATOR_CLIENT_CA", ""),
        &["CLIENT_CA", "empty"],
    );
    setup.assert_flags_refused("--client-ca ca.pem --allow-dns=", &["--allow-dns", "empty"]);
    for rest in
        ["allow_cn = []\nclient_ca = 'ca.pem'", "allow_dns = ''\nclient_ca = 'ca.pem'", "client_ca = []"]
    {
        setup.assert_config_refused(&setup.listener(rest), &["line 6"]);
    }
}

#[test]
fn a_host_cannot_lose_a_client_check_by_accident() {
    let setup = Setup::new();
    setup.files.write("crl.pem", setup.ca.crl(&[]));
    let passthrough = "[[listener.host]]\nnames = 'a.test'\nupstream = ':1'\npassthrough = true";
    for rest in [
        format!("{passthrough}\nclient_ca = 'ca.pem'"),
        format!("client_ca = 'ca.pem'\n{passthrough}"),
        format!("[[listener.host]]\nnames = '*.test'\nclient_ca = 'ca.pem'\n{passthrough}"),
    ] {
        setup.assert_config_refused(&setup.listener(&rest), &["passthrough", "client_ca"]);
    }
    let own_policy =
        "client_ca = 'ca.pem'\ncrl = 'crl.pem'\n[[listener.host]]\nnames = 'a.test'\nclient_ca = 'ca.pem'";
    setup.assert_config_refused(&setup.listener(own_policy), &["line 10", "CRLs"]);
}

#[test]
fn a_host_cannot_lose_an_address_check_by_accident() {
    let setup = Setup::new();
    let host = "[[listener.host]]\nnames = 'a.test'\nupstream = ':1'";
    let (http, guard) = ("mode = 'http'", "allow_from = '10.0.0.0/8'");
    let passthrough = format!("{http}\n{guard}\n{host}\npassthrough = true");
    setup.assert_config_refused(&setup.listener(&passthrough), &["line 7: allow_from", "passthrough"]);
    let hidden = format!("{http}\n{host}\n[[listener.route]]\nname = 'admin'\npath = '/admin'\n{guard}");
    setup.assert_config_refused(&setup.listener(&hidden), &["a.test", "hides admin"]);
}

#[test]
fn nothing_may_be_given_twice() {
    let setup = Setup::new();
    let on = |address| setup.listener("").replace("'127.0.0.1:0'", address);
    let route = "[[listener.route]]\npath = '/a'\n";
    for (text, expected) in [
        (setup.listener("name = 'web'").repeat(2), "two listeners are named"),
        (on("':8443'") + &on("'127.0.0.1:8443'"), "taken by listener-1"),
        (format!("admin = ':8443'\n{}", on("':8443'")), "taken by admin"),
        (
            setup.listener("[[listener.host]]\nnames = 'a.test'\n[[listener.host]]\nnames = 'A.test.'"),
            "listed twice",
        ),
        (setup.listener(&format!("mode = 'http'\n{route}{route}")), "already has this host and path"),
        (setup.listener("cert = 'tls.crt'"), "line 6"),
    ] {
        setup.assert_config_refused(&text, &[expected]);
    }
    setup.assert_flags_refused("--upstream :1 --upstream :1", &["--upstream", "twice"]);
}

#[test]
fn what_is_missing_is_named() {
    let setup = Setup::new();
    assert_refused(&mut Terminator::command(), &["--listen"]);
    for key in ["listen", "upstream", "cert"] {
        let without = setup.listener("").replace(&format!("\n{key} ="), "\n#");
        setup.assert_config_refused(&without, &["terminator.toml", &format!("needs {key}")]);
    }
    let unknown = setup
        .listener("[[listener.host]]\nnames = 'a.test'\nupstream = 'ap'\n[upstream.app]\naddresses = ':1'");
    setup.assert_config_refused(&unknown, &["line 8", "\"ap\""]);
}
