mod body;
pub(crate) mod budget;
mod failure;
pub(crate) mod fields;
pub(crate) mod headers;
mod received;
mod verbatim;

pub(crate) use self::body::{Body, NextFrame, inspect};
pub(crate) use self::failure::Failure;
pub(crate) use self::received::Received;
pub(crate) use self::verbatim::{Spelling, Target};

/// Takes the 1xx responses that come before the final one.
pub(crate) type Interim<'a> = &'a dyn Fn(http::response::Parts);
