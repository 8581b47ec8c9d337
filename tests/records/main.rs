//! Both record layers and the `legacy` profile, with the real binary.

mod clients;
mod device;
mod early;
mod legacy;
mod relay;
mod runtimes;
mod site;
