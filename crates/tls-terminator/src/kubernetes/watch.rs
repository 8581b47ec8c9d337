//! Keeps the [`Cluster`](super::Cluster) current: list, then watch, for as long as the process lives.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_all;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use tokio::time::{Instant, sleep};

use super::Controller;
use super::api::{WATCH_SECONDS, root_cause};
use super::cluster::{Change, Key, Kind, Object, Scope};
use super::watched::Watched;
use crate::log::Throttle;
use crate::metrics::METRICS;

/// A page is in memory whole, and a Secret may hold 1 MiB.
const PAGE_SIZE: u32 = 250;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Bounds how long we stay behind once the API server is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Errors this far apart are not one outage. A list that succeeds between them does not show that.
const CALM: Duration = Duration::from_secs(15);
/// A client CA is usually in an Opaque Secret, so types are left out rather than picked.
const SECRET_SELECTOR: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,\
    type!=kubernetes.io/dockerconfigjson,type!=kubernetes.io/dockercfg,type!=kubernetes.io/basic-auth,\
    type!=kubernetes.io/ssh-auth,type!=bootstrap.kubernetes.io/token";

struct Watch<'a> {
    controller: &'a Controller,
    kind: Kind,
    scope: Scope,
    /// How many watches have yet to finish their first list.
    unlisted: &'a Cell<usize>,
    has_listed: bool,
    /// A list in progress. It takes effect whole, so that no snapshot is made from half of one.
    listing: Vec<(Key, Object)>,
}

pub(super) async fn follow(controller: &Controller) -> Infallible {
    let wanted = wanted(controller);
    let unlisted = &Cell::new(wanted.len());
    let watches = wanted.into_iter().map(|(kind, scope)| {
        Box::pin(Watch { controller, kind, scope, unlisted, has_listed: false, listing: Vec::new() }.run())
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
    served.into_iter().chain([(Kind::IngressClass, Scope::All)]).chain(elsewhere).collect()
}

impl Watch<'_> {
    async fn run(mut self) -> Infallible {
        static THROTTLE: Throttle = Throttle::new(5);
        let errors = METRICS.watch_errors(self.kind.name());
        let api = &self.controller.api;
        let (mut pause, mut last_error) = (SHORTEST_PAUSE, Instant::now());
        let (mut events, mut trust) = (self.start(), api.trust_changes());
        loop {
            let error = match events.next().await {
                Some(Ok(event)) => {
                    self.take(event);
                    continue;
                }
                Some(Err(error)) => error,
                None => watcher::Error::NoResourceVersion,
            };
            errors.inc();
            if let Some(suppressed) = THROTTLE.admit() {
                let (resource, error) = (self.kind.name(), root_cause(&error));
                tracing::warn!(resource, error, suppressed, "cannot watch the API server; trying again");
            }
            api.reread_trust().await;
            if needs_new_list(&error) || trust != api.trust_changes() {
                (events, trust) = (self.start(), api.trust_changes());
            }
            if std::mem::replace(&mut last_error, Instant::now()).elapsed() > CALM {
                pause = SHORTEST_PAUSE;
            }
            // At random, so that replicas do not come back all at once.
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn start(&self) -> futures_util::stream::BoxStream<'static, watcher::Result<Event<Watched>>> {
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        let config = match (&self.scope, self.kind) {
            (Scope::One(key), _) => config.fields(&format!("metadata.name={}", key.name)),
            (_, Kind::Secret) => config.fields(SECRET_SELECTOR),
            _ => config,
        };
        watcher(self.controller.api.collection(self.kind, self.scope.namespace()), config).boxed()
    }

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
                    self.unlisted.set(self.unlisted.get() - 1);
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

    fn set(&self, key: Key, object: Option<Object>) {
        let changes = self.controller.cluster.borrow_mut().set(self.kind, key, object);
        let report = self.controller.report.borrow();
        self.announce(changes.iter().any(|change: &Change| report.depends_on(change)));
    }

    fn announce(&self, affects_snapshot: bool) {
        if affects_snapshot && self.unlisted.get() == 0 {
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

/// Whether the server refused our position, as it does after a restore from backup. kube would
/// offer the same one for ever.
fn needs_new_list(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) => matches!(status.code, 410 | 504),
        watcher::Error::WatchError(_) | watcher::Error::NoResourceVersion => true,
        _ => false,
    }
}
