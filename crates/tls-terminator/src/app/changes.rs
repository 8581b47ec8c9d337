//! Logs how one snapshot differs from the one before, whatever their source.

use std::collections::BTreeMap;
use std::sync::Arc;

use openssl::x509::X509Ref;

use crate::log::Changes;
use crate::snapshot::Snapshot;
use crate::tls::{Identity, date};

/// Of one certificate or upstream.
const MAX_LISTED: usize = 10;

/// Equal to one with the same certificate. Most are the very same, which is quick to see.
struct Served<'a>(&'a Arc<Identity>);

impl PartialEq for Served<'_> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.0, other.0) || X509Ref::eq(self.0.leaf(), other.0.leaf())
    }
}

pub(super) fn log(before: &Snapshot, after: &Snapshot) {
    let mut changes = Changes::default();
    for (certificate, from, to) in Changes::between(&certificates(before), &certificates(after)) {
        if let Some(Served(identity)) = to.or(from).filter(|_| changes.has_room()) {
            let (names, expires) = (listed(identity.all_names().iter()), date(identity.not_after));
            tracing::info!(certificate, names, not_after = %expires, "certificate {}", Changes::verb(from, to));
        }
    }
    let [before, after] = [before, after].map(|snapshot| {
        snapshot
            .upstreams
            .iter()
            .map(|it| (it.spec.name.clone(), &it.spec.addresses))
            .collect::<BTreeMap<_, _>>()
    });
    for (upstream, from, to) in Changes::between(&before, &after) {
        if changes.has_room() {
            let addresses = to.map(|addresses| listed(addresses.iter()));
            tracing::info!(upstream, addresses, "upstream {}", Changes::verb(from, to));
        }
    }
}

fn certificates(snapshot: &Snapshot) -> BTreeMap<String, Served<'_>> {
    snapshot.certificates.iter().map(|identity| (identity.origin.clone(), Served(identity))).collect()
}

fn listed(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().checked_sub(MAX_LISTED + 1).map(|more| format!("and {} more", more + 1));
    items.take(MAX_LISTED).map(|item| item.to_string()).chain(more).collect::<Vec<_>>().join(", ")
}
