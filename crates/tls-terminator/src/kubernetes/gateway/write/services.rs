//! Makes, changes and deletes each Gateway's front, and its alias.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::kubernetes::Controller;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::gateway::objects::{Front, GROUP, Kind};
use crate::kubernetes::gateway::translate::FrontWish;
use crate::log::Throttle;
use crate::upstream::stable_hash;

/// Below the node ports, and below those that the kernel gives to outgoing connections.
const OUR_PORTS: Range<u16> = 20_000..30_000;
const SETTLE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(5);

pub(super) async fn write(controller: &Controller) -> Infallible {
    static THROTTLE: Throttle = Throttle::new(5);
    // A write is not repeated while its echo is on the way, nor at once if it has failed.
    let mut recent = HashMap::<Key, (Option<Value>, tokio::time::Instant)>::new();
    // Aliases are not watched, so each is written once in a leader's term, and when it changes.
    let mut aliases = HashMap::<Key, Value>::new();
    loop {
        recent.retain(|_, (_, at)| at.elapsed() < RETRY);
        for (key, service) in due(controller, &mut aliases) {
            if recent.get(&key).is_some_and(|(sent, _)| *sent == service) {
                continue;
            }
            let answer = match service.clone() {
                Some(service) => controller.api.apply(Kind::Front.path(&key), service).await,
                None => delete(controller, &key).await,
            };
            recent.insert(key.clone(), (service.clone(), tokio::time::Instant::now()));
            match answer {
                Ok(_) if *key.namespace != controller.api.own_namespace => {
                    aliases.extend(Some(key).zip(service))
                }
                Ok(_) | Err(ApiError::NotFound | ApiError::Conflict) => {}
                Err(error) => {
                    if let Some(suppressed) = THROTTLE.admit() {
                        tracing::warn!(service = %key, %error, suppressed, "cannot write a Gateway's Service");
                    }
                }
            }
        }
        sleep(SETTLE).await;
        let _ = timeout(RETRY, controller.gateways.services_stale.notified()).await;
    }
}

/// An address is hard to get back, and our copy of the Gateways may be behind that of their Services. So this asks.
async fn delete(controller: &Controller, front: &Key) -> Result<Value, ApiError> {
    let Controller { api, gateways, .. } = controller;
    let gateway = gateways.objects.borrow().fronts.get(front).and_then(|front| front.gateway.clone());
    if let Some(key) = gateway {
        let collection = Kind::Gateway.path(&key.sibling(""));
        let query =
            format!("{}?fieldSelector=metadata.name%3D{}", collection.trim_end_matches('/'), key.name);
        let list = api.call(Method::GET, query, None).await?;
        let live = &list["items"][0]["metadata"];
        let known = gateways.objects.borrow().gateways.get(&key).cloned();
        if known.as_ref().map(|it| (&*it.uid, it.generation))
            != live["uid"].as_str().zip(live["generation"].as_i64())
        {
            return Err(ApiError::Conflict);
        }
    }
    api.call(Method::DELETE, Kind::Front.path(front), None).await
}

/// `None` deletes. An alias goes with its Gateway, which owns it.
fn due(controller: &Controller, aliases: &mut HashMap<Key, Value>) -> Vec<(Key, Option<Value>)> {
    let (objects, wishes) = (controller.gateways.objects.borrow(), controller.gateways.wishes.borrow());
    let Some(wishes) = wishes.as_ref().filter(|wishes| wishes.revision == objects.revision) else {
        return Vec::new();
    };
    let mut taken: HashSet<u16> =
        objects.fronts.values().flat_map(|front| front.ports.values().copied()).collect();
    let contested = objects.contested_ports();
    let unwanted = objects.fronts.keys().filter(|key| !wishes.fronts.contains_key(key));
    let mut writes: Vec<_> = unwanted.map(|key| (key.clone(), None)).collect();
    let mut written = std::mem::take(aliases);
    // A Gateway that is wrong for the moment keeps its Service as it is, and so its address.
    for (key, wish) in wishes.fronts.iter().filter(|(_, wish)| !wish.ports.is_empty()) {
        let present = objects.fronts.get(key);
        let mut target = |port: u16| {
            present
                .and_then(|front| front.ports.get(&port).copied().filter(|ours| !contested.contains(ours)))
                .or_else(|| free_port(wish, port, &mut taken))
        };
        let ports = wish.ports.iter().filter_map(|port| Some((*port, target(*port)?))).collect();
        let (service, digest) = front(controller, key, wish, &ports);
        if present.is_none_or(|front| front.digest != Some(digest) || front.ports != ports) {
            writes.push((key.clone(), Some(service)));
        }
        if controller.args.gateway.gateway_aliases && wish.key.namespace != key.namespace {
            let (place, alias) = (wish.key.sibling(&key.name), alias(controller, key, wish));
            match written.remove(&place).filter(|written| *written == alias) {
                Some(_) => drop(aliases.insert(place, alias)),
                None => writes.push((place, Some(alias))),
            }
        }
    }
    writes
}

