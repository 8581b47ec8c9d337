//! Certificates that are ordered from an ACME authority, and renewed.
//!
//! `keepers` runs a `keeper` for each name. That follows `schedule`, places an `order` under the `account`, and puts
//! all that must last in `storage`, from where `challenges` answers the authority.

mod account;
mod authority;
mod certificate;
mod challenges;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod keeper;
mod keepers;
mod order;
mod records;
mod schedule;
mod settings;
mod storage;

pub(crate) use self::certificate::Registry;
pub(crate) use self::challenges::{Challenges, HTTP_PREFIX};
pub(crate) use self::keepers::Keepers;
pub(crate) use self::settings::{Binding, Challenge, Settings, Wish};
pub(crate) use self::storage::{default_directory, why_unwritable};
