//! What is done with the requests of one route.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::backend::{Backend, Retry};
use super::conditions::Conditions;
use super::filter::Filters;
use super::pages::Page;
use crate::upstream::draw;

#[derive(Clone, Debug)]
pub(crate) struct Route {
    /// For metrics and logs. Routes of one name share their metrics.
    pub(crate) name: Arc<str>,
    pub(crate) conditions: Conditions,
    pub(crate) action: Action,
    /// On a plain listener, answer 308 in place of the action.
    pub(crate) redirect_to_https: bool,
    /// Served on a plain listener even if its host needs a client certificate.
    pub(crate) is_public: bool,
    pub(crate) is_logged: bool,
    pub(crate) filters: Filters,
    /// How long the upstream may be silent while we wait for its response, or for more of it.
    pub(crate) read_timeout: Duration,
    /// How long the upstream may take none of a request's body.
    pub(crate) send_timeout: Duration,
    /// From a request's head to the end of its response.
    pub(crate) request_timeout: Option<Duration>,
    pub(crate) retry: Option<Retry>,
    /// If there are any, each request is given to one of these instead, drawn by weight.
    pub(crate) shares: Vec<(u32, Arc<Route>)>,
}

impl Route {
    pub(crate) fn new(name: &str, action: Action) -> Self {
        Self {
            name: name.into(),
            conditions: Conditions::default(),
            action,
            redirect_to_https: false,
            is_public: false,
            is_logged: true,
            filters: Filters::default(),
            read_timeout: Duration::from_secs(60),
            send_timeout: Duration::from_secs(60),
            request_timeout: None,
            retry: None,
            shares: Vec::new(),
        }
    }

    pub(crate) fn draw(self: &Arc<Self>) -> &Arc<Self> {
        draw(&self.shares).unwrap_or(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// To one backend, drawn by weight. If it has no address, or no weight is above 0, the answer is 503.
    Proxy(Vec<Backend>),
    /// 200 or above.
    Respond(StatusCode),
    Answer(StatusCode, Arc<Page>),
}
