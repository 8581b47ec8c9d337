//! The server's side of ephemeral key exchange, for every group under one algorithm name.
//!
//! TLS 1.2 generates a key and later derives. For TLS 1.3 each group is declared a KEM, so that libssl asks for
//! our share and the secret in one call, with half as many objects to make and look up.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;

use aws_lc_rs::kem::{EncapsulationKey, ML_KEM_768};

use super::abi::{self, Algorithm, Function, functions, select};
use super::groups::{GROUPS, NAME, TlsGroup};
use super::jobs;
use super::params::{Params, Requests, param_list};
use crate::Ephemeral;

/// One party's key in a group.
struct Share {
    group: &'static TlsGroup,
    contents: Contents,
}

enum Contents {
    /// Made to take the client's share.
    Empty,
    Client(Vec<u8>),
    Ours(Ephemeral),
}

pub(super) static KEY_MANAGEMENT: &[Algorithm] = &[Algorithm::new(NAME, KEY_FUNCTIONS), Algorithm::END];

static KEY_FUNCTIONS: &[Function] = functions![
    2 => generator,
    4 => set_group,
    5 => generator_params,
    6 => generate,
    7 => abi::free::<Generator>,
    10 => abi::free::<Share>,
    11 => get_params,
    12 => share_params,
    13 => set_client_share,
    14 => share_params,
    21 => has,
    44 => copy_group,
];

param_list!(generator_params: Param::of_text(c"group", c""));
param_list!(share_params: Param::of_octets(c"encoded-pub-key", &[]));

struct Generator {
    group: Option<&'static TlsGroup>,
    wants_key: bool,
}

extern "C" fn generator(_provider: *const c_void, selection: c_int) -> Option<Box<Generator>> {
    Some(Box::new(Generator { group: None, wants_key: selection & select::PRIVATE_KEY != 0 }))
}

extern "C" fn set_group(generator: &mut Generator, params: Params<'_>) -> c_int {
    abi::status(|| {
        for param in params.filter(|param| param.name() == b"group") {
            let name = param.bytes()?;
            generator.group = Some(GROUPS.iter().find(|group| group.internal_name.to_bytes() == name)?);
        }
        Some(())
    })
}

extern "C" fn generate(generator: &Generator) -> Option<Box<Share>> {
    abi::guarded(|| {
        let group = generator.group?;
        let contents = match (generator.wants_key, group.hybrid) {
            (false, _) => Contents::Empty,
            (true, false) => Contents::Ours(jobs::perform(|to| to.generate_ephemeral(group.curve))?),
            // Only a client generates an ML-KEM key.
            (true, true) => return None,
        };
        Some(Box::new(Share { group, contents }))
    })
}

extern "C" fn get_params(share: &Share, mut requests: Requests<'_>) -> c_int {
    abi::status(|| {
        requests.answer_int(c"security-bits", share.group.security_bits)?;
        match &share.contents {
            Contents::Empty => Some(()),
            Contents::Client(public) => requests.answer_octets(c"encoded-pub-key", public),
            Contents::Ours(ours) => requests.answer_octets(c"encoded-pub-key", ours.public_key()),
        }
    })
}

/// Checks the share's form. Its value is checked when it is used.
extern "C" fn set_client_share(share: &mut Share, params: Params<'_>) -> c_int {
    abi::status(|| {
        for param in params.filter(|param| param.name() == b"encoded-pub-key") {
            let public = param.bytes().filter(|public| share.group.split(public).is_some())?;
            share.contents = Contents::Client(public.to_vec());
        }
        Some(())
    })
}

extern "C" fn has(share: Option<&Share>, selection: c_int) -> c_int {
    let missing = match share.map(|share| &share.contents) {
        None => !0,
        Some(Contents::Empty) => select::PRIVATE_KEY | select::PUBLIC_KEY,
        Some(Contents::Client(_)) => select::PRIVATE_KEY,
        Some(Contents::Ours(_)) => 0,
    };
    (selection & missing == 0).into()
}

