//! Every kind of traffic at once, through one terminator whose QAT device keeps failing.

mod endurance;
mod filtered;
mod http1;
mod http2;
mod key_shares;
mod memcheck;
mod origin;
mod postgres;
mod site;
mod traffic;
