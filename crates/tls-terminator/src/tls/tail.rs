//! The end of what libssl has written, from which the hand-over learns the nonce that it last used.

use qat_crypto::Aead;

/// A TLS 1.2 Finished message under AES-GCM: the explicit nonce, the message and the tag.
const SEALED_FINISHED: usize = 8 + 16 + Aead::TAG_LEN;

pub(super) struct Tail([u8; SEALED_FINISHED]);

impl Tail {
    /// Of the last record, if that was such a Finished.
    pub(super) fn explicit_nonce(&self) -> Option<[u8; 8]> {
        self.0.first_chunk().copied()
    }

    pub(super) fn push(&mut self, written: &[u8]) {
        let newest = &written[written.len().saturating_sub(SEALED_FINISHED)..];
        self.0.copy_within(newest.len().., 0);
        self.0[SEALED_FINISHED - newest.len()..].copy_from_slice(newest);
    }
}

impl Default for Tail {
    fn default() -> Self {
        Self([0; SEALED_FINISHED])
    }
}
