//! What a translation found, besides the snapshot.

use std::collections::{BTreeSet, HashSet};

use super::cluster::{Change, Key, Kind};

/// Messages quote what users wrote, which may be long; an Event should stay under 1 KiB.
const LONGEST_MESSAGE: usize = 1000;

#[derive(Default)]
pub(crate) struct Report {
    /// Those of our class.
    pub(crate) ingresses: HashSet<Key>,
    pub(crate) problems: BTreeSet<Problem>,
    /// What is wrong with `--default-certificate`, which no Ingress is to blame for.
    pub(crate) default_certificate: Option<String>,
    /// What is wrong with the ConfigMaps, likewise.
    pub(crate) notices: BTreeSet<String>,
    /// The Services and Secrets that were looked for, found or not.
    used: HashSet<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub(crate) ingress: Key,
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

/// The names are the reasons of Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    NotServed,
    IgnoredAnnotation,
    BadCertificate,
    BadBackend,
    Conflict,
    MissingClass,
}

impl Report {
    pub(crate) fn depends_on(&self, change: &Change) -> bool {
        matches!(change.0, Kind::Ingress | Kind::IngressClass) || self.used.contains(change)
    }

    pub(crate) fn troubled_ingresses(&self) -> usize {
        self.problems.iter().map(|problem| &problem.ingress).collect::<HashSet<_>>().len()
    }

    pub(super) fn uses(&mut self, kind: Kind, key: &Key) {
        self.used.insert((kind, key.clone()));
    }

    pub(super) fn used(&self) -> impl Iterator<Item = &Change> {
        self.used.iter()
    }

    /// Takes in what a part of the translation found, now or earlier.
    pub(super) fn absorb(&mut self, part: &Self) {
        self.problems.extend(part.problems.iter().cloned());
        self.notices.extend(part.notices.iter().cloned());
        self.used.extend(part.used.iter().cloned());
    }

    pub(super) fn notice(&mut self, mut message: String) {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        self.notices.insert(message.replace(char::is_control, " "));
    }

    pub(super) fn add(&mut self, ingress: &Key, reason: Reason, mut message: String) {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let message = message.replace(char::is_control, " ");
        self.problems.insert(Problem { ingress: ingress.clone(), reason, message });
    }
}
