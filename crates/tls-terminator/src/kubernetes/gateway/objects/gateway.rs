//! The specs of everything but routes. An enumeration stays text, since later CRDs add values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::kubernetes::cluster::Key;

pub(crate) type Labels = BTreeMap<String, String>;

/// To a parent, a backend, a Secret or whatever else. It is echoed in a status as it was written.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kind: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<Box<str>>,
    pub(crate) name: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) section_name: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u16>,
}

impl Reference {
    /// The API server has filled in a group or a kind that has a default.
    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.group.as_deref().unwrap_or_default() == group && self.kind.as_deref() == Some(kind)
    }

    /// It may lie in another namespace, which the caller must have leave to enter.
    pub(crate) fn key(&self, from: &Key) -> Key {
        match &self.namespace {
            Some(namespace) => Key::new(namespace, &self.name),
            None => from.sibling(&self.name),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Class {
    pub(crate) controller_name: String,
    pub(crate) parameters_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Gateway {
    pub(crate) gateway_class_name: String,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) infrastructure: Infrastructure,
    pub(crate) allowed_listeners: Allowed,
    pub(crate) tls: GatewayTls,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenerSet {
    pub(crate) parent_ref: Reference,
    pub(crate) listeners: Vec<Listener>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Address {
    pub(crate) r#type: String,
    pub(crate) value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Infrastructure {
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) parameters_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Listener {
    pub(crate) name: String,
    /// Empty for any.
    pub(crate) hostname: String,
    pub(crate) port: u16,
    pub(crate) protocol: String,
    pub(crate) tls: ListenerTls,
    pub(crate) allowed_routes: Allowed,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenerTls {
    pub(crate) mode: String,
    pub(crate) certificate_refs: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Allowed {
    pub(crate) namespaces: Namespaces,
    pub(crate) kinds: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Namespaces {
    pub(crate) from: Option<String>,
    pub(crate) selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        let is_met = |Requirement { key, operator, values }: &Requirement| {
            let is_listed = labels.get(key).is_some_and(|value| values.contains(value));
            match (&**operator, values.is_empty()) {
                ("In", false) => is_listed,
                ("NotIn", false) => !is_listed,
                ("Exists", true) => labels.contains_key(key),
                ("DoesNotExist", true) => !labels.contains_key(key),
                _ => false,
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct GatewayTls {
    pub(crate) backend: BackendTls,
    pub(crate) frontend: FrontendTls,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackendTls {
    pub(crate) client_certificate_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FrontendTls {
    pub(crate) default: Clients,
    pub(crate) per_port: Vec<PortTls>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PortTls {
    pub(crate) port: u16,
    pub(crate) tls: Clients,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Clients {
    pub(crate) validation: Option<ClientValidation>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClientValidation {
    pub(crate) ca_certificate_refs: Vec<Reference>,
    mode: String,
}

impl ClientValidation {
    pub(crate) fn lets_anyone_in(&self) -> bool {
        self.mode == "AllowInsecureFallback"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Grant {
    pub(crate) from: Vec<Reference>,
    pub(crate) to: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Policy {
    pub(crate) target_refs: Vec<Reference>,
    pub(crate) validation: BackendValidation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackendValidation {
    pub(crate) ca_certificate_refs: Vec<Reference>,
    #[serde(rename = "wellKnownCACertificates")]
    pub(crate) well_known: String,
    pub(crate) hostname: String,
    pub(crate) subject_alt_names: Vec<AltName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AltName {
    pub(crate) r#type: String,
    pub(crate) hostname: String,
    pub(crate) uri: String,
}
