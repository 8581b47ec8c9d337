//! The kernel's side of a QAT host, played by replacing libc functions.

mod hooks;
mod numa;
mod tree;
mod vfio;
