//! Ingresses, routes and listeners come, change and go, beside traffic to others. `SOAK_SECONDS` sets its length.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::{Value, json};
use test_support::kubernetes::gateway::{self, listener, rule};
use test_support::kubernetes::{Pod, Response, exchange, get, objects};
use test_support::soak::{self, Descriptors, Kind, Load};
use test_support::{Client, Connection, PATIENCE, Request, connect_from, eventually, http_response};

use crate::site::{Site, https, wait_for_outcome};

const SHORT_FORM_SECONDS: u64 = 8;
/// The host, Service and Secret that nothing touches. All that comes and goes has `churn` in its name.
const STEADY: &str = "steady";
/// One for each of the controller's writers, should they all have called at once.
const POOLED_API_CONNECTIONS: usize = 5;
const MEMORY_SLACK_KIB: u64 = 6 * 1024;
/// `a:b`.
const LOGIN: &str = "Authorization: Basic YTpi";

const KINDS: [Kind<Soak>; 6] = [
    Kind { name: "new connections", round: new_connections, pause_ms: 40 },
    Kind { name: "requests on lasting connections", round: lasting_connections, pause_ms: 20 },
    Kind { name: "Ingresses", round: ingress, pause_ms: 200 },
    Kind { name: "HTTPRoutes", round: route, pause_ms: 200 },
    Kind { name: "listeners", round: listeners, pause_ms: 200 },
    Kind { name: "Gateways", round: whole_gateway, pause_ms: 300 },
];

struct Soak {
    site: Site<'static>,
    client: Client,
    /// Each of these pairs is the Ingresses' port and the Gateway's.
    plain: [SocketAddr; 2],
    secure: [SocketAddr; 2],
    lasting: Mutex<Vec<Connection>>,
}

#[test]
fn churn_fails_no_request_to_an_untouched_route_and_leaks_nothing() {
    let (length, load) = (soak::length(SHORT_FORM_SECONDS), Load::new(&KINDS));
    let soak = Soak::start();
    let controller = &soak.site.controller;
    controller.wait_for_metric("open_connections", &[], 0.0);
    let descriptors = Descriptors::of(controller);
    let steady = soak.backend(STEADY);
    soak.plain.iter().for_each(|address| wait_for_outcome(*address, "steady/", STEADY));
    let connect = |address| soak.client.connect_as(address, STEADY).unwrap();
    soak.lasting.lock().unwrap().extend(soak.secure.map(connect));

    load.run(&soak, length / 4, || load.has_done(2));
    let warm = soak::heap_kib(controller);
    // So that one descriptor lost in each round shows.
    load.run(&soak, length * 3 / 4, || load.has_done(POOLED_API_CONNECTIONS + 1));

    soak.lasting.lock().unwrap().clear();
    drop(steady);
    controller.wait_for_metric("open_connections", &[], 0.0);
    let open = descriptors.wait_for_return(controller, POOLED_API_CONNECTIONS);
    let heap = soak::wait_for_heap(controller, warm + MEMORY_SLACK_KIB);
    load.report();
    println!("{descriptors:?} at the start, {open:?} at the end");
    println!("{warm} KiB after the first quarter, {heap} KiB at the end");
    // A route's request counts have a bound of their own, and stay until it is reached.
    let is_left = |line: &&str| line.contains("churn") && !line.starts_with("tls_terminator_http_re");
    for page in ["/metrics", "/status"] {
        let leftover = || controller.admin_get(page).1.lines().find(is_left).map(str::to_owned);
        eventually(&format!("{page} to lose {:?}", leftover()), || leftover().is_none());
    }
    assert_eq!(controller.metric("reloads_total", &[("result", "failure")]), 0.0);
}

impl Soak {
    /// With the steady routes, and no pod for them yet.
    fn start() -> Self {
        let site = Site::new("soak");
        site.apply(objects::tls_secret(site.name, STEADY, &site.authority.named(STEADY)));
        site.apply(objects::secret(site.name, "users", &[("auth", "a:{PLAIN}b")]));
        let ingress = objects::ingress(site.name, STEADY, site.name, &["steady/ steady"]);
        site.apply(objects::annotated(
            objects::with_tls(ingress, STEADY, STEADY),
            &[("ssl-redirect", "false")],
        ));
        site.gateway("edge", &steady_listeners());
        site.route(STEADY, &[STEADY], &[rule("/", STEADY)]);
        let [plain, secure] = [("http", 80), ("https", 443)]
            .map(|(name, port)| [site.controller.listener(name), site.port(port)]);
        let client = Client::new(&site.authority);
        secure
            .iter()
            .for_each(|address| eventually("a certificate", || https(*address, &client, STEADY).is_ok()));
        Self { site, client, plain, secure, lasting: Mutex::default() }
    }

