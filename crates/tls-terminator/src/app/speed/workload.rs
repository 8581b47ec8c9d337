//! The operations that `speed` measures, with their inputs and the checks on their results.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::io::Read;

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use openssl::ec::EcGroup;
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use qat_crypto::{
    Aead, AeadKey, CbcHmacKey, Dispatcher, EcKey, Ephemeral, Error, Group, Hash, Operation, Pending, RsaKey,
    RsaPadding, Secret,
};

/// Jobs rotate through this many inputs, so that a result delivered to the wrong request shows.
const INPUTS: usize = 4;
const RECORD_HEADER: [u8; 13] = [23; 13];

const ALGORITHMS: [(&str, Family); 17] = [
    ("rsa2048", Family::Rsa(2048)),
    ("rsa3072", Family::Rsa(3072)),
    ("rsa4096", Family::Rsa(4096)),
    ("ecdsa-p256", Family::Ecdsa(Nid::X9_62_PRIME256V1)),
    ("ecdsa-p384", Family::Ecdsa(Nid::SECP384R1)),
    ("x25519", Family::Exchange(Group::X25519)),
    ("ecdh-p256", Family::Exchange(Group::P256)),
    ("ecdh-p384", Family::Exchange(Group::P384)),
    ("aes-128-gcm", Family::Aead(Aead::Aes128Gcm)),
    ("aes-256-gcm", Family::Aead(Aead::Aes256Gcm)),
    ("chacha20-poly1305", Family::Aead(Aead::ChaCha20Poly1305)),
    ("aes-128-cbc-sha1", Family::CbcHmac(16, Hash::Sha1)),
    ("aes-128-cbc-sha256", Family::CbcHmac(16, Hash::Sha256)),
    ("aes-256-cbc-sha256", Family::CbcHmac(32, Hash::Sha256)),
    ("prf", Family::Prf),
    ("hkdf", Family::Hkdf),
    ("deflate", Family::Deflate),
];

#[derive(Clone, Copy)]
enum Family {
    Rsa(u32),
    Ecdsa(Nid),
    Exchange(Group),
    Aead(Aead),
    /// With the length of the AES key.
    CbcHmac(usize, Hash),
    Prf,
    Hkdf,
    Deflate,
}

/// One row of the table.
pub(in crate::app) struct Workload {
    pub(in crate::app) algorithm: &'static str,
    pub(in crate::app) name: &'static str,
    pub(in crate::app) operation: Operation,
    pub(in crate::app) bytes: Option<u32>,
    family: Family,
}

/// RSA keys by size, kept because they are slow to make.
#[derive(Default)]
pub(in crate::app) struct Keys(HashMap<u32, PKey<Private>>);

pub(in crate::app) struct Task {
    start: Box<Start>,
    check: Check,
}

type Start = dyn Fn(&Dispatcher, usize) -> LocalBoxFuture<'static, Result<Output, Error>>;
type Verify = dyn Fn(usize, &Output) -> Option<bool>;

enum Check {
    /// Software's result for each input.
    Equals(Vec<Output>),
    /// For results that are random, or that two correct implementations may differ in.
    Verify(Box<Verify>),
}

pub(in crate::app) enum Output {
    Bytes(Vec<u8>),
    Secret(Secret),
    Key(Ephemeral),
}

pub(in crate::app) fn algorithms() -> impl Iterator<Item = &'static str> {
    ALGORITHMS.iter().map(|&(name, _)| name)
}

/// No names selects everything.
pub(in crate::app) fn select(names: &[String], sizes: &[u32]) -> Vec<Workload> {
    let mut workloads = Vec::new();
    for (algorithm, family) in ALGORITHMS {
        if names.is_empty() || names.iter().any(|name| name == algorithm) {
            let is_bulk = matches!(family, Family::Aead(_) | Family::CbcHmac(..) | Family::Deflate);
            let sizes: Vec<_> = if is_bulk { sizes.iter().copied().map(Some).collect() } else { vec![None] };
            for &(name, operation) in family.operations() {
                workloads.extend(sizes.iter().map(|&bytes| Workload {
                    algorithm,
                    name,
                    operation,
                    bytes,
                    family,
                }));
            }
        }
    }
    workloads
}

impl Family {
    fn operations(self) -> &'static [(&'static str, Operation)] {
        match self {
            Self::Rsa(_) => &[("sign", Operation::RsaSign), ("decrypt", Operation::RsaDecrypt)],
            Self::Ecdsa(_) => &[("sign", Operation::EcdsaSign)],
            Self::Exchange(_) => &[("keygen", Operation::EcdhKeygen), ("derive", Operation::EcdhDerive)],
            Self::Aead(_) => &[("seal", Operation::AeadSeal), ("open", Operation::AeadOpen)],
            Self::CbcHmac(..) => &[("seal", Operation::CbcHmacSeal)],
            Self::Prf => &[("derive", Operation::Prf)],
            Self::Hkdf => &[("extract", Operation::Hkdf), ("expand", Operation::Hkdf)],
            Self::Deflate => &[("compress", Operation::Deflate)],
        }
    }
}

