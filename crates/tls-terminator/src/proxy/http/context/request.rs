//! A request that has a route, as its filters see it.

use std::cell::OnceCell;
use std::rc::Rc;

use http::{HeaderMap, HeaderValue, StatusCode, Uri, request};

use super::counters::{Key, Place};
use super::forwarded::Origin;
use super::routes::LocalRoute;
use super::session::Session;
use crate::proxy::http::message::{Body, Interim};

/// It lasts until the head of the response is settled, and holds nothing of the snapshot but its own route.
pub(crate) struct Context<'a> {
    pub(crate) session: &'a Rc<Session>,
    pub(crate) route: &'a Rc<LocalRoute>,
    /// As the upstream will get it: with one `Host`, a target that is a path and a query, no hop-by-hop header, and
    /// our forwarding headers in place of the client's. Its version is the client's.
    pub(crate) head: request::Parts,
    /// `None` if there is none, and once it is on its way. Reading it sends `100 Continue` to a client that waits.
    pub(crate) body: Option<Box<dyn Body>>,
    /// Sends the client a 1xx response.
    pub(crate) interim: Interim<'a>,
    pub(crate) origin: Origin,
    pub(crate) notes: Notes,
}

/// What a filter's request step leaves for later steps.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) gzip: GzipWishes,
    /// What the client sent, once a filter has changed it.
    pub(crate) unrewritten: Option<Box<Uri>>,
    pub(crate) unedited: Option<Box<HeaderMap>>,
    pub(crate) request_id: OnceCell<HeaderValue>,
    /// Only once its password has been checked.
    pub(crate) user: Option<Box<[u8]>>,
    /// The index of the backend that steering has picked, and what to add to any index.
    pub(crate) steered: (Option<usize>, usize),
    pub(crate) auth_cookies: Vec<HeaderValue>,
    /// The rate limits that have counted the request.
    pub(crate) poured: Vec<Key>,
    pub(crate) places: Vec<Place>,
    pub(crate) status: Option<StatusCode>,
}

/// What a request says about compression.
#[derive(Clone, Copy, Default)]
pub(crate) struct GzipWishes {
    pub(crate) accepts_gzip: bool,
    pub(crate) holds_weak_etag: bool,
}
