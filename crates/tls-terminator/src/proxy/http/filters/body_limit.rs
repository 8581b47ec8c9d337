//! The longest body that a route takes.

use crate::proxy::http::message::{Body, Failure, inspect};

/// A declared length is refused at once; any other body when it passes the limit.
pub(super) fn apply(limit: u64, body: &mut Option<Box<dyn Body>>) -> Result<(), Failure> {
    let within = move |length| if length > limit { Err(Failure::BodyTooLarge) } else { Ok(()) };
    if let Some(length) = body.as_ref().and_then(|body| body.remaining()) {
        return within(length);
    }
    let mut received = 0;
    inspect(body, move |frame| {
        received += frame.data_ref().map_or(0, |data| data.len() as u64);
        within(received)
    });
    Ok(())
}
