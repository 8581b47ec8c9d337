//! Calls to the API server. Objects are untyped here, so kube's generic code is compiled once.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config, Resource};
use serde_json::Value;

use super::cluster::{Key, Kind};
use super::watched::Watched;

/// A watch is renewed this often, which is how a connection that died in silence is noticed.
pub(super) const WATCH_SECONDS: u32 = 60;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Api {
    client: RefCell<Client>,
    kubeconfig: Option<PathBuf>,
    /// The certificates that `client` trusts.
    authorities: RefCell<Option<Vec<Vec<u8>>>>,
    trust_changes: Cell<u64>,
    /// Where the Lease and the ticket keys are.
    pub(super) own_namespace: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ApiError {
    #[error("it does not exist")]
    NotFound,
    /// It exists already, or has changed since it was read.
    #[error("somebody else wrote it first")]
    Conflict,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Api {
    pub(super) async fn connect(kubeconfig: Option<&Path>, namespace: Option<&str>) -> Result<Self, String> {
        let config = read_config(kubeconfig).await?;
        let own_namespace = namespace.unwrap_or(&config.default_namespace).to_owned();
        tracing::info!(server = %config.cluster_url, "waiting for the first sync with the API server");
        let authorities = config.root_cert.clone().into();
        let client = Client::try_from(config).map_err(|error| format!("unusable credentials: {error}"))?;
        let kubeconfig = kubeconfig.map(Path::to_owned);
        Ok(Self {
            client: client.into(),
            kubeconfig,
            authorities,
            trust_changes: Cell::new(0),
            own_namespace,
        })
    }

    /// Follows a rotation of the cluster's CA, which kube reads only once when it runs on OpenSSL.
    pub(super) async fn reread_trust(&self) {
        let Ok(config) = read_config(self.kubeconfig.as_deref()).await else { return };
        let authorities = config.root_cert.clone();
        if authorities != *self.authorities.borrow()
            && let Ok(client) = Client::try_from(config)
        {
            tracing::info!("the cluster's CA has changed");
            self.client.replace(client);
            self.authorities.replace(authorities);
            self.trust_changes.update(|count| count + 1);
        }
    }

    /// A collection keeps the trust that it was made with.
    pub(super) fn trust_changes(&self) -> u64 {
        self.trust_changes.get()
    }

    pub(super) fn own(&self, name: &str) -> Key {
        Key::new(&self.own_namespace, name)
    }

    pub(super) fn collection_of(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
    ) -> kube::Api<Watched> {
        let client = self.client.borrow().clone();
        match namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, resource),
            None => kube::Api::all_with(client, resource),
        }
    }

    pub(super) async fn get(&self, kind: Kind, key: &Key) -> Result<Value, ApiError> {
        self.call(Method::GET, object_path(kind, key), None).await
    }

    /// For the kinds that are only ever asked about, never kept.
    pub(super) async fn get_path(&self, path: String) -> Result<Value, ApiError> {
        self.call(Method::GET, path, None).await
    }

    pub(super) async fn create(&self, kind: Kind, key: &Key, mut object: Value) -> Result<Value, ApiError> {
        object["metadata"]["name"] = (*key.name).into();
        self.call(Method::POST, collection_path(kind, key), Some(object)).await
    }

    /// A merge patch. With `metadata.resourceVersion` in it, only that version is changed.
    pub(super) async fn patch(&self, kind: Kind, key: &Key, patch: Value) -> Result<Value, ApiError> {
        self.call(Method::PATCH, object_path(kind, key), Some(patch)).await
    }

    pub(super) async fn patch_status(&self, kind: Kind, key: &Key, patch: Value) -> Result<Value, ApiError> {
        self.call(Method::PATCH, object_path(kind, key) + "/status", Some(patch)).await
    }

    /// A server-side apply, which creates the object or makes it so, and drops the fields that we no longer set.
    pub(super) async fn apply(&self, path: String, object: Value) -> Result<Value, ApiError> {
        let path = path + "?fieldManager=tls-terminator&force=true";
        self.send((Method::PATCH, "application/apply-patch+yaml"), path, Some(object)).await
    }

    pub(super) async fn call(
        &self,
        method: Method,
        path: String,
        body: Option<Value>,
    ) -> Result<Value, ApiError> {
        let format =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send((method, format), path, body).await
    }

    async fn send(
        &self,
        (method, format): (Method, &str),
        path: String,
        body: Option<Value>,
    ) -> Result<Value, ApiError> {
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, format);
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = request.body(body).map_err(|error| ApiError::Refused(error.to_string()))?;
        let client = self.client.borrow().clone();
        let answer = tokio::time::timeout(CALL_TIMEOUT, client.request(request)).await;
        let silent = |_| ApiError::Unavailable(format!("no answer in {CALL_TIMEOUT:?}"));
        answer.map_err(silent)?.map_err(|error| match error {
            kube::Error::Api(status) => match status.code {
                404 => ApiError::NotFound,
                409 => ApiError::Conflict,
                429 | 500.. => ApiError::Unavailable(status.message),
                _ => ApiError::Refused(status.message),
            },
            error => ApiError::Unavailable(root_cause(&error)),
        })
    }
}

async fn read_config(kubeconfig: Option<&Path>) -> Result<Config, String> {
    let mut config = match kubeconfig {
        Some(path) => {
            let unusable = |error| format!("--kubeconfig {}: {error}", path.display());
            let file = Kubeconfig::read_from(path).map_err(unusable)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)?
        }
        None => Config::infer().await.map_err(|error| format!("no cluster: give --kubeconfig ({error})"))?,
    };
    config.connect_timeout = Some(CALL_TIMEOUT);
    config.read_timeout = Some(Duration::from_secs(WATCH_SECONDS.into()) + CALL_TIMEOUT);
    // Or the time that a connection waited in the pool would count against the next answer.
    config.reset_reader_on_write = true;
    // Its pauses grow to a quarter of an hour. Every caller here retries by itself.
    config.default_retry = false;
    Ok(config)
}

/// kube wraps an error several times, and only the innermost says what happened.
pub(super) fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The time in the form that Leases require and every other object accepts.
pub(super) fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

fn object_path(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection_path(kind, key), key.name)
}

fn collection_path(kind: Kind, key: &Key) -> String {
    DynamicObject::url_path(&resource(kind), Some(&key.namespace))
}

pub(super) fn resource(kind: Kind) -> ApiResource {
    use k8s_openapi::api::{coordination, core, discovery, networking};
    match kind {
        Kind::Ingress => ApiResource::erase::<networking::v1::Ingress>(&()),
        Kind::IngressClass => ApiResource::erase::<networking::v1::IngressClass>(&()),
        Kind::Service => ApiResource::erase::<core::v1::Service>(&()),
        Kind::EndpointSlice => ApiResource::erase::<discovery::v1::EndpointSlice>(&()),
        Kind::Secret => ApiResource::erase::<core::v1::Secret>(&()),
        Kind::ConfigMap => ApiResource::erase::<core::v1::ConfigMap>(&()),
        Kind::Event => ApiResource::erase::<core::v1::Event>(&()),
        Kind::Lease => ApiResource::erase::<coordination::v1::Lease>(&()),
    }
}
