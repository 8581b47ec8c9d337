//! What a device can be asked to do, and the limits of its firmware.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use crate::work::Work;
use crate::{Aead, Group, Hash, Operation};

/// A TLS record at its largest, with room for padding and a tag.
const MAX_RECORD: usize = 18 * 1024;
/// The firmware's limit on additional data, also applied to the header under a MAC.
const MAX_AAD: usize = 240;
const MAX_CHUNK: usize = 64 * 1024;
/// The firmware's limits for the TLS 1.2 PRF. A longer secret would need hashing first.
const MAX_PRF_SECRET: usize = 64;
const MAX_PRF_SEED: usize = 64;
const MAX_PRF_LABEL: usize = 255;
const MAX_PRF_OUTPUT: usize = 248;
/// The size of the key and info fields in an HKDF request.
const MAX_HKDF_FIELD: usize = 80;

/// The kinds of ring. Each has engines of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Asymmetric,
    Symmetric,
    Compression,
}

impl Service {
    pub(crate) const ALL: [Self; 3] = [Self::Asymmetric, Self::Symmetric, Self::Compression];
}

/// A capability that an instance has or lacks as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Rsa,
    Ecdsa,
    NistCurves,
    X25519,
    AesGcm,
    ChaChaPoly,
    CbcSha1,
    CbcSha256,
    Prf,
    Hkdf,
    Deflate,
}

impl Feature {
    /// The capability that the work needs, or `None` if no device takes it.
    pub(crate) fn of(work: &Work) -> Option<Self> {
        let curve = |group| if group == Group::X25519 { Self::X25519 } else { Self::NistCurves };
        let is_tls_hash = |hash: &Hash| matches!(hash, Hash::Sha256 | Hash::Sha384);
        // qatlib refuses empty inputs of most kinds.
        let fits = |length: usize, limit: usize| (1..=limit).contains(&length);
        let is_record = work.bulk_len().is_some_and(|length| fits(length, MAX_RECORD));
        match work {
            Work::Rsa { key, .. } => key.0.is_regular.then_some(Self::Rsa),
            Work::Ecdsa { .. } => Some(Self::Ecdsa),
            Work::Keygen { group, .. } => Some(curve(*group)),
            Work::Derive { ours, .. } => Some(curve(ours.group())),
            Work::Exchange { .. } => None,
            Work::Seal(message) | Work::Open(message) => {
                let is_chacha = message.key.algorithm() == Aead::ChaCha20Poly1305;
                let cipher = if is_chacha { Self::ChaChaPoly } else { Self::AesGcm };
                (is_record && message.aad.len() <= MAX_AAD).then_some(cipher)
            }
            Work::CbcHmac { key, header, .. } => {
                let chain = if key.0.hash == Hash::Sha1 { Self::CbcSha1 } else { Self::CbcSha256 };
                (is_record && header.len() <= MAX_AAD).then_some(chain)
            }
            Work::Prf { hash, secret, label, seed, length } => (is_tls_hash(hash)
                && fits(secret.len(), MAX_PRF_SECRET)
                && fits(label.len(), MAX_PRF_LABEL)
                && fits(seed.len(), MAX_PRF_SEED)
                && fits(*length, MAX_PRF_OUTPUT))
            .then_some(Self::Prf),
            Work::HkdfExtract { hash, salt, key } => {
                (is_tls_hash(hash) && salt.len() <= hash.output_len() && fits(key.len(), MAX_HKDF_FIELD))
                    .then_some(Self::Hkdf)
            }
            Work::HkdfExpand { hash, key, info, length } => (is_tls_hash(hash)
                && fits(key.len(), hash.output_len())
                && fits(info.len(), MAX_HKDF_FIELD)
                && fits(*length, hash.output_len()))
            .then_some(Self::Hkdf),
            Work::Deflate { chunk, .. } => fits(chunk.len(), MAX_CHUNK).then_some(Self::Deflate),
        }
    }

    pub(crate) fn service(self) -> Service {
        match self {
            Self::Rsa | Self::Ecdsa | Self::NistCurves | Self::X25519 => Service::Asymmetric,
            Self::Deflate => Service::Compression,
            _ => Service::Symmetric,
        }
    }

    fn serving(operation: Operation) -> &'static [Self] {
        match operation {
            Operation::RsaSign | Operation::RsaDecrypt => &[Self::Rsa],
            Operation::EcdsaSign => &[Self::Ecdsa],
            Operation::EcdhKeygen | Operation::EcdhDerive => &[Self::NistCurves, Self::X25519],
            Operation::AeadSeal | Operation::AeadOpen => &[Self::AesGcm, Self::ChaChaPoly],
            Operation::CbcHmacSeal => &[Self::CbcSha1, Self::CbcSha256],
            Operation::Prf => &[Self::Prf],
            Operation::Hkdf => &[Self::Hkdf],
            Operation::Deflate => &[Self::Deflate],
        }
    }
}

/// A set of features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features(u16);

impl Features {
    /// The set of those features that are paired with `true`.
    pub(crate) fn from_flags(flags: &[(Feature, bool)]) -> Self {
        Self(
            flags.iter().fold(0, |set, &(feature, is_present)| set | u16::from(is_present) << feature as u16),
        )
    }

    pub(crate) fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u16 != 0
    }

    /// Whether at least one of the operation's algorithms is in the set.
    pub(crate) fn serves(self, operation: Operation) -> bool {
        Feature::serving(operation).iter().any(|&feature| self.has(feature))
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The features of a device that may come up at any time. Clones see them grow.
#[derive(Clone, Default)]
pub(crate) struct Offered(Arc<AtomicU16>);

impl Offered {
    pub(crate) fn get(&self) -> Features {
        Features(self.0.load(Relaxed))
    }

    pub(crate) fn add(&self, features: Features) {
        self.0.fetch_or(features.0, Relaxed);
    }
}
