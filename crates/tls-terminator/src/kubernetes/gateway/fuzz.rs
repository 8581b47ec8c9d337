//! Fuzzes the translation of routes, through a series of changes: a translator that has seen them all must agree with
//! a fresh one, and no request may reach another namespace's Service without a grant.

use clap::Parser;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::objects::{GROUP, Kind, Objects};
use super::translate::{self, Translator};
use crate::fuzz_input::Input;
use crate::kubernetes::Args;
use crate::kubernetes::cluster::{self, Cluster, Key, Object};
use crate::route::{Action, Filter, Route};
use crate::snapshot::{Service, Snapshot};

const HOSTS: [&str; 5] = ["", "a.test", "*.test", "*.a.test", "b.a.test"];
const PATHS: [&str; 4] = ["/", "/a", "/a/b", "/b/../a"];
const MOST_CHANGES: usize = 12;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    args: Args,
}

/// Panics if a property fails.
pub fn check(bytes: &[u8]) {
    let (mut input, args) = (Input(bytes), Flags::parse_from(["fuzz"]).args);
    let (mut objects, mut cluster, mut seasoned) =
        (Objects::default(), Cluster::default(), Translator::new().unwrap());
    let class = json!({ "controllerName": args.gateway.gateway_controller_name });
    objects.set(Kind::Class, Key::new("", "class"), Some(object(0, class)));
    for generation in (1..=MOST_CHANGES).take_while(|generation| *generation * 4 < bytes.len()) {
        change(&mut input, generation, &mut objects, &mut cluster);
        let mut outcomes = [&mut seasoned, &mut Translator::new().unwrap()].map(|translator| {
            let input =
                translate::Input { objects: &objects, cluster: &cluster, args: &args, own_namespace: "own" };
            let mut snapshot = Snapshot::default();
            let wishes = translator.translate(input, &mut snapshot);
            (wishes.statuses, answers(&snapshot), wishes.fronts)
        });
        assert!(outcomes[0].0 == outcomes[1].0, "the statuses differ");
        assert_eq!(outcomes[0].1, outcomes[1].1);
        assert!(
            !objects.grants.is_empty() || !outcomes[0].1.concat().contains("vault/"),
            "{:?}",
            outcomes[0].1
        );
        for name in std::mem::take(&mut outcomes[0].2).into_keys() {
            let ports = json!({ "ports": [{ "port": 80, "targetPort": 20_000 }] });
            objects.set(Kind::Front, name, Some(object(0, ports)));
        }
    }
}

