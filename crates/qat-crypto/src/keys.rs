//! Keys. Each is a shared handle, wiped when its last clone is dropped.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use openssl::bn::BigNumContext;
use openssl::ec::PointConversionForm;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKeyRef, Private};
use openssl::rsa::{Rsa, RsaRef};
use zeroize::Zeroizing;

use crate::{Aead, Error, Group, Hash};

/// Bytes that are wiped when dropped.
pub type Secret = Zeroizing<Vec<u8>>;

/// A backend's own form of a key. It is made on first use, so that loading many keys is cheap.
#[derive(Default)]
pub(crate) struct Form(OnceLock<Box<dyn Any + Send + Sync>>);

impl Form {
    /// A failure is not remembered, since memory that cannot be had now may be had later.
    pub(crate) fn get_or_make<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Option<T>) -> Option<&T> {
        if self.0.get().is_none() {
            // When two threads race, the loser's copy is dropped.
            let _ = self.0.set(Box::new(make()?));
        }
        self.0.get()?.downcast_ref()
    }
}

/// An RSA private key of any size.
#[derive(Clone)]
pub struct RsaKey(pub(crate) Arc<RsaParts>);

pub(crate) struct RsaParts {
    rsa: Rsa<Private>,
    pub(crate) modulus: Vec<u8>,
    bits: usize,
    /// Whether the key has the shape that SIMD lanes and devices take.
    pub(crate) is_regular: bool,
    pub(crate) in_lanes: Form,
    pub(crate) on_device: Form,
}

impl RsaKey {
    /// Takes a share in an OpenSSL key.
    ///
    /// Only 2048, 3072 and 4096-bit keys with two primes of equal length are batched or offloaded.
    pub fn new(key: &PKeyRef<Private>) -> Result<Self, Error> {
        if key.id() != Id::RSA {
            return Err(Error::UnsupportedKey("not an RSA key"));
        }
        let rsa = key.rsa()?;
        let (Some(p), Some(q)) = (rsa.p(), rsa.q()) else {
            return Err(Error::UnsupportedKey("the RSA key's primes are not available"));
        };
        let bits = rsa.n().num_bits();
        let is_regular = matches!(bits, 2048 | 3072 | 4096)
            && [p, q].iter().all(|prime| prime.num_bits() == bits / 2)
            && [rsa.dmp1(), rsa.dmq1(), rsa.iqmp()]
                .iter()
                .all(|part| part.is_some_and(|n| n.num_bits() <= bits / 2));
        let (modulus, bits) = (rsa.n().to_vec(), bits as usize);
        let (in_lanes, on_device) = Default::default();
        Ok(Self(Arc::new(RsaParts { rsa, modulus, bits, is_regular, in_lanes, on_device })))
    }

    /// The length of the modulus, in bits.
    pub fn bits(&self) -> usize {
        self.0.bits
    }

    /// The length of a signature, in bytes.
    pub fn size(&self) -> usize {
        self.0.modulus.len()
    }

    /// A copy with a reference count and backend forms of its own.
    pub(crate) fn duplicate(&self) -> Self {
        let (rsa, modulus) = (self.0.rsa.clone(), self.0.modulus.clone());
        let (in_lanes, on_device) = Default::default();
        Self(Arc::new(RsaParts { rsa, modulus, in_lanes, on_device, ..*self.0 }))
    }

    pub(crate) fn rsa(&self) -> &RsaRef<Private> {
        &self.0.rsa
    }
}

/// An ECDSA private key on P-256 or P-384.
#[derive(Clone)]
pub struct EcKey(pub(crate) Arc<EcParts>);

pub(crate) struct EcParts {
    group: Group,
    pub(crate) scalar: Secret,
    pub(crate) point: Vec<u8>,
    pub(crate) in_software: Form,
}

