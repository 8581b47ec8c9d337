//! A built-in OpenSSL provider that sends a TLS server's handshake math to a [`Dispatcher`](crate::Dispatcher).
//!
//! 1. Make the server's context with [`context_builder`], and give it a key from [`wrap_key`].
//! 2. Make one [`Jobs`] on each thread, and put each `SSL` in `SSL_MODE_ASYNC`.
//! 3. Make every handshake call inside [`Jobs::enter`]. While the dispatcher holds an operation, the call
//!    returns `SSL_ERROR_WANT_ASYNC`; repeat it, on the same thread, when woken.
//! 4. Before freeing an `SSL` whose job is paused, repeat the call inside [`Jobs::cancel`].
//!
//! A server that reads the ClientHello itself can spare the key exchange its pause with [`Jobs::exchange_ahead`].
//!
//! Other users of OpenSSL in the process keep its own key types, signatures and key exchange. They share only
//! the two TLS key derivation functions, which give the same results as OpenSSL's.

mod abi;
mod ahead;
mod decrypt;
mod groups;
mod jobs;
mod kdf;
mod key;
mod key_schedule;
mod key_share;
mod params;
mod pool;
mod random;
mod registry;
mod sha;
mod share;
mod sign;
mod stack;
mod wait_fd;
mod wrap;

pub use ahead::ExchangeAhead;
pub use jobs::{Jobs, paused_jobs};
pub use pool::trim_jobs;
pub use registry::{context_builder, host_is_fips, install, use_kernel_random};
#[doc(hidden)]
pub use stack::on_spare_stack;
pub use wrap::wrap_key;
