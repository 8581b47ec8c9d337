//! The real binary under overload, past its limits, and before an outside scanner.

mod capped;
mod job_stacks;
mod limits;
mod overload;
mod reference;
mod scanner;
