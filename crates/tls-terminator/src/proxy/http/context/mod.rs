mod counters;
mod forwarded;
mod identity;
mod metrics;
mod request;
mod routes;
mod session;
mod variables;
mod worker;

pub(crate) use self::counters::{Key, Place};
pub(crate) use self::forwarded::{EARLY_DATA, Origin, is_reserved};
pub(crate) use self::metrics::{Series, register_metrics};
pub(crate) use self::request::{Context, GzipWishes, Notes};
pub(crate) use self::routes::LocalRoute;
pub(crate) use self::session::Session;
pub(crate) use self::worker::Worker;
