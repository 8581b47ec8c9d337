//! What holds for an upstream in either protocol.

/// The most that it may send as headers, or as trailers.
pub(super) const RESPONSE_HEADER_BYTES: u32 = 64 * 1024;
