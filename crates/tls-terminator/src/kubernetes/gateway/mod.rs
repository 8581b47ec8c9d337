//! The Gateway API. `watch` keeps the `objects` current, `translate` turns them into listeners without any I/O, and
//! the leader `write`s what follows from that.
//!
//! All Gateways share our pods. Each gets an address from a Service of its own, its *front*, which leads every port
//! of the Gateway to a different port of ours.

mod args;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod objects;
mod state;
mod translate;
mod watch;
mod write;

pub(super) use self::args::Args;
pub(super) use self::state::State;
pub(super) use self::translate::Translator;
pub(super) use self::watch::follow;
pub(super) use self::write::write;
use super::Controller;
use crate::snapshot::Snapshot;

/// Adds the Gateways' listeners to what the Ingresses gave.
pub(super) fn add_to(snapshot: &mut Snapshot, translator: &mut Translator, controller: &Controller) {
    let Controller { gateways, cluster, args, api, .. } = controller;
    if gateways.is_complete() {
        let (objects, cluster) = (&*gateways.objects.borrow(), &*cluster.borrow());
        let input = translate::Input { objects, cluster, args, own_namespace: &api.own_namespace };
        gateways.wishes.replace(Some(translator.translate(input, snapshot)));
        gateways.statuses_stale.notify_one();
        gateways.services_stale.notify_one();
    }
}
