//! HTTP mode: a reverse proxy. Each of these folders uses only those below it.

/// Connections, frames, limits and tunnels: the only place that knows how the client spoke.
mod server;

/// One request, from its head to the end of its response and its log line.
mod exchange;

/// What a route does to its requests and responses.
mod filters;

/// What is known of a request, its connection and its worker.
mod context;

/// Sends a head and a body to a backend.
mod client;

/// What all of those say of headers, bodies and failures.
mod message;

#[cfg(any(test, fuzzing))]
pub use self::client::fuzz_http1;
pub(super) use self::client::{Reply, ask_once};
pub(crate) use self::context::{Worker, register_metrics};
pub(crate) use self::message::budget::set_limit as set_buffer_limit;
pub(crate) use self::server::serve;
