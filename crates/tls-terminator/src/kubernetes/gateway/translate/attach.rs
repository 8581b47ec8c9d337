//! Which listeners a route attaches to, and under which host names.

use super::condition::Fault;
use super::permission;
use super::plan::Plan;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::gateway::objects::gateway::Reference;
use crate::kubernetes::gateway::objects::route::Route;
use crate::kubernetes::gateway::objects::{GROUP, Kind, Objects};

pub(super) struct Attachment {
    pub(super) listener: usize,
    /// An empty one stands for any.
    pub(super) hosts: Box<[Box<str>]>,
    /// False if none of the route's rules can be served. It then only keeps their requests from other routes.
    pub(super) counts: bool,
}

/// `None` if the parent is not ours.
pub(super) fn attach(
    (plan, objects): (&Plan<'_>, &Objects),
    (kind, key): (Kind, &Key),
    route: &Route,
    parent: &Reference,
) -> Option<Result<Vec<Attachment>, Fault>> {
    let parent_kind =
        [Kind::Gateway, Kind::ListenerSet].into_iter().find(|kind| parent.is(GROUP, kind.name()))?;
    let listeners = plan.parents.get(&(parent_kind, parent.key(key)))?;
    let mut found: Vec<_> = listeners.clone().collect();
    let refusal = |reason, message: &str| Some(Err(Fault::new(reason, message)));

    found.retain(|index| {
        let listener = plan.listeners[*index].spec;
        parent.section_name.as_deref().is_none_or(|name| name == listener.name)
            && parent.port.is_none_or(|port| port == listener.port)
    });
    if found.is_empty() {
        let specs = listeners.clone().map(|index| plan.listeners[index].spec);
        let offered: Vec<_> = specs.map(|it| format!("{} on port {}", it.name, it.port)).collect();
        let message =
            format!("no listener has this sectionName and port; the parent has {}", offered.join(", "));
        return refusal("NoMatchingParent", &message);
    }
    found.retain(|index| {
        let listener = &plan.listeners[*index];
        listener.kinds.contains(&kind)
            && permission::admits(
                objects,
                &listener.spec.allowed_routes.namespaces,
                "Same",
                listener.owner.1,
                key,
            )
    });
    if found.is_empty() {
        return refusal(
            "NotAllowedByListeners",
            "no listener's allowedRoutes takes this kind from this namespace",
        );
    }
    let attachment = |listener: usize| {
        let theirs = &*plan.listeners[listener].spec.hostname;
        let ours = route.hostnames.iter().map(|host| &**host).chain(route.hostnames.is_empty().then_some(""));
        let hosts: Box<[_]> = ours.filter_map(|ours| intersection(ours, theirs)).map(Box::from).collect();
        (!hosts.is_empty()).then_some(Attachment { listener, hosts, counts: true })
    };
    let attachments: Vec<_> = found.into_iter().filter_map(attachment).collect();
    if attachments.is_empty() {
        return refusal("NoMatchingListenerHostname", "none of the route's host names is a listener's");
    }
    Some(Ok(attachments))
}

fn intersection<'a>(one: &'a str, other: &'a str) -> Option<&'a str> {
    covers(one, other).then_some(other).or(covers(other, one).then_some(one))
}

/// Unlike an Ingress's, a wildcard spans any number of labels.
fn covers(pattern: &str, name: &str) -> bool {
    pattern.is_empty()
        || pattern == name
        || pattern.strip_prefix('*').is_some_and(|suffix| name.ends_with(suffix))
}
