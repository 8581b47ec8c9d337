//! A worker's own handles on the routes in use, so that a request touches no memory shared between workers.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use super::metrics::{Series, Writer};
use crate::route::{Action, Backend, Filter, Route};

pub(crate) struct LocalRoute {
    /// A copy, whose header values have their own reference counts.
    pub(crate) route: Route,
    /// Whether the headers of a request are still read once they have been edited.
    pub(crate) has_variables: bool,
    /// For each backend, and last for requests that reach none.
    series: Box<[OnceCell<Writer>]>,
    is_in_use: Cell<bool>,
    /// Keeps another route from taking the address that this one is found by.
    _shared: Weak<Route>,
}

#[derive(Default)]
pub(crate) struct LocalRoutes {
    by_address: RefCell<HashMap<*const Route, Rc<LocalRoute>>>,
    unrouted: OnceCell<Writer>,
}

impl LocalRoutes {
    pub(crate) fn get(&self, route: &Arc<Route>) -> Rc<LocalRoute> {
        let mut routes = self.by_address.borrow_mut();
        let entry = routes.entry(Arc::as_ptr(route));
        let local = entry.or_insert_with(|| Rc::new(LocalRoute::new(route)));
        local.is_in_use.set(true);
        Rc::clone(local)
    }

    /// Where requests that have no route are counted.
    pub(crate) fn unrouted(&self) -> &Series {
        self.unrouted.get_or_init(|| Writer::new("", ""))
    }

    /// Forgets the routes that have had no request since the last sweep.
    pub(crate) fn sweep(&self) {
        self.by_address.borrow_mut().retain(|_, local| local.is_in_use.take());
    }
}

impl LocalRoute {
    fn new(shared: &Arc<Route>) -> Self {
        let mut route = Route::clone(shared);
        route.filters.unshare();
        let series = (0..=backends(&route).len()).map(|_| OnceCell::new()).collect();
        Self {
            has_variables: has_variables(&route),
            route,
            series,
            is_in_use: Cell::new(true),
            _shared: Arc::downgrade(shared),
        }
    }

    pub(crate) fn backends(&self) -> &[Backend] {
        backends(&self.route)
    }

    /// The index of a backend, by weight.
    pub(crate) fn draw_backend(&self) -> Option<usize> {
        let weights = || self.backends().iter().map(|backend| u64::from(backend.weight));
        let mut ticket = fastrand::u64(..weights().sum::<u64>().max(1));
        weights().position(|weight| ticket.checked_sub(weight).map(|rest| ticket = rest).is_none())
    }

    pub(crate) fn upstream_name(&self, backend: Option<usize>) -> Option<&str> {
        backend.map(|index| self.backends()[index].upstream.spec.name.as_str())
    }

    pub(crate) fn series(&self, backend: Option<usize>) -> &Series {
        let make = || Writer::new(&self.route.name, self.upstream_name(backend).unwrap_or_default());
        self.series[backend.unwrap_or(self.series.len() - 1)].get_or_init(make)
    }
}

fn backends(route: &Route) -> &[Backend] {
    match &route.action {
        Action::Proxy(backends) => backends,
        Action::Respond(_) | Action::Answer(..) => &[],
    }
}

fn has_variables(route: &Route) -> bool {
    let reads = |filter: &Filter| match filter {
        Filter::RequestHeaders(edits) | Filter::ResponseHeaders(edits) | Filter::SuccessHeaders(edits) => {
            edits.filled().next().is_some()
        }
        Filter::ErrorPages(_)
        | Filter::Cors(_)
        | Filter::Mirror(_)
        | Filter::Relocate(_)
        | Filter::InputHeaders(_) => true,
        _ => false,
    };
    matches!(route.action, Action::Answer(..))
        || route.filters.iter().any(reads)
        || backends(route).iter().any(|backend| backend.affinity.is_some())
}
