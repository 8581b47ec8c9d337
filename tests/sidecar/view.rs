//! `/status`, `check --print`, the log of a reload, and the alerts.

use std::io::Write;
use std::process::Command;

use serde_json::json;
use test_support::{
    Authority, Identity, KeyType, ReservedPort, Scratch, Terminator, Upstream, eventually, repository, run,
    tool,
};

use crate::common::{command, connect, serve, serve_file, status, unix_now};

const HOSTILE: &str = "<script>alert('x')</script>\"\\\n\u{202e}";
const SECRET: &str = "hunter2";

struct Site {
    ca: Authority,
    identity: Identity,
    files: Scratch,
    upstreams: (Upstream, ReservedPort),
}

impl Site {
    fn new() -> Self {
        let (ca, files) = (Authority::root(), Scratch::new());
        let identity = ca
            .leaf("shop")
            .dns("shop.test")
            .dns("*.shop.test")
            .ip("192.0.2.1")
            .key_type(KeyType::Rsa2048)
            .issue();
        files.write("certs/shop.pem", identity.bundle_pem());
        files.write("certs/z<i>.pem", ca.leaf(HOSTILE).valid_days(-9, -1).issue().bundle_pem());
        files.write("ca.pem", ca.cert_pem());
        files.write("crl.pem", ca.crl(&[]));
        Self { ca, identity, files, upstreams: (Upstream::echo(), ReservedPort::new()) }
    }

    fn config(&self) -> String {
        let (alive, dead) = &self.upstreams;
        format!(
            "[upstream.app]\naddresses = ['{alive}', '{dead}']\nhealth_check = 'tcp'\nhealth_fall = 1\n\
             [[listener]]\nname = 'web'\nlisten = '127.0.0.1:0'\nmode = 'http'\ncert = 'certs'\nupstream = 'app'\n\
             client_ca = 'ca.pem'\ncrl = 'crl.pem'\nrequest_headers_set = ['Authorization: Bearer {SECRET}']\n\
             [[listener.route]]\npath = '/api'\nauth_url = 'http://app/check?key={SECRET}'\n"
        )
    }
}

#[test]
fn the_status_says_what_is_loaded_and_how_the_last_reload_went() {
    let site = Site::new();
    let server = serve_file(&site.files, &site.config());
    server.wait_for_metric("upstream_healthy", &[], 1.0);
    let report = status(&server);
    let listener = json!({
        "name": "web", "address": server.address().to_string(), "listening": true,
        "mode": "http", "tls": true, "client_certificates": true,
    });
    assert_eq!((&report["state"], &report["listeners"]), (&json!("ready"), &json!([listener])));
    let certificate = &report["certificates"][0];
    assert_eq!(certificate["names"], json!(["shop.test", "*.shop.test", "192.0.2.1"]));
    assert_eq!(certificate["source"], site.files.path("certs/shop.pem"));
    assert_eq!((&certificate["key"], &certificate["listeners"]), (&json!("RSA-2048"), &json!(["web"])));
    let expiry = humantime::parse_rfc3339(certificate["not_after"].as_str().unwrap()).unwrap();
    let expiry = expiry.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() as i64;
    assert!(site.identity.cert.not_after() == openssl::asn1::Asn1Time::from_unix(expiry).unwrap());
    assert_eq!(
        server.metric("certificate_name_expiry_timestamp_seconds", &[("name", "*.shop.test")]),
        expiry as f64
    );
    assert_eq!(
        (&report["certificates"][1]["names"], &report["certificates"][1]["expired"]),
        (&json!([HOSTILE]), &json!(true))
    );
    assert_eq!(report["crls"][0]["source"], site.files.path("crl.pem"));
    assert_eq!(report["crls"][0]["issuer"], report["authorities"][0]["subject"]);
    assert_eq!(
        [0, 1].map(|index| report["upstreams"][index]["healthy"].as_bool()),
        [Some(true), Some(false)]
    );
    assert!(
        report["backends"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["name"] == "software" && it["available"] == true)
    );
    assert!(report["last_reload"].is_null());

    site.files.write("terminator.toml", site.config() + "tpyo = 1");
    eventually("the refusal", || status(&server)["last_reload"]["successful"] == false);
    assert!(status(&server)["last_reload"]["error"].as_str().unwrap().contains("tpyo"));
    site.files.write("terminator.toml", site.config());
    eventually("the reload", || status(&server)["last_reload"]["successful"] == true);
}

#[test]
fn the_status_lists_a_device() {
    let site = Site::new();
    let mut command = qat_model_run::command(Terminator::binary(), "vfs=1");
    let server = Terminator::spawn(command.args(Terminator::flags(
        &site.identity,
        &site.upstreams.0,
        &["--backend", "qat"],
    )));
    eventually("the device", || status(&server)["devices"][0]["up"] == true);
}

