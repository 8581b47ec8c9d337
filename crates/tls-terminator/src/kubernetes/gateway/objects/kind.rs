//! The kinds of object that Gateways are made from, and where the API server keeps them.

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};

use crate::kubernetes::cluster::Key;

pub(crate) const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Kind {
    Class,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    Grant,
    Policy,
    Namespace,
    ConfigMap,
    /// A Service that we made for a Gateway.
    Front,
}

impl Kind {
    pub(crate) const ALL: [Self; 11] = [
        Self::Class,
        Self::Gateway,
        Self::ListenerSet,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::TlsRoute,
        Self::Grant,
        Self::Policy,
        Self::Namespace,
        Self::ConfigMap,
        Self::Front,
    ];

    pub(crate) fn name(self) -> &'static str {
        self.describe().0
    }

    /// Its name, plural, group and version. Grants are at the version that older CRDs have too.
    fn describe(self) -> (&'static str, &'static str, &'static str, &'static str) {
        match self {
            Self::Class => ("GatewayClass", "gatewayclasses", GROUP, "v1"),
            Self::Gateway => ("Gateway", "gateways", GROUP, "v1"),
            Self::ListenerSet => ("ListenerSet", "listenersets", GROUP, "v1"),
            Self::HttpRoute => ("HTTPRoute", "httproutes", GROUP, "v1"),
            Self::GrpcRoute => ("GRPCRoute", "grpcroutes", GROUP, "v1"),
            Self::TlsRoute => ("TLSRoute", "tlsroutes", GROUP, "v1"),
            Self::Grant => ("ReferenceGrant", "referencegrants", GROUP, "v1beta1"),
            Self::Policy => ("BackendTLSPolicy", "backendtlspolicies", GROUP, "v1"),
            Self::Namespace => ("Namespace", "namespaces", "", "v1"),
            Self::ConfigMap => ("ConfigMap", "configmaps", "", "v1"),
            Self::Front => ("Service", "services", "", "v1"),
        }
    }

    pub(crate) fn resource(self) -> ApiResource {
        let (name, plural, group, version) = self.describe();
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, name), plural)
    }

    pub(crate) fn path(self, key: &Key) -> String {
        let namespace = Some(&*key.namespace).filter(|namespace| !namespace.is_empty());
        format!("{}/{}", DynamicObject::url_path(&self.resource(), namespace), key.name)
    }
}
