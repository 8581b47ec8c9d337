//! Intel's crypto_mb, the peer of the IFMA kernels. It is loaded at run time, so nothing links to it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;
use openssl::bn::{BigNum, BigNumContext, BigNumRef};
use openssl::derive::Deriver;
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Padding;

/// Operations in one of its batches.
pub(crate) const LANES: usize = 8;

/// Runs one batch. Each is first run once, and its results compared with OpenSSL's.
pub(crate) type Batch = Box<dyn FnMut()>;

/// An array of a pointer for each lane.
type In<T> = *const *const T;
type Out = *const *mut u8;
/// Zero if every lane succeeded.
type Status = u32;

pub(crate) struct CryptoMb(&'static Library);

impl CryptoMb {
    pub(crate) fn load(tools: &Path) -> Result<Self, String> {
        let path = tools.join("crypto-mb/usr/lib/x86_64-linux-gnu/libcrypto_mb.so.11");
        // SAFETY: the library has no initialiser of its own.
        let library = unsafe { Library::new(&path) };
        let library =
            library.map_err(|error| format!("{}: {error}; run scripts/setup.sh", path.display()))?;
        let peer = Self(Box::leak(Box::new(library)));
        // SAFETY: the type is that of `cpu_features.h`. Zero asks about this CPU.
        let runs =
            unsafe { peer.function::<unsafe extern "C" fn(u64) -> c_int>("is_crypto_mb_applicable")(0) };
        if runs == 0 { Err("it needs AVX-512 IFMA, which this CPU lacks".into()) } else { Ok(peer) }
    }

    pub(crate) fn x25519_key(&self) -> Batch {
        let key = PKey::generate_x25519().unwrap();
        let (scalar, public) = (key.raw_private_key().unwrap(), key.raw_public_key().unwrap());
        // SAFETY: the type is that of `x25519.h`, and every buffer has 32 bytes.
        let run = unsafe {
            let run = self.function::<unsafe extern "C" fn(Out, In<u8>) -> Status>("x25519_public_key_mb8");
            move |out: &[*mut u8]| run(out.as_ptr(), each(&scalar).as_ptr())
        };
        checked(32, run, |result| result == public)
    }

    pub(crate) fn x25519_agreement(&self) -> Batch {
        let [ours, theirs] = [(); 2].map(|()| PKey::generate_x25519().unwrap());
        let (scalar, peer) = (ours.raw_private_key().unwrap(), theirs.raw_public_key().unwrap());
        // SAFETY: the type is that of `x25519.h`, and every buffer has 32 bytes.
        let run = unsafe {
            let run = self.function::<unsafe extern "C" fn(Out, In<u8>, In<u8>) -> Status>("x25519_mb8");
            move |out: &[*mut u8]| run(out.as_ptr(), each(&scalar).as_ptr(), each(&peer).as_ptr())
        };
        checked(32, run, |result| result == shared_secret(&ours, &theirs))
    }

    pub(crate) fn nist_agreement(&self, bits: usize) -> Batch {
        type Agree = unsafe extern "C" fn(Out, In<u64>, In<u64>, In<u64>, In<u64>, *mut u8) -> Status;
        let [ours, theirs] = [(); 2].map(|()| nist_key(bits));
        let [mut x, mut y] = [(); 2].map(|()| BigNum::new().unwrap());
        let mut context = BigNumContext::new().unwrap();
        theirs.public_key().affine_coordinates(theirs.group(), &mut x, &mut y, &mut context).unwrap();
        let numbers = [ours.private_key(), &x, &y].map(|number| words(number, bits));
        // SAFETY: the type is that of `ec_nistp256.h`, every buffer has `bits`, and the last two may be null.
        let run = unsafe {
            let run = self.function::<Agree>(&format!("nistp{bits}_ecdh_mb8"));
            move |out: &[*mut u8]| {
                let [scalar, x, y] = numbers.each_ref().map(|number| each(number));
                run(out.as_ptr(), scalar.as_ptr(), x.as_ptr(), y.as_ptr(), null(), null_mut())
            }
        };
        let [ours, theirs] = [ours, theirs].map(|key| PKey::from_ec_key(key).unwrap());
        checked(bits / 8, run, |result| result == shared_secret(&ours, &theirs))
    }

    /// The nonce is given, so unlike ours its time leaves out making one.
    pub(crate) fn nist_signature(&self, bits: usize) -> Batch {
        type Sign = unsafe extern "C" fn(Out, Out, In<u8>, In<u64>, In<u64>, *mut u8) -> Status;
        let (key, length) = (nist_key(bits), bits / 8);
        let [nonce, scalar] = [&nist_key(bits), &key].map(|key| words(key.private_key(), bits));
        let digest = &[0x5a; 48][..length];
        // SAFETY: the type is that of `ec_nistp256.h`, every buffer has `bits`, and the last may be null.
        let run = unsafe {
            let run = self.function::<Sign>(&format!("nistp{bits}_ecdsa_sign_mb8"));
            move |r: &[*mut u8]| {
                let s: [_; LANES] = std::array::from_fn(|lane| r[lane].add(length));
                let (digest, nonce, scalar) = (each(digest), each(&nonce), each(&scalar));
                run(r.as_ptr(), s.as_ptr(), digest.as_ptr(), nonce.as_ptr(), scalar.as_ptr(), null_mut())
            }
        };
        checked(2 * length, run, |result| {
            let [r, s] = [&result[..length], &result[length..]].map(|half| BigNum::from_slice(half).unwrap());
            EcdsaSig::from_private_components(r, s).unwrap().verify(digest, &key).unwrap()
        })
    }

    /// It neither blinds nor checks.
    pub(crate) fn rsa(&self, key: &PKey<Private>) -> Batch {
        type Method = *const c_void;
        type Part = In<u64>;
        type Private =
            unsafe extern "C" fn(In<u8>, Out, Part, Part, Part, Part, Part, c_int, Method, *mut u8) -> Status;
        let (rsa, bits) = (key.rsa().unwrap(), key.bits() as usize);
        let parts =
            [rsa.p(), rsa.q(), rsa.dmp1(), rsa.dmq1(), rsa.iqmp()].map(|part| words(part.unwrap(), bits / 2));
        let (block, mut expected) = (vec![0x11; bits / 8], vec![0; bits / 8]);
        rsa.private_encrypt(&block, &mut expected, Padding::NONE).unwrap();
        // SAFETY: the types are those of `rsa.h`. Blocks have `bits`, the key's parts half, and the scratch space
        // what the library asks for.
        let run = unsafe {
            let bits = bits as c_int;
            let method =
                self.function::<unsafe extern "C" fn(c_int) -> Method>("RSA_private_crt_Method")(bits);
            let size = self.function::<unsafe extern "C" fn(Method) -> c_int>("RSA_Method_BufSize")(method);
            let (run, mut scratch) =
                (self.function::<Private>("rsa_private_crt_mb8"), vec![0; size as usize]);
            move |out: &[*mut u8]| {
                let parts = parts.each_ref().map(|part| each(part));
                let [p, q, dp, dq, inverse] = parts.each_ref().map(|part| part.as_ptr());
                run(
                    each(&block).as_ptr(),
                    out.as_ptr(),
                    p,
                    q,
                    dp,
                    dq,
                    inverse,
                    bits,
                    method,
                    scratch.as_mut_ptr(),
                )
            }
        };
        checked(bits / 8, run, |result| result == expected)
    }

    /// # Safety
    /// `F` must be the function's type.
    unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        *unsafe { self.0.get::<F>(format!("mbx_{name}").as_str()) }.expect("crypto_mb has the function")
    }
}

