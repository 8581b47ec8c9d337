//! X25519 and NIST-curve key agreement on bare scalars.
//!
//! These call AWS-LC directly: its safe wrapper recomputes the public key whenever it is given a scalar,
//! and a scalar here may have had its public key made by a device.

#![allow(unsafe_code)]

use std::ptr::{NonNull, null, null_mut};

use aws_lc_sys as lc;

use crate::{Error, Group, Secret};

/// The first byte of an uncompressed point (SEC 1, 2.3.3).
pub(crate) const UNCOMPRESSED: u8 = 0x04;

const FAILED: Error = Error::Internal("elliptic-curve arithmetic");

/// The orders of the NIST curves' generators (SP 800-186).
const P256_ORDER: [u8; 32] = hex("ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551");
const P384_ORDER: [u8; 48] =
    hex("ffffffffffffffffffffffffffffffffffffffffffffffffc7634d81f4372ddf581a0db248b0a77aecec196accc52973");

/// A fresh private scalar: clamped for X25519, else uniform between 1 and the order.
pub(crate) fn random_scalar(group: Group) -> Result<Secret, Error> {
    let mut scalar = Secret::new(vec![0; group.secret_len()]);
    loop {
        super::fill_random(&mut scalar)?;
        // At most one draw in 2^32 is thrown away, and that says nothing about the one that is kept.
        if make_scalar(group, &mut scalar) {
            return Ok(scalar);
        }
    }
}

/// Clamps an X25519 scalar. False for a wrong length, or for a NIST scalar that is not between 1 and the order.
pub(crate) fn make_scalar(group: Group, scalar: &mut [u8]) -> bool {
    let order: &[u8] = match group {
        _ if scalar.len() != group.secret_len() => return false,
        Group::X25519 => {
            scalar[0] &= 0xf8;
            scalar[31] = scalar[31] & 0x7f | 0x40;
            return true;
        }
        Group::P256 => &P256_ORDER,
        Group::P384 => &P384_ORDER,
    };
    is_below(scalar, order) & !is_zero(scalar)
}

/// The scalar followed by its public key.
pub(crate) fn key_pair(group: Group, scalar: &[u8]) -> Result<Secret, Error> {
    let mut pair = Secret::new(vec![0; group.secret_len() + group.public_key_len()]);
    let (private, public) = pair.split_at_mut(group.secret_len());
    private.copy_from_slice(scalar);
    match Curve::of(group) {
        Some(curve) => curve.multiply(private, None, public)?,
        // SAFETY: for X25519 both halves of the pair are 32 bytes long.
        None => unsafe { lc::X25519_public_from_private(public.as_mut_ptr(), private.as_ptr()) },
    }
    Ok(pair)
}

/// The shared secret, once the peer's key has been validated.
pub(crate) fn derive(group: Group, scalar: &[u8], peer: &[u8]) -> Result<Secret, Error> {
    let width = group.secret_len();
    if scalar.len() != width || peer.len() != group.public_key_len() {
        return Err(Error::InvalidPeerKey);
    }
    let mut shared = Secret::new(vec![0; group.public_key_len()]);
    if let Some(curve) = Curve::of(group) {
        curve.multiply(scalar, Some(&curve.decode(peer)?), &mut shared)?;
        shared.copy_within(1..=width, 0);
        shared.truncate(width);
        return Ok(shared);
    }
    // SAFETY: all three buffers are 32 bytes long, as checked above.
    let is_nonzero = unsafe { lc::X25519(shared.as_mut_ptr(), scalar.as_ptr(), peer.as_ptr()) } == 1;
    if is_nonzero { Ok(shared) } else { Err(Error::InvalidPeerKey) }
}

/// The scalar's public key followed by the shared secret.
pub(crate) fn exchange(group: Group, scalar: &[u8], peer: &[u8]) -> Result<Secret, Error> {
    let shared = derive(group, scalar, peer)?;
    Ok(exchanged(key_pair(group, scalar)?, &shared))
}

/// The same from a key pair, in its memory. The secret is as long as the scalar that makes way for it.
pub(crate) fn exchanged(mut pair: Secret, shared: &[u8]) -> Secret {
    let public_len = pair.len() - shared.len();
    pair.copy_within(shared.len().., 0);
    pair[public_len..].copy_from_slice(shared);
    pair
}

