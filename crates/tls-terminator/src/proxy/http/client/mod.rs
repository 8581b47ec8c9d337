//! It knows nothing of the exchange. A [`Call`] takes a `link` from a [`Pool`], or has `dial` open one. The
//! request's body is an [`Upload`], and the response's a [`ResponseBody`].

mod call;
mod dial;
mod http1;
mod http2;
mod link;
mod once;
mod own;
mod pool;
mod response_body;
mod stock;
mod upload;

pub(crate) use self::call::{Call, Caller, Timeouts, Trace};
#[cfg(any(test, fuzzing))]
pub use self::http1::fuzz as fuzz_http1;
pub(crate) use self::once::{Reply, ask_once};
pub(crate) use self::own::OwnConnections;
pub(crate) use self::pool::Pool;
pub(crate) use self::response_body::ResponseBody;
pub(crate) use self::upload::Upload;
