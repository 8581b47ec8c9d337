//! An HTTP/1.1 connection to an upstream, driven by the request that is using it.
//!
//! hyper's client needs a task and three channels for each connection, and a copy of every request that may
//! be retried. With those, a kept-alive request costs clearly more than in nginx.

mod connection;
mod decode;
mod encode;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod overlap;

pub(super) use self::connection::Http1;
pub(super) use self::overlap::Overlap;
