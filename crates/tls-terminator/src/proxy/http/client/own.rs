//! Upstream connections that only one client connection may use.

use std::cell::RefCell;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::request;

use super::pool::Pool;
use crate::upstream::{Endpoint, Upstream};

/// A client that logs in to more than this many upstreams forgets the first.
const MAX_LOGINS: usize = 16;

/// Those that began with a PROXY header that names it, and those that it may have logged in.
pub(crate) struct OwnConnections {
    pub(super) pool: Pool,
    logins: RefCell<Vec<Arc<Endpoint>>>,
}

impl OwnConnections {
    pub(crate) fn new(workers_pool: &Pool) -> Self {
        Self { pool: workers_pool.sibling(), logins: RefCell::default() }
    }

    /// The address to which the client's later requests must go.
    pub(super) fn login(&self, upstream: &Upstream) -> Option<Arc<Endpoint>> {
        let is_member =
            |login: &&Arc<Endpoint>| upstream.endpoints.iter().any(|member| Arc::ptr_eq(member, login));
        self.logins.borrow().iter().rev().find(is_member).cloned()
    }

    pub(super) fn note_login(&self, endpoint: &Arc<Endpoint>) {
        let mut logins = self.logins.borrow_mut();
        logins.retain(|login| !Arc::ptr_eq(login, endpoint));
        if logins.len() == MAX_LOGINS {
            logins.remove(0);
        }
        logins.push(Arc::clone(endpoint));
    }
}

/// After these schemes a server takes the connection's later requests, another client's too, for that user's.
pub(super) fn logs_the_connection_in(request: &request::Parts) -> bool {
    request.headers.get_all(AUTHORIZATION).iter().any(|value| {
        let scheme = value.as_bytes().trim_ascii().split(u8::is_ascii_whitespace).next().unwrap_or_default();
        scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate")
    })
}
