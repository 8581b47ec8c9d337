//! One look at a cluster, by lists alone.

use kube::api::ListParams;

use crate::kubernetes::Args;
use crate::kubernetes::api::{Api, resource, root_cause};
use crate::kubernetes::cluster::{Cluster, Key, Kind, Object, Scope};
use crate::kubernetes::stream::PAGE_SIZE;
use crate::kubernetes::watch::{SECRET_SELECTOR, config_map_scopes};
use crate::kubernetes::watched::Watched;

pub(super) fn read(args: &Args) -> Result<Cluster, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| error.to_string())?.block_on(async {
        let api = Api::connect(args.kubeconfig.as_deref(), args.own_namespace.as_deref()).await?;
        let namespace = args.watch_namespace.as_deref().filter(|name| !name.is_empty());
        let scope = namespace.map_or(Scope::All, |name| Scope::Namespace(name.into()));
        let served = [Kind::Ingress, Kind::Service, Kind::EndpointSlice, Kind::Secret]
            .map(|kind| (kind, scope.clone()));
        let maps = config_map_scopes(args, &scope).into_iter().map(|scope| (Kind::ConfigMap, scope));
        let default = args.default_certificate.clone().filter(|key| !scope.contains(key));
        let default = default.map(|key| (Kind::Secret, Scope::One(key)));
        let mut cluster = Cluster::default();
        for (kind, scope) in
            served.into_iter().chain(maps).chain(default).chain([(Kind::IngressClass, Scope::All)])
        {
            let listed = list(&api, kind, &scope, &mut cluster).await;
            listed.map_err(|cause| format!("cannot list the objects of kind {}: {cause}", kind.name()))?;
        }
        Ok(cluster)
    })
}

async fn list(api: &Api, kind: Kind, scope: &Scope, cluster: &mut Cluster) -> Result<(), String> {
    let mut page = ListParams::default().limit(PAGE_SIZE);
    match (scope, kind) {
        (Scope::One(key), _) => page = page.fields(&format!("metadata.name={}", key.name)),
        (_, Kind::Secret) => page = page.fields(SECRET_SELECTOR),
        _ => {}
    }
    loop {
        let found = api
            .collection_of(&resource(kind), scope.namespace())
            .list(&page)
            .await
            .map_err(|error| root_cause(&error))?;
        for Watched(object) in found.items {
            let key = Key::of(&object);
            let object = Object::decode(kind, object).map_err(|error| format!("{key}: {error}"))?;
            cluster.set(kind, key, object);
        }
        page.continue_token = found.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}
