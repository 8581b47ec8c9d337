//! Whatever Ingresses are put together, a guard on one keeps guarding its backend.

use std::cell::RefCell;

use clap::Parser;
use proptest::prelude::*;
use serde_json::{Value, json};
use test_support::Authority;
use test_support::kubernetes::objects;

use super::*;
use crate::kubernetes::cluster::Object;
use crate::kubernetes::credentials::ClientPolicy;
use crate::route::Action;

const NAMESPACES: [&str; 2] = ["one", "two"];
const HOSTS: [&str; 4] = ["a.test", "b.test", "*.test", ""];
const PATHS: [&str; 3] = ["/", "/x", "/x/y"];
const MOST_INGRESSES: usize = 5;

type Annotation = (&'static str, &'static str);
const REGEX: Annotation = ("use-regex", "true");
const PASSTHROUGH: Annotation = ("ssl-passthrough", "true");
const RANGE: Annotation = ("allowlist-source-range", "192.0.2.0/24");
const REFUSED: Annotation = ("auth-type", "digest");
const CA: Annotation = ("auth-tls-secret", "ca");
const MISSING_CA: Annotation = ("auth-tls-secret", "missing");

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    args: Args,
}

/// An Ingress whose backend is a Service that no other uses.
#[derive(Debug)]
struct Case {
    namespace: &'static str,
    /// A rule may have no path.
    rules: Vec<(&'static str, Option<&'static str>)>,
    has_default_backend: bool,
    annotations: Vec<Annotation>,
}

fn case() -> impl Strategy<Value = Case> {
    use prop::sample::select;
    let rules =
        prop::collection::vec((select(&HOSTS[..]), prop::option::weighted(0.8, select(&PATHS[..]))), 0..3);
    let annotations =
        prop::sample::subsequence(&[REGEX, PASSTHROUGH, RANGE, REFUSED, CA, MISSING_CA][..], 0..3);
    (select(&NAMESPACES[..]), rules, any::<bool>(), annotations).prop_map(
        |(namespace, rules, default, annotations)| Case {
            namespace,
            has_default_backend: default || rules.is_empty(),
            rules,
            annotations,
        },
    )
}

impl Case {
    fn ingress(&self, name: &str) -> Value {
        let rule = |(host, path): &(&str, Option<&str>)| {
            let paths = path.map(|path| json!({ "path": path, "backend": objects::backend(name) }));
            json!({ "host": host, "http": { "paths": paths.as_slice() } })
        };
        let mut ingress =
            objects::annotated(objects::ingress(self.namespace, name, "ours", &[]), &self.annotations);
        ingress["spec"]["rules"] = self.rules.iter().map(rule).collect();
        ingress["spec"]["defaultBackend"] = json!(self.has_default_backend.then(|| objects::backend(name)));
        ingress
    }

    fn has(&self, annotation: Annotation) -> bool {
        self.annotations.contains(&annotation)
    }
}

fn store(cluster: &mut Cluster, kind: Kind, object: Value) {
    let object = serde_json::from_value(object).unwrap();
    cluster.set(kind, Key::of(&object), Object::decode(kind, object).unwrap());
}

fn cluster_without_ingresses() -> Cluster {
    let mut cluster = Cluster::default();
    let mut class = objects::named("IngressClass", "", "ours");
    class["spec"] = json!({ "controller": "tls-terminator.io/ingress" });
    store(&mut cluster, Kind::IngressClass, class);
    for namespace in NAMESPACES {
        let authority = Authority::root().cert_pem();
        store(&mut cluster, Kind::Secret, objects::secret(namespace, "ca", &[("ca.crt", &authority)]));
        for number in 0..MOST_INGRESSES {
            store(&mut cluster, Kind::Service, objects::service(namespace, &number.to_string()));
        }
    }
    cluster
}

