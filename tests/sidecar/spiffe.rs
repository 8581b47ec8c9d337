//! The Workload API, served by grpc-go, with go-spiffe's workloads as peers.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{ChildStdin, Command, Stdio};

use openssl::base64::encode_block;
use openssl::hash::MessageDigest;
use openssl::x509::extension::{KeyUsage, SubjectAlternativeName};
use openssl::x509::{X509, X509Crl};
use serde_json::{Value, json};
use test_support::{Authority, Identity, Process, Scratch, Terminator, Upstream, eventually, run, tool};

use crate::common::{assert_refused, command, example, greeting, serve, serve_file, status};

const API: &str = "spiffe://example.com/api";
const WEB: &str = "spiffe://example.com/web/front";
const DB: &str = "spiffe://example.com/db";
const BILLING: &str = "spiffe://partner.example/billing";

struct Agent {
    process: Process,
    input: ChildStdin,
    states: usize,
    socket: String,
}

impl Agent {
    fn start(socket: String, state: &Value) -> Self {
        let process = Process::spawn(peer(&["agent", &socket]).stdin(Stdio::piped()));
        let mut agent = Self { input: process.stdin(), process, states: 0, socket };
        agent.give(state);
        agent
    }

    fn give(&mut self, state: &Value) {
        self.input.write_all(format!("{state}\n").as_bytes()).unwrap();
        self.states += 1;
        self.process.wait_for_stdout(&format!("state {}.", self.states));
    }
}

fn peer(arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("spiffe-peer"));
    command.args(arguments);
    command
}

/// As SPIRE makes them: no DNS name, and a key usage. Its files are those of another certificate.
fn svid_for(ca: &Authority, id: &str, seconds: i64) -> Identity {
    let mut identity = ca.leaf("unused").valid_seconds(-60, seconds).issue();
    let (mut builder, model) = (X509::builder().unwrap(), &identity.cert);
    builder.set_version(2).unwrap();
    builder.set_serial_number(model.serial_number()).unwrap();
    builder.set_issuer_name(model.issuer_name()).unwrap();
    builder.set_not_before(model.not_before()).unwrap();
    builder.set_not_after(model.not_after()).unwrap();
    builder.set_pubkey(&identity.key).unwrap();
    let names = SubjectAlternativeName::new().critical().uri(id).build(&builder.x509v3_context(None, None));
    builder.append_extension(names.unwrap()).unwrap();
    builder.append_extension(KeyUsage::new().critical().digital_signature().build().unwrap()).unwrap();
    builder.sign(&ca.key, MessageDigest::sha256()).unwrap();
    identity.cert = builder.build();
    identity
}

fn bundle(ca: &Authority) -> String {
    encode_block(&ca.cert.to_der().unwrap())
}

fn entry(id: &str, identity: &Identity, root: &Authority) -> Value {
    let chain =
        [&identity.cert].into_iter().chain(&identity.intermediates).flat_map(|it| it.to_der().unwrap());
    let (chain, key) =
        (encode_block(&Vec::from_iter(chain)), encode_block(&identity.key.private_key_to_pkcs8().unwrap()));
    json!({ "spiffeId": id, "x509Svid": chain, "x509SvidKey": key, "bundle": bundle(root) })
}

/// Two trust domains, of which the first has an agent.
struct Mesh {
    ca: Authority,
    partner: Authority,
    files: Scratch,
    app: Upstream,
}

impl Mesh {
    fn new() -> Self {
        Self {
            ca: Authority::root(),
            partner: Authority::root(),
            files: Scratch::new(),
            app: Upstream::named("app"),
        }
    }

    fn state(&self, id: &str, seconds: i64) -> Value {
        let svid = svid_for(&self.ca.intermediate(), id, seconds);
        let federated = json!({ "spiffe://partner.example": bundle(&self.partner) });
        json!({ "svids": [entry(id, &svid, &self.ca)], "federatedBundles": federated })
    }

    fn agent(&self, id: &str) -> Agent {
        Agent::start(self.files.path(&id.replace('/', "_")), &self.state(id, 3600))
    }

