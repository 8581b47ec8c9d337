//! P-256 and P-384 (SP 800-186), over one implementation.

pub(super) mod ecdsa;
mod multiply;
pub(super) mod points;

use std::sync::OnceLock;

pub(super) use multiply::{multiply, multiply_base};
use subtle::Choice;

use super::field::{Prime, Prime256, Prime384};
use super::residue::{Modulus, Residue, Words, from_hex, is_reduced, modulus};
use super::windows::Tables;
use super::{Affine, Curve, Projective};
use crate::multibuffer::words::{from_big_endian, to_big_endian};
use crate::software::curves::UNCOMPRESSED;

/// A curve `y^2 = x^3 - 3x + b` of prime order.
pub(super) trait Nist {
    type Prime: Prime;
    type Order: Modulus;

    const B: Words;
    const GENERATOR: [Words; 2];

    fn tables() -> &'static Tables;
}

pub(super) struct P256;

modulus!(Order256, 256, "ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551");

impl Nist for P256 {
    type Prime = Prime256;
    type Order = Order256;

    const B: Words = from_hex("5ac635d8aa3a93e7b3ebbd55769886bc651d06b0cc53b0f63bce3c3e27d2604b");
    const GENERATOR: [Words; 2] = [
        from_hex("6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"),
        from_hex("4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5"),
    ];

    fn tables() -> &'static Tables {
        static TABLES: Tables = [const { OnceLock::new() }; _];
        &TABLES
    }
}

pub(super) struct P384;

modulus!(
    Order384,
    384,
    "ffffffffffffffffffffffffffffffffffffffffffffffffc7634d81f4372ddf581a0db248b0a77aecec196accc52973"
);

impl Nist for P384 {
    type Prime = Prime384;
    type Order = Order384;

    const B: Words = from_hex(
        "b3312fa7e23ee7e4988e056be3f82d19181d9c6efe8141120314088f5013875ac656398d8a2ed19d2a85c8edd3ec2aef",
    );
    const GENERATOR: [Words; 2] = [
        from_hex(
            "aa87ca22be8b05378eb1c71ef320ad746e1d3b628ba79b9859f741e082542a385502f25dbf55296c3a545e3872760ab7",
        ),
        from_hex(
            "3617de4a96262c6f5d9e98bf9292dc29f8f41dbd289a147ce9da3113b5f0b8c00a60b1ce1d7e819d7a431d7c90ea0e5f",
        ),
    ];

    fn tables() -> &'static Tables {
        static TABLES: Tables = [const { OnceLock::new() }; _];
        &TABLES
    }
}

impl<C: Nist> Curve for C {
    type Prime = C::Prime;

    fn scalar(bytes: &[u8]) -> Words {
        Residue::<C::Order>::reduced(from_big_endian(bytes), false).0
    }

    fn peer(bytes: &[u8]) -> Option<Affine<C::Prime>> {
        let coordinates =
            bytes.strip_prefix(&[UNCOMPRESSED]).filter(|rest| rest.len() == 2 * C::Prime::BYTES)?;
        let (x, y) = coordinates.split_at(C::Prime::BYTES);
        let numbers = [x, y].map(from_big_endian);
        let [x, y] = numbers.map(Residue::new);
        let off_curve = y * y - (x * x * x - (x + x + x) + Residue::new(C::B));
        (numbers.into_iter().all(is_reduced::<C::Prime>) && off_curve.is_zero().into()).then_some([x, y])
    }

    fn write_public_key(out: &mut [u8], [x, y, inverse]: Projective<C::Prime>) {
        out[0] = UNCOMPRESSED;
        for (bytes, coordinate) in out[1..].chunks_mut(C::Prime::BYTES).zip([x, y]) {
            to_big_endian(bytes, &(coordinate * inverse).value());
        }
    }

    fn write_secret(out: &mut [u8], [x, _, inverse]: Projective<C::Prime>) -> Choice {
        to_big_endian(out, &(x * inverse).value());
        1.into()
    }

    fn add(a: &Projective<C::Prime>, b: &Projective<C::Prime>) -> Projective<C::Prime> {
        points::add_complete::<Residue<C::Prime>>(a, b, [Residue::small(3), Residue::new(C::B)])
    }
}