#[test]
fn no_mix_of_ingresses_reaches_a_backend_past_its_guard() {
    let args = Cli::parse_from(["ingress"]).args;
    let translator = Translator::new(Limits::default(), Key::new("own", "keys")).unwrap();
    let state = RefCell::new((translator, cluster_without_ingresses(), [0; 3]));
    proptest!(crate::seeded(1000), |(cases in prop::collection::vec(case(), 1..=MOST_INGRESSES))| {
        let (translator, cluster, [guarded_routes, listed_routes, relays]) = &mut *state.borrow_mut();
        cluster.ingresses.clear();
        for (number, case) in cases.iter().enumerate() {
            let mut ingress = case.ingress(&number.to_string());
            ingress["metadata"]["creationTimestamp"] = json!(format!("2026-01-01T00:00:0{number}Z"));
            store(cluster, Kind::Ingress, ingress);
        }
        let snapshot = translator.translate(cluster, &args).0.unwrap();
        let https = &snapshot.listeners[0];
        let (Service::Http(router), Some(acceptor)) = (&https.service, &https.tls) else { unreachable!() };
        let case_of = |upstream: &str| &cases[upstream["one/".len()..][..1].parse::<usize>().unwrap()];
        for host in ["a.test", "b.test", "c.test", "other"].map(Some) {
            if let Some(Some(relayed)) = https.passthrough.get(host) {
                let case = case_of(&relayed.spec.name);
                prop_assert!(case.has(PASSTHROUGH) && ![RANGE, REFUSED, CA, MISSING_CA].into_iter().any(|guard| case.has(guard)));
                *relays += 1;
            }
            for route in ["/", "/x", "/x/y", "/z"].iter().filter_map(|path| router.find(host, path).unwrap()) {
                let Action::Proxy(backends) = &route.action else { continue };
                let case = case_of(&backends[0].upstream.spec.name);
                prop_assert!(!case.has(PASSTHROUGH) && !case.has(REFUSED) && !case.has(MISSING_CA));
                prop_assert_eq!(route.filters.access().is_some(), case.has(RANGE));
                *listed_routes += usize::from(case.has(RANGE));
                if case.has(CA) {
                    let policy = ClientPolicy { secret: Key::new(case.namespace, "ca"), optional: false, max_depth: 1 };
                    let own = translator.credentials.client_auth(cluster, &policy, &mut Report::default()).unwrap();
                    prop_assert_eq!(acceptor.client_policy(host), Some(own.fingerprint));
                    prop_assert_eq!(router.settings.needs_client_certificate.get(host), Some(&true));
                    *guarded_routes += 1;
                }
            }
        }
    });
    let counts = state.borrow().2;
    assert!(counts.iter().all(|count| *count > 50), "a kind of route was seldom served: {counts:?}");
}

fn router(snapshot: &Snapshot) -> &Router {
    let Service::Http(router) = &snapshot.listeners[0].service else { unreachable!() };
    router
}

#[test]
fn what_is_kept_from_one_translation_to_the_next_is_what_a_fresh_one_would_make() {
    let args = Cli::parse_from(["ingress"]).args;
    let new = || Translator::new(Limits::default(), Key::new("own", "keys")).unwrap();
    let state = RefCell::new((new(), cluster_without_ingresses()));
    let step = (0..MOST_INGRESSES, prop::option::weighted(0.8, case()), 0..4u16);
    proptest!(crate::seeded(120), |((number, case, port) in step)| {
        let (translator, cluster) = &mut *state.borrow_mut();
        let (name, namespace) = (number.to_string(), NAMESPACES[number % 2]);
        match (case, port) {
            (Some(case), _) => store(cluster, Kind::Ingress, case.ingress(&name)),
            (None, 0) => drop(cluster.set(Kind::Ingress, Key::new(namespace, &name), None)),
            (None, 1) => drop(cluster.set(Kind::Service, Key::new(namespace, &name), None)),
            (None, 2) => store(cluster, Kind::Service, objects::service(namespace, &name)),
            (None, _) => {
                let data = [("ca.crt", &*if number < 2 { String::new() } else { Authority::root().cert_pem() })];
                store(cluster, Kind::Secret, objects::secret(namespace, "ca", &data));
            }
        }
        let [kept, fresh] = [translator.translate(cluster, &args), new().translate(cluster, &args)].map(|(snapshot, report)| {
            let snapshot = snapshot.unwrap();
            let mut seen: Vec<_> = snapshot.upstreams.iter().map(|upstream| upstream.spec.name.clone()).collect();
            seen.sort();
            for (host, path) in ["a.test", "b.test", "c.test", "other"].into_iter().flat_map(|host| ["/", "/X", "/x/y"].map(|path| (host, path))) {
                let route = router(&snapshot).find(Some(host), path).unwrap().unwrap();
                let status = if let Action::Respond(status) = route.action { Some(status) } else { None };
                seen.push(format!("{} {status:?} {} {:?}", route.name, route.redirect_to_https, route.filters));
            }
            (seen, report.used().cloned().collect::<HashSet<_>>(), report.problems)
        });
        prop_assert_eq!(kept, fresh);
    });
}

