//! Crypto operations as futures, on Intel QuickAssist (QAT), in SIMD lanes or in scalar code.
//!
//! A device or a vector unit pays only when many operations are in flight, so each operation is a future and a
//! [`Dispatcher`] decides where it runs. An operation does not fail because a device is full, slow,
//! reset or absent: the work is done on the CPU and counted in [`Stats`]. So is work whose result is found to be
//! wrong. Every RSA result is checked; other algorithms are compared with software on their first use, and now and then.
//!
//! ```
//! use openssl::{pkey::PKey, rsa::Rsa, sha::sha256};
//! use qat_crypto::{Engine, Group, Hash, RsaKey, RsaPadding, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), qat_crypto::Error> {
//! let engine = Engine::start(Settings::default())?;
//! let crypto = engine.dispatcher();
//!
//! // Operations that are started together share a batch, or are on the device at the same time.
//! let key = RsaKey::new(&*PKey::from_rsa(Rsa::generate(2048)?)?)?;
//! let first = crypto.rsa_sign(&key, RsaPadding::Pss, Hash::Sha256, &sha256(b"one"));
//! let second = crypto.rsa_sign(&key, RsaPadding::Pss, Hash::Sha256, &sha256(b"two"));
//! assert_ne!(first.await?, second.await?);
//!
//! let alice = crypto.generate_ephemeral(Group::X25519).await?;
//! let bob = crypto.generate_ephemeral(Group::X25519).await?;
//! let secret = crypto.agree(&alice, bob.public_key()).await?;
//! assert_eq!(secret, crypto.agree(&bob, alice.public_key()).await?);
//! # Ok(())
//! # }
//! ```
//!
//! The [`provider`] module sends the operations of an OpenSSL handshake the same way.

mod algorithms;
mod dispatcher;
mod engine;
mod error;
#[doc(hidden)]
pub mod hosted;
mod keys;
mod multibuffer;
mod names;
mod pending;
pub mod provider;
mod qat;
mod scheduler;
mod settings;
mod software;
mod stats;
mod work;

pub use algorithms::{Aead, Group, Hash, RsaPadding};
pub use dispatcher::Dispatcher;
pub use engine::Engine;
pub use error::Error;
pub use keys::{AeadKey, CbcHmacKey, EcKey, Ephemeral, RsaKey, Secret};
#[cfg(feature = "constant-time-check")]
#[doc(hidden)]
pub use multibuffer::audit::constant_time_check;
#[cfg(any(test, fuzzing))]
pub use multibuffer::fuzz as fuzz_kernels;
pub use names::{Backend, BackendChoice, DeviceState, ExchangeTiming, Fallback, Operation};
pub use pending::Pending;
pub use qat::{DeviceStats, Instance, log_library_output};
pub use settings::Settings;
pub use stats::{Histogram, Stats};