/// TLS 1.2 makes the holder of the client's share by copying the parameters of ours.
extern "C" fn copy_group(share: &Share, selection: c_int) -> Option<Box<Share>> {
    (selection & !select::PARAMETERS == 0)
        .then(|| Box::new(Share { group: share.group, contents: Contents::Empty }))
}

/// OpenSSL holds a reference to each key for as long as this context lives.
#[derive(Default)]
struct Exchange<'a> {
    ours: Option<&'a Share>,
    client: Option<&'a Share>,
}

extern "C" fn set_ours<'a>(exchange: &mut Exchange<'a>, share: Option<&'a Share>) -> c_int {
    exchange.ours = share;
    1
}

extern "C" fn set_client<'a>(exchange: &mut Exchange<'a>, share: Option<&'a Share>) -> c_int {
    exchange.client = share;
    1
}

pub(super) static EXCHANGE: &[Algorithm] = &[Algorithm::new(NAME, EXCHANGE_FUNCTIONS), Algorithm::END];

static EXCHANGE_FUNCTIONS: &[Function] = functions![
    1 => abi::new::<Exchange<'_>>,
    2 => set_ours,
    3 => derive,
    4 => set_client,
    5 => abi::free::<Exchange<'_>>,
];

/// # Safety
/// `out` is null or has room for `capacity` bytes.
unsafe extern "C" fn derive(
    exchange: &Exchange<'_>,
    out: *mut u8,
    out_len: &mut usize,
    capacity: usize,
) -> c_int {
    abi::status(|| {
        let Share { group, contents: Contents::Ours(ours) } = exchange.ours? else { return None };
        let client = exchange.client.filter(|client| ptr::eq(client.group, *group))?;
        let Contents::Client(client) = &client.contents else { return None };
        if out.is_null() {
            *out_len = group.lengths().2;
            return Some(());
        }
        let secret = jobs::perform(|to| to.agree(ours, client))?;
        // SAFETY: the caller's promise.
        unsafe { abi::output(&secret, out, capacity, out_len) }
    })
}

pub(super) static ENCAPSULATION: &[Algorithm] = &[Algorithm::new(NAME, KEM_FUNCTIONS), Algorithm::END];

/// OpenSSL wants both directions, though a server never decapsulates.
static KEM_FUNCTIONS: &[Function] = functions![
    1 => abi::new::<Exchange<'_>>,
    2 => set_client,
    3 => encapsulate,
    4 => refuse,
    5 => refuse,
    6 => abi::free::<Exchange<'_>>,
];

extern "C" fn refuse() -> c_int {
    0
}

/// # Safety
/// `share_out` is null, or it and `secret_out` have room for as many bytes as their lengths say.
unsafe extern "C" fn encapsulate(
    exchange: &Exchange<'_>,
    share_out: *mut u8,
    share_len: Option<&mut usize>,
    secret_out: *mut u8,
    secret_len: Option<&mut usize>,
) -> c_int {
    abi::status(|| {
        let Share { group, contents: Contents::Client(client) } = exchange.client? else { return None };
        let (share_len, secret_len) = (share_len?, secret_len?);
        if share_out.is_null() {
            (_, *share_len, *secret_len) = group.lengths();
            return Some(());
        }
        let (kem_key, point) = group.split(client)?;
        // Encapsulation makes the check of FIPS 203, 7.2, that every coefficient is reduced.
        let kem = match group.hybrid {
            true => Some(EncapsulationKey::new(&ML_KEM_768, kem_key).ok()?.encapsulate().ok()?),
            false => None,
        };
        let (ciphertext, kem_secret) =
            kem.as_ref().map(|kem| (kem.0.as_ref(), kem.1.as_ref())).unwrap_or_default();
        let exchanged = jobs::exchange(group.curve, point)?;
        let (ours, shared) = exchanged.split_at(point.len());
        // SAFETY: the caller's promise.
        unsafe {
            abi::output_joined([ciphertext, ours], share_out, *share_len, share_len)?;
            abi::output_joined([kem_secret, shared], secret_out, *secret_len, secret_len)
        }
    })
}
