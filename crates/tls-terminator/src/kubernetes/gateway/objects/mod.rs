//! Our copy of the Gateway API's objects, and of the others that only Gateways need.

mod front;
pub(crate) mod gateway;
mod kind;
pub(crate) mod route;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use openssl::sha::sha256;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::front::Front;
use self::gateway::{Class, Gateway, Grant, Labels, ListenerSet, Policy};
pub(crate) use self::kind::{GROUP, Kind};
use self::route::Route;
use crate::kubernetes::cluster::Key;

pub(crate) type Id = (Kind, Key);
pub(crate) type Table<S> = BTreeMap<Key, Rc<Object<S>>>;

/// It is replaced only when its spec changes.
pub(crate) struct Object<S> {
    pub(crate) uid: Rc<str>,
    pub(crate) generation: i64,
    pub(crate) created: Option<Timestamp>,
    pub(crate) spec: S,
}

/// What changes with every write, and matters only to the next.
pub(crate) struct Stored {
    pub(crate) uid: Box<str>,
    pub(crate) generation: i64,
    pub(crate) version: Rc<str>,
    /// As JSON text, which takes a tenth of the memory.
    pub(crate) status: Box<str>,
}

/// The CAs in a ConfigMap.
#[derive(PartialEq)]
pub(crate) struct Bundle {
    pub(crate) authorities: Vec<u8>,
    pub(crate) crls: Option<Vec<u8>>,
    pub(crate) digest: [u8; 32],
}

#[derive(Default)]
pub(crate) struct Objects {
    pub(crate) classes: Table<Class>,
    pub(crate) gateways: Table<Gateway>,
    pub(crate) sets: Table<ListenerSet>,
    pub(crate) routes: BTreeMap<Kind, Table<Route>>,
    pub(crate) grants: Table<Grant>,
    pub(crate) policies: Table<Policy>,
    pub(crate) namespaces: BTreeMap<Key, Labels>,
    pub(crate) bundles: BTreeMap<Key, Bundle>,
    pub(crate) fronts: BTreeMap<Key, Front>,
    pub(crate) stored: HashMap<Id, Stored>,
    /// Counts the changes that could attach any route elsewhere, or alter what it may refer to.
    pub(crate) revision: u64,
}

impl Objects {
    /// Stores or removes an object. True if that could change what is served.
    pub(crate) fn set(&mut self, kind: Kind, key: Key, mut object: Option<DynamicObject>) -> bool {
        match object.as_mut().and_then(Stored::take_from) {
            Some(stored) => self.stored.insert((kind, key.clone()), stored),
            None => self.stored.remove(&(kind, key.clone())),
        };
        let (has_changed, moves_routes) = match kind {
            Kind::Class => (set_spec(&mut self.classes, key, object), true),
            Kind::Gateway => (set_spec(&mut self.gateways, key, object), true),
            Kind::ListenerSet => (set_spec(&mut self.sets, key, object), true),
            Kind::Grant => (set_spec(&mut self.grants, key, object), true),
            Kind::Namespace => {
                let labels = object.map(|namespace| namespace.metadata.labels.unwrap_or_default());
                (set_value(&mut self.namespaces, key, labels), true)
            }
            Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute => {
                (set_spec(self.routes.entry(kind).or_default(), key, object), false)
            }
            Kind::Policy => (set_spec(&mut self.policies, key, object), false),
            Kind::ConfigMap => (set_value(&mut self.bundles, key, object.and_then(Bundle::decode)), false),
            Kind::Front => (set_value(&mut self.fronts, key, object.as_ref().map(Front::decode)), false),
        };
        self.revision += u64::from(has_changed && moves_routes);
        has_changed
    }

    /// Our ports that two fronts lead to, as after a race between leaders. They serve neither, and both get new ones.
    pub(crate) fn contested_ports(&self) -> HashSet<u16> {
        let mut seen = HashSet::new();
        self.fronts
            .values()
            .flat_map(|front| front.ports.values().copied())
            .filter(|ours| !seen.insert(*ours))
            .collect()
    }

    /// Removes all of that kind that a fresh list did not have.
    pub(crate) fn retain(&mut self, kind: Kind, listed: &HashSet<Key>) {
        let stored = self.stored.keys().filter(|(other, key)| *other == kind && !listed.contains(key));
        for key in stored.map(|(_, key)| key.clone()).collect::<Vec<_>>() {
            self.set(kind, key, None);
        }
    }
}

impl Stored {
    fn take_from(DynamicObject { metadata, data, .. }: &mut DynamicObject) -> Option<Self> {
        Some(Self {
            uid: metadata.uid.as_deref()?.into(),
            generation: metadata.generation.unwrap_or_default(),
            version: metadata.resource_version.take()?.into(),
            status: data.get("status").unwrap_or(&Value::Null).to_string().into(),
        })
    }
}

impl Bundle {
    fn decode(map: DynamicObject) -> Option<Self> {
        // kubectl puts a DER file in `binaryData`.
        let binary =
            |name| Some(BASE64_STANDARD.decode(map.data["binaryData"][name].as_str()?).unwrap_or_default());
        let field = |name| map.data["data"][name].as_str().map(Vec::from).or_else(|| binary(name));
        let (authorities, crls) = (field("ca.crt")?, field("ca.crl"));
        let digest =
            sha256(&Vec::from_iter([&authorities].into_iter().chain(&crls).map(|it| sha256(it))).concat());
        Some(Self { authorities, crls, digest })
    }
}

fn set_value<T: PartialEq>(table: &mut BTreeMap<Key, T>, key: Key, value: Option<T>) -> bool {
    let has_changed = table.get(&key) != value.as_ref();
    match value {
        Some(value) => table.insert(key, value),
        None => table.remove(&key),
    };
    has_changed
}

/// A spec that cannot be read leaves the last one in force.
fn set_spec<S: DeserializeOwned>(table: &mut Table<S>, key: Key, object: Option<DynamicObject>) -> bool {
    let Some(DynamicObject { metadata, data, .. }) = object else { return table.remove(&key).is_some() };
    let (uid, generation) = (metadata.uid.unwrap_or_default(), metadata.generation.unwrap_or_default());
    if table.get(&key).is_some_and(|old| *old.uid == uid && old.generation == generation) {
        return false;
    }
    let spec = S::deserialize(&data["spec"]);
    let Ok(spec) = spec.inspect_err(|error| tracing::error!(name = %key, %error, "cannot read an object"))
    else {
        return false;
    };
    let created = metadata.creation_timestamp.map(|time| time.0);
    table.insert(key, Object { uid: uid.into(), generation, created, spec }.into());
    true
}
