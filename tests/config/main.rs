//! Flags, the file, certificate formats and reloads, on the real binary.

mod certificates;
mod check;
mod crl;
mod fixture;
mod memory;
mod mistakes;
mod reload;
mod revocation;
mod settings;
mod writers;
