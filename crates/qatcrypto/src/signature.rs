//! Signatures. Ours are ECDSA, PKCS#1 v1.5, and PSS with a salt as long as the digest.
//!
//! The stock context is given every call, so it judges each parameter and is ready to sign in our place.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::Arc;

use aws_lc_rs::digest;
use openssl_sys::{RSA_PKCS1_PADDING, RSA_PKCS1_PSS_PADDING};
use qat_crypto::hosted::Request;
use qat_crypto::{Hash, RsaPadding, Secret};

use crate::job;
use crate::key::{Key, Signing};
use crate::params::{self, Asker, Params};
use crate::stock::{Context, Function, Raw, functions, pass_on, pass_on_lists, quietly};

/// The parameters whose effect is understood here. Any other leaves the signature to the stock code.
const KNOWN: [&[u8]; 4] = [b"digest", b"pad-mode", b"saltlen", b"mgf1-digest"];
/// `RSA_PSS_SALTLEN_DIGEST`, and `RSA_PSS_SALTLEN_AUTO_DIGEST_MAX`, which is the same for keys of our sizes.
const SALT_AS_DIGEST: [c_int; 2] = [-1, -4];
/// A message is hashed twice, here and by the stock code. Past this length that costs more than our signature saves.
const LONGEST_MESSAGE: usize = 64 * 1024;

mod stock {
    use super::*;

    crate::stock::declare! {
        1 new(context: Raw, query: *const c_char) -> Raw;
        2 sign_init(signer: Raw, key: Raw, params: Params) -> c_int;
        3 sign(signer: Raw, out: *mut u8, length: *mut usize, room: usize, input: *const u8, size: usize) -> c_int;
        4 verify_init(signer: Raw, key: Raw, params: Params) -> c_int;
        5 verify(signer: Raw, signature: Raw, length: usize, input: Raw, size: usize) -> c_int;
        6 recover_init(signer: Raw, key: Raw, params: Params) -> c_int;
        7 recover(signer: Raw, out: Raw, length: Raw, room: usize, signature: Raw, size: usize) -> c_int;
        8 digest_sign_init(signer: Raw, hash: Raw, key: Raw, params: Params) -> c_int;
        9 digest_sign_update(signer: Raw, input: *const u8, size: usize) -> c_int;
        10 digest_sign_final(signer: Raw, out: *mut u8, length: *mut usize, room: usize) -> c_int;
        12 digest_verify_init(signer: Raw, hash: Raw, key: Raw, params: Params) -> c_int;
        13 digest_verify_update(signer: Raw, input: Raw, size: usize) -> c_int;
        14 digest_verify_final(signer: Raw, signature: Raw, length: usize) -> c_int;
        16 free(signer: Raw);
        17 dup(signer: Raw) -> Raw;
        18 get_params(signer: Raw, params: Params) -> c_int;
        19 gettable_params(signer: Raw, context: Raw) -> Params;
        20 set_params(signer: Raw, params: Params) -> c_int;
        21 settable_params(signer: Raw, context: Raw) -> Params;
        22 get_hash_params(signer: Raw, params: Params) -> c_int;
        23 gettable_hash_params(signer: Raw) -> Params;
        24 set_hash_params(signer: Raw, params: Params) -> c_int;
        25 settable_hash_params(signer: Raw) -> Params;
    }
}

pub(crate) fn entry_points<const A: usize>() -> Vec<Function> {
    Vec::from(functions![
        1 => new::<A>,
        2 => sign_init::<A>,
        3 => sign::<A>,
        4 => verify_init::<A>,
        5 => verify::<A>,
        6 => recover_init::<A>,
        7 => recover::<A>,
        8 => digest_sign_init::<A>,
        9 => digest_sign_update::<A>,
        10 => digest_sign_final::<A>,
        12 => digest_verify_init::<A>,
        13 => digest_verify_update::<A>,
        14 => digest_verify_final::<A>,
        16 => free::<A>,
        17 => dup::<A>,
        18 => get_params::<A>,
        19 => gettable_params::<A>,
        20 => set_params::<A>,
        21 => settable_params::<A>,
        22 => get_hash_params::<A>,
        23 => gettable_hash_params::<A>,
        24 => set_hash_params::<A>,
        25 => settable_hash_params::<A>,
    ])
}

