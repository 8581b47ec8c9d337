//! ECDSA and point multiplication.

use std::ptr::null_mut;
use std::sync::OnceLock;

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::EcGroup;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use qat_sys as sys;

use super::{Draft, Request, SMALL_REQUEST, Sent};
use crate::qat::callback::on_point;
use crate::qat::dma::{Block, Span};
use crate::software::curves::{self, UNCOMPRESSED};
use crate::{EcKey, Fallback, Group, Secret};

/// A NIST curve's parameters in pinned memory. qatlib recognises the curve by them.
struct Curve {
    prime: Span,
    a: Span,
    b: Span,
    order: Span,
    generator: [Span; 2],
}

pub(super) fn sign(draft: &Draft<'_>, key: &EcKey, digest: &[u8]) -> Sent {
    // Drawn for this submission alone and wiped with it. Work that is sent again or redone draws another.
    let Ok(nonce) = curves::random_scalar(key.group()) else { return Some(Err(Fallback::Unsupported)) };

    let mut block = draft.pool.take(SMALL_REQUEST)?;
    let curve = Curve::copy_to(&mut block, key.group())?;
    let operation = sys::CpaCyEcdsaSignRSOpData {
        xg: curve.generator[0].flat(),
        yg: curve.generator[1].flat(),
        n: curve.order.flat(),
        q: curve.prime.flat(),
        a: curve.a.flat(),
        b: curve.b.flat(),
        k: block.copy(&nonce)?.flat(),
        m: block.copy(digest)?.flat(),
        d: block.copy(&key.0.scalar)?.flat(),
        fieldType: sys::CPA_CY_EC_FIELD_TYPE_PRIME,
    };
    let operation = block.place(operation)?;
    let (request, passed, [r, s]) = expect_pair(block, key.group())?;
    // SAFETY: every pointer is into the request's block.
    draft.submit(request, |qat, handle| unsafe {
        qat.cpaCyEcdsaSignRS(handle, Some(on_point), draft.tag, operation, passed, r, s)
    })
}

/// Multiplies the peer's point, or else the generator.
pub(super) fn multiply(draft: &Draft<'_>, group: Group, scalar: &[u8], peer: Option<&[u8]>) -> Sent {
    if group == Group::X25519 {
        return x25519(draft, scalar, peer);
    }
    // The firmware's fast routines do not check the point, and one that is off the curve would leak the scalar.
    if peer.is_some_and(|peer| !curves::is_on_curve(group, peer)) {
        return Some(Err(Fallback::Unsupported));
    }
    let mut block = draft.pool.take(SMALL_REQUEST)?;
    let curve = Curve::copy_to(&mut block, group)?;
    let [x, y] = match peer.map(|peer| peer[1..].split_at(group.secret_len())) {
        Some((x, y)) => [block.copy(x)?, block.copy(y)?],
        None => curve.generator,
    };
    let operation = sys::CpaCyEcPointMultiplyOpData {
        k: block.copy(scalar)?.flat(),
        xg: x.flat(),
        yg: y.flat(),
        a: curve.a.flat(),
        b: curve.b.flat(),
        q: curve.prime.flat(),
        // An empty cofactor means 1.
        h: sys::CpaFlatBuffer::default(),
        fieldType: sys::CPA_CY_EC_FIELD_TYPE_PRIME,
    };
    let operation = block.place(operation)?;
    let (request, passed, [x, y]) = expect_pair(block, group)?;
    // SAFETY: every pointer is into the request's block.
    draft.submit(request, |qat, handle| unsafe {
        qat.cpaCyEcPointMultiply(handle, Some(on_point), draft.tag, operation, passed, x, y)
    })
}

