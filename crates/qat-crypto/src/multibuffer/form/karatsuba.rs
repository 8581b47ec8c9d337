//! One level of Karatsuba's method: three products of halves in place of four.
//!
//! With `a = a0 + a1 X`, the middle term `a0 b1 + a1 b0` is `a0 b0 + a1 b1 - (a0 - a1)(b0 - b1)`. Signed digits
//! make the differences cheap.

use super::{Columns, Form, MOST_DIGITS};
use crate::multibuffer::product;
use crate::multibuffer::vector::Doubles;

const HALF: usize = MOST_DIGITS / 2;

/// The one length that this is for.
pub(super) const DIGITS: usize = 2 * HALF;

pub(super) fn multiply<V: Doubles, F: Form<Vector = V>>(columns: &mut Columns<V>, a: &[V], b: &[V]) {
    let ((a, _), (b, _)) = (a.as_chunks::<HALF>(), b.as_chunks::<HALF>());
    let (columns, spare) = columns.split_at_mut(2 * DIGITS);
    let (a_difference, b_difference) = (difference::<V, F>(a), difference::<V, F>(b));
    product::multiply::<F, HALF>(columns, &a[0], &b[0]);
    product::multiply::<F, HALF>(&mut columns[DIGITS..], &a[1], &b[1]);
    product::multiply::<F, HALF>(spare, &a_difference, &b_difference);
    add_middle::<V, F>(columns, spare);
}

pub(super) fn square<V: Doubles, F: Form<Vector = V>>(columns: &mut Columns<V>, a: &[V]) {
    let (a, _) = a.as_chunks::<HALF>();
    let (columns, spare) = columns.split_at_mut(2 * DIGITS);
    let difference = difference::<V, F>(a);
    product::square::<F, HALF>(columns, &a[0]);
    product::square::<F, HALF>(&mut columns[DIGITS..], &a[1]);
    product::square::<F, HALF>(spare, &difference);
    add_middle::<V, F>(columns, spare);
}

/// The lower half less the upper. The upper's top digit is below `2^33`, so that column needs no carry.
fn difference<V: Doubles, F: Form<Vector = V>>(halves: &[[V; HALF]]) -> [V; HALF] {
    V::enter(
        #[inline(always)]
        || {
            let mut difference = halves[0];
            for (digit, &upper) in difference.iter_mut().zip(&halves[1]) {
                *digit = digit.sub(upper);
            }
            let carry = F::carry_through(&mut difference[..HALF - 1]);
            difference[HALF - 1] = difference[HALF - 1].add(carry);
            difference
        },
    )
}

/// Adds the middle term to the two outer products, and carries through the columns that it reaches.
fn add_middle<V: Doubles, F: Form<Vector = V>>(columns: &mut [V], cross: &[V]) {
    V::enter(
        #[inline(always)]
        || {
            let (columns, cross) = (&mut columns[..2 * DIGITS], &cross[..DIGITS]);
            let (mut lower_carry, mut upper_carry) = (F::empty(), F::empty());
            for index in 0..HALF {
                let shared = columns[HALF + index].add(columns[2 * HALF + index]);
                let lower = shared.add(columns[index]).sub(cross[index]);
                let upper = shared.add(columns[3 * HALF + index]).sub(cross[HALF + index]);
                (columns[HALF + index], lower_carry) = F::carry(lower, lower_carry);
                (columns[2 * HALF + index], upper_carry) = F::carry(upper, upper_carry);
            }
            columns[2 * HALF] = columns[2 * HALF].add(lower_carry);
            columns[3 * HALF] = columns[3 * HALF].add(upper_carry);
        },
    );
}
