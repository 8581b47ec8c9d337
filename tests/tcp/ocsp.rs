//! Stapling from a watched file.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use test_support::{
    Authority, Identity, KeyType, Scratch, Terminator, Upstream, curl, eventually, eventually_some, run,
    s_client, tool,
};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_fresh_response_is_stapled_and_curl_verifies_it() {
    let stapling = Stapling::new();
    let server = stapling.serve(&stapling.response(&stapling.identity));
    for version in ["1.2", "1.3"] {
        let mut command = curl(&stapling.root, server.address(), "https://localhost/");
        assert_eq!(run(command.args(["--cert-status", "--tls-max", version])).success(), "ok");
    }
}

#[test]
fn a_workers_own_copy_of_a_busy_certificate_keeps_its_chain_and_staple() {
    let stapling = Stapling::new();
    let server = stapling.serve(&stapling.response(&stapling.identity));
    let mut command = curl(&stapling.root, server.address(), "https://localhost/[1-120]");
    command.args([
        "--cert-status",
        "--parallel",
        "--parallel-immediate",
        "--parallel-max",
        "120",
        "--no-sessionid",
    ]);
    assert_eq!(run(&mut command).success(), "ok".repeat(120));
}

#[test]
fn a_stale_response_is_not_stapled_until_the_file_is_renewed() {
    let stapling = Stapling::new();
    let fresh = stapling.response(&stapling.identity);
    let server = stapling.serve(&expiring_at(&fresh, SystemTime::now() - HOUR));
    assert!(!stapling.is_stapled(&server));
    server.wait_for_log("OCSP");
    stapling.files.write("staple.der", fresh);
    eventually("the new response is stapled", || stapling.is_stapled(&server));
}

#[test]
fn a_response_that_goes_stale_while_serving_is_no_longer_stapled() {
    let stapling = Stapling::new();
    let fresh = stapling.response(&stapling.identity);
    let server = eventually_some("a start before the response is stale", || {
        let server = stapling.serve(&expiring_at(&fresh, SystemTime::now() + Duration::from_secs(3)));
        stapling.is_stapled(&server).then_some(server)
    });
    std::thread::sleep(Duration::from_secs(3));
    assert!(!stapling.is_stapled(&server));
}

#[test]
fn a_response_for_another_certificate_is_not_stapled() {
    let stapling = Stapling::new();
    let server = stapling.serve(&stapling.response(&stapling.issuer.named("other.test")));
    assert!(!stapling.is_stapled(&server));
    server.wait_for_log("another certificate");
}

struct Stapling {
    root: Authority,
    issuer: Authority,
    identity: Identity,
    upstream: Upstream,
    files: Scratch,
}

impl Stapling {
    fn new() -> Self {
        let root = Authority::root();
        let issuer = root.intermediate();
        let identity = issuer.localhost(KeyType::P256);
        Self { root, issuer, identity, upstream: Upstream::http("ok"), files: Scratch::new() }
    }

    fn serve(&self, response: &[u8]) -> Terminator {
        Terminator::serve(
            &self.identity,
            &self.upstream,
            &["--ocsp", &self.files.write("staple.der", response)],
        )
    }

    /// OpenSSL's responder says that `subject` is good for a day.
    fn response(&self, subject: &Identity) -> Vec<u8> {
        let serial = subject.cert.serial_number().to_bn().unwrap().to_hex_str().unwrap();
        let index =
            self.files.write("index.txt", format!("V\t491231000000Z\t\t{serial}\tunknown\t/CN=any\n"));
        let key = self.files.write("issuer.key", self.issuer.key.private_key_to_pem_pkcs8().unwrap());
        let (issuer, output) = (&self.issuer.cert_path, self.files.path("response.der"));
        let mut responder = Command::new(tool("openssl"));
        responder.args([
            "ocsp", "-index", &index, "-CA", issuer, "-rsigner", issuer, "-rkey", &key, "-ndays", "1",
        ]);
        responder.args([
            "-issuer",
            issuer,
            "-cert",
            &subject.cert_path,
            "-no_nonce",
            "-resp_no_certs",
            "-noverify",
        ]);
        run(responder.args(["-respout", &output])).success();
        fs::read(output).unwrap()
    }

    fn is_stapled(&self, server: &Terminator) -> bool {
        let output = run(s_client(&self.root, server.address(), "localhost").arg("-status")).success();
        let stapled = output.contains("Cert Status: good");
        assert_ne!(stapled, output.contains("no response sent"), "{output}");
        stapled
    }
}

/// The responder counts in whole minutes from now, so this rewrites the last time in the response, its
/// nextUpdate. That breaks the signature, which is for clients to check, and `s_client` does not.
fn expiring_at(response: &[u8], time: SystemTime) -> Vec<u8> {
    const GENERALIZED_TIME: &[u8] = b"\x18\x0f20";
    let text = humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':', 'T'], "");
    let start = response.windows(4).rposition(|bytes| bytes == GENERALIZED_TIME).unwrap() + 2;
    [&response[..start], text.as_bytes(), &response[start + text.len()..]].concat()
}
