//! Lengths of time as people write them, such as `250ms` or `1h 30m`.

use std::time::Duration;

use humantime::DurationError;

/// humantime panics if the parts add up to exactly 2^64 seconds.
pub(crate) fn parse(text: &str) -> Result<Duration, DurationError> {
    std::panic::catch_unwind(|| humantime::parse_duration(text)).unwrap_or(Err(DurationError::NumberOverflow))
}
