//! Keeps the [`Cluster`](super::Cluster) current.

use std::convert::Infallible;

use futures_util::future::select_all;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

use super::api::resource;
use super::cluster::{Change, Key, Kind, Object, Scope};
use super::stream::{self, Follower};
use super::watched::Watched;
use super::{Args, Controller};

/// A client CA is usually in an Opaque Secret, so types are left out rather than picked.
pub(super) const SECRET_SELECTOR: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,\
    type!=kubernetes.io/dockerconfigjson,type!=kubernetes.io/dockercfg,type!=kubernetes.io/basic-auth,\
    type!=kubernetes.io/ssh-auth,type!=bootstrap.kubernetes.io/token";

struct Watch<'a> {
    controller: &'a Controller,
    kind: Kind,
    scope: Scope,
    has_listed: bool,
    /// A list in progress. It takes effect whole, so that no snapshot is made from half of one.
    listing: Vec<(Key, Object)>,
}

pub(super) async fn follow(controller: &Controller) -> Infallible {
    let wanted = wanted(controller);
    controller.unlisted.set(wanted.len());
    let watches = wanted.into_iter().map(|(kind, scope)| {
        Box::pin(Watch { controller, kind, scope, has_listed: false, listing: Vec::new() }.run())
    });
    select_all(watches).await.0
}

fn wanted(Controller { args, api, .. }: &Controller) -> Vec<(Kind, Scope)> {
    let namespace = args.watch_namespace.as_deref().filter(|name| !name.is_empty());
    let scope = namespace.map_or(Scope::All, |name| Scope::Namespace(name.into()));
    let served = [Kind::Ingress, Kind::Service, Kind::EndpointSlice, Kind::Secret];
    let named = [
        (Kind::Secret, Some(api.own(&args.ticket_secret))),
        (Kind::Secret, args.default_certificate.clone()),
        (Kind::Service, args.publish_service.clone()),
    ];
    let elsewhere = named
        .into_iter()
        .filter_map(|(kind, key)| key.filter(|key| !scope.contains(key)).map(|key| (kind, Scope::One(key))));
    let served = served.map(|kind| (kind, scope.clone()));
    let maps = config_map_scopes(args, &scope).into_iter().map(|scope| (Kind::ConfigMap, scope));
    served.into_iter().chain([(Kind::IngressClass, Scope::All)]).chain(elsewhere).chain(maps).collect()
}

/// Whole namespaces, since the ConfigMap of settings names others beside it.
pub(super) fn config_map_scopes(args: &Args, served: &Scope) -> Vec<Scope> {
    let mut scopes = Vec::from_iter(args.watch_config_maps.then(|| served.clone()));
    for key in args.config_map.iter().chain(&args.tcp_services) {
        if !scopes.iter().any(|scope| scope.contains(key)) {
            scopes.push(Scope::Namespace(key.namespace.clone()));
        }
    }
    scopes
}

impl Follower for Watch<'_> {
    fn take(&mut self, event: Event<Watched>) {
        let cluster = &self.controller.cluster;
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(Watched(object)) => {
                if let (key, Some(object)) = self.decode(object) {
                    self.listing.push((key, object));
                }
            }
            Event::InitDone => {
                cluster.borrow_mut().replace(self.kind, &self.scope, std::mem::take(&mut self.listing));
                if !std::mem::replace(&mut self.has_listed, true) {
                    self.controller.unlisted.update(|count| count - 1);
                }
                self.announce(true);
            }
            Event::Apply(Watched(object)) => {
                let (key, object) = self.decode(object);
                self.set(key, object);
            }
            Event::Delete(Watched(object)) => self.set(Key::of(&object), None),
        }
    }
}

impl Watch<'_> {
    async fn run(self) -> Infallible {
        let (kind, scope) = (self.kind, self.scope.clone());
        let config = match (&scope, kind) {
            (Scope::One(key), _) => stream::config().fields(&format!("metadata.name={}", key.name)),
            (_, Kind::Secret) => stream::config().fields(SECRET_SELECTOR),
            _ => stream::config(),
        };
        stream::follow(&self.controller.api, (kind.name(), resource(kind)), scope.namespace(), config, self)
            .await
    }

    fn set(&self, key: Key, object: Option<Object>) {
        let changes = self.controller.cluster.borrow_mut().set(self.kind, key, object);
        let report = self.controller.report.borrow();
        let matters =
            |change: &Change| report.depends_on(change) || self.controller.gateways.depends_on(change);
        self.announce(changes.iter().any(matters));
    }

    fn announce(&self, affects_snapshot: bool) {
        if affects_snapshot {
            self.controller.snapshot_stale.notify_one();
        }
        if matches!(self.kind, Kind::Ingress | Kind::Service) {
            self.controller.statuses_stale.notify_one();
        }
    }

    fn decode(&self, object: DynamicObject) -> (Key, Option<Object>) {
        let key = Key::of(&object);
        let object = Object::decode(self.kind, object).unwrap_or_else(|error| {
            tracing::error!(resource = self.kind.name(), name = %key, %error, "cannot read an object");
            None
        });
        (key, object)
    }
}