/// The choice repeats in this process. Nobody else can foresee it, and so aim for a port that was just freed.
fn free_port(wish: &FrontWish, port: u16, taken: &mut HashSet<u16>) -> Option<u16> {
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let start = SECRET.hash_one((&wish.gateway.uid, port)) as usize % OUR_PORTS.len();
    let mut candidates = OUR_PORTS.cycle().skip(start).take(OUR_PORTS.len());
    candidates.find(|ours| taken.insert(*ours) && TcpListener::bind((Ipv4Addr::UNSPECIFIED, *ours)).is_ok())
}

/// Its class owns it, so it goes when the chart does.
fn front(
    controller: &Controller,
    key: &Key,
    wish: &FrontWish,
    ports: &BTreeMap<u16, u16>,
) -> (Value, String) {
    let args = &controller.args.gateway;
    let port = |(port, ours)| json!({ "name": format!("port-{port}"), "protocol": "TCP", "port": port, "targetPort": ours });
    let mut service =
        service(key, wish, (Kind::Class, &wish.gateway.spec.gateway_class_name, &wish.class_uid));
    service["metadata"]["labels"][Front::OWNER] = json!(controller.args.lease);
    service["metadata"]["annotations"][Front::GATEWAY] = json!(wish.key.to_string());
    service["spec"] = json!({
        "type": args.gateway_service_type,
        "selector": args.gateway_pods.iter().cloned().collect::<BTreeMap<_, _>>(),
        "ports": ports.iter().map(port).collect::<Value>(),
    });
    if args.gateway_service_type != "ClusterIP" {
        // Or backends would be told a node's address in place of the client's.
        service["spec"]["externalTrafficPolicy"] = json!("Local");
    }
    // Never `externalIPs`, with which a Gateway's author could take the traffic of any address.
    if let Some(address) = wish.address.filter(|_| args.gateway_service_type == "LoadBalancer") {
        service["spec"]["loadBalancerIP"] = json!(address);
    }
    let digest = format!("{:016x}", stable_hash(service.to_string().as_bytes()));
    service["metadata"]["annotations"][Front::DIGEST] = json!(digest);
    (service, digest)
}

fn alias(controller: &Controller, front: &Key, wish: &FrontWish) -> Value {
    let mut service = service(front, wish, (Kind::Gateway, &wish.key.name, &wish.gateway.uid));
    let target = format!("{}.{}.svc.{}", front.name, front.namespace, controller.args.gateway.cluster_domain);
    service["spec"] = json!({ "type": "ExternalName", "externalName": target });
    service
}

fn service(front: &Key, wish: &FrontWish, (kind, name, uid): (Kind, &str, &str)) -> Value {
    let infrastructure = &wish.gateway.spec.infrastructure;
    let mut labels = infrastructure.labels.clone();
    for (label, value) in [
        (format!("{GROUP}/gateway-name"), &*wish.key.name),
        (format!("{GROUP}/gateway-class-name"), &wish.gateway.spec.gateway_class_name),
        ("tls-terminator.io/gateway-namespace".to_owned(), &wish.key.namespace),
    ] {
        // A label holds 63 bytes, and a name up to 253.
        labels.insert(label, value.get(..63).unwrap_or(value).trim_end_matches(['-', '.']).to_owned());
    }
    let owner = json!({ "apiVersion": format!("{GROUP}/v1"), "kind": kind.name(), "name": name, "uid": uid });
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": *front.name,
            "labels": labels,
            "annotations": infrastructure.annotations,
            "ownerReferences": [owner],
        },
    })
}
