//! Keeps the [`Objects`](super::objects::Objects) current, from the moment that the cluster has the Gateway API.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};

use super::objects::{Front, Kind};
use super::state::Access;
use crate::kubernetes::Controller;
use crate::kubernetes::api::root_cause;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::stream::{self, Follower};
use crate::kubernetes::watched::Watched;

const LOOK_AGAIN: Duration = Duration::from_secs(2);

struct Watch<'a> {
    controller: &'a Controller,
    kind: Kind,
    /// By the list that is under way.
    listed: HashSet<Key>,
}

pub(crate) async fn follow(controller: &Controller) -> Infallible {
    let Controller { api, args, gateways, .. } = controller;
    if args.gateway.no_gateway_api {
        Kind::ALL.into_iter().for_each(|kind| note(controller, kind, Access::Absent));
        return std::future::pending().await;
    }
    await_crds(controller).await;
    gateways.access.borrow_mut().clear();
    let watched = args.watch_namespace.as_deref().filter(|name| !name.is_empty());
    let watches = Kind::ALL.map(|kind| {
        let (namespace, config) = match kind {
            Kind::Class | Kind::Namespace => (None, stream::config()),
            Kind::Front => (
                Some(&*api.own_namespace),
                stream::config().labels(&format!("{}={}", Front::OWNER, args.lease)),
            ),
            _ => (watched, stream::config()),
        };
        let watch = Watch { controller, kind, listed: HashSet::new() };
        Box::pin(stream::follow(api, (kind.name(), kind.resource()), namespace, config, watch))
    });
    select_all(watches).await.0
}

/// Until then nothing else is watched.
async fn await_crds(controller: &Controller) {
    loop {
        let classes = controller.api.collection_of(&Kind::Class.resource(), None);
        match classes.list(&ListParams::default().limit(1)).await {
            Ok(_) => return tracing::info!("the cluster has the Gateway API"),
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
                if status.code == 403 && !controller.gateways.is_known() {
                    tracing::warn!(error = status.message, "no Gateway is served until this is allowed");
                }
                Kind::ALL.into_iter().for_each(|kind| note(controller, kind, Access::Absent));
            }
            // The other watches report an outage.
            Err(_) => {}
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

fn note(controller: &Controller, kind: Kind, access: Access) {
    if controller.gateways.access.borrow_mut().insert(kind, access) != Some(access) {
        controller.snapshot_stale.notify_one();
    }
}

impl Follower for Watch<'_> {
    fn take(&mut self, event: Event<Watched>) {
        let Self { controller, kind, .. } = *self;
        let set = |key, object| controller.gateways.objects.borrow_mut().set(kind, key, object);
        let has_changed = match event {
            Event::Init => return self.listed.clear(),
            Event::InitApply(Watched(object)) => {
                let key = Key::of(&object);
                self.listed.insert(key.clone());
                set(key, Some(object));
                false
            }
            Event::InitDone => {
                controller.gateways.objects.borrow_mut().retain(kind, &std::mem::take(&mut self.listed));
                note(controller, kind, Access::Listed);
                true
            }
            Event::Apply(Watched(object)) => set(Key::of(&object), Some(object)),
            Event::Delete(Watched(object)) => set(Key::of(&object), None),
        };
        if has_changed {
            controller.snapshot_stale.notify_one();
        } else if !matches!(kind, Kind::ConfigMap | Kind::Namespace) {
            controller.gateways.statuses_stale.notify_one();
        }
    }

    /// What has been listed keeps serving through any error.
    fn expects(&mut self, error: &watcher::Error) -> bool {
        let watcher::Error::InitialListFailed(kube::Error::Api(status)) = error else { return false };
        let before = self.controller.gateways.access.borrow().get(&self.kind).copied();
        match (status.code, before) {
            (404, Some(Access::Listed)) => return true,
            (404, _) => note(self.controller, self.kind, Access::Absent),
            (403, Some(Access::Listed | Access::Absent)) => return false,
            (403, Some(Access::Forbidden)) => {}
            (403, _) => {
                tracing::warn!(error = root_cause(error), "no Gateway is served until this is allowed");
                note(self.controller, self.kind, Access::Forbidden);
            }
            _ => return false,
        }
        true
    }
}
