//! Which Ingresses are ours.

use std::collections::HashMap;
use std::sync::Arc;

use crate::kubernetes::Args;
use crate::kubernetes::cluster::{Cluster, Ingress};

/// Our classes by name. One that is deleted stays, or uninstalling another chart could take every site down.
#[derive(Default)]
pub(super) struct Classes(HashMap<Arc<str>, Class>);

struct Class {
    is_default: bool,
    /// There is no such object.
    is_missed: bool,
}

pub(super) enum Claim<'a> {
    Theirs,
    Ours,
    /// Under a class that no longer exists.
    Orphaned(&'a str),
}

impl Classes {
    pub(super) fn follow(&mut self, cluster: &Cluster, args: &Args) {
        for name in args.adopt_class.iter().chain([&args.ingress_class]) {
            self.0.entry((**name).into()).or_insert(Class { is_default: false, is_missed: true });
        }
        self.0.values_mut().for_each(|class| class.is_missed = true);
        for (key, class) in &cluster.classes {
            if class.controller == args.controller_name
                || args.adopt_class.iter().any(|name| **name == *key.name)
            {
                self.0
                    .insert(Arc::clone(&key.name), Class { is_default: class.is_default, is_missed: false });
            } else {
                self.0.remove(&key.name);
            }
        }
        // Another's default takes over from one of ours that is gone.
        if cluster.classes.values().any(|class| class.is_default) {
            self.0.values_mut().for_each(|class| class.is_default &= !class.is_missed);
        }
    }

    pub(super) fn claim<'a>(&'a self, ingress: &Ingress, args: &Args) -> Claim<'a> {
        let class = match (&ingress.spec.ingress_class_name, &ingress.class_annotation) {
            (Some(name), _) => self.0.get_key_value(&**name),
            // The annotation never needed an object.
            (None, Some(name)) if *name == args.ingress_class || args.adopt_class.contains(name) => {
                return Claim::Ours;
            }
            (None, Some(name)) => self.0.get_key_value(&**name),
            (None, None) if args.serve_without_class => return Claim::Ours,
            (None, None) => self.0.iter().filter(|(_, class)| class.is_default).min_by_key(|(name, _)| *name),
        };
        match class {
            None => Claim::Theirs,
            Some((name, class)) if class.is_missed => Claim::Orphaned(name),
            Some(_) => Claim::Ours,
        }
    }
}