    fn inbound(&self, agent: &Agent, flags: &str) -> Terminator {
        serve(&format!("--spiffe --spiffe-socket unix://{} --upstream {} {flags}", agent.socket, self.app))
    }

    fn outbound(&self, agent: &Agent, upstream: SocketAddr, id: &str) -> Terminator {
        let mut command =
            command(&format!("--plain --upstream {upstream} --upstream-spiffe --upstream-allow-uri {id}"));
        Terminator::spawn(command.env("SPIFFE_ENDPOINT_SOCKET", format!("unix://{}", agent.socket)))
    }

    /// Whether the holder of `identity` reaches the application. It does not verify the server.
    fn admits(&self, server: &Terminator, identity: &Identity) -> bool {
        self.visit(server.address(), identity).is_some()
    }

    /// The server's certificate.
    fn visit(&self, address: SocketAddr, identity: &Identity) -> Option<X509> {
        use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
        let mut connector = SslConnector::builder(SslMethod::tls_client()).unwrap();
        connector.set_verify(SslVerifyMode::NONE);
        connector
            .set_certificate(&identity.cert)
            .and_then(|()| connector.set_private_key(&identity.key))
            .unwrap();
        let mut stream = connector.build().connect("any.test", crate::common::connect(address)).ok()?;
        std::io::Read::read_exact(&mut stream, &mut [0; 4]).ok().and(stream.ssl().peer_certificate())
    }
}

#[test]
fn the_example_speaks_with_go_spiffe_in_both_directions() {
    let mesh = Mesh::new();
    let [own, web, db] = [API, WEB, DB].map(|id| mesh.agent(id));
    let database = Process::spawn(&mut peer(&["server", &db.socket, API]));
    let values = [
        ("unix:///run/spire/agent.sock", &*format!("unix://{}", own.socket)),
        (":8443", "127.0.0.1:0"),
        ("127.0.0.1:8080", &mesh.app.to_string()),
        ("127.0.0.1:5432", "127.0.0.1:0"),
        ("db.internal:5432", &database.wait_for_stdout("127.0.0.1")),
    ];
    let server = serve_file(&mesh.files, &example("spiffe.toml", &values));
    let call = |agent: &Agent| {
        run(&mut peer(&["client", &agent.socket, &server.listener("inbound").to_string(), API]))
    };
    assert_eq!(call(&web).success(), "app\n");
    call(&db).failure();
    for _ in 0..3 {
        assert_eq!(greeting(server.listener("outbound")), format!("hello {API}"));
    }
    let status = status(&server);
    assert_eq!(status["spiffe"]["trust_domains"], json!(["example.com", "partner.example"]));
    assert_eq!(status["certificates"][0]["names"], json!([API]));
    server.wait_for_log("client_not_allowed");
    assert_eq!(server.count_log("WARN"), 1, "only the refused client");
}

#[test]
fn a_client_is_verified_against_its_own_domains_bundle_alone() {
    let mesh = Mesh::new();
    let agent = mesh.agent(API);
    let server = mesh
        .inbound(&agent, "--allow-uri spiffe://example.com/*,spiffe://partner.example/*,spiffe://unknown/*");
    let (ca, partner) = (&mesh.ca, &mesh.partner);
    for (issuer, id, is_let_in) in [
        (ca, WEB, true),
        (partner, BILLING, true),
        (partner, WEB, false),
        (ca, BILLING, false),
        (ca, "spiffe://unknown/web", false),
        (ca, "spiffe://example.com/web/./x", false),
        (&Authority::root(), WEB, false),
    ] {
        assert_eq!(mesh.admits(&server, &svid_for(issuer, id, 3600)), is_let_in, "{id}");
    }
    assert!(!mesh.admits(&server, &partner.leaf("both").uri(BILLING).uri(WEB).issue()));
    assert!(!mesh.admits(&server, &ca.named("no-uri.test")));

    let by_default = mesh.inbound(&agent, "");
    let visitors = [svid_for(ca, WEB, 3600), svid_for(partner, BILLING, 3600)];
    assert_eq!(visitors.each_ref().map(|visitor| mesh.admits(&by_default, visitor)), [true, false]);
    let own = mesh.files.write("own.pem", ca.named("public.test").bundle_pem());
    let bundles_alone = serve(&format!(
        "--cert {own} --client-spiffe --spiffe-socket {} --upstream {}",
        agent.socket, mesh.app
    ));
    assert_eq!(visitors.each_ref().map(|visitor| mesh.admits(&bundles_alone, visitor)), [true, false]);
}