#[test]
fn a_change_rebuilds_only_the_hosts_that_it_touches() {
    let args = Cli::parse_from(["ingress"]).args;
    let mut translator = Translator::new(Limits::default(), Key::new("own", "keys")).unwrap();
    let mut cluster = cluster_without_ingresses();
    let ingress = |name: &str| objects::ingress("one", name, "ours", &[&format!("{name}.test/ {name}")]);
    ["0", "1", "2"].into_iter().for_each(|name| store(&mut cluster, Kind::Ingress, ingress(name)));
    let before = translator.translate(&cluster, &args).0.unwrap();
    // An annotation changes no generation.
    store(&mut cluster, Kind::Ingress, objects::annotated(ingress("1"), &[RANGE]));
    cluster.set(Kind::Service, Key::new("one", "2"), None);
    let after = translator.translate(&cluster, &args).0.unwrap();
    let is_kept = |host| {
        let [before, after] = [&before, &after].map(|it| router(it).find(Some(host), "/").unwrap().unwrap());
        Arc::ptr_eq(before, after)
    };
    assert_eq!(["0.test", "1.test", "2.test"].map(is_kept), [true, false, false]);
    assert_eq!(after.upstreams.len(), 2);
}

#[test]
fn a_host_follows_an_ingress_that_is_not_served_on_it() {
    let args = Cli::parse_from(["ingress"]).args;
    let mut translator = Translator::new(Limits::default(), Key::new("own", "keys")).unwrap();
    let (mut cluster, authority) = (cluster_without_ingresses(), Authority::root().cert_pem());
    let mut apply = |namespace, name: &str, annotations: &[Annotation]| {
        store(&mut cluster, Kind::Secret, objects::secret(namespace, "shared", &[("ca.crt", &authority)]));
        let ingress = objects::ingress(namespace, name, "ours", &[&format!("a.test/{name} {name}")]);
        store(&mut cluster, Kind::Ingress, objects::annotated(ingress, annotations));
        let snapshot = translator.translate(&cluster, &args).0.unwrap();
        router(&snapshot).find(Some("a.test"), "/1").unwrap().unwrap().filters.access().is_some()
    };
    let shared = ("auth-tls-secret", "shared");
    apply("one", "0", &[shared]);
    apply("two", "1", &[shared]);
    assert!(!apply("two", "2", &[CA]) && apply("two", "2", &[CA, ("server-snippet", "deny all;")]));
}

#[test]
fn an_ingress_with_too_many_tls_entries_is_refused() {
    let args = Cli::parse_from(["ingress"]).args;
    let mut cluster = cluster_without_ingresses();
    for (count, problems) in [(1000, 0), (100_000, 1)] {
        let rules: Vec<_> = (0..1000).map(|number| format!("h{number}/ 0")).collect();
        let mut ingress =
            objects::ingress("one", "0", "ours", &rules.iter().map(String::as_str).collect::<Vec<_>>());
        ingress["spec"]["tls"] = json!(vec![json!({}); count]);
        store(&mut cluster, Kind::Ingress, ingress);
        assert_eq!(Translator::dry_run(false).unwrap().translate(&cluster, &args).1.problems.len(), problems);
    }
}