impl Workload {
    pub(in crate::app) fn prepare(&self, keys: &mut Keys) -> Result<Task, Error> {
        let (texts, digests) = (inputs(self.bytes.unwrap_or(0) as usize), inputs(32));
        match self.family {
            Family::Rsa(bits) => rsa(keys.rsa(bits)?, self.operation),
            Family::Ecdsa(curve) => ecdsa(curve),
            Family::Exchange(group) => exchange(group, self.operation),
            Family::Aead(cipher) => aead(cipher, self.operation, texts),
            Family::CbcHmac(key_length, hash) => {
                let key = CbcHmacKey::new(&digests[0][..key_length], hash, &digests[1][..hash.output_len()])?;
                Task::deterministic(Output::Bytes, move |on, input| {
                    on.cbc_hmac_seal(&key, [input as u8; 16], &RECORD_HEADER, with_room(&texts[input]))
                })
            }
            Family::Prf => Task::deterministic(Output::Secret, move |on, input| {
                on.tls12_prf(Hash::Sha256, &digests[input], b"extended master secret", &digests[0], 48)
            }),
            Family::Hkdf if self.name == "extract" => {
                Task::deterministic(Output::Secret, move |on, input| {
                    on.hkdf_extract(Hash::Sha256, &digests[0], &digests[input])
                })
            }
            Family::Hkdf => Task::deterministic(Output::Secret, move |on, input| {
                on.hkdf_expand(Hash::Sha256, &digests[input], &digests[0], 32)
            }),
            Family::Deflate => Ok(deflate(texts)),
        }
    }
}

fn rsa(key: RsaKey, operation: Operation) -> Result<Task, Error> {
    // Text is ASCII, so a block of it is below the modulus.
    let blocks = inputs(key.size());
    if operation == Operation::RsaDecrypt {
        return Task::deterministic(Output::Secret, move |on, input| {
            on.rsa_decrypt_raw(&key, &blocks[input])
        });
    }
    Task::deterministic(Output::Bytes, move |on, input| {
        on.rsa_sign(&key, RsaPadding::Pkcs1, Hash::Sha256, &blocks[input][..32])
    })
}

fn ecdsa(curve: Nid) -> Result<Task, Error> {
    let pair = openssl::ec::EcKey::generate(EcGroup::from_curve_name(curve)?.as_ref())?;
    let key = EcKey::new(PKey::from_ec_key(pair.clone())?.as_ref())?;
    let [signed, verified] = [inputs(32), inputs(32)];
    Ok(Task::verified(
        Output::Bytes,
        move |on, input| on.ecdsa_sign(&key, &signed[input]),
        move |input, signature| {
            EcdsaSig::from_der(signature.bytes()).ok()?.verify(&verified[input], &pair).ok()
        },
    ))
}

fn exchange(group: Group, operation: Operation) -> Result<Task, Error> {
    let software = Dispatcher::software();
    let generate = || inline(software.generate_ephemeral(group));
    let (ours, peers) = (generate()?, (0..INPUTS).map(|_| generate()).collect::<Result<Vec<_>, _>>()?);
    if operation == Operation::EcdhDerive {
        return Task::deterministic(Output::Secret, move |on, input| {
            on.agree(&ours, peers[input].public_key())
        });
    }
    let agrees = move |_, output: &Output| {
        let Output::Key(new) = output else { return None };
        let agree = |private, public: &Ephemeral| inline(software.agree(private, public.public_key())).ok();
        Some(agree(new, &ours)? == agree(&ours, new)?)
    };
    Ok(Task::verified(Output::Key, move |on, _| on.generate_ephemeral(group), agrees))
}

fn aead(cipher: Aead, operation: Operation, mut texts: [Vec<u8>; INPUTS]) -> Result<Task, Error> {
    let key = AeadKey::new(cipher, &inputs(cipher.key_len())[0])?;
    let nonce = |input: usize| [input as u8; Aead::NONCE_LEN];
    if operation == Operation::AeadSeal {
        return Task::deterministic(Output::Bytes, move |on, input| {
            on.seal(&key, nonce(input), &RECORD_HEADER, with_room(&texts[input]))
        });
    }
    for (input, text) in texts.iter_mut().enumerate() {
        let tag = key.seal_in_place(nonce(input), &RECORD_HEADER, text)?;
        text.extend(tag);
    }
    Task::deterministic(Output::Bytes, move |on, input| {
        on.open(&key, nonce(input), &RECORD_HEADER, texts[input].clone())
    })
}