/// OpenSSL keeps the provider, and so its context, for as long as this lives.
#[derive(Clone)]
struct Signer<'a> {
    stock: Raw,
    context: &'a Context,
    key: Option<Arc<Key>>,
    /// Whether every parameter so far was known and accepted.
    is_plain: bool,
    message: Option<Box<Message>>,
}

/// Our own digest of a message whose signature was begun inside a job.
#[derive(Clone)]
struct Message {
    hash: Hash,
    digest: digest::Context,
    length: usize,
}

impl Signer<'_> {
    /// Runs one of the stock `init`s. Without a key, the last one stays.
    ///
    /// # Safety
    /// The key is null or ours, and the list is OpenSSL's.
    unsafe fn begin(
        &mut self,
        key: *const Key,
        params: Params,
        init: impl FnOnce(Raw, Raw) -> c_int,
    ) -> c_int {
        // SAFETY: the caller's promise.
        let key = unsafe { Key::share(key) };
        let status = init(self.stock, key.as_ref().map_or_else(Raw::default, |key| key.stock));
        (self.key, self.message) = (key.or(self.key.take()), None);
        // SAFETY: the caller's promise.
        unsafe { self.note(params, status) }
    }

    /// # Safety
    /// The list is OpenSSL's.
    unsafe fn note(&mut self, params: Params, status: c_int) -> c_int {
        // SAFETY: the caller's promise.
        self.is_plain &=
            status == 1 && unsafe { params::each(params) }.all(|param| KNOWN.contains(&param.name()));
        status
    }

    fn asker<const A: usize>(&self) -> Asker<impl Fn(Params) -> c_int> {
        // SAFETY: the context is live, and an asker's lists are well formed.
        Asker(|params| unsafe { stock::get_params::<A>(self.stock, params) })
    }

    /// Signs a digest, which was made with `made_with` if that is known. `None` leaves it to the stock code.
    fn signature<const A: usize>(
        &self,
        digest: &[u8],
        made_with: Option<Hash>,
        room: usize,
    ) -> Option<Secret> {
        let key = self.key.as_ref().filter(|_| self.is_plain && job::is_running())?.signing()?;
        let request = quietly(|| {
            let (asker, mut longest) = (self.asker::<A>(), 0);
            // SAFETY: the context is live, and without a buffer the call only gives a length.
            let status = unsafe {
                match made_with {
                    Some(_) => stock::digest_sign_final::<A>(self.stock, ptr::null_mut(), &mut longest, 0),
                    None => stock::sign::<A>(self.stock, ptr::null_mut(), &mut longest, 0, ptr::null(), 0),
                }
            };
            let hash = match &asker.text(c"digest")?[..] {
                b"" => None,
                name => Some(hash_named(name).filter(|hash| hash.output_len() == digest.len())?),
            };
            if status != 1 || room < longest || made_with.is_some_and(|it| hash != Some(it)) {
                return None;
            }
            let key = match key {
                Signing::Ecdsa(key) => return Some(Request::Ecdsa(key, digest)),
                Signing::Rsa(key) => key,
            };
            match (asker.int(c"pad-mode")?, hash) {
                (RSA_PKCS1_PADDING, None) => Some(Request::RsaBytes(key, digest)),
                (RSA_PKCS1_PADDING, Some(hash)) => {
                    Some(Request::RsaDigest(key, RsaPadding::Pkcs1, hash, digest))
                }
                (RSA_PKCS1_PSS_PADDING, Some(hash)) => {
                    let salt = asker.int(c"saltlen")?;
                    let is_usual = (SALT_AS_DIGEST.contains(&salt)
                        || usize::try_from(salt) == Ok(digest.len()))
                        && hash_named(&asker.text(c"mgf1-digest")?) == Some(hash);
                    is_usual.then_some(Request::RsaDigest(key, RsaPadding::Pss, hash, digest))
                }
                _ => None,
            }
        })?;
        job::perform(&self.context.settings, request)
    }
}

