//! The first minute: `demo`, and what a failed start says.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use test_support::{
    Authority, Identity, KeyType, Process, Scratch, Signal, Terminator, Upstream, eventually, run, tool,
};

use crate::site::{Site, assert_contains};

#[test]
fn the_demo_prints_a_curl_line_that_works() {
    let mut demo = Terminator::start(&["demo", "--port", "0"]);
    let line = demo.wait_for_stdout("curl ");
    assert!(demo.address().ip().is_loopback());
    let reply = run(Command::new("sh").args(["-c", &line]).env("no_proxy", "localhost")).success();
    assert_contains(&reply, &["Hello"]);

    let certificate = line.split(' ').skip_while(|word| *word != "--cacert").nth(1).unwrap();
    assert!(demo.terminate().success());
    assert!(!Path::new(certificate).exists());
}

#[test]
fn a_missing_file_is_named() {
    let files = Scratch::new();
    let missing = files.path("missing.pem");
    assert_contains(&refusal(&identity(), &["--cert", &missing]), &[&missing, "no such file"]);
    assert_contains(&refusal(&identity(), &["--key", &missing]), &[&missing, "no such file"]);
}

#[test]
fn a_key_that_does_not_match_is_named() {
    let stranger = identity();
    assert_contains(&refusal(&identity(), &["--key", &stranger.key_path]), &[&stranger.key_path, "match"]);
}

#[test]
fn a_port_in_use_is_named() {
    let other = Upstream::echo();
    for flag in ["--listen", "--admin"] {
        assert_contains(&refusal(&identity(), &[flag, &other.to_string()]), &[&other.to_string(), "in use"]);
    }
}

#[test]
fn a_second_copy_cannot_take_the_same_port() {
    let first = Site::echo(&[]);
    let address = first.address().to_string();
    assert_contains(&refusal(&identity(), &["--listen", &address]), &[&address, "in use"]);
    // Port reuse needs the consent of both.
    assert_contains(&refusal(&identity(), &["--listen", &address, "--reuse-port"]), &[&address, "in use"]);
    first.established();
}

#[test]
fn no_encrypted_file_makes_it_ask_for_a_passphrase_on_its_terminal() {
    let (identity, files) = (identity(), Scratch::new());
    let Identity { cert_path, key_path, .. } = &identity;
    let locked = ["pkcs8 -topk8", "pkcs8 -topk8 -outform DER", "ec -aes128", "pkcs12 -export -nocerts"]
        .map(|conversion| lock(&files, key_path, conversion));
    // PEM allows any block to be encrypted.
    let header = "-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00112233445566778899AABBCCDDEEFF\n\n";
    let certificate =
        files.write("locked.crt", identity.chain_pem().replacen("-----\nM", &format!("{header}A"), 1));
    for path in locked.iter().chain([&certificate]) {
        for flag in ["--key", "--cert", "--client-ca", "--crl"] {
            let authority = ["--client-ca", cert_path].into_iter().filter(|_| flag == "--crl");
            let flags: Vec<_> = authority.chain([flag, path]).collect();
            let arguments = Terminator::flags(&identity, "127.0.0.1:1", &flags).join(" ");
            let line = format!("'{}' check {arguments}", Terminator::binary().display());
            let mut command = Command::new(tool("script"));
            command.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
            // Its input stays open, so a prompt would wait for ever.
            let mut terminal = Process::spawn(command.stdin(Stdio::piped()));
            terminal.wait_for_stdout(path);
            assert_eq!(terminal.wait().code(), Some(1));
            assert!(terminal.stdout().starts_with("error: "), "{}", terminal.stdout());
        }
    }
}

#[test]
fn sighup_during_the_first_load_is_survived() {
    let (identity, files) = (identity(), Scratch::new());
    let slow_key = lock(&files, &identity.key_path, "pkcs8 -topk8 -iter 3000000");
    let mut command = Terminator::command();
    command.args(Terminator::flags(&identity, "127.0.0.1:1", &["--key", &slow_key]));
    let starting = Process::spawn(command.env("TLS_TERMINATOR_PASSPHRASE", "secret"));
    eventually("the key is being decrypted", || starting.cpu_time() > Duration::from_millis(80));
    starting.signal(Signal::HUP);
    assert_eq!(starting.count_log("listening"), 0, "the signal came too late to show anything");
    assert_eq!(Terminator::adopt(starting).admin_get("/readyz").0, 200);
}

/// The path of `key` after one of OpenSSL's conversions, under the passphrase `secret`.
fn lock(files: &Scratch, key: &str, conversion: &str) -> String {
    let path = files.path(&format!("locked-{}", fastrand::u32(..)));
    let mut command = Command::new(tool("openssl"));
    run(command.args(conversion.split(' ')).args(["-in", key, "-out", &path, "-passout", "pass:secret"]))
        .success();
    path
}

fn identity() -> Identity {
    Authority::root().localhost(KeyType::P256)
}

/// The one line of a start that fails.
#[track_caller]
fn refusal(identity: &Identity, flags: &[&str]) -> String {
    let upstream = Upstream::echo();
    let error = run(Terminator::command().args(Terminator::flags(identity, &upstream, flags))).failure();
    assert_eq!(error.lines().count(), 1, "{error}");
    error
}