/// The scalar is clamped already. The wire is little-endian and the firmware big-endian.
fn x25519(draft: &Draft<'_>, scalar: &[u8], peer: Option<&[u8]>) -> Sent {
    // A coordinate may be at or above the prime (RFC 7748, section 5), which the firmware does not promise to take.
    if peer.is_some_and(|u| u[1..31].iter().all(|&byte| byte == 0xff) && u[31] & 0x7f == 0x7f) {
        return Some(Err(Fallback::Unsupported));
    }
    let mut block = draft.pool.take(SMALL_REQUEST)?;
    let mut reversed = |number: &[u8]| {
        let write = |space: &mut [u8]| {
            space.copy_from_slice(number);
            space.reverse();
            space[0] &= 0x7f;
        };
        block.fill(number.len(), write).map(Span::flat)
    };
    let operation = sys::CpaCyEcMontEdwdsPointMultiplyOpData {
        curveType: sys::CPA_CY_EC_MONTEDWDS_CURVE25519_TYPE,
        generator: peer.is_none().into(),
        k: reversed(scalar)?,
        x: peer.map_or(Some(sys::CpaFlatBuffer::default()), reversed)?,
        y: sys::CpaFlatBuffer::default(),
    };
    let operation = block.place(operation)?;
    let (request, passed, [u, _]) = expect_pair(block, Group::X25519)?;
    // SAFETY: every pointer is into the request's block. This curve has no second output.
    draft.submit(request, |qat, handle| unsafe {
        qat.cpaCyEcMontEdwdsPointMultiply(handle, Some(on_point), draft.tag, operation, passed, u, null_mut())
    })
}

/// Finishes a request whose output is a verdict and two numbers.
fn expect_pair(
    mut block: Block,
    group: Group,
) -> Option<(Request, *mut sys::CpaBoolean, [*mut sys::CpaFlatBuffer; 2])> {
    let output = [block.zeros(group.secret_len())?, block.zeros(group.secret_len())?];
    let buffers = [block.place(output[0].flat())?, block.place(output[1].flat())?];
    let passed = block.place(sys::CPA_FALSE)?;
    Some((Request::with_two_outputs(block, output), passed, buffers))
}

/// The product in wire form, unless it is off the curve or, for X25519, zero.
pub(super) fn product(group: Group, x: &[u8], y: &[u8]) -> Option<Secret> {
    if group == Group::X25519 {
        return (!curves::is_zero(x)).then(|| Secret::new(x.iter().rev().copied().collect()));
    }
    let point = Secret::new([&[UNCOMPRESSED], x, y].concat());
    curves::is_on_curve(group, &point).then_some(point)
}

pub(super) fn shared_secret(group: Group, x: &[u8], y: &[u8]) -> Option<Secret> {
    let product = product(group, x, y)?;
    Some(if group == Group::X25519 { product } else { x.to_vec().into() })
}

impl Curve {
    fn copy_to(block: &mut Block, group: Group) -> Option<Self> {
        static CURVES: [OnceLock<Option<[Vec<u8>; 6]>>; 2] = [const { OnceLock::new() }; 2];
        let numbers =
            CURVES[usize::from(group == Group::P384)].get_or_init(|| parameters(group).ok()).as_ref()?;
        let [prime, a, b, order, x, y] = numbers.each_ref().map(|number| block.copy(number));
        Some(Self { prime: prime?, a: a?, b: b?, order: order?, generator: [x?, y?] })
    }
}

/// The prime, a, b, the order, and the generator's coordinates.
fn parameters(group: Group) -> Result<[Vec<u8>; 6], ErrorStack> {
    let curve =
        EcGroup::from_curve_name(if group == Group::P384 { Nid::SECP384R1 } else { Nid::X9_62_PRIME256V1 })?;
    let mut context = BigNumContext::new()?;
    let [mut prime, mut a, mut b, mut order] =
        [BigNum::new()?, BigNum::new()?, BigNum::new()?, BigNum::new()?];
    curve.components_gfp(&mut prime, &mut a, &mut b, &mut context)?;
    curve.order(&mut order, &mut context)?;
    let [mut x, mut y] = [BigNum::new()?, BigNum::new()?];
    curve.generator_opt().ok_or_else(ErrorStack::get)?.affine_coordinates(
        &curve,
        &mut x,
        &mut y,
        &mut context,
    )?;
    // None of these numbers begins with a zero byte, so each has the full width.
    Ok([prime, a, b, order, x, y].map(|number| number.to_vec()))
}