fn hash_named(name: &[u8]) -> Option<Hash> {
    match &name.to_ascii_uppercase()[..] {
        b"SHA2-256" | b"SHA256" | b"SHA-256" => Some(Hash::Sha256),
        b"SHA2-384" | b"SHA384" | b"SHA-384" => Some(Hash::Sha384),
        b"SHA2-512" | b"SHA512" | b"SHA-512" => Some(Hash::Sha512),
        b"SHA2-224" | b"SHA224" | b"SHA-224" => Some(Hash::Sha224),
        b"SHA1" | b"SHA-1" => Some(Hash::Sha1),
        _ => None,
    }
}

impl Message {
    fn new(hash: Hash) -> Option<Box<Self>> {
        let algorithm = match hash {
            Hash::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Hash::Sha224 => &digest::SHA224,
            Hash::Sha256 => &digest::SHA256,
            Hash::Sha384 => &digest::SHA384,
            Hash::Sha512 => &digest::SHA512,
            _ => return None,
        };
        Some(Box::new(Self { hash, digest: digest::Context::new(algorithm), length: 0 }))
    }
}

pass_on! { Signer<'_>:
    verify(signature: Raw, length: usize, input: Raw, size: usize) -> c_int;
    recover(out: Raw, length: Raw, room: usize, signature: Raw, size: usize) -> c_int;
    digest_verify_update(input: Raw, size: usize) -> c_int;
    digest_verify_final(signature: Raw, length: usize) -> c_int;
    get_params(params: Params) -> c_int;
    get_hash_params(params: Params) -> c_int;
    gettable_hash_params() -> Params;
    settable_hash_params() -> Params;
}
pass_on_lists!(Signer<'_>: settable_params, gettable_params);

unsafe extern "C" fn new<const A: usize>(context: &Context, query: *const c_char) -> Option<Box<Signer<'_>>> {
    // SAFETY: the query is null or a C string, and the context is the default provider's, which copies the query.
    let stock = unsafe {
        let query = query.as_ref().and_then(|_| without_us(CStr::from_ptr(query)));
        stock::new::<A>(context.stock(), query.as_deref().map_or(ptr::null(), CStr::as_ptr))
    };
    (!stock.is_null()).then(|| Box::new(Signer { stock, context, key: None, is_plain: true, message: None }))
}

/// The stock code fetches its hash with the query that chose us, and we have none.
fn without_us(query: &CStr) -> Option<CString> {
    let query = query.to_string_lossy();
    let others: Vec<_> = query.split(',').filter(|clause| clause.trim() != "provider=qatcrypto").collect();
    CString::new(others.join(",")).ok().filter(|_| !others.is_empty())
}

extern "C" fn dup<'a, const A: usize>(signer: &Signer<'a>) -> Option<Box<Signer<'a>>> {
    let copy = quietly(|| Some(signer.clone()))?;
    // SAFETY: the context is live.
    let stock = unsafe { stock::dup::<A>(signer.stock) };
    (!stock.is_null()).then(|| Box::new(Signer { stock, ..copy }))
}

extern "C" fn free<const A: usize>(signer: Option<Box<Signer<'_>>>) {
    // SAFETY: this was the stock context's only owner.
    signer.into_iter().for_each(|it| unsafe { stock::free::<A>(it.stock) });
}

unsafe extern "C" fn set_params<const A: usize>(signer: &mut Signer<'_>, params: Params) -> c_int {
    // SAFETY: the context is live, and the list is OpenSSL's.
    unsafe { signer.note(params, stock::set_params::<A>(signer.stock, params)) }
}

unsafe extern "C" fn set_hash_params<const A: usize>(signer: &mut Signer<'_>, params: Params) -> c_int {
    signer.message = None;
    // SAFETY: the context is live, and the list is OpenSSL's.
    unsafe { stock::set_hash_params::<A>(signer.stock, params) }
}