#[test]
fn so_is_an_upstream() {
    let mesh = Mesh::new();
    let agent = mesh.agent(API);
    for (issuer, id, expected) in
        [(&mesh.ca, DB, "app"), (&mesh.partner, BILLING, "app"), (&mesh.partner, DB, ""), (&mesh.ca, WEB, "")]
    {
        let cert = mesh.files.write("server.pem", svid_for(issuer, id, 3600).bundle_pem());
        let server = serve(&format!("--cert {cert} --upstream {}", mesh.app));
        let tunnel = mesh.outbound(&agent, server.address(), &format!("{DB},{BILLING}"));
        assert_eq!([(); 2].map(|()| greeting(tunnel.address())), [expected; 2], "{id}");
        let resumed = server.metric("handshakes_total", &[("resumed", "true")]);
        assert_eq!(resumed, if expected.is_empty() { 0.0 } else { 1.0 });
    }
}

#[test]
fn each_message_replaces_all_even_while_the_configuration_is_broken() {
    let mesh = Mesh::new();
    let mut agent = mesh.agent(API);
    let config = format!(
        "spiffe_socket = '{}'\nspiffe_id = '{API}'\n[[listener]]\nlisten = '127.0.0.1:0'\nspiffe = true\nupstream = '{}'\n\
         allow_uri = ['{WEB}', '{BILLING}']",
        agent.socket, mesh.app
    );
    let server = serve_file(&mesh.files, &config);
    let (web, billing) = (svid_for(&mesh.ca, WEB, 3600), svid_for(&mesh.partner, BILLING, 3600));
    assert!(mesh.admits(&server, &billing));
    mesh.files.write("terminator.toml", "broken");
    server.wait_for_metric("last_reload_successful", &[], 0.0);

    let renewed = svid_for(&mesh.ca, API, 3600);
    let mut state = json!({ "svids": [mesh.state(DB, 3600)["svids"][0], entry(API, &renewed, &mesh.ca)] });
    agent.give(&state);
    eventually("the new certificate", || mesh.visit(server.address(), &web).as_ref() == Some(&renewed.cert));
    assert!(!mesh.admits(&server, &billing));
    assert_eq!(server.metric("last_reload_successful", &[]), 0.0);

    let crl = X509Crl::from_pem(mesh.ca.crl(&[&web]).as_bytes()).unwrap().to_der().unwrap();
    state["crl"] = json!([encode_block(&crl)]);
    // Far more than HTTP/2's first window.
    let many = (0..1000).map(|number| (format!("spiffe://domain-{number}"), bundle(&mesh.ca).into()));
    state["federatedBundles"] = Value::Object(many.collect());
    state["federatedBundles"]["spiffe://partner.example"] = bundle(&mesh.partner).into();
    state["federatedBundles"]["spiffe://damaged.example"] = "AAAA".into();
    agent.give(&state);
    eventually("the partner to be back", || mesh.admits(&server, &billing));
    assert!(!mesh.admits(&server, &web));

    let mut forged = crl;
    *forged.last_mut().unwrap() ^= 1;
    let mut with_forged_crl = state.clone();
    with_forged_crl["crl"] = json!([encode_block(&forged)]);
    agent.give(&with_forged_crl);
    server.wait_for_log("its message is no use: a CRL");
    state["svids"][1]["x509SvidKey"] = state["svids"][0]["x509SvidKey"].clone();
    agent.give(&state);
    server.wait_for_log("the key does not match");
    assert!(mesh.admits(&server, &billing));

    agent.give(&json!({}));
    eventually("the identity to be withdrawn", || !mesh.admits(&server, &billing));
    assert_eq!(server.admin_get("/readyz").0, 503);
    agent.give(&mesh.state(API, 3600));
    eventually("it to be back", || mesh.admits(&server, &web));
}

