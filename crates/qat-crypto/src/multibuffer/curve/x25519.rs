//! X25519 (RFC 7748). An agreement is Montgomery's ladder. A key is a sum from a table, on the equivalent Edwards
//! curve. Neither has an exceptional case: the ladder takes any `u`, and the Edwards addition is complete.

use std::hint::black_box;
use std::sync::OnceLock;

use subtle::Choice;

use super::field::{Arithmetic, Factor, FactorOf, Field, Prime25519, SmallMultiples};
use super::inverse::invert;
use super::residue::{Modulus, Residue, Words, from_hex, made_odd, modulus};
use super::windows::{OddDigits, Table, Tables};
use super::{Affine, Curve, Projective, Raw};
use crate::multibuffer::vector::{InstructionSet, MAX_LANES};

modulus!(Order, 253, "1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed");

/// The Edwards curve's base point (RFC 7748, 4.1).
const BASE: [Words; 2] = [
    from_hex("216936d3cd6e53fec0a4e231fdd6dc5c692cc7609525a7b2c9562d608f25d51a"),
    from_hex("6666666666666666666666666666666666666666666666666666666666666658"),
];
const A24: u32 = 121_665;

const WINDOW: usize = 5;
/// A clamped scalar is eight times a number of 252 bits.
const WINDOWS: usize = 252usize.div_ceil(WINDOW);

type Number = Residue<Prime25519>;

pub(super) struct X25519;

impl Curve for X25519 {
    type Prime = Prime25519;

    fn scalar(bytes: &[u8]) -> Words {
        let mut scalar = from_little_endian(bytes);
        scalar[0] &= !7;
        scalar[3] = scalar[3] & u64::MAX >> 1 | 1 << 62;
        scalar
    }

    fn peer(bytes: &[u8]) -> Option<Affine<Prime25519>> {
        let mut u = from_little_endian(bytes);
        u[3] &= u64::MAX >> 1;
        (bytes.len() == 32).then(|| [Number::new(u), Number::ZERO])
    }

    fn write_public_key(out: &mut [u8], [u, _, inverse]: Projective<Prime25519>) {
        for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip((u * inverse).value()) {
            *bytes = word.to_le_bytes();
        }
    }

    fn write_secret(out: &mut [u8], point: Projective<Prime25519>) -> Choice {
        Self::write_public_key(out, point);
        !point[0].is_zero()
    }

    /// On the Edwards curve.
    fn add(
        &[x1, y1, z1]: &Projective<Prime25519>,
        &[x2, y2, z2]: &Projective<Prime25519>,
    ) -> Projective<Prime25519> {
        let (xx, yy, zz) = (x1 * x2, y1 * y2, z1 * z2);
        let (zz_squared, cross) = (zz * zz, edwards_d() * xx * yy);
        let (less, more) = (zz_squared - cross, zz_squared + cross);
        [zz * less * (x1 * y2 + y1 * x2), zz * more * (yy + xx), less * more]
    }
}

fn edwards_d() -> Number {
    static D: OnceLock<Number> = OnceLock::new();
    *D.get_or_init(|| -Number::small(A24.into()) * invert(Number::small(u64::from(A24) + 1)))
}

fn from_little_endian(bytes: &[u8]) -> Words {
    let mut number = [0; _];
    for (word, bytes) in number[..4].iter_mut().zip(bytes.as_chunks().0) {
        *word = u64::from_le_bytes(*bytes);
    }
    number
}

/// Multiplies each lane's point by its scalar.
pub(super) fn multiply<F: Field<Prime = Prime25519> + SmallMultiples>(
    scalars: &[Words],
    points: &[[Words; 2]],
    out: &mut [Raw],
) {
    F::Vector::enter(
        #[inline(always)]
        || {
            // Bit `i` says whether bits `i` and `i + 1` of the scalar differ.
            let mut changes = [[0; MAX_LANES]; 4];
            for (lane, scalar) in scalars.iter().enumerate() {
                for (index, word) in changes.iter_mut().enumerate() {
                    word[lane] = scalar[index] ^ (scalar[index] >> 1 | scalar[index + 1] << 63);
                }
            }
            let u = F::load(points.iter().map(|&[u, _]| Number::raw(u)));
            let one = F::constant(Number::ONE);
            let mut pair = [[one, F::zero()], [u, one]];
            for bit in (0..255).rev() {
                let mut swaps = changes[bit / 64];
                for swap in &mut swaps {
                    *swap = (*swap >> (bit % 64) & 1).wrapping_neg();
                }
                pair = ladder_step::<F>(pair, &Factor(u), black_box(F::Vector::from_lanes(swaps)));
            }
            // The lowest bit is clear, so the point that was doubled last is the result.
            store::<F>(out, pair[0]);
        },
    );
}