unsafe extern "C" fn sign_init<const A: usize>(
    signer: &mut Signer<'_>,
    key: *const Key,
    params: Params,
) -> c_int {
    // SAFETY: the arguments are OpenSSL's.
    unsafe { signer.begin(key, params, |stock, key| stock::sign_init::<A>(stock, key, params)) }
}

unsafe extern "C" fn verify_init<const A: usize>(
    signer: &mut Signer<'_>,
    key: *const Key,
    params: Params,
) -> c_int {
    // SAFETY: the arguments are OpenSSL's.
    unsafe { signer.begin(key, params, |stock, key| stock::verify_init::<A>(stock, key, params)) }
}

unsafe extern "C" fn recover_init<const A: usize>(
    signer: &mut Signer<'_>,
    key: *const Key,
    params: Params,
) -> c_int {
    // SAFETY: the arguments are OpenSSL's.
    unsafe { signer.begin(key, params, |stock, key| stock::recover_init::<A>(stock, key, params)) }
}

unsafe extern "C" fn digest_verify_init<const A: usize>(
    signer: &mut Signer<'_>,
    hash: Raw,
    key: *const Key,
    params: Params,
) -> c_int {
    // SAFETY: the arguments are OpenSSL's.
    unsafe {
        signer.begin(key, params, |stock, key| stock::digest_verify_init::<A>(stock, hash, key, params))
    }
}

unsafe extern "C" fn digest_sign_init<const A: usize>(
    signer: &mut Signer<'_>,
    hash: Raw,
    key: *const Key,
    params: Params,
) -> c_int {
    // SAFETY: the arguments are OpenSSL's.
    let status = unsafe {
        signer.begin(key, params, |stock, key| stock::digest_sign_init::<A>(stock, hash, key, params))
    };
    if signer.is_plain && job::is_running() {
        signer.message = quietly(|| Message::new(hash_named(&signer.asker::<A>().text(c"digest")?)?));
    }
    status
}

unsafe extern "C" fn digest_sign_update<const A: usize>(
    signer: &mut Signer<'_>,
    input: *const u8,
    size: usize,
) -> c_int {
    // SAFETY: the context is live, and OpenSSL passes the input with its size.
    let (status, input) =
        unsafe { (stock::digest_sign_update::<A>(signer.stock, input, size), params::input(input, size)) };
    let message = signer.message.take().filter(|it| status == 1 && size <= LONGEST_MESSAGE - it.length);
    signer.message = message.and_then(|mut message| {
        quietly(|| {
            message.digest.update(input);
            message.length += size;
            Some(message)
        })
    });
    status
}

unsafe extern "C" fn digest_sign_final<const A: usize>(
    signer: &mut Signer<'_>,
    out: *mut u8,
    length: *mut usize,
    room: usize,
) -> c_int {
    let signature = signer.message.take_if(|_| !out.is_null()).and_then(|message| {
        let Message { hash, digest, .. } = *message;
        signer.signature::<A>(quietly(|| Some(digest.finish()))?.as_ref(), Some(hash), room)
    });
    // SAFETY: the context is live, and OpenSSL passes the buffer with its size.
    unsafe {
        match signature.and_then(|signature| params::output(&signature, out, length, room)) {
            Some(()) => 1,
            None => stock::digest_sign_final::<A>(signer.stock, out, length, room),
        }
    }
}

unsafe extern "C" fn sign<const A: usize>(
    signer: &Signer<'_>,
    out: *mut u8,
    length: *mut usize,
    room: usize,
    input: *const u8,
    size: usize,
) -> c_int {
    // SAFETY: the context is live, and OpenSSL passes each buffer with its size.
    unsafe {
        let signature =
            if out.is_null() { None } else { signer.signature::<A>(params::input(input, size), None, room) };
        match signature.and_then(|signature| params::output(&signature, out, length, room)) {
            Some(()) => 1,
            None => stock::sign::<A>(signer.stock, out, length, room, input, size),
        }
    }
}
