//! The server's side of ephemeral key exchange, for every group under one algorithm name.
//!
//! TLS 1.2 generates a key and later derives. For TLS 1.3 each group is declared a KEM, so that libssl asks for
//! our share and the secret in one call, with half as many objects to make and look up.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use aws_lc_rs::kem::{EncapsulationKey, ML_KEM_768};
use zeroize::Zeroizing;

use super::abi::{self, Algorithm, Function, functions, select};
use super::jobs;
use super::params::{Param, Params, Requests, param_list};
use crate::software::curves::UNCOMPRESSED;
use crate::{Ephemeral, Group};

const NAME: &CStr = c"QAT-KEY-SHARE";

const ML_KEM_KEY: usize = 1184;
const ML_KEM_CIPHERTEXT: usize = 1088;
const ML_KEM_SECRET: usize = 32;

struct TlsGroup {
    /// The two names are the ones OpenSSL gives the group.
    name: &'static CStr,
    internal_name: &'static CStr,
    id: c_int,
    security_bits: c_int,
    curve: Group,
    /// ML-KEM-768 comes first in both shares and in the secret.
    hybrid: bool,
}

impl TlsGroup {
    const fn new(names: [&'static CStr; 2], id: c_int, security_bits: c_int, curve: Group) -> Self {
        Self { name: names[0], internal_name: names[1], id, security_bits, curve, hybrid: false }
    }

    /// A client's share as its ML-KEM key, if any, and its point. `None` if it has the wrong form.
    fn split<'a>(&self, share: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let (kem_key, point) = share.split_at_checked(if self.hybrid { ML_KEM_KEY } else { 0 })?;
        let is_well_formed = point.len() == self.curve.public_key_len()
            && (self.curve == Group::X25519 || point[0] == UNCOMPRESSED);
        is_well_formed.then_some((kem_key, point))
    }

    /// The lengths of the client's share, of ours, and of the secret.
    fn lengths(&self) -> (usize, usize, usize) {
        let (point, secret) = (self.curve.public_key_len(), self.curve.secret_len());
        if self.hybrid {
            (ML_KEM_KEY + point, ML_KEM_CIPHERTEXT + point, ML_KEM_SECRET + secret)
        } else {
            (point, point, secret)
        }
    }
}

static GROUPS: &[TlsGroup] = &[
    TlsGroup::new([c"x25519", c"X25519"], 0x001d, 128, Group::X25519),
    // ML-KEM needs more stack than is left of OpenSSL's own.
    #[cfg(own_fibre_stacks)]
    TlsGroup { hybrid: true, ..TlsGroup::new([c"X25519MLKEM768"; 2], 0x11ec, 192, Group::X25519) },
    TlsGroup::new([c"secp256r1", c"prime256v1"], 0x0017, 128, Group::P256),
    TlsGroup::new([c"secp384r1"; 2], 0x0018, 192, Group::P384),
];

/// The curve of one of our groups, and the point in a client's share of it.
pub(super) fn curve_part(group_id: u16, share: &[u8]) -> Option<(Group, &[u8])> {
    let group = GROUPS.iter().find(|group| group.id == group_id.into())?;
    Some((group.curve, group.split(share)?.1))
}

/// Gives `add` the `TLS-GROUP` capability of each group, for as long as it returns true.
pub(super) fn describe_groups(mut add: impl FnMut(Params<'_>) -> bool) -> bool {
    GROUPS.iter().all(|group| {
        let oldest = if group.hybrid { openssl_sys::TLS1_3_VERSION } else { openssl_sys::TLS1_VERSION };
        add(Params::new(&[
            Param::of_text(c"tls-group-name", group.name),
            Param::of_text(c"tls-group-name-internal", group.internal_name),
            Param::of_text(c"tls-group-alg", NAME),
            Param::of_int(c"tls-group-id", &group.id),
            Param::of_int(c"tls-group-sec-bits", &group.security_bits),
            Param::of_int(c"tls-group-is-kem", &1),
            Param::of_int(c"tls-min-tls", &oldest),
            Param::of_int(c"tls-max-tls", &0),
            Param::of_int(c"tls-min-dtls", &-1),
            Param::of_int(c"tls-max-dtls", &-1),
            Param::END,
        ]))
    })
}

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
        let (share, secret) = respond(group, client)?;
        // SAFETY: the caller's promise.
        unsafe {
            abi::output(&share, share_out, *share_len, share_len)?;
            abi::output(&secret, secret_out, *secret_len, secret_len)
        }
    })
}

/// Our share and the secret, for a client's share of the right length.
fn respond(group: &TlsGroup, client: &[u8]) -> Option<(Vec<u8>, Zeroizing<Vec<u8>>)> {
    let (_, share_len, secret_len) = group.lengths();
    let mut share = Vec::with_capacity(share_len);
    let mut secret = Zeroizing::new(Vec::with_capacity(secret_len));
    let (kem_key, point) = group.split(client)?;
    if group.hybrid {
        // Encapsulation makes the check of FIPS 203, 7.2, that every coefficient is reduced.
        let (ciphertext, kem_secret) =
            EncapsulationKey::new(&ML_KEM_768, kem_key).ok()?.encapsulate().ok()?;
        share.extend_from_slice(ciphertext.as_ref());
        secret.extend_from_slice(kem_secret.as_ref());
    }
    let exchanged = jobs::exchange(group.curve, point)?;
    let (ours, shared) = exchanged.split_at(point.len());
    share.extend_from_slice(ours);
    secret.extend_from_slice(shared);
    Some((share, secret))
}
