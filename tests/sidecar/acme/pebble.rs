//! Pebble, Let's Encrypt's test authority, behind a gate at which a test can hold, drop or answer requests.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use openssl::x509::X509;
use serde_json::{Value, json};
use test_support::{
    Authority, Client, KeyType, Process, Request, ReservedPort, Scratch, Upstream, curl, run, tool,
};

use crate::common::wait_until_listening;

pub(super) const EAB_KEY: &str = "c2l4dGVlbiBieXRlcyB0d2ljZSwgZm9yIGEgdGVzdCE";

pub(super) enum Verdict {
    Pass,
    /// Pebble acts on it, and its answer is lost.
    LoseAnswer,
    Drop,
    Answer(Vec<u8>),
    /// The directory does not mention renewal information.
    HideAdvice,
}

type Rule = Arc<dyn Fn(&str) -> Verdict + Send + Sync>;

pub(super) struct Pebble {
    server: Process,
    _dns: Process,
    /// Where it validates TLS-ALPN-01 and HTTP-01.
    pub(super) tls_port: ReservedPort,
    pub(super) http_port: ReservedPort,
    /// Of its own HTTPS.
    pub(super) ca: Authority,
    pub(super) files: Scratch,
    gate: Upstream,
    rule: Arc<Mutex<Rule>>,
    paths: Arc<Mutex<Vec<String>>>,
    /// The API, the management interface, and DNS with its own.
    ports: [ReservedPort; 4],
}

impl Pebble {
    /// Its certificates last 90 days. For much shorter ones, its advice may be to renew at once.
    pub(super) fn start() -> Self {
        Self::with(&json!({}), 0)
    }

    /// `settings` replace those of its configuration.
    pub(super) fn with(settings: &Value, percent_of_nonces_rejected: u8) -> Self {
        let (ca, files, ports) = (Authority::root(), Scratch::new(), [(); 4].map(|()| ReservedPort::new()));
        let (identity, tls_port, http_port) =
            (ca.localhost(KeyType::P256), ReservedPort::new(), ReservedPort::new());
        let [api, management, dns, dns_management] = ports.each_ref().map(ToString::to_string);
        let mut config = json!({
            "listenAddress": api, "managementListenAddress": management,
            "certificate": identity.cert_path, "privateKey": identity.key_path, "keyAlgorithm": "ecdsa",
            "tlsPort": tls_port.address().port(), "httpPort": http_port.address().port(),
            "retryAfter": { "authz": 1, "order": 1 }, "externalAccountMACKeys": { "customer": EAB_KEY },
            "profiles": { "usual": { "validityPeriod": 90 * 86_400 } },
        });
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let mut resolver = Command::new(tool("pebble-challtestsrv"));
        resolver.args(["-dnsserver", &dns, "-management", &dns_management, "-defaultIPv6="]);
        let _dns = Process::spawn(resolver.args(["-doh=", "-http01=", "-https01=", "-tlsalpn01="]));
        let mut server = Command::new(tool("pebble"));
        server.args([
            "-dnsserver",
            &dns,
            "-config",
            &files.write("pebble.json", json!({ "pebble": config }).to_string()),
        ]);
        server.env_clear().envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0")]);
        let server =
            Process::spawn(server.env("PEBBLE_WFE_NONCEREJECT", percent_of_nonces_rejected.to_string()));
        ports.iter().for_each(|port| wait_until_listening(port.address()));

        let (rule, paths) = (
            Arc::new(Mutex::new(Arc::new(|_: &str| Verdict::Pass) as Rule)),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let (acceptor, client, api) = (identity.acceptor().build(), Client::new(&ca), ports[0].address());
        let (present_rule, seen) = (Arc::clone(&rule), Arc::clone(&paths));
        let gate = Upstream::with(move |stream: TcpStream| {
            let mut stream = BufReader::new(acceptor.accept(stream).map_err(io::Error::other)?);
            let Some(request) = Request::read(&mut stream)? else { return Ok(()) };
            seen.lock().unwrap().push(request.target.clone());
            let rule = Arc::clone(&present_rule.lock().unwrap());
            let answer = match rule(&request.target) {
                Verdict::Pass => forward(&client, api, &request)?,
                Verdict::LoseAnswer => return forward(&client, api, &request).map(drop),
                Verdict::Drop => return Ok(()),
                Verdict::Answer(answer) => answer,
                Verdict::HideAdvice => {
                    let answer = String::from_utf8(forward(&client, api, &request)?).unwrap();
                    answer.replace("renewalInfo", "xenewalInfo").into()
                }
            };
            stream.get_mut().write_all(&answer)
        });
        Self { server, _dns, tls_port, http_port, ca, files, gate, rule, paths, ports }
    }

    /// `rule` is given each request's path, and may take its time.
    pub(super) fn gate(&self, rule: impl Fn(&str) -> Verdict + Send + Sync + 'static) {
        *self.rule.lock().unwrap() = Arc::new(rule);
    }

    pub(super) fn directory(&self) -> String {
        format!("https://{}/dir", self.gate)
    }

    /// All that ACME needs but the names.
    pub(super) fn flags(&self) -> String {
        let (directory, ca, storage) = (self.directory(), &self.ca.cert_path, self.files.path("storage"));
        format!("--acme-directory {directory} --acme-ca {ca} --acme-storage {storage} --acme-agree-terms")
    }

    /// How many requests have come to the gate for paths that start so.
    pub(super) fn requests(&self, prefix: &str) -> usize {
        self.paths.lock().unwrap().iter().filter(|path| path.starts_with(prefix)).count()
    }

    /// How many lines of its log have this text.
    pub(super) fn count(&self, text: &str) -> usize {
        self.server.stdout().matches(text).count()
    }

    /// It trusts what Pebble issues.
    pub(super) fn client(&self) -> Client {
        let mut root = self.ca.clone();
        root.cert = X509::from_pem(run(&mut self.manage("roots/0")).success().as_bytes()).unwrap();
        Client::new(&root)
    }

    pub(super) fn advise_renewing(&self, certificate: &X509) {
        let window =
            json!({ "suggestedWindow": { "start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z" } });
        let pem = String::from_utf8(certificate.to_pem().unwrap()).unwrap();
        let body = json!({ "Certificate": pem, "ARIResponse": window.to_string() });
        run(self.manage("set-renewal-info/").args(["--data", &body.to_string()])).success();
    }

    fn manage(&self, path: &str) -> Command {
        let mut command = curl(&self.ca, self.ports[1].address(), &format!("https://localhost/{path}"));
        command.arg("--fail");
        command
    }
}

/// Pebble makes its URLs of the `Host`, so they lead to the gate too.
fn forward(client: &Client, api: SocketAddr, request: &Request) -> io::Result<Vec<u8>> {
    let headers: String =
        request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head =
        format!("{} {} HTTP/1.1\r\n{headers}connection: close\r\n\r\n", request.method, request.target);
    let (mut connection, mut answer) = (client.connect(api)?, Vec::new());
    connection.send([head.as_bytes(), &request.body].concat())?;
    connection.read_to_end(&mut answer).map(|_| answer)
}