    fn backend(&self, name: &str) -> Pod {
        let pod = Pod::listen(self.site.cluster, name, |stream, name, is_gone| {
            let mut reader = BufReader::new(&stream);
            // It hangs up once it is dropped, or its pooled connections would look like a leak.
            while !is_gone.load(SeqCst) {
                stream.set_read_timeout(Some(Duration::from_millis(100)))?;
                if reader.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    continue;
                }
                stream.set_read_timeout(Some(PATIENCE))?;
                let Some(request) = Request::read(&mut reader)? else { break };
                (&stream).write_all(&http_response(200, &[("x-pod", name)], request.target.as_bytes()))?;
            }
            Ok(())
        });
        self.site.expose(self.site.name, pod)
    }

    /// Deletes these, and then the pod's Service.
    fn remove(&self, things: &[Value], pod: &Pod) {
        let namespace = self.site.name;
        let own =
            [objects::slice(namespace, &pod.name, pod, json!({})), objects::service(namespace, &pod.name)];
        things.iter().chain(&own).for_each(|object| self.site.cluster.delete(object));
    }

    fn certificate(&self, name: &str) -> Value {
        self.site.apply(objects::tls_secret(self.site.name, name, &self.site.authority.named(name)))
    }
}

fn steady_listeners() -> Vec<Value> {
    vec![listener("HTTP", 80), secure_listener(STEADY)]
}

/// For the host of that name, with the Secret of that name.
fn secure_listener(name: &str) -> Value {
    let mut listener = listener("HTTPS", 443);
    (listener["name"], listener["hostname"]) = (json!(name), json!(name));
    listener["tls"] = json!({ "certificateRefs": [{ "name": name }] });
    listener
}

fn new_connections(soak: &Soak, round: usize) {
    assert_served(connect_from([127, 0, 0, 1], soak.plain[round % 2]), round);
    assert_served(soak.client.connect_as(soak.secure[round % 2], STEADY).unwrap(), round);
}

fn lasting_connections(soak: &Soak, round: usize) {
    soak.lasting.lock().unwrap().iter_mut().for_each(|connection| assert_served(connection, round));
}

/// A POST, which no retry can save.
#[track_caller]
fn assert_served(stream: impl Read + Write, round: usize) {
    let response = exchange(stream, &format!("POST /{round} HTTP/1.1\r\nHost: {STEADY}"), "order").unwrap();
    assert_eq!((&*response.outcome(), response.body), (STEADY, format!("/{round}")));
}

/// One on a host of its own, which is served, refused and deleted, and one with a path on the steady host.
fn ingress(soak: &Soak, round: usize) {
    let (site, name) = (&soak.site, format!("churn-ingress-{round}"));
    let (pod, secret) = (soak.backend(&name), soak.certificate(&name));
    let auth_url = format!("http://{}/auth", pod.address());
    let own_host = |snippet: &str| {
        let ingress =
            objects::ingress(site.name, &name, site.name, &[&format!("{name}/(v{round})/(.*) ~{name}")]);
        let annotations = [
            ("rewrite-target", "/$2/$1"),
            ("auth-type", "basic"),
            ("auth-secret", "users"),
            ("auth-url", &auth_url),
            ("limit-rps", "1000"),
            ("limit-connections", "10"),
            ("enable-cors", "true"),
            ("affinity", "cookie"),
            ("server-snippet", "location ~ \\.env$ { return 410; }"),
            ("configuration-snippet", snippet),
        ];
        site.apply(objects::annotated(objects::with_tls(ingress, &name, &name), &annotations))
    };
    let ask = |path: &str, header: &str| -> io::Result<Response> {
        let head = format!("GET /v{round}/{path} HTTP/1.1\r\nHost: {name}\r\n{header}");
        exchange(soak.client.connect_as(soak.secure[0], &name)?, &head, "")
    };
    let beside = objects::ingress(
        site.name,
        &format!("{name}-beside"),
        site.name,
        &[&format!("steady/{name} {name}")],
    );
    let beside = site.apply(objects::annotated(beside, &[("configuration-snippet", "return 418;")]));
    own_host(&format!("more_set_headers 'X-Round: {round}';"));
    eventually(&name, || ask("a", LOGIN).is_ok_and(|response| response.status == 200));
    let response = ask("a", LOGIN).unwrap();
    assert_eq!(
        (&response.body, response.header("x-round")),
        (&format!("/a/v{round}"), Some(&*round.to_string()))
    );
    assert_eq!([ask("a", "A: b"), ask(".env", LOGIN)].map(|response| response.unwrap().status), [401, 410]);
    wait_for_outcome(soak.plain[0], &format!("steady/{name}"), "418");

    let refused = own_host("auth_request /unknown;");
    eventually("its refusal", || ask("a", LOGIN).is_ok_and(|response| response.status == 403));
    soak.remove(&[refused, beside, secret], &pod);
    wait_for_outcome(soak.plain[0], &format!("{name}/v{round}/a"), "404");
    wait_for_outcome(soak.plain[0], &format!("steady/{name}"), STEADY);
}