#[test]
fn it_waits_for_the_agent_and_then_outlasts_it_until_the_identity_expires() {
    let mesh = Mesh::new();
    let (socket, web) = (mesh.files.path("late"), svid_for(&mesh.ca, WEB, 3600));
    let starting =
        Process::spawn(&mut command(&format!("--spiffe --spiffe-socket {socket} --upstream {}", mesh.app)));
    starting.wait_for_log("no identity from the SPIFFE agent");
    assert_eq!(starting.count_log("INFO ready"), 0);
    let agent = Agent::start(socket.clone(), &mesh.state(API, 3600));
    let server = Terminator::adopt(starting);
    drop(agent);
    server.wait_for_metric("spiffe_agent_connected", &[], 0.0);
    assert!(mesh.admits(&server, &web) && server.admin_get("/readyz").0 == 200);

    let mut agent = Agent::start(socket.clone(), &mesh.state(API, 3600));
    server.wait_for_metric("spiffe_agent_connected", &[], 1.0);
    let changes = server.count_log("certificate changed");
    agent.give(&mesh.state(API, 5));
    eventually("a short-lived identity", || {
        server.count_log("certificate changed") > changes
            && server.metric("certificate_expiry_timestamp_seconds", &[])
                < (crate::common::unix_now() + 60) as f64
    });
    drop(agent);
    server.wait_for_metric("spiffe_identity_missing", &[], 1.0);
    eventually("clients to be refused", || !mesh.admits(&server, &web));
    let _agent = Agent::start(socket, &mesh.state(API, 3600));
    eventually("clients to be let in again", || mesh.admits(&server, &web));
}

#[test]
fn a_reload_that_turns_to_an_agent_waits_for_its_identity() {
    let mesh = Mesh::new();
    let (own, web) = (mesh.ca.named("localhost"), svid_for(&mesh.ca, WEB, 3600));
    mesh.files.write("own.pem", own.bundle_pem());
    let listener = format!("[[listener]]\nlisten = '127.0.0.1:0'\nupstream = '{}'", mesh.app);
    let server = serve_file(&mesh.files, &format!("{listener}\ncert = 'own.pem'"));
    mesh.files.write("terminator.toml", format!("spiffe_socket = 'late'\n{listener}\nspiffe = true"));
    server.wait_for_log("has given no identity yet");
    assert_eq!(mesh.visit(server.address(), &web), Some(own.cert.clone()));
    let _agent = Agent::start(mesh.files.path("late"), &mesh.state(API, 3600));
    server.wait_for_metric("last_reload_successful", &[], 1.0);
    assert_ne!(mesh.visit(server.address(), &web).unwrap(), own.cert);
}

#[test]
fn a_mistake_is_named() {
    let lending =
        "--plain --listen :0 --upstream-spiffe --upstream-allow-uri spiffe://a/b --spiffe-socket /nowhere";
    for (flags, expected) in [
        ("--spiffe", "SPIFFE_ENDPOINT_SOCKET"),
        ("--spiffe --spiffe-socket unix://nowhere/agent.sock", "unix:///nowhere/agent.sock"),
        ("--spiffe --spiffe-socket /nowhere --spiffe-id web", "not a SPIFFE ID"),
        ("--spiffe --spiffe-socket /nowhere --allow-dns a.test", "known by its URI"),
        ("--plain --upstream-spiffe --spiffe-socket /nowhere", "--upstream-allow-uri"),
        (lending, "--allow-from"),
        (&format!("{lending} --mode http"), "--allow-from"),
    ] {
        assert_refused(&format!("--upstream 127.0.0.1:1 {flags}"), &[expected]);
    }
}
