//! Fields in doubles, with signed digits of at most 44 bits.
//!
//! Two fused multiply-adds give both halves of a product exactly, as `form/fma.rs` explains. A running `high` has
//! room for `2^51` units of the next column, and a column is exact up to `2^53` of its own. Each field shows that it
//! keeps within both. Every value is zero or lies between `2^-256` and `2^600`, so none is subnormal.

mod nist;
mod p25519;

pub(in crate::multibuffer::curve) use nist::DoublesNist;
pub(in crate::multibuffer::curve) use p25519::Doubles25519;

use crate::multibuffer::vector::{Doubles, Sum};

/// `1.5 * 2^52`. Doubles near it are one apart, so adding it rounds to an integer.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// A column that products are being added to.
///
/// They are taken row by row, so that neighbouring instructions do not wait for each other.
#[derive(Clone, Copy)]
struct Column<V> {
    low: V,
    high: V,
    /// Always known to the compiler.
    is_empty: bool,
}

impl<V: Doubles> Column<V> {
    /// `unit` is what a digit of the next column is worth in this one.
    #[inline(always)]
    fn new(unit: f64) -> Self {
        // Adding a positive zero would change a negative one, so the compiler could not drop it.
        Self { low: constant(-0.0), high: bias(unit), is_empty: true }
    }

    #[inline(always)]
    fn add_product(&mut self, a: V, b: &V) {
        let Self { low, high, is_empty } = *self;
        let sum = if is_empty {
            V::accumulate_first(high, a, b)
        } else {
            V::accumulate_next(Sum { low, high }, a, b)
        };
        *self = Self { low: sum.low, high: sum.high, is_empty: false };
    }

    #[inline(always)]
    fn add_multiple(&mut self, a: V, factor: f64) {
        let sum = V::accumulate(Sum { low: self.low, high: self.high }, a, constant(factor));
        *self = Self { low: sum.low.pin(), high: sum.high, is_empty: false };
    }

    /// For a multiple that a column can hold whole.
    #[inline(always)]
    fn add_small_multiple(&mut self, a: V, factor: f64) {
        self.low = self.low.add_product(a, constant(factor));
        self.is_empty = false;
    }
}

#[inline(always)]
const fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

#[inline(always)]
fn constant<V: Doubles>(value: f64) -> V {
    V::splat(value.to_bits())
}

/// What is left of a column, at most half of `unit`, and the multiple of `unit` that was taken from it.
#[inline(always)]
fn split<V: Doubles>(column: V, unit: f64) -> (V, V) {
    let multiple = column.add(bias(unit)).sub(bias(unit));
    (column.sub(multiple), multiple)
}

/// Adding this rounds to a multiple of `unit`.
#[inline(always)]
fn bias<V: Doubles>(unit: f64) -> V {
    constant::<V>(ROUNDER * unit).opaque()
}

// Both go by way of the mantissa, since a cast may compile to branches.
#[inline(always)]
fn to_double(digit: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(digit)) - ROUNDER
}

#[inline(always)]
fn to_integer(digit: f64) -> i64 {
    (digit + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}