fn object(generation: usize, spec: Value) -> DynamicObject {
    let metadata = json!({ "uid": "uid", "generation": generation, "resourceVersion": "1" });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

fn change(input: &mut Input<'_>, generation: usize, objects: &mut Objects, cluster: &mut Cluster) {
    let (choice, stays) = (input.byte() % 8, input.byte() < 224);
    let (kind, key, spec) = match choice {
        0 => {
            let listener = |number| json!({ "name": format!("l{number}"), "port": 80, "protocol": "HTTP", "hostname": input.pick(&HOSTS) });
            let listeners: Value = (0..2).map(listener).collect();
            (
                Kind::Gateway,
                Key::new("web", "edge"),
                json!({ "gatewayClassName": "class", "listeners": listeners }),
            )
        }
        1 => {
            let from = json!([{ "group": GROUP, "kind": "HTTPRoute", "namespace": "web" }]);
            (Kind::Grant, Key::new("vault", "grant"), json!({ "from": from, "to": [{ "kind": "Service" }] }))
        }
        2 => {
            let spec = json!({ "ports": [{ "port": 80, "appProtocol": input.pick(&["", "grpc"]) }] });
            let service = Object::decode(cluster::Kind::Service, object(generation, spec)).unwrap();
            cluster.set(
                cluster::Kind::Service,
                Key::new(input.pick(&["web", "vault"]), "app"),
                service.filter(|_| stays),
            );
            return;
        }
        _ => {
            let hosts = Vec::from_iter(Some(input.pick(&HOSTS)).filter(|host| !host.is_empty()));
            let parents = [json!({ "group": GROUP, "kind": "Gateway", "name": "edge" })];
            let spec = json!({ "parentRefs": parents, "hostnames": hosts, "rules": [rule(input)] });
            (
                input.pick(&[Kind::HttpRoute, Kind::HttpRoute, Kind::GrpcRoute]),
                Key::new("web", &choice.to_string()),
                spec,
            )
        }
    };
    objects.set(kind, key, stays.then(|| object(generation, spec)));
}

fn rule(input: &mut Input<'_>) -> Value {
    let mut backend = || json!({ "kind": "Service", "name": "app", "port": 80, "namespace": input.pick(&["web", "vault"]) });
    let (backends, mirrored) = ([backend(), backend()], backend());
    let text = String::from_utf8_lossy(input.piece());
    let kind = input.pick(&["PathPrefix", "Exact", "RegularExpression", "Other"]);
    let compared =
        json!([{ "type": input.pick(&["Exact", "RegularExpression"]), "name": text, "value": text }]);
    let matches = match input.byte() % 4 {
        0 => json!({ "path": { "type": kind, "value": input.pick(&PATHS) } }),
        1 => json!({ "path": { "type": kind, "value": text } }),
        2 => json!({ "method": { "type": kind, "service": text, "method": input.pick(&["", "b"]) } }),
        _ => json!({ "method": text, "headers": compared, "queryParams": compared }),
    };
    let path = input.pick(&["ReplaceFullPath", "ReplacePrefixMatch"]);
    let place = json!({ "hostname": text, "path": { "type": path, "replaceFullPath": text, "replacePrefixMatch": text } });
    let filter = json!({
        "type": input.pick(&["CORS", "RequestMirror", "URLRewrite", "RequestRedirect", "RequestHeaderModifier", "ExtensionRef"]),
        "cors": { "allowOrigins": [text], "allowHeaders": [text] },
        "requestMirror": { "backendRef": mirrored },
        "urlRewrite": place,
        "requestRedirect": place,
        "requestHeaderModifier": { "set": compared },
    });
    let timeouts = json!({ "request": input.pick(&["0s", "1s", &*text]) });
    json!({ "matches": [matches], "filters": [filter], "backendRefs": backends, "timeouts": timeouts })
}

fn answers(snapshot: &Snapshot) -> Vec<String> {
    let mut answers = Vec::new();
    for listener in &snapshot.listeners {
        let Service::Http(router) = &listener.service else { continue };
        for (host, path) in ["a.test", "b.a.test", "c.b.a.test", "other"]
            .iter()
            .flat_map(|host| PATHS.map(|path| (host, path)))
        {
            let (head, ()) = http::Request::get(path).body(()).unwrap().into_parts();
            answers.push(format!(
                "{:?}",
                router.route(host, &head).map(|route| route.map(|route| describe(route)))
            ));
        }
    }
    answers
}

fn describe(route: &Route) -> String {
    let mirrors = route
        .filters
        .iter()
        .filter_map(|it| if let Filter::Mirror(to) = it { Some(&to.remote.backend) } else { None });
    let backends = if let Action::Proxy(backends) = &route.action { &backends[..] } else { &[] };
    let backends: Vec<_> =
        backends.iter().chain(mirrors).map(|it| (&it.upstream.spec.name, it.protocol)).collect();
    let shares: Vec<_> = route.shares.iter().map(|(_, share)| describe(share)).collect();
    format!("{} {backends:?} {shares:?}", route.name)
}

/// Inputs to start from: a Gateway, both Services, a route to them, a grant, and its withdrawal.
pub fn seeds() -> Vec<Vec<u8>> {
    let route = |filter: u8| [&[3, 0, 0, 0, 1, 1, 4][..], b"/a/(", &[0, 0, 0, 1, 0, filter, 0, 0]].concat();
    let seed = |filter| [&[0, 0, 0, 2, 2, 0, 0, 0, 2, 0, 1, 1][..], &route(filter), &[1, 0, 1, 255]].concat();
    (0..6).map(seed).collect()
}