/// On the steady host and one of its own. It is served, loses its backend, and is deleted.
fn route(soak: &Soak, round: usize) {
    let (site, name) = (&soak.site, format!("churn-route-{round}"));
    let (pod, path) = (soak.backend(&name), format!("/{name}"));
    let mut filtered = rule(&path, &name);
    let pattern = json!({ "path": { "type": "RegularExpression", "value": format!("{path}-[0-9]+") } });
    filtered["matches"].as_array_mut().unwrap().push(pattern);
    filtered["filters"] = json!([
        { "type": "URLRewrite", "urlRewrite": { "path": { "type": "ReplaceFullPath", "replaceFullPath": "/new" } } },
        { "type": "ResponseHeaderModifier", "responseHeaderModifier": { "set": [{ "name": "x-route", "value": name }] } },
        { "type": "RequestMirror", "requestMirror": { "backendRef": { "name": STEADY, "port": 80 } } },
    ]);
    let route = site.route(&name, &[STEADY, &name], &[filtered]);
    wait_for_outcome(soak.plain[1], &format!("steady{path}"), &name);
    let response = get(soak.plain[1], &name, &format!("{path}-7")).unwrap();
    assert_eq!((&*response.body, response.header("x-route")), ("/new", Some(&*name)));
    site.wait_for(&route, "/parents/0", ("Accepted", "Accepted"));

    site.route(&name, &[STEADY, &name], &[rule(&path, "missing")]);
    wait_for_outcome(soak.plain[1], &format!("steady{path}"), "500");
    soak.remove(&[route], &pod);
    wait_for_outcome(soak.plain[1], &format!("steady{path}"), STEADY);
}

/// The steady Gateway gains and loses a port, and a name on its HTTPS port.
fn listeners(soak: &Soak, round: usize) {
    let (site, name) = (&soak.site, format!("churn-listener-{round}"));
    let (secret, port) = (soak.certificate(&name), 1000 + (round % 50_000) as u16);
    site.gateway(
        "edge",
        &[vec![listener("HTTP", port), secure_listener(&name)], steady_listeners()].concat(),
    );
    let address = site.port(port);
    wait_for_outcome(address, "steady/", STEADY);
    eventually(&name, || https(soak.secure[1], &soak.client, &name).is_ok_and(|it| it.status == 404));

    site.gateway("edge", &steady_listeners());
    site.cluster.delete(&secret);
    eventually("a closed port", || TcpStream::connect(address).is_err());
    eventually("an unknown name", || soak.client.connect_as(soak.secure[1], &name).is_err());
}

fn whole_gateway(soak: &Soak, round: usize) {
    let (site, name) = (&soak.site, format!("churn-gateway-{round}"));
    let route = site.put(
        "HTTPRoute",
        &name,
        json!({ "parentRefs": [{ "name": name }], "rules": [rule("/", STEADY)] }),
    );
    let gateway = site.gateway(&name, &[listener("HTTP", 80)]);
    let address = gateway::target(site.cluster, site.name, &name, 80);
    wait_for_outcome(address, "any/", STEADY);

    [gateway, route].iter().for_each(|object| site.cluster.delete(object));
    eventually("the Service's deletion", || gateway::fronts(site.cluster, site.name, &name).is_empty());
    eventually("a closed port", || TcpStream::connect(address).is_err());
}
