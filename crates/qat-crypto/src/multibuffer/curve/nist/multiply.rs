//! Multiples of the generator, and of a peer's point, by scalars from zero to the order `n`.
//!
//! # Exceptional cases
//! An even scalar `k` is replaced by `n - k` and the result negated, so all digits are odd. Every point has the prime
//! order `n`, so two multiples of it share an `x` only if their sum or difference is a multiple of `n`.
//!
//! - The generator's windows are added from the lowest. The sum so far is odd and smaller than the next window's
//!   unit, of which the entry is a multiple. Before the last window both together are under `2^(BITS - 4)`.
//! - A peer's windows are added from the highest. The sum so far is a positive multiple of 32, and the entry is at
//!   most 31. Before the last window both together are under `n / 16`. The table adds twice the point to odd
//!   multiples of it, up to 29.
//!
//! So only the last addition can meet an exception, and that one uses the complete formula.

use std::hint::black_box;

use super::Nist;
use super::points::{self, Accumulator, Jacobian};
use crate::multibuffer::curve::Raw;
use crate::multibuffer::curve::field::{Factor, Field};
use crate::multibuffer::curve::residue::{Modulus, Residue, Words, made_odd};
use crate::multibuffer::curve::windows::{OddDigits, Table};
use crate::multibuffer::vector::{InstructionSet, MAX_LANES, PerLane};

/// Bits in a window. One more doubles the table, and saves less than reading that costs.
const BASE_WINDOW: usize = 6;
const WINDOW: usize = 5;
const ENTRIES: usize = OddDigits::<WINDOW>::ENTRIES;

pub(in crate::multibuffer::curve) fn multiply_base<C: Nist, F: Field<Prime = C::Prime>>(
    scalars: &[Words],
    out: &mut [Raw],
) {
    let windows = C::Order::BITS.div_ceil(BASE_WINDOW);
    let table = C::tables()[usize::from(F::IN_DOUBLES)].get_or_init(|| {
        let [x, y] = C::GENERATOR.map(Residue::new);
        Table::build::<C, F, BASE_WINDOW, 2>([x, y, Residue::ONE], windows, |point| point)
    });
    let (odd, negated) = all_made_odd::<C>(scalars);
    F::Vector::enter(
        #[inline(always)]
        || {
            let digits = OddDigits::<BASE_WINDOW>::new(&odd, windows);
            let (zero, one) = (F::zero(), F::constant(Residue::ONE));
            let mut sum = Accumulator::<F> { xy: [zero; 2], zz: Factor(one), zzz: Factor(one) };
            for window in 0..windows {
                let (places, negative) = digits.at(window);
                let entry = table.look_up::<F, BASE_WINDOW, 2>(window, places);
                let [Factor(x), Factor(y)] = &entry;
                if window == 0 {
                    sum.xy = [*x, F::negate_if(*y, zero, negative)];
                } else if window + 1 < windows {
                    sum.add(&entry, zero, negative);
                } else {
                    finish::<C, F>(
                        &sum.projective(),
                        &[*x, F::negate_if(*y, zero, negative), one],
                        negated,
                        out,
                    );
                }
            }
        },
    );
}

pub(in crate::multibuffer::curve) fn multiply<C: Nist, F: Field<Prime = C::Prime>>(
    scalars: &[Words],
    points: &[[Words; 2]],
    out: &mut [Raw],
) {
    let windows = C::Order::BITS.div_ceil(WINDOW);
    let (odd, negated) = all_made_odd::<C>(scalars);
    F::Vector::enter(
        #[inline(always)]
        || {
            let x = F::load(points.iter().map(|&[x, _]| Residue::raw(x)));
            let y = F::load(points.iter().map(|&[_, y]| Residue::raw(y)));
            let one = F::constant(Residue::ONE);
            let mut table = [[x, y + y, one]; ENTRIES];
            let twice = double::<F>(&table[0], 1);
            for place in 1..ENTRIES {
                table[place] = add::<F>(&table[place - 1], &twice);
            }

            let digits = OddDigits::<WINDOW>::new(&odd, windows);
            let mut sum = look_up::<F>(&table, &digits, windows - 1);
            for window in (1..windows - 1).rev() {
                sum = add::<F>(&double::<F>(&sum, WINDOW), &look_up::<F>(&table, &digits, window));
            }
            let sum = points::projective::<F>(&double::<F>(&sum, WINDOW), &Factor(one));
            let last = points::projective::<F>(&look_up::<F>(&table, &digits, 0), &Factor(one));
            finish::<C, F>(&sum, &last, negated, out);
        },
    );
}

fn all_made_odd<C: Nist>(scalars: &[Words]) -> (PerLane<Words>, PerLane<u64>) {
    let (mut odd, mut negated) = ([[0; _]; MAX_LANES], [0; MAX_LANES]);
    for (lane, &scalar) in scalars.iter().enumerate() {
        (odd[lane], negated[lane]) = made_odd::<C::Order>(scalar);
    }
    (odd, negated)
}

fn double<F: Field>(point: &Jacobian<F>, times: usize) -> Jacobian<F> {
    F::Vector::enter(
        #[inline(always)]
        || {
            let mut point = *point;
            for _ in 0..times {
                point = points::double::<F>(&point);
            }
            point
        },
    )
}

fn add<F: Field>(a: &Jacobian<F>, b: &Jacobian<F>) -> Jacobian<F> {
    F::Vector::enter(
        #[inline(always)]
        || points::add::<F>(a, b),
    )
}

/// Gives each lane its digit's multiple, by reading every entry and masking.
fn look_up<F: Field>(
    table: &[Jacobian<F>; ENTRIES],
    digits: &OddDigits<WINDOW>,
    window: usize,
) -> Jacobian<F> {
    F::Vector::enter(
        #[inline(always)]
        || {
            let (places, negative) = digits.at(window);
            let mut masks = [F::Vector::from_lanes(places); ENTRIES];
            for (place, mask) in (0..).zip(&mut masks) {
                *mask = mask.equal(F::Vector::splat(place));
            }
            let (masks, mut chosen) = (black_box(&masks), table[0]);
            for (coordinate, chosen) in chosen.iter_mut().enumerate() {
                for (entry, &mask) in table.iter().zip(masks).skip(1) {
                    *chosen = F::blend(chosen, &entry[coordinate], mask);
                }
            }
            chosen[1] = F::negate_if(chosen[1], F::zero(), negative);
            chosen
        },
    )
}

/// The last addition.
fn finish<C: Nist, F: Field<Prime = C::Prime>>(
    a: &[F::Element; 3],
    b: &[F::Element; 3],
    negated: PerLane<u64>,
    out: &mut [Raw],
) {
    F::Vector::enter(
        #[inline(always)]
        || {
            let constants = [F::constant(Residue::small(3)), F::constant(Residue::new(C::B))];
            let mut sum = points::add_complete::<F>(a, b, constants);
            sum[1] = F::negate_if(sum[1], F::zero(), F::Vector::from_lanes(negated));
            for (coordinate, element) in sum.into_iter().enumerate() {
                for (out, number) in out.iter_mut().zip(F::store(element)) {
                    out[coordinate] = number.0;
                }
            }
        },
    );
}
