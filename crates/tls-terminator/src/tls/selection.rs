//! Which certificates a client is offered.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Certificates, Identity};
use crate::names::NameMap;
use crate::near;

pub(super) struct Selection {
    pub(super) certificates: Certificates,
    /// The first so many are the name's own. The rest are its wildcard's, for a client that can use none of those.
    pub(super) own: usize,
}

impl Selection {
    /// A client without a name is taken to ask for the address that it connected to.
    pub(super) fn of(by_name: &NameMap<Certificates>, name: Option<&str>, reached: Option<IpAddr>) -> Self {
        let address = reached.filter(|_| name.is_none()).map(|address| address.to_canonical().to_string());
        let named = by_name.get(name.or(address.as_deref())).into_iter().flatten();
        let mut certificates: Certificates = named.map(near_copy).collect();
        let own = certificates.len();
        for spare in name.and_then(|name| by_name.get_wildcard(name)).into_iter().flatten() {
            if certificates.iter().all(|identity| identity.key_type != spare.key_type) {
                certificates.push(near_copy(spare));
            }
        }
        Self { certificates, own }
    }
}

fn near_copy(identity: &Arc<Identity>) -> Arc<Identity> {
    near::copy(identity, || identity.duplicate().ok())
}
