//! The fuzz target for annotations, snippets and the ConfigMap: the fuzzer writes them beside a guard.

use std::cell::RefCell;

use clap::Parser;
use serde_json::{Map, Value, json};

use super::Translator;
use crate::fuzz_input::Input;
use crate::kubernetes::Args;
use crate::kubernetes::cluster::{Cluster, Key, Kind, Object};
use crate::route::{Action, Filter};
use crate::snapshot::Service;

/// Each with a value to start from. `/` marks a key of the ConfigMap.
const SAMPLES: [(&str, &str); 38] = [
    ("configuration-snippet", "more_set_headers 'A: $host';\nif ($uri ~* \"^/a\") { return 301 /b$args; }"),
    ("configuration-snippet", "allow 10.0.0.1; deny 10.0.0.0/8; rewrite ^/a(.*) /$1? break; # c"),
    ("server-snippet", "location = /a { default_type a/b; return 200 \"${host}\\n\"; } add_header A b;"),
    ("auth-snippet", "proxy_set_header A $request_uri;"),
    ("auth-url", "https://$host:8443/a?b=$escaped_request_uri"),
    ("auth-url", "http://[fd00::1]:80$request_uri"),
    ("auth-signin", "https://$host/in"),
    ("auth-response-headers", "A, B"),
    ("auth-cache-key", "$remote_user$cookie_a"),
    ("auth-cache-duration", "200 202 10m, any 1y"),
    ("auth-tls-secret", "own/ca"),
    ("auth-tls-match-cn", "CN=(a|b)"),
    ("rewrite-target", "https://b.test/$1$namespace"),
    ("rewrite-target", "/$2?a"),
    ("use-regex", "true"),
    ("permanent-redirect", "https://b.test$request_uri"),
    ("app-root", "/a"),
    ("server-alias", "b.test, *.c.test"),
    ("from-to-www-redirect", "true"),
    ("enable-cors", "true"),
    ("cors-allow-origin", "https://*.a.test, null"),
    ("affinity", "cookie"),
    ("session-cookie-path", "/a"),
    ("limit-rpm", "4294967295"),
    ("limit-rate", "4294967295"),
    ("proxy-buffering", "on"),
    ("custom-http-errors", "404,503"),
    ("mirror-target", "http://b.test$request_uri"),
    ("proxy-next-upstream", "error http_502"),
    ("proxy-cookie-path", "/a /b"),
    ("backend-protocol", "AUTO_HTTP"),
    ("ssl-passthrough", "true"),
    ("upstream-hash-by", "$cookie_a"),
    ("/block-user-agents", "~*bot,\"a b\""),
    ("/location-snippet", "deny ::1;"),
    ("/large-client-header-buffers", "4 8k"),
    ("/global-auth-url", "http://b.test/"),
    ("/ssl-protocols", "TLSv1.3"),
];

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    args: Args,
}

thread_local! {
    static STATE: RefCell<(Translator, Cluster)> = RefCell::new((Translator::dry_run(true).unwrap(), Cluster::default()));
    static ARGS: Args = Cli::parse_from(["ingress", "--config-map=own/settings"]).args;
}

/// Whatever is written, there is a snapshot, no backend is reached past the guard, and all that an Ingress can have us
/// call is fenced.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let path = format!("/{}", String::from_utf8_lossy(input.piece()));
    let (mut annotations, mut settings) = (Map::new(), Map::new());
    while !input.0.is_empty() {
        let (name, value) = (input.pick(&SAMPLES).0, String::from_utf8_lossy(input.piece()).into());
        match name.strip_prefix('/') {
            Some(key) => settings.insert(key.into(), value),
            None => annotations.insert(format!("nginx.ingress.kubernetes.io/{name}"), value),
        };
    }
    annotations.insert("nginx.ingress.kubernetes.io/denylist-source-range".into(), "192.0.2.1".into());
    let backend = json!({ "service": { "name": "app", "port": { "number": 80 } } });
    let rule = json!({ "host": "a.test", "http": { "paths": [{ "path": path, "backend": backend }] } });
    let snapshot = STATE.with_borrow_mut(|(translator, cluster)| {
        let mut store = |kind, name, mut object: Value| {
            object["metadata"]["name"] = json!(name);
            let object = Object::decode(kind, serde_json::from_value(object).unwrap()).unwrap();
            cluster.set(kind, Key::new("own", name), object);
        };
        store(Kind::ConfigMap, "settings", json!({ "data": settings }));
        store(Kind::Service, "app", json!({ "spec": { "ports": [{ "port": 80 }] } }));
        let spec = json!({ "rules": [rule], "defaultBackend": backend });
        store(Kind::Ingress, "app", json!({ "metadata": { "annotations": annotations }, "spec": spec }));
        ARGS.with(|args| translator.translate(cluster, args).0.unwrap())
    });
    assert!(
        snapshot.upstreams.iter().all(|it| it.spec.fence.is_some() || it.spec.name.starts_with("global "))
    );
    let https = &snapshot.listeners[0];
    assert!(https.passthrough.values().all(Option::is_none));
    let Service::Http(router) = &https.service else { unreachable!() };
    for host in ["a.test", "b.test", "www.a.test", "other"] {
        for route in [&path, "/", "/a/b"].into_iter().filter_map(|path| router.find(Some(host), path).ok()?) {
            let denies =
                |filter: &Filter| matches!(filter, Filter::Access(access) if !access.deny.is_empty());
            assert!(!matches!(route.action, Action::Proxy(_)) || route.filters.iter().any(denies));
        }
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let written = |index: usize| {
        let value = SAMPLES[index % SAMPLES.len()].1;
        [&[(index % SAMPLES.len()) as u8, value.len() as u8], value.as_bytes()].concat()
    };
    let seed = |index| [&b"\x0da(?!x)(/)(.*)"[..], &written(index), &written(index + 1)].concat();
    (0..SAMPLES.len()).map(seed).collect()
}

#[test]
fn the_seeds_and_mutations_of_them_pass() {
    let mut random = fastrand::Rng::with_seed(1);
    for seed in seeds() {
        check(&seed);
        for _ in 0..25 {
            let mut input = seed.clone();
            for _ in 0..random.usize(1..4) {
                let byte = random.choice(b"\"'\\{};$()#\n /:*~0\xc3\xff\0").copied().unwrap();
                input[random.usize(..seed.len())] = if random.bool() { byte } else { random.u8(..) };
            }
            check(&input);
        }
    }
}
