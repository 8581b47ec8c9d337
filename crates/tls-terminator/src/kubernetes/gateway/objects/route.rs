//! One spec for HTTPRoute, GRPCRoute and TLSRoute, which differ only in the fields that they lack.

use serde::Deserialize;

use super::gateway::Reference;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Route {
    pub(crate) parent_refs: Box<[Reference]>,
    pub(crate) hostnames: Box<[Box<str>]>,
    pub(crate) rules: Box<[Rule]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rule {
    pub(crate) matches: Box<[Match]>,
    pub(crate) filters: Box<[Filter]>,
    pub(crate) backend_refs: Box<[BackendRef]>,
    pub(crate) timeouts: Timeouts,
    /// Only the experimental CRDs have it.
    pub(crate) retry: Option<Box<Retry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Match {
    pub(crate) path: Option<Comparison>,
    pub(crate) method: Option<Method>,
    pub(crate) headers: Box<[Comparison]>,
    pub(crate) query_params: Box<[Comparison]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Comparison {
    pub(crate) r#type: Box<str>,
    pub(crate) name: Box<str>,
    pub(crate) value: Box<str>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Method {
    Http(Box<str>),
    Grpc(GrpcMethod),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct GrpcMethod {
    pub(crate) r#type: Box<str>,
    pub(crate) service: Box<str>,
    pub(crate) method: Box<str>,
}

#[derive(Deserialize)]
pub(crate) struct BackendRef {
    #[serde(flatten)]
    pub(crate) target: Reference,
    weight: Option<u32>,
    #[serde(default)]
    pub(crate) filters: Box<[Filter]>,
}

impl BackendRef {
    pub(crate) fn weight(&self) -> u32 {
        self.weight.unwrap_or(1)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Timeouts {
    pub(crate) request: Option<Box<str>>,
    pub(crate) backend_request: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Retry {
    pub(crate) codes: Vec<i64>,
    pub(crate) attempts: Option<i64>,
    pub(crate) backoff: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Filter {
    pub(crate) r#type: String,
    pub(crate) request_header_modifier: HeaderEdits,
    pub(crate) response_header_modifier: HeaderEdits,
    pub(crate) request_mirror: Mirror,
    pub(crate) request_redirect: Destination,
    pub(crate) url_rewrite: Destination,
    pub(crate) cors: Cors,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct HeaderEdits {
    pub(crate) set: Vec<Header>,
    pub(crate) add: Vec<Header>,
    pub(crate) remove: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub(crate) name: String,
    pub(crate) value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Mirror {
    pub(crate) backend_ref: Reference,
    pub(crate) percent: Option<f64>,
    pub(crate) fraction: Option<Fraction>,
}

#[derive(Deserialize)]
pub(crate) struct Fraction {
    pub(crate) numerator: f64,
    pub(crate) denominator: Option<f64>,
}

/// Of a redirect, or of a rewrite, which has only a host name and a path.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Destination {
    pub(crate) scheme: Option<String>,
    pub(crate) hostname: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) path: Option<NewPath>,
    pub(crate) status_code: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NewPath {
    pub(crate) r#type: String,
    pub(crate) replace_full_path: String,
    pub(crate) replace_prefix_match: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Cors {
    pub(crate) allow_origins: Vec<String>,
    pub(crate) allow_credentials: bool,
    pub(crate) allow_methods: Vec<String>,
    pub(crate) allow_headers: Vec<String>,
    pub(crate) expose_headers: Vec<String>,
    pub(crate) max_age: Option<u64>,
}
