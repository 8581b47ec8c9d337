//! Our copy of the cluster: only the objects, and only the fields, that serving needs.

mod config_map;
mod ingress;
mod journal;
mod secret;
mod service;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(super) use self::config_map::ConfigMap;
pub(super) use self::ingress::{Backend, Ingress, IngressClass, Path, PathType, Port};
use self::journal::Journal;
pub(super) use self::secret::Secret;
pub(super) use self::service::{EndpointSlice, NamedPort, Published, Service};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Ingress,
    IngressClass,
    Service,
    EndpointSlice,
    Secret,
    ConfigMap,
    Event,
    Lease,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ingress => "Ingress",
            Self::IngressClass => "IngressClass",
            Self::Service => "Service",
            Self::EndpointSlice => "EndpointSlice",
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::Event => "Event",
            Self::Lease => "Lease",
        }
    }
}

/// An object's name. The namespace is empty for an IngressClass.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) namespace: Arc<str>,
    pub(super) name: Arc<str>,
}

impl Key {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub(super) fn of(DynamicObject { metadata, .. }: &DynamicObject) -> Self {
        Self::new(metadata.namespace.as_deref().unwrap_or(""), metadata.name.as_deref().unwrap_or(""))
    }

    /// The only way from one object to another, so no reference leaves its namespace.
    pub(super) fn sibling(&self, name: &str) -> Self {
        Self { namespace: Arc::clone(&self.namespace), name: name.into() }
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        parts.map(|(namespace, name)| Self::new(namespace, name)).ok_or("write NAMESPACE/NAME")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The objects that one watch covers.
#[derive(Clone)]
pub(super) enum Scope {
    All,
    Namespace(Arc<str>),
    One(Key),
}

impl Scope {
    pub(super) fn contains(&self, key: &Key) -> bool {
        match self {
            Self::All => true,
            Self::Namespace(namespace) => key.namespace == *namespace,
            Self::One(one) => key == one,
        }
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        match self {
            Self::All => None,
            Self::Namespace(namespace) | Self::One(Key { namespace, .. }) => Some(namespace),
        }
    }
}

pub(super) enum Object {
    Ingress(Ingress),
    IngressClass(IngressClass),
    Service(Service),
    EndpointSlice(EndpointSlice),
    Secret(Secret),
    ConfigMap(ConfigMap),
}

impl Object {
    /// `None` for an object that is of no use to us.
    pub(super) fn decode(kind: Kind, object: DynamicObject) -> serde_json::Result<Option<Self>> {
        Ok(match kind {
            Kind::Ingress => Some(Self::Ingress(Ingress::decode(object)?)),
            Kind::IngressClass => Some(Self::IngressClass(IngressClass::decode(&object))),
            Kind::Service => Some(Self::Service(Service::decode(object)?)),
            Kind::EndpointSlice => EndpointSlice::decode(object)?.map(Self::EndpointSlice),
            Kind::Secret => Secret::decode(object).map(Self::Secret),
            Kind::ConfigMap => Some(Self::ConfigMap(ConfigMap::decode(object)?)),
            Kind::Event | Kind::Lease => None,
        })
    }
}

/// Names an object that changed. A change to an EndpointSlice counts as one to its Service.
pub(super) type Change = (Kind, Key);

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) ingresses: BTreeMap<Key, Ingress>,
    pub(super) classes: HashMap<Key, IngressClass>,
    pub(super) services: HashMap<Key, Service>,
    pub(super) slices: HashMap<Key, EndpointSlice>,
    pub(super) secrets: HashMap<Key, Secret>,
    pub(super) config_maps: HashMap<Key, ConfigMap>,
    pub(super) journal: Journal<Change>,
}

impl Cluster {
    /// Stores or removes an object, and says what is now different as far as serving goes.
    pub(super) fn set(&mut self, kind: Kind, key: Key, object: Option<Object>) -> Vec<Change> {
        let old = self.remove(kind, &key);
        let same = match (&old, &object) {
            (Some(Object::Ingress(old)), Some(Object::Ingress(new))) => old.serves_like(new),
            (Some(Object::Service(old)), Some(Object::Service(new))) => old == new,
            (Some(Object::EndpointSlice(old)), Some(Object::EndpointSlice(new))) => old == new,
            (Some(Object::Secret(old)), Some(Object::Secret(new))) => old.digest == new.digest,
            (Some(Object::ConfigMap(old)), Some(Object::ConfigMap(new))) => old == new,
            _ => false,
        };
        let change = |object: &Object| match object {
            Object::EndpointSlice(slice) => (Kind::Service, key.sibling(&slice.service)),
            _ => (kind, key.clone()),
        };
        let changes: Vec<_> = old.iter().chain(&object).filter(|_| !same).map(change).collect();
        changes.iter().for_each(|change| self.journal.note(change.clone()));
        if let Some(object) = object {
            self.insert(key, object);
        }
        changes
    }

    /// Puts a fresh list in the place of everything of that kind in `scope`.
    pub(super) fn replace(&mut self, kind: Kind, scope: &Scope, objects: Vec<(Key, Object)>) {
        self.journal.forget();
        match kind {
            Kind::Ingress => self.ingresses.retain(|key, _| !scope.contains(key)),
            Kind::IngressClass => self.classes.retain(|key, _| !scope.contains(key)),
            Kind::Service => self.services.retain(|key, _| !scope.contains(key)),
            Kind::EndpointSlice => self.slices.retain(|key, _| !scope.contains(key)),
            Kind::Secret => self.secrets.retain(|key, _| !scope.contains(key)),
            Kind::ConfigMap => self.config_maps.retain(|key, _| !scope.contains(key)),
            Kind::Event | Kind::Lease => {}
        }
        objects.into_iter().for_each(|(key, object)| self.insert(key, object));
    }

    fn insert(&mut self, key: Key, object: Object) {
        match object {
            Object::Ingress(ingress) => drop(self.ingresses.insert(key, ingress)),
            Object::IngressClass(class) => drop(self.classes.insert(key, class)),
            Object::Service(service) => drop(self.services.insert(key, service)),
            Object::EndpointSlice(slice) => drop(self.slices.insert(key, slice)),
            Object::Secret(secret) => drop(self.secrets.insert(key, secret)),
            Object::ConfigMap(map) => drop(self.config_maps.insert(key, map)),
        }
    }

    fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        match kind {
            Kind::Ingress => self.ingresses.remove(key).map(Object::Ingress),
            Kind::IngressClass => self.classes.remove(key).map(Object::IngressClass),
            Kind::Service => self.services.remove(key).map(Object::Service),
            Kind::EndpointSlice => self.slices.remove(key).map(Object::EndpointSlice),
            Kind::Secret => self.secrets.remove(key).map(Object::Secret),
            Kind::ConfigMap => self.config_maps.remove(key).map(Object::ConfigMap),
            Kind::Event | Kind::Lease => None,
        }
    }
}

/// Takes the field at a JSON pointer. The API server writes "nothing" as absence or as null.
fn take<T: DeserializeOwned + Default>(object: &mut Value, pointer: &str) -> serde_json::Result<T> {
    match object.pointer_mut(pointer).map(Value::take) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => serde_json::from_value(value),
    }
}