impl EcKey {
    /// Copies an OpenSSL key.
    pub fn new(key: &PKeyRef<Private>) -> Result<Self, Error> {
        if key.id() != Id::EC {
            return Err(Error::UnsupportedKey("not an elliptic-curve key"));
        }
        let key = key.ec_key()?;
        let group = match key.group().curve_name() {
            Some(Nid::X9_62_PRIME256V1) => Group::P256,
            Some(Nid::SECP384R1) => Group::P384,
            _ => return Err(Error::UnsupportedKey("the curve is neither P-256 nor P-384")),
        };
        let scalar = Secret::new(key.private_key().to_vec_padded(group.secret_len() as i32)?);
        let mut context = BigNumContext::new()?;
        let point =
            key.public_key().to_bytes(key.group(), PointConversionForm::UNCOMPRESSED, &mut context)?;
        Ok(Self::from_parts(group, scalar, point))
    }

    pub(crate) fn from_parts(group: Group, scalar: Secret, point: Vec<u8>) -> Self {
        Self(Arc::new(EcParts { group, scalar, point, in_software: Form::default() }))
    }

    /// A copy with a reference count and backend forms of its own.
    pub(crate) fn duplicate(&self) -> Self {
        Self::from_parts(self.0.group, self.0.scalar.clone(), self.0.point.clone())
    }

    /// The key's curve.
    pub fn group(&self) -> Group {
        self.0.group
    }
}

/// A key pair for one key agreement, from [`Dispatcher::generate_ephemeral`](crate::Dispatcher::generate_ephemeral).
#[derive(Clone)]
pub struct Ephemeral {
    group: Group,
    /// The private scalar, then the public key.
    pair: Arc<Secret>,
}

impl Ephemeral {
    pub(crate) fn from_pair(group: Group, pair: Secret) -> Self {
        Self { group, pair: Arc::new(pair) }
    }

    /// [`from_pair`](Self::from_pair) for one group, as a plain function.
    pub(crate) fn maker(group: Group) -> fn(Secret) -> Self {
        match group {
            Group::X25519 => |pair| Self::from_pair(Group::X25519, pair),
            Group::P256 => |pair| Self::from_pair(Group::P256, pair),
            Group::P384 => |pair| Self::from_pair(Group::P384, pair),
        }
    }

    /// The key's curve.
    pub fn group(&self) -> Group {
        self.group
    }

    /// The public key as TLS sends it.
    pub fn public_key(&self) -> &[u8] {
        &self.pair[self.group.secret_len()..]
    }

    pub(crate) fn scalar(&self) -> &[u8] {
        &self.pair[..self.group.secret_len()]
    }
}

/// A key for an authenticated cipher.
///
/// ```
/// use qat_crypto::{Aead, AeadKey};
///
/// let key = AeadKey::new(Aead::Aes128Gcm, &[7; 16])?;
/// let mut text = *b"hello";
/// let tag = key.seal_in_place([0; 12], b"header", &mut text)?;
/// let mut sealed = [&text[..], &tag].concat();
/// assert_eq!(key.open_in_place([0; 12], b"header", &mut sealed)?, b"hello");
/// # Ok::<(), qat_crypto::Error>(())
/// ```
#[derive(Clone)]
pub struct AeadKey(Arc<AeadParts>);

struct AeadParts {
    algorithm: Aead,
    bytes: Zeroizing<[u8; 32]>,
    expanded: LessSafeKey,
}

impl AeadKey {
    /// Makes a key from [`Aead::key_len`] bytes.
    pub fn new(algorithm: Aead, key: &[u8]) -> Result<Self, Error> {
        let cipher = match algorithm {
            Aead::Aes128Gcm => &aead::AES_128_GCM,
            Aead::Aes256Gcm => &aead::AES_256_GCM,
            Aead::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        };
        let expanded =
            UnboundKey::new(cipher, key).map_err(|_| Error::InvalidInput("the key has the wrong length"))?;
        let mut bytes = Zeroizing::new([0; 32]);
        bytes[..key.len()].copy_from_slice(key);
        Ok(Self(Arc::new(AeadParts { algorithm, bytes, expanded: LessSafeKey::new(expanded) })))
    }

