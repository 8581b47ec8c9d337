//! Who may attach to what, and who may refer to what in another namespace.

use super::condition::Fault;
use crate::kubernetes::cluster::Key;
use crate::kubernetes::gateway::objects::gateway::{Namespaces, Reference};
use crate::kubernetes::gateway::objects::{GROUP, Kind, Objects};

/// The only way from a reference to a Secret, a ConfigMap or a Service.
pub(super) fn reach(objects: &Objects, (kind, from): (Kind, &Key), to: &Reference) -> Result<Key, Fault> {
    let key = to.key(from);
    let is_from =
        |it: &Reference| it.is(GROUP, kind.name()) && it.namespace.as_deref() == Some(&*from.namespace);
    let is_to = |it: &Reference| {
        to.is(it.group.as_deref().unwrap_or_default(), it.kind.as_deref().unwrap_or_default())
            && (it.name.is_empty() || it.name == to.name)
    };
    let is_granted = || {
        let grants = objects.grants.range(key.sibling("")..);
        let mut there = grants.take_while(|(grant, _)| grant.namespace == key.namespace);
        there.any(|(_, grant)| grant.spec.from.iter().any(is_from) && grant.spec.to.iter().any(is_to))
    };
    if key.namespace == from.namespace || is_granted() {
        return Ok(key);
    }
    let (wanted, from) = (to.kind.as_deref().unwrap_or_default(), &from.namespace);
    let message = format!("no ReferenceGrant lets any {} in {from} refer to {wanted} {key}", kind.name());
    Err(Fault::new("RefNotPermitted", message))
}

/// `unsaid` is what an absent `from` means.
pub(super) fn admits(objects: &Objects, rule: &Namespaces, unsaid: &str, owner: &Key, guest: &Key) -> bool {
    match rule.from.as_deref().unwrap_or(unsaid) {
        "All" => true,
        "Same" => owner.namespace == guest.namespace,
        "Selector" => {
            let labels = objects.namespaces.get(&Key::new("", &guest.namespace));
            rule.selector.as_ref().zip(labels).is_some_and(|(selector, labels)| selector.selects(labels))
        }
        _ => false,
    }
}