/// Gives `run` a buffer of `length` bytes for each lane.
fn checked(
    length: usize,
    mut run: impl FnMut(&[*mut u8]) -> Status + 'static,
    is_right: impl Fn(&[u8]) -> bool,
) -> Batch {
    let mut results = [(); LANES].map(|()| vec![0; length]);
    let mut run = move |results: &mut [Vec<u8>; LANES]| {
        assert_eq!(run(&results.each_mut().map(|result| result.as_mut_ptr())), 0, "crypto_mb refused a lane");
    };
    run(&mut results);
    assert!(results.iter().all(|result| is_right(result)), "crypto_mb disagrees with OpenSSL");
    Box::new(move || run(&mut results))
}

fn each<T>(input: &[T]) -> [*const T; LANES] {
    [input.as_ptr(); LANES]
}

/// Least significant first.
fn words(number: &BigNumRef, bits: usize) -> Vec<u64> {
    let bytes = number.to_vec_padded(bits as i32 / 8).unwrap();
    bytes.as_chunks().0.iter().rev().map(|word| u64::from_be_bytes(*word)).collect()
}

fn nist_key(bits: usize) -> EcKey<Private> {
    let curve = if bits == 384 { Nid::SECP384R1 } else { Nid::X9_62_PRIME256V1 };
    EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap()
}

fn shared_secret(ours: &PKey<Private>, theirs: &PKey<Private>) -> Vec<u8> {
    let mut deriver = Deriver::new(ours).unwrap();
    deriver.set_peer(theirs).unwrap();
    deriver.derive_to_vec().unwrap()
}
