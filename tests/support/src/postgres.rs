//! The packets that open a PostgreSQL connection.

/// Asks for TLS. The answer is `S` or `N`.
pub const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";
/// Asks for GSSAPI encryption.
pub const GSS_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x30";
/// Starts a session of the user `a`.
pub const STARTUP: &[u8] = b"\0\0\0\x10\0\x03\0\0user\0a\0\0";

/// Cancels the query of the session that was given `key`.
pub fn cancel(key: &[u8]) -> Vec<u8> {
    [&(8 + key.len() as u32).to_be_bytes()[..], b"\x04\xd2\x16\x2e", key].concat()
}

/// A server's answer to [`STARTUP`], which gives the session `key`, and then a line feed to read up to.
pub fn welcome(key: &[u8]) -> Vec<u8> {
    [b"R\0\0\0\x08\0\0\0\0K", &(4 + key.len() as u32).to_be_bytes()[..], key, b"\n"].concat()
}