    /// The key's cipher.
    pub fn algorithm(&self) -> Aead {
        self.0.algorithm
    }

    /// Encrypts `text` on this thread and returns the tag. A nonce must never be used for two texts.
    pub fn seal_in_place(
        &self,
        nonce: [u8; Aead::NONCE_LEN],
        aad: &[u8],
        text: &mut [u8],
    ) -> Result<[u8; Aead::TAG_LEN], Error> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.0.expanded.seal_in_place_separate_tag(nonce, Aad::from(aad), text).ok();
        tag.and_then(|tag| tag.as_ref().try_into().ok()).ok_or(Error::Internal("sealing"))
    }

    /// Encrypts `text` followed by `trailer` on this thread, and appends the ciphertext and the tag to `out`.
    /// A nonce must never be used for two texts.
    pub fn seal_append(
        &self,
        nonce: [u8; Aead::NONCE_LEN],
        aad: &[u8],
        text: &[u8],
        trailer: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        let sealed = self.0.expanded.seal_out_of_place_append(nonce, Aad::from(aad), text, trailer, out);
        sealed.map_err(|_| Error::Internal("sealing"))
    }

    /// Decrypts `sealed`, which is ciphertext followed by its tag, on this thread, and returns the part
    /// that is now plaintext. After [`Error::BadTag`] the buffer holds no plaintext.
    pub fn open_in_place<'a>(
        &self,
        nonce: [u8; Aead::NONCE_LEN],
        aad: &[u8],
        sealed: &'a mut [u8],
    ) -> Result<&'a mut [u8], Error> {
        let nonce = Nonce::assume_unique_for_key(nonce);
        match self.0.expanded.open_in_place(nonce, Aad::from(aad), sealed).map(|text| text.len()) {
            Ok(length) => Ok(&mut sealed[..length]),
            Err(_) => {
                sealed.fill(0);
                Err(Error::BadTag)
            }
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.bytes[..self.0.algorithm.key_len()]
    }
}

/// The pair of keys for AES-CBC with HMAC.
#[derive(Clone)]
pub struct CbcHmacKey(pub(crate) Arc<CbcHmacParts>);

pub(crate) struct CbcHmacParts {
    pub(crate) hash: Hash,
    pub(crate) cipher_key: Secret,
    pub(crate) mac_key: Secret,
    pub(crate) in_software: Form,
}

impl CbcHmacKey {
    /// Takes an AES key of 16 or 32 bytes, and a key as long as a digest for HMAC-SHA1 or HMAC-SHA256.
    pub fn new(cipher_key: &[u8], hash: Hash, mac_key: &[u8]) -> Result<Self, Error> {
        if !matches!(hash, Hash::Sha1 | Hash::Sha256) {
            return Err(Error::InvalidInput("the MAC's hash is neither SHA-1 nor SHA-256"));
        }
        if !matches!(cipher_key.len(), 16 | 32) || mac_key.len() != hash.output_len() {
            return Err(Error::InvalidInput("the key has the wrong length"));
        }
        let (cipher_key, mac_key) = (cipher_key.to_vec().into(), mac_key.to_vec().into());
        Ok(Self(Arc::new(CbcHmacParts { hash, cipher_key, mac_key, in_software: Form::default() })))
    }
}

/// Prints only what is public about a key.
macro_rules! debug_as {
    ($($key:ident => $public:expr,)+) => {$(
        impl fmt::Debug for $key {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($key)).field(&$public(self)).finish_non_exhaustive()
            }
        }
    )+};
}

debug_as! {
    RsaKey => RsaKey::bits,
    EcKey => EcKey::group,
    Ephemeral => Ephemeral::group,
    AeadKey => AeadKey::algorithm,
    CbcHmacKey => |key: &CbcHmacKey| key.0.hash,
}
