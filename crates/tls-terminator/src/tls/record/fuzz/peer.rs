//! The other end's record protection, written from the RFCs and sharing nothing with `keys`.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use qat_crypto::Aead;

/// One direction.
pub(super) struct Protection {
    cipher: Aead,
    /// Only in TLS 1.3.
    secret: Option<Vec<u8>>,
    key: LessSafeKey,
    iv: Vec<u8>,
    pub(super) sequence: u64,
}

impl Protection {
    pub(super) fn tls13(cipher: Aead, secret: Vec<u8>, sequence: u64) -> Self {
        let key = expand(cipher, &secret, "key", cipher.key_len());
        let iv = expand(cipher, &secret, "iv", 12);
        Self { cipher, secret: Some(secret), key: key_of(cipher, &key), iv, sequence }
    }

    /// `side` is 0 for the client and 1 for the server.
    pub(super) fn tls12(
        cipher: Aead,
        master: &[u8],
        randoms: [[u8; 32]; 2],
        side: usize,
        sequence: u64,
    ) -> Self {
        let (key_len, iv_len) = (cipher.key_len(), if cipher == Aead::ChaCha20Poly1305 { 12 } else { 4 });
        let seed = [&b"key expansion"[..], &randoms[1], &randoms[0]].concat();
        let (mut block, mut chain) = (Vec::new(), seed.clone());
        while block.len() < 2 * (key_len + iv_len) {
            chain = mac(cipher, master, &chain);
            block.extend(mac(cipher, master, &[&chain[..], &seed].concat()));
        }
        let iv = block[2 * key_len + side * iv_len..][..iv_len].to_vec();
        Self { cipher, secret: None, key: key_of(cipher, &block[side * key_len..][..key_len]), iv, sequence }
    }

    pub(super) fn is_tls13(&self) -> bool {
        self.secret.is_some()
    }

    pub(super) fn update(&mut self) {
        let secret = self.secret.as_ref().unwrap();
        *self = Self::tls13(self.cipher, expand(self.cipher, secret, "traffic upd", secret.len()), 0);
    }

    pub(super) fn seal(&mut self, kind: u8, plaintext: &[u8]) -> Vec<u8> {
        let explicit = &(!self.sequence).to_be_bytes()[..12 - self.iv.len()];
        let [high, low] = ((explicit.len() + plaintext.len() + Aead::TAG_LEN) as u16).to_be_bytes();
        let prefix = [&[if self.is_tls13() { 23 } else { kind }, 3, 3, high, low], explicit].concat();
        let (nonce, aad) = self.next(&prefix, plaintext.len());
        let mut text = plaintext.to_vec();
        self.key.seal_in_place_append_tag(nonce, aad, &mut text).unwrap();
        [prefix, text].concat()
    }

    /// Takes a record off `wire`, and gives its type and content.
    pub(super) fn open(&mut self, wire: &mut &[u8]) -> (u8, Vec<u8>) {
        let record = wire.split_off(..5 + usize::from(u16::from_be_bytes([wire[3], wire[4]]))).unwrap();
        let (prefix, text) = record.split_at(5 + 12 - self.iv.len());
        let (nonce, aad) = self.next(prefix, text.len() - Aead::TAG_LEN);
        let mut content = self.key.open_in_place(nonce, aad, &mut text.to_vec()).unwrap().to_vec();
        (if self.is_tls13() { content.pop().unwrap() } else { prefix[0] }, content)
    }

    fn next(&mut self, prefix: &[u8], length: usize) -> (Nonce, Aad<Vec<u8>>) {
        let sequence = self.sequence.to_be_bytes();
        self.sequence = self.sequence.wrapping_add(1);
        let mut nonce = [&self.iv, &prefix[5..]].concat();
        if self.iv.len() == 12 {
            nonce[4..].iter_mut().zip(sequence).for_each(|(byte, count)| *byte ^= count);
        }
        let tls12_aad = || [&sequence, &prefix[..3], &(length as u16).to_be_bytes()].concat();
        let aad = if self.is_tls13() { prefix.to_vec() } else { tls12_aad() };
        (Nonce::try_assume_unique_for_key(&nonce).unwrap(), Aad::from(aad))
    }
}

fn key_of(cipher: Aead, key: &[u8]) -> LessSafeKey {
    let algorithm = match cipher {
        Aead::Aes128Gcm => &aead::AES_128_GCM,
        Aead::Aes256Gcm => &aead::AES_256_GCM,
        _ => &aead::CHACHA20_POLY1305,
    };
    LessSafeKey::new(UnboundKey::new(algorithm, key).unwrap())
}

/// HKDF-Expand-Label, for one block at most.
fn expand(cipher: Aead, secret: &[u8], label: &str, length: usize) -> Vec<u8> {
    let info = [&[0, length as u8, 6 + label.len() as u8][..], b"tls13 ", label.as_bytes(), &[0, 1]].concat();
    mac(cipher, secret, &info)[..length].to_vec()
}

fn mac(cipher: Aead, key: &[u8], text: &[u8]) -> Vec<u8> {
    let hash = if cipher == Aead::Aes256Gcm { hmac::HMAC_SHA384 } else { hmac::HMAC_SHA256 };
    hmac::sign(&hmac::Key::new(hash, key), text).as_ref().to_vec()
}
