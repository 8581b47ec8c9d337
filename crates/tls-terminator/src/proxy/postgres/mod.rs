//! As much of PostgreSQL's protocol as a terminator must know: how a connection opens, and how a query is cancelled.

mod cancels;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod opening;
mod watch;

pub(crate) use self::cancels::Cancels;
pub(super) use self::opening::read_packet;
pub(crate) use self::opening::{PROTOCOL, Packet, Request, negotiate};
pub(super) use self::watch::Watched;
