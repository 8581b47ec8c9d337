//! The OpenSSL provider, in handshakes with a stock OpenSSL client over a pipe in memory.

mod ahead;
mod bystanders;
mod handshakes;
mod pair;
mod pausing;
