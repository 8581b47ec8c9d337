mod body;
mod failure;
pub(crate) mod headers;

pub(crate) use self::body::{Body, NextFrame, PIECE, inspect};
pub(crate) use self::failure::Failure;