#[test]
fn a_name_stays_text_and_no_secret_appears() {
    let site = Site::new();
    let server = serve_file(&site.files, &site.config());
    site.files.write("terminator.toml", site.config() + "'<img src=x>' = 1");
    server.wait_for_log("reload failed");
    let mut browser = connect(server.admin());
    browser.write_all(b"GET /status HTTP/1.0\r\nAccept: text/html,*/*\r\n\r\n").unwrap();
    let page = std::io::read_to_string(browser).unwrap();
    assert!(page.contains("content-type: text/html") && page.contains("default-src 'none'"));
    assert!(page.contains("&#60;script&#62;alert(&#39;x&#39;)") && page.contains(r"\u{202e}"), "{page}");
    let key = site.identity.key_pem().lines().nth(3).unwrap().to_owned();
    for forbidden in ["<script", "<img", "<i>", "\u{202e}"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
    assert!(![SECRET, &key].iter().any(|secret| (status(&server).to_string() + &page).contains(secret)));
    let mut promtool = Command::new(tool("promtool"));
    let checked =
        test_support::run_with_input(promtool.args(["check", "metrics"]), server.metrics().as_bytes());
    assert!(!checked.stderr.contains("parsing error"), "{}", checked.stderr);
}

#[test]
fn the_printed_configuration_is_a_file_that_says_the_same() {
    let site = Site::new();
    let cert = site.files.path("certs/shop.pem");
    let mut flags = command(&format!("check --print --cert {cert} --upstream :1,:2 --strict-sni"));
    let printed = run(flags.env("TLS_TERMINATOR_IDLE_TIMEOUT", "5m")).success();
    for line in [
        "workers = \"2\"  # --workers",
        "upstream = [\":1\", \":2\"]  # --upstream",
        "strict_sni = true",
        "idle_timeout = \"5m\"  # TLS_TERMINATOR_IDLE_TIMEOUT",
        "# handshake_timeout: 10s",
    ] {
        assert!(printed.contains(line), "{line} is not in: {printed}");
    }
    assert!(!printed.contains("max_streams") && !printed.contains("# idle_timeout"));

    let print = |text: &str| {
        run(&mut command(&format!("check --print --config {}", site.files.write("t.toml", text)))).success()
    };
    let settings = |text: &str| text.parse::<toml::Table>().unwrap();
    assert_eq!(settings(&print(&printed)), settings(&printed));
    let printed = print(&site.config());
    assert!(printed.contains("Authorization:(hidden)") && !printed.contains(SECRET), "{printed}");
    assert_eq!(settings(&printed)["listener"][0]["route"][0]["path"].as_str(), Some("/api"));
    assert_eq!(settings(&print(&printed)), settings(&printed));
}

#[test]
fn a_reload_logs_what_has_changed_and_nothing_else() {
    let site = Site::new();
    let server = serve_file(&site.files, &site.config());
    let changed =
        site.config().replace("mode =", "idle_timeout = '5m'\nmode =").replace("Bearer ", "Bearer new-");
    site.files.write("terminator.toml", changed.replace("health_fall = 1\n", ""));
    server.wait_for_log(r#"setting added setting="listener[web].idle_timeout" to="5m""#);
    server.wait_for_log(r#"setting changed setting="listener[web].request_headers_set""#);
    server.wait_for_log(r#"setting removed setting="upstream[app].health_fall" from="1""#);
    site.files.write("crl.pem", site.ca.crl(&[&site.identity]));
    assert!(server.wait_for_log("file changed").contains("crl.pem"));
    site.files.write("certs/shop.pem", site.ca.named("renewed.test").bundle_pem());
    assert!(server.wait_for_log("certificate changed").contains("renewed.test"));
    assert_eq!(["setting=", "INFO certificate", SECRET].map(|text| server.count_log(text)), [3, 1, 0]);

    let hosts: String =
        (0..500).map(|number| format!("[[listener.host]]\nnames = 'h{number}.test'\n")).collect();
    site.files.write("terminator.toml", changed + &hosts);
    server.wait_for_log("more changes are not listed count=461");
}

#[test]
fn the_alerts_on_identities_fire_when_they_should_and_their_metrics_exist() {
    let rules = ["test", "rules", "tests/sidecar/alerts.yaml"];
    run(Command::new(tool("promtool")).args(rules).current_dir(repository())).success();
    let files = Scratch::new();
    let acme = format!(
        "--acme a.test --acme-agree-terms --acme-directory https://127.0.0.1:1/?{SECRET} --acme-storage {}",
        files.path("")
    );
    let server = serve(&format!("--upstream :1 {acme}"));
    server.wait_for_metric("acme_certificate_missing", &[("name", "a.test")], 1.0);
    eventually("a failure", || server.metric("acme_failures", &[("name", "a.test")]) > 0.0);
    assert!(!(server.log() + &status(&server).to_string()).contains(SECRET));
    assert!(server.metric("acme_next_order_timestamp_seconds", &[]) > (unix_now() - 3600) as f64);
}
