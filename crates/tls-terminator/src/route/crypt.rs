//! The forms of password hash that nginx takes in an htpasswd file.

use aws_lc_rs::{constant_time, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::hash::{Hasher, MessageDigest};
use sha_crypt::{PasswordVerifier, ShaCrypt};
use zeroize::Zeroizing;

use crate::tls::des_crypt;

/// The most that `htpasswd` makes, and about as slow: some seconds. More would hold up everybody's login.
const MAX_BCRYPT_COST: u32 = 17;
const MAX_SHA_ROUNDS: u32 = 10_000_000;
const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

#[derive(Clone)]
pub(super) enum Hash {
    Bcrypt(String),
    Sha2(String),
    Md5 {
        magic: String,
        salt: String,
        sum: String,
    },
    Des(String),
    /// The digest, and then the salt if there is one.
    Sha1(Vec<u8>),
    Plain(Zeroizing<String>),
}

impl Hash {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        const UNKNOWN: &str = "its hash is of no known kind; make it again with htpasswd -B";
        let exceeds = |number: &str, most: u32| !number.parse().is_ok_and(|number: u32| number <= most);
        if let Some(password) = text.strip_prefix("{PLAIN}") {
            return Ok(Self::Plain(password.to_owned().into()));
        }
        if let Some(encoded) = text.strip_prefix("{SHA}").or(text.strip_prefix("{SSHA}")) {
            let bytes = BASE64_STANDARD.decode(encoded).ok();
            return bytes
                .filter(|bytes| bytes.len() >= digest::SHA1_OUTPUT_LEN)
                .map(Self::Sha1)
                .ok_or(UNKNOWN);
        }
        match text.split('$').collect::<Vec<_>>()[..] {
            ["", "2a" | "2b" | "2y", cost, _] if exceeds(cost, MAX_BCRYPT_COST) => {
                Err("its cost is above 17")
            }
            ["", "2a" | "2b" | "2y", _, rest] if rest.len() == 53 => Ok(Self::Bcrypt(text.to_owned())),
            ["", "5" | "6", rounds, _, _]
                if exceeds(rounds.trim_start_matches("rounds="), MAX_SHA_ROUNDS) =>
            {
                Err("it has more than 10,000,000 rounds")
            }
            ["", "5" | "6", _, _] | ["", "5" | "6", _, _, _] => Ok(Self::Sha2(text.to_owned())),
            ["", kind @ ("1" | "apr1"), salt, sum] if sum.len() == 22 => {
                Ok(Self::Md5 { magic: format!("${kind}$"), salt: salt.to_owned(), sum: sum.to_owned() })
            }
            [_] if text.len() == 13 && text.bytes().all(|byte| ALPHABET.contains(&byte)) => {
                Ok(Self::Des(text.to_owned()))
            }
            _ => Err(UNKNOWN),
        }
    }

    /// Whether one check can take much over a quarter of a second.
    pub(super) fn is_costly(&self) -> bool {
        let above = |hash: &str, most: u32| {
            let cost = hash.split('$').nth(2).unwrap_or_default();
            cost.strip_prefix("rounds=").or((cost.len() == 2).then_some(cost)).and_then(|it| it.parse().ok())
                > Some(most)
        };
        match self {
            Self::Bcrypt(hash) => above(hash, 12),
            Self::Sha2(hash) => above(hash, 100_000),
            _ => false,
        }
    }

    pub(super) fn is_of(&self, password: &[u8]) -> bool {
        let same = |ours: &[u8], theirs: &[u8]| constant_time::verify_slices_are_equal(ours, theirs).is_ok();
        let sha256 = |text: &[u8]| digest::digest(&digest::SHA256, text);
        match self {
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::Sha2(hash) => ShaCrypt::default().verify_password(password, hash.as_str()).is_ok(),
            Self::Md5 { magic, salt, sum } => md5_crypt(magic.as_bytes(), salt.as_bytes(), password)
                .is_some_and(|made| same(&made, sum.as_bytes())),
            Self::Des(hash) => {
                des_crypt(password, &hash[..2]).is_some_and(|made| same(&made, hash.as_bytes()))
            }
            Self::Sha1(bytes) => {
                let (sum, salt) = bytes.split_at(digest::SHA1_OUTPUT_LEN);
                let salted = Zeroizing::new([password, salt].concat());
                same(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &salted).as_ref(), sum)
            }
            // As digests, so that the time does not tell the length.
            Self::Plain(right) => same(sha256(right.as_bytes()).as_ref(), sha256(password).as_ref()),
        }
    }
}

/// FreeBSD's MD5 scheme, which Apache's differs from only in `magic`. `None` where OpenSSL has no MD5, as with FIPS.
fn md5_crypt(magic: &[u8], salt: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let mut hasher = Hasher::new(MessageDigest::md5()).ok()?;
    let mut md5 = |parts: &[&[u8]]| {
        parts.iter().try_for_each(|part| hasher.update(part)).and_then(|()| hasher.finish()).ok()
    };
    let mixed = md5(&[password, salt, password])?;
    let mut parts = vec![password, magic, salt];
    parts.extend(password.chunks(mixed.len()).map(|chunk| &mixed[..chunk.len()]));
    let halvings = std::iter::successors(Some(password.len()), |length| Some(length / 2));
    parts.extend(halvings.take_while(|length| *length > 0).map(|length| match length % 2 {
        0 => &password[..1],
        _ => &b"\0"[..],
    }));
    let mut sum = md5(&parts)?;
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let salt = if round % 3 == 0 { &[][..] } else { salt };
        let again = if round % 7 == 0 { &[][..] } else { password };
        sum = md5(&[first, salt, again, last])?;
    }
    let mut out = Vec::new();
    for group in [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 4, 10, 5, 11].chunks(3) {
        let bits = group.iter().fold(0, |bits, at: &usize| bits << 8 | usize::from(sum[*at]));
        out.extend((0..=group.len()).map(|digit| ALPHABET[bits >> (6 * digit) & 63]));
    }
    Some(out)
}
