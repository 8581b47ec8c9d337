//! Ingress and IngressClass.

use std::collections::BTreeMap;
use std::fmt;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::{Published, take};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";
const NGINX_PREFIX: &str = "nginx.ingress.kubernetes.io/";
const OTHER_CONTROLLERS: [&str; 5] =
    ["ingress.kubernetes.io", "nginx.org", "nginx.com", "haproxy.org", "haproxy-ingress.github.io"];
const ACCESS_WORDS: [&str; 8] =
    ["auth", "jwt", "whitelist", "allowlist", "allow-list", "deny", "blacklist", "snippet"];

pub(crate) struct IngressClass {
    pub(crate) controller: String,
    pub(crate) is_default: bool,
}

impl IngressClass {
    pub(super) fn decode(object: &DynamicObject) -> Self {
        Self {
            controller: object.data["spec"]["controller"].as_str().unwrap_or_default().to_owned(),
            is_default: object
                .annotations()
                .get(DEFAULT_CLASS_ANNOTATION)
                .is_some_and(|value| value == "true"),
        }
    }
}

pub(crate) struct Ingress {
    pub(crate) uid: String,
    pub(crate) version: String,
    /// Seconds since 1970.
    pub(crate) created: i64,
    pub(crate) class_annotation: Option<String>,
    /// ingress-nginx's, without their prefix, and those by which other controllers control access.
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) spec: Spec,
    pub(crate) status: Vec<Published>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) ingress_class_name: Option<String>,
    pub(crate) default_backend: Option<Backend>,
    pub(crate) tls: Box<[Tls]>,
    pub(crate) rules: Box<[Rule]>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Tls {
    pub(crate) hosts: Box<[String]>,
    pub(crate) secret_name: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Rule {
    /// Empty for any host.
    pub(crate) host: String,
    pub(crate) http: Paths,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Paths {
    pub(crate) paths: Box<[Path]>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Path {
    pub(crate) path: String,
    pub(crate) path_type: PathType,
    pub(crate) backend: Backend,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum PathType {
    Exact,
    Prefix,
    #[default]
    #[serde(other)]
    ImplementationSpecific,
}

#[derive(Default, PartialEq, Deserialize)]
pub(crate) struct Backend {
    /// `None` for a resource backend.
    pub(crate) service: Option<ServiceBackend>,
}

#[derive(PartialEq, Deserialize)]
pub(crate) struct ServiceBackend {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) port: Port,
}

/// One of the two is set.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Port {
    pub(crate) name: Option<String>,
    pub(crate) number: u16,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => name.fmt(f),
            None => self.number.fmt(f),
        }
    }
}

impl Ingress {
    pub(super) fn decode(
        DynamicObject { metadata, mut data, .. }: DynamicObject,
    ) -> serde_json::Result<Self> {
        let mut annotations = metadata.annotations.unwrap_or_default();
        let kept = |(name, value): (String, _)| match name.strip_prefix(NGINX_PREFIX) {
            Some(short) => Some((short.to_owned(), value)),
            None => is_foreign_guard(&name).then_some((name, value)),
        };
        Ok(Self {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            class_annotation: annotations.remove(CLASS_ANNOTATION),
            annotations: annotations.into_iter().filter_map(kept).collect(),
            spec: take(&mut data, "/spec")?,
            status: take(&mut data, "/status/loadBalancer/ingress")?,
        })
    }

    /// A rule without paths counts as one, since its host still gets a route.
    pub(crate) fn path_count(&self) -> usize {
        self.spec.rules.iter().map(|rule| rule.http.paths.len().max(1)).sum()
    }

    pub(super) fn serves_like(&self, other: &Self) -> bool {
        (&self.uid, &self.class_annotation, &self.annotations, &self.spec)
            == (&other.uid, &other.class_annotation, &other.annotations, &other.spec)
    }
}

fn is_foreign_guard(annotation: &str) -> bool {
    annotation.split_once('/').is_some_and(|(domain, name)| {
        OTHER_CONTROLLERS.iter().any(|other| domain.ends_with(other))
            && ACCESS_WORDS.iter().any(|word| name.contains(word))
    })
}