/// Doubles the first point, or the second where `swaps` is set, and adds the two. Their difference is `u`.
#[inline(always)]
pub(super) fn ladder_step<F: SmallMultiples>(
    [[x2, z2], [x3, z3]]: [[F::Element; 2]; 2],
    u: &FactorOf<F>,
    swaps: F::Mask,
) -> [[F::Element; 2]; 2] {
    let (a, b, c, d) = (F::factor(x2 + z2), F::factor(x2 - z2), F::factor(x3 + z3), F::factor(x3 - z3));
    // The sum is the same either way round, so only the doubling has to choose.
    let (da, cb) = (F::mul(&d, &a), F::mul(&c, &b));
    let aa = F::square(&Factor(F::blend(&a.0, &c.0, swaps)));
    let bb = F::square(&Factor(F::blend(&b.0, &d.0, swaps)));
    let difference = F::square(&F::factor(da - cb));
    let x3 = F::square(&F::factor(da + cb));
    let e = F::factor(aa - bb);
    let slope = F::factor(aa + F::mul_small(&e, A24));
    let z3 = F::mul(&F::settle(difference), u);
    let z2 = F::mul(&e, &slope);
    let x2 = F::mul(&F::settle(aa), &F::settle(bb));
    [[x2, z2], [x3, z3]]
}

/// Multiplies the base point by each lane's scalar.
pub(super) fn multiply_base<F: Field<Prime = Prime25519>>(scalars: &[Words], out: &mut [Raw]) {
    static TABLES: Tables = [const { OnceLock::new() }; _];
    let table = TABLES[usize::from(F::IN_DOUBLES)].get_or_init(build_table::<F>);

    // The table takes care of the factor eight. A point and its negative have one `u`, so the sign is of no account.
    let mut odd = [[0; _]; MAX_LANES];
    for (odd, scalar) in odd.iter_mut().zip(scalars) {
        let eighth =
            std::array::from_fn(|at| scalar[at] >> 3 | scalar.get(at + 1).map_or(0, |next| next << 61));
        (*odd, _) = made_odd::<Order>(eighth);
    }
    F::Vector::enter(
        #[inline(always)]
        || {
            let digits = OddDigits::<WINDOW>::new(&odd, WINDOWS);
            let (zero, one) = (F::zero(), F::constant(Number::ONE));
            let mut sum = [zero, one, one, zero];
            for window in 0..WINDOWS {
                let (places, negative) = digits.at(window);
                sum = add_entry::<F>(sum, &table.look_up::<F, WINDOW, 3>(window, places), zero, negative);
            }
            let [_, y, z, _] = sum;
            store::<F>(out, [z + y, z - y]);
        },
    );
}

fn build_table<F: Field<Prime = Prime25519>>() -> Table {
    let base = [Number::new(BASE[0]), Number::new(BASE[1]), Number::ONE];
    let eightfold = (0..3).fold(base, |point, _| X25519::add(&point, &point));
    let half = invert(Number::small(2));
    let entry = |[x, y]: Affine<Prime25519>| [(y + x) * half, (y - x) * half, edwards_d() * x * y];
    Table::build::<X25519, F, WINDOW, 3>(eightfold, WINDOWS, entry)
}

/// Adds an entry, or its negative, to a point in extended coordinates (Hisil, Wong, Carter and Dawson, 2008).
#[inline(always)]
pub(super) fn add_entry<F: Arithmetic>(
    [x, y, z, t]: [F::Element; 4],
    [plus, minus, dxy]: &[FactorOf<F>; 3],
    zero: F::Element,
    negative: F::Mask,
) -> [F::Element; 4] {
    let a = F::mul(&F::factor(y - x), &Factor(F::blend(&minus.0, &plus.0, negative)));
    let b = F::mul(&F::factor(y + x), &Factor(F::blend(&plus.0, &minus.0, negative)));
    let c = F::negate_if(F::mul(&F::settle(t), dxy), zero, negative);
    let (e, h, f, g) = (F::factor(b - a), F::factor(b + a), F::factor(z - c), F::factor(z + c));
    let (x, y) = (F::mul(&e, &f), F::mul(&g, &h));
    let t = F::mul(&e, &h);
    [x, y, F::mul(&f, &g), t]
}

#[inline(always)]
fn store<F: Field>(out: &mut [Raw], [x, z]: [F::Element; 2]) {
    for ((out, x), z) in out.iter_mut().zip(F::store(x)).zip(F::store(z)) {
        *out = [x.0, [0; _], z.0];
    }
}