/// Whether `point` is on the curve. Any 32 bytes are an X25519 key.
pub(crate) fn is_on_curve(group: Group, point: &[u8]) -> bool {
    Curve::of(group).is_none_or(|curve| curve.decode(point).is_ok())
}

/// Whether every byte is zero, in constant time.
pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    std::hint::black_box(bytes.iter().fold(0, |any, byte| any | byte)) == 0
}

/// Compares big-endian numbers of one length, in constant time.
fn is_below(number: &[u8], limit: &[u8]) -> bool {
    let digits = number.iter().zip(limit).rev();
    digits.fold(0, |borrow, (&a, &b)| (i32::from(a) - i32::from(b) + borrow) >> 8) != 0
}

/// Decodes a constant at compile time.
pub(crate) const fn hex<const N: usize>(text: &str) -> [u8; N] {
    assert!(text.len() == 2 * N);
    let mut bytes = [0; N];
    let mut index = 0;
    while index < text.len() {
        let digit = (text.as_bytes()[index] as char).to_digit(16).expect("a hexadecimal digit");
        bytes[index / 2] = bytes[index / 2] << 4 | digit as u8;
        index += 1;
    }
    bytes
}

/// One of the library's static NIST groups.
#[derive(Clone, Copy)]
struct Curve(*const lc::EC_GROUP);

struct Point(NonNull<lc::EC_POINT>);

impl Curve {
    fn of(group: Group) -> Option<Self> {
        match group {
            Group::X25519 => None,
            // SAFETY: takes no argument and returns a static.
            Group::P256 => Some(Self(unsafe { lc::EC_group_p256() })),
            // SAFETY: as above.
            Group::P384 => Some(Self(unsafe { lc::EC_group_p384() })),
        }
    }

    /// Writes `scalar` times `base`, or times the generator, uncompressed. Constant time in the scalar.
    fn multiply(self, scalar: &[u8], base: Option<&Point>, out: &mut [u8]) -> Result<(), Error> {
        let product = self.point()?;
        let form = lc::point_conversion_form_t::POINT_CONVERSION_UNCOMPRESSED;
        // SAFETY: the points are live and of this group; the slices go with their lengths; the number is
        // checked for null, and freed once, after its last use.
        let written = unsafe {
            let number =
                NonNull::new(lc::BN_bin2bn(scalar.as_ptr(), scalar.len(), null_mut())).ok_or(FAILED)?;
            let (number, product) = (number.as_ptr(), product.0.as_ptr());
            let status = match base {
                Some(base) => lc::EC_POINT_mul(self.0, product, null(), base.0.as_ptr(), number, null_mut()),
                None => lc::EC_POINT_mul(self.0, product, number, null(), null(), null_mut()),
            };
            lc::BN_clear_free(number);
            if status != 1 {
                return Err(FAILED);
            }
            lc::EC_POINT_point2oct(self.0, product, form, out.as_mut_ptr(), out.len(), null_mut())
        };
        if written == out.len() { Ok(()) } else { Err(FAILED) }
    }

    /// Parses an uncompressed point; the library refuses one that is off the curve.
    fn decode(self, bytes: &[u8]) -> Result<Point, Error> {
        let point = self.point()?;
        let is_valid = bytes.first() == Some(&UNCOMPRESSED)
            // SAFETY: the point is live and of this group, and the slice goes with its length.
            && unsafe { lc::EC_POINT_oct2point(self.0, point.0.as_ptr(), bytes.as_ptr(), bytes.len(), null_mut()) } == 1;
        if is_valid { Ok(point) } else { Err(Error::InvalidPeerKey) }
    }

    fn point(self) -> Result<Point, Error> {
        // SAFETY: the group is static.
        NonNull::new(unsafe { lc::EC_POINT_new(self.0) }).map(Point).ok_or(FAILED)
    }
}

impl Drop for Point {
    fn drop(&mut self) {
        // SAFETY: this is the point's only owner. The library wipes what it frees.
        unsafe { lc::EC_POINT_free(self.0.as_ptr()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_orders_are_those_of_the_curves() {
        for (group, order) in [(Group::P256, &P256_ORDER[..]), (Group::P384, &P384_ORDER[..])] {
            assert!(key_pair(group, order).is_err(), "order times the generator is infinity");
            let mut below = order.to_vec();
            *below.last_mut().unwrap() -= 1;
            assert!(key_pair(group, &below).is_ok());
            assert!(is_below(&below, order) && !is_below(order, order) && !is_below(order, &below));
        }
    }
}
