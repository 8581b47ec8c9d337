//! An operation with its inputs, in the form that every backend takes.

use crate::{Aead, AeadKey, CbcHmacKey, EcKey, Ephemeral, Group, Hash, Operation, RsaKey, Secret};

/// An operation that owns its inputs, whose lengths have been checked.
///
/// A device works on a copy, so that whatever it does the same inputs can be run again on the CPU.
#[derive(Clone)]
pub(crate) enum Work {
    /// The private operation on a block that is already padded and below the modulus.
    Rsa {
        operation: Operation,
        key: RsaKey,
        block: Secret,
    },
    /// The digest is already as wide as the curve's order.
    Ecdsa {
        key: EcKey,
        digest: Vec<u8>,
    },
    /// Yields the scalar followed by its public key.
    Keygen {
        group: Group,
        scalar: Secret,
    },
    /// The peer's key has the right length and form, but may be off the curve.
    Derive {
        ours: Ephemeral,
        peer: Vec<u8>,
    },
    /// [`Keygen`](Self::Keygen) and [`Derive`](Self::Derive) in one, on the CPU alone. Yields the public key followed
    /// by the shared secret.
    Exchange {
        group: Group,
        scalar: Secret,
        peer: Vec<u8>,
    },
    Seal(Message),
    Open(Message),
    CbcHmac {
        key: CbcHmacKey,
        iv: [u8; CBC_BLOCK],
        header: Vec<u8>,
        text: Vec<u8>,
    },
    Prf {
        hash: Hash,
        secret: Secret,
        label: Vec<u8>,
        seed: Vec<u8>,
        length: usize,
    },
    HkdfExtract {
        hash: Hash,
        salt: Secret,
        key: Secret,
    },
    HkdfExpand {
        hash: Hash,
        key: Secret,
        info: Vec<u8>,
        length: usize,
    },
    Deflate {
        chunk: Vec<u8>,
        last: bool,
    },
}

pub(crate) type Tally = [Option<Operation>; 2];

pub(crate) const CBC_BLOCK: usize = 16;

#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) key: AeadKey,
    pub(crate) nonce: [u8; Aead::NONCE_LEN],
    pub(crate) aad: Vec<u8>,
    /// Plaintext to seal, or ciphertext and tag to open.
    pub(crate) data: Vec<u8>,
}

impl Work {
    pub(crate) fn operation(&self) -> Operation {
        match self {
            Self::Rsa { operation, .. } => *operation,
            Self::Ecdsa { .. } => Operation::EcdsaSign,
            Self::Keygen { .. } => Operation::EcdhKeygen,
            Self::Derive { .. } | Self::Exchange { .. } => Operation::EcdhDerive,
            Self::Seal(_) => Operation::AeadSeal,
            Self::Open(_) => Operation::AeadOpen,
            Self::CbcHmac { .. } => Operation::CbcHmacSeal,
            Self::Prf { .. } => Operation::Prf,
            Self::HkdfExtract { .. } | Self::HkdfExpand { .. } => Operation::Hkdf,
            Self::Deflate { .. } => Operation::Deflate,
        }
    }

    pub(crate) fn curve(&self) -> Option<Group> {
        match self {
            Self::Ecdsa { key, .. } => Some(key.group()),
            Self::Keygen { group, .. } | Self::Exchange { group, .. } => Some(*group),
            Self::Derive { ours, .. } => Some(ours.group()),
            _ => None,
        }
    }

    /// What the work counts as, once it is done.
    pub(crate) fn tally(&self) -> Tally {
        [Some(self.operation()), matches!(self, Self::Exchange { .. }).then_some(Operation::EcdhKeygen)]
    }

    /// The payload's length, for the operations whose cost grows with it.
    pub(crate) fn bulk_len(&self) -> Option<usize> {
        match self {
            Self::Seal(message) => Some(message.data.len()),
            Self::Open(message) => Some(message.data.len().saturating_sub(Aead::TAG_LEN)),
            Self::CbcHmac { text: data, .. } | Self::Deflate { chunk: data, .. } => Some(data.len()),
            _ => None,
        }
    }
}

/// The padding that fills the last CBC block after `length` bytes (RFC 5246, 6.2.3.2).
pub(crate) fn cbc_padding(length: usize) -> impl ExactSizeIterator<Item = u8> {
    let count = CBC_BLOCK - length % CBC_BLOCK;
    std::iter::repeat_n(count as u8 - 1, count)
}
