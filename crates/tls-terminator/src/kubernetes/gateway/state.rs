//! What the tasks that serve Gateways share.

use std::cell::RefCell;
use std::collections::HashMap;

use tokio::sync::Notify;

use super::objects::{Kind, Objects};
use super::translate::Wishes;
use crate::kubernetes::cluster::Change;

/// How the first list of a kind went.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Listed,
    /// The cluster does not have its CRD, and so none of them.
    Absent,
    Forbidden,
}

#[derive(Default)]
pub(crate) struct State {
    pub(super) objects: RefCell<Objects>,
    pub(super) access: RefCell<HashMap<Kind, Access>>,
    /// From the translation that is serving, if Gateways are being served.
    pub(super) wishes: RefCell<Option<Wishes>>,
    pub(super) statuses_stale: Notify,
    pub(super) services_stale: Notify,
}

impl State {
    /// A replica that turned ready any sooner would be sent traffic for ports that it has not opened.
    pub(crate) fn is_known(&self) -> bool {
        self.access.borrow().len() == Kind::ALL.len()
    }

    /// Half a picture could lack the very policy that guards a backend.
    pub(super) fn is_complete(&self) -> bool {
        let access = self.access.borrow();
        self.is_known()
            && [Kind::Class, Kind::Gateway].iter().all(|kind| access[kind] == Access::Listed)
            && access.values().all(|access| *access != Access::Forbidden)
    }

    pub(crate) fn depends_on(&self, change: &Change) -> bool {
        self.wishes.borrow().as_ref().is_some_and(|wishes| wishes.report.depends_on(change))
    }
}
