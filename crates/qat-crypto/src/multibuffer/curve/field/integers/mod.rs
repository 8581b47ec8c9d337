//! Fields in 52-bit digits, for a multiplier that reads only those bits of a lane.
//!
//! An element's columns are signed, and a product's are left uncarried, under `2^57`. So sums and differences are
//! free of carries and offsets, and weights up to 32 fit a lane. The one carry chain comes when an element is made
//! a factor. It needs no masks, since the multiplier ignores what has been carried out.

mod nist;
mod p25519;

pub(in crate::multibuffer::curve) use nist::IntegersNist;
pub(in crate::multibuffer::curve) use p25519::Integers25519;

use super::{Digits, Factor, Prime, unroll};
use crate::multibuffer::vector::Integers;

const DIGIT_BITS: usize = 52;

/// Room for the columns of the longest product.
type Columns<V> = [V; 16];

/// Takes away a multiple of the prime, leaving a positive number under `1.13 * 2^BITS`, and carries.
///
/// The top column keeps a sixteenth of its range as a margin. That is more than the columns below can borrow
/// (`2^10`) and than the multiple adds to it (`2^21` of `2^44`, for P-256 alone).
#[inline(always)]
fn reduce_and_carry<V: Integers, P: Prime, const N: usize>(mut columns: [V; N]) -> Factor<Digits<V, N>> {
    let top_bits = P::BITS - DIGIT_BITS * (N - 1);
    let margin = V::splat(1 << (top_bits - 4));
    let top = columns[N - 1].sub(margin);
    let multiple = top.shift_right_signed(top_bits);
    columns[N - 1] = top.and(V::splat((1 << top_bits) - 1)).add(margin);
    unroll!(sign < 2 => {
        unroll!(term < P::GAP[sign].len() => {
            let exponent = P::GAP[sign][term];
            let (column, part) = (&mut columns[exponent / DIGIT_BITS], multiple.shift_left(exponent % DIGIT_BITS));
            *column = if sign == 0 { column.add(part) } else { column.sub(part) };
        });
    });
    carry(columns)
}

/// For a number that is not negative, and fits.
#[inline(always)]
fn carry<V: Integers, const N: usize>(mut columns: [V; N]) -> Factor<Digits<V, N>> {
    unroll!(index < N - 1 => {
        columns[index + 1] = columns[index + 1].add(columns[index].shift_right_signed(DIGIT_BITS));
    });
    Factor(Digits(columns))
}

/// Goes row by row, so that neighbouring instructions add to different columns.
#[inline(always)]
fn product<V: Integers, const N: usize>(a: &[V; N], b: &[V; N]) -> Columns<V> {
    let mut columns = [V::zero(); _];
    unroll!(i < N => {
        unroll!(j < N => { columns[i + j] = columns[i + j].add_low_product(a[i], b[j]) });
        unroll!(j < N => { columns[i + j + 1] = columns[i + j + 1].add_high_product(a[i], b[j]) });
    });
    columns
}

#[inline(always)]
fn square<V: Integers, const N: usize>(a: &[V; N]) -> Columns<V> {
    let mut columns = [V::zero(); _];
    unroll!(i < N => {
        unroll!(j < i => { columns[i + j] = columns[i + j].add_low_product(a[i], a[j]) });
        unroll!(j < i => { columns[i + j + 1] = columns[i + j + 1].add_high_product(a[i], a[j]) });
    });
    unroll!(i < N => {
        let (low, high) = (columns[2 * i], columns[2 * i + 1]);
        columns[2 * i] = low.add(low).add_low_product(a[i], a[i]);
        columns[2 * i + 1] = high.add(high).add_high_product(a[i], a[i]);
    });
    columns
}

#[inline(always)]
fn take<V: Integers, const N: usize>(columns: &[V]) -> Digits<V, N> {
    let mut digits = Digits::zero();
    unroll!(index < N => { digits.0[index] = columns[index] });
    digits
}
