//! The record layer of an established connection, in place of libssl's, so that several records can be sealed
//! or opened at once.
//!
//! `keys`, `inbound` and `outbound` are the protocol, without I/O. `reader` and `writer` keep records in order
//! while they are at a device, and `stream` joins them to a socket.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod inbound;
mod keys;
mod outbound;
mod reader;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

use std::io;

pub(super) use self::keys::{Keys, Suite};
pub(super) use self::stream::{RecordStream, Session};

const HEADER: usize = 5;
/// The most plaintext in a record, unless the client asked for less.
pub(super) const MAX_FRAGMENT: usize = 1 << 14;
/// Both versions of TLS put this in a record's header.
const RECORD_VERSION: [u8; 2] = [3, 3];

/// Once its reading key is due, Java asks for a new one after each record that it reads, until our answer has come
/// through the socket buffers. So each record that we send earns a KeyUpdate, up to more than those buffers hold.
pub(super) const MAX_EARNED_UPDATES: usize = 1 << 20;

/// Content types.
mod content {
    pub(super) const ALERT: u8 = 21;
    pub(super) const HANDSHAKE: u8 = 22;
    pub(super) const DATA: u8 = 23;
}

const CLIENT_HELLO: u8 = 1;
const KEY_UPDATE: u8 = 24;

const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;
const NO_RENEGOTIATION: u8 = 100;

/// Why a connection cannot go on, in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("unexpected {0}")]
    Unexpected(&'static str),
    #[error("a record is not authentic")]
    BadRecordMac,
    #[error("a record is too long")]
    Overflow,
    #[error("a KeyUpdate has an unknown request")]
    IllegalParameter,
    #[error("{0} has the wrong length")]
    Decode(&'static str),
    #[error("a record has the wrong version")]
    Version,
    #[error("the record layer failed: {0}")]
    Internal(&'static str),
    #[error("the client sent alert {0}")]
    Alert(u8),
}

impl Fault {
    /// The alert that tells the client.
    fn description(self) -> Option<u8> {
        match self {
            Self::Unexpected(_) => Some(10),
            Self::BadRecordMac => Some(20),
            Self::Overflow => Some(22),
            Self::IllegalParameter => Some(47),
            Self::Decode(_) => Some(50),
            Self::Version => Some(70),
            Self::Internal(_) => Some(80),
            Self::Alert(_) => None,
        }
    }
}

impl From<qat_crypto::Error> for Fault {
    fn from(error: qat_crypto::Error) -> Self {
        match error {
            qat_crypto::Error::BadTag => Self::BadRecordMac,
            _ => Self::Internal("the cipher gave no result"),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(io::ErrorKind::InvalidData, fault)
    }
}
