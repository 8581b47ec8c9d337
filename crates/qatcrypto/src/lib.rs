//! `qatcrypto.so`: an OpenSSL provider that gives other programs qat-crypto's lanes and QAT offload.
//!
//! Every key and operation here is one of OpenSSL's default provider, the *stock* one, in a wrapper. Calls pass
//! through to it, except a signature, a key generation or an agreement inside an ASYNC job. If ours cannot be done, or
//! fails for any reason, the stock one is still there to do it, or to report the error.
//!
//! From the top down: `provider` is the entry point; `signature`, `exchange`, `generate` and `key` are the wrappers;
//! `job` pauses; `process` holds the backends; `stock` and `params` are OpenSSL's interface.

// Nearly every function is called from C, or calls it. Each block still gives its reason.
#![allow(unsafe_code)]

mod exchange;
mod generate;
mod job;
mod key;
mod log;
mod params;
mod process;
mod provider;
mod settings;
mod signature;
mod stock;
mod wait_fd;