fn deflate(texts: [Vec<u8>; INPUTS]) -> Task {
    let originals = texts.clone();
    let inflates = move |input: usize, compressed: &Output| {
        let mut text = Vec::new();
        flate2::read::DeflateDecoder::new(compressed.bytes()).read_to_end(&mut text).ok()?;
        Some(text == originals[input])
    };
    Task::verified(Output::Bytes, move |on, input| on.deflate(texts[input].clone(), true), inflates)
}

/// Repeatable text that compresses about as well as markup does.
fn inputs(length: usize) -> [Vec<u8>; INPUTS] {
    const WORDS: [&str; 8] = ["<li>", "</li>\n", "<a href=\"/", "\">", "</a>", " the ", " of ", " class="];
    std::array::from_fn(|seed| {
        let (mut random, mut text) = (fastrand::Rng::with_seed(seed as u64), Vec::new());
        while text.len() < length {
            text.extend([random.lowercase() as u8, random.lowercase() as u8]);
            text.extend(WORDS[random.usize(..WORDS.len())].as_bytes());
        }
        text.truncate(length);
        text
    })
}

/// A copy with room for any tag, or MAC and padding.
fn with_room(text: &[u8]) -> Vec<u8> {
    let mut copy = Vec::with_capacity(text.len() + 48);
    copy.extend_from_slice(text);
    copy
}

fn inline<T>(software: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    software.now_or_never().unwrap_or(Err(Error::Internal("an inline operation")))
}

impl Task {
    pub(in crate::app) fn start(
        &self,
        on: &Dispatcher,
        input: usize,
    ) -> LocalBoxFuture<'static, Result<Output, Error>> {
        (self.start)(on, input % INPUTS)
    }

    pub(in crate::app) fn is_deterministic(&self) -> bool {
        matches!(self.check, Check::Equals(_))
    }

    pub(in crate::app) fn is_correct(&self, input: usize, output: &Output) -> bool {
        match &self.check {
            Check::Equals(expected) => expected[input % INPUTS].bytes() == output.bytes(),
            Check::Verify(verify) => verify(input % INPUTS, output) == Some(true),
        }
    }

    fn deterministic<T: 'static>(
        wrap: fn(T) -> Output,
        start: impl Fn(&Dispatcher, usize) -> Pending<T> + 'static,
    ) -> Result<Self, Error> {
        let software = Dispatcher::software();
        let expected = (0..INPUTS).map(|input| inline(start(&software, input)).map(wrap));
        let check = Check::Equals(expected.collect::<Result<_, _>>()?);
        Ok(Self::new(wrap, start, check))
    }

    fn verified<T: 'static>(
        wrap: fn(T) -> Output,
        start: impl Fn(&Dispatcher, usize) -> Pending<T> + 'static,
        verify: impl Fn(usize, &Output) -> Option<bool> + 'static,
    ) -> Self {
        Self::new(wrap, start, Check::Verify(Box::new(verify)))
    }

    fn new<T: 'static>(
        wrap: fn(T) -> Output,
        start: impl Fn(&Dispatcher, usize) -> Pending<T> + 'static,
        check: Check,
    ) -> Self {
        Self { start: Box::new(move |on, input| Box::pin(start(on, input).map_ok(wrap))), check }
    }
}

impl Keys {
    fn rsa(&mut self, bits: u32) -> Result<RsaKey, Error> {
        RsaKey::new(match self.0.entry(bits) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Rsa::generate(bits)?.try_into()?),
        })
    }
}

impl Output {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Secret(secret) => secret,
            Self::Key(key) => key.public_key(),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.algorithm, self.name)?;
        self.bytes.map_or(Ok(()), |bytes| write!(f, " {bytes} B"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_accepts_only_the_result_of_its_own_input() {
        let names: Vec<_> =
            algorithms().filter(|name| !["rsa3072", "rsa4096"].contains(name)).map(String::from).collect();
        let (software, mut keys) = (Dispatcher::software(), Keys::default());
        for workload in select(&names, &[100]) {
            let task = workload.prepare(&mut keys).unwrap();
            let output = inline(task.start(&software, 1)).unwrap();
            assert!(task.is_correct(1, &output), "{workload}");
            // Making a key takes no input.
            assert_eq!(
                task.is_correct(2, &output),
                workload.operation == Operation::EcdhKeygen,
                "{workload}"
            );
        }
    }
}
