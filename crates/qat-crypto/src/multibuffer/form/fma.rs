//! Signed 47-bit digits in doubles.
//!
//! # Why it is exact
//! Let `U = 2^46`. A digit is an integer of magnitude at most `U`, give or take a part in 8,000 that the
//! margins below cover. So a product of digits is at most `2^92`.
//!
//! - `high` starts at `1.5 * 2^99`. Doubles from `2^99` to `2^100` are `2^47` apart, so adding a product to
//!   it rounds the product to a multiple of the base. It stays in that range for 63 products. The longest
//!   sums have 33 in a multiplication and the worth of 51 in folding: ten pairs that count five each (four
//!   for a product of sums, one for the excess) and a spare digit.
//! - The old `high` less the new is exact, as both lie in one binade. Adding the product to that leaves the
//!   rounding error, an integer of at most `U`: exact again. It goes to `low`.
//! - Columns are exact up to `2^53 = 128 U`. A product adds `U` to its own and `U / 2` to the next, so a
//!   column gains `1.5 U` for each row. It gains `3.5 U` for each folded pair (two rounding errors, and the
//!   high parts of two products and the table's excess), and `U` for each pass's correction:
//!
//!   | Digits | Product | Pairs | Corrections | Spare digit, textbook step | Total |
//!   |---|---|---|---|---|---|
//!   | 22 | 33 | 35 | 1 | 3 | 72 |
//!   | 33 | 49.5 | 56 | 2 | 1.5 | 109 |
//!   | 44 | 34 | 73.5 | 3 | 3 | 113.5 |
//!
//!   At 44 digits the product is Karatsuba's, whose middle columns reach `101 U` and are then carried.
//! - `carry` rounds a column to a multiple of the base, leaving at most `U` and carrying at most 64.
//!
//! # Why it takes constant time
//! Adding and multiplying doubles takes a fixed time unless a value is subnormal. Every operand and result
//! here is an integer below `2^100`, or the constant `2^-47`, so none is subnormal, infinite or NaN.

use std::marker::PhantomData;

use super::{Columns, Form, Paired, Task, karatsuba};
use crate::multibuffer::folding::Folded;
use crate::multibuffer::product;
use crate::multibuffer::vector::{Doubles, Sum};

const BASE: f64 = (1u64 << 47) as f64;
/// `1.5 * 2^52`. Doubles near it are one apart, so adding it rounds to an integer.
const ROUNDER: f64 = (3u64 << 51) as f64;
const HIGH_BIAS: f64 = ROUNDER * BASE;

pub(in crate::multibuffer) struct Fma<V>(PhantomData<V>);

impl<V: Doubles> Form for Fma<V> {
    type Vector = V;
    type Reduction<const N: usize> = Folded<Self, N>;

    const DIGIT_BITS: usize = 47;
    const IS_NEARLY_REDUCED: bool = false;

    fn with_digits(key_bits: u32, task: impl Task<Self>) {
        match key_bits {
            2048 => task.run::<22>(),
            3072 => task.run::<33>(),
            _ => task.run::<44>(),
        }
    }

    fn multiply<const N: usize>(columns: &mut Columns<V>, a: &[V; N], b: &[V; N]) {
        if const { N == karatsuba::DIGITS } {
            karatsuba::multiply::<V, Self>(columns, a, b);
        } else {
            product::multiply::<Self, N>(columns, a, b);
        }
    }

    fn square<const N: usize>(columns: &mut Columns<V>, a: &[V; N]) {
        if const { N == karatsuba::DIGITS } {
            karatsuba::square::<V, Self>(columns, a);
        } else {
            product::square::<Self, N>(columns, a);
        }
    }

    // Both go by way of the mantissa, since a cast may compile to branches.
    #[inline(always)]
    fn encode(column: u64) -> u64 {
        (f64::from_bits(ROUNDER.to_bits() | column) - ROUNDER).to_bits()
    }

    #[inline(always)]
    fn decode(bits: u64) -> i64 {
        (f64::from_bits(bits) + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
    }

    #[inline(always)]
    fn empty() -> V {
        // Adding a positive zero would change a negative one, so the compiler could not drop it.
        constant(-0.0)
    }

    #[inline(always)]
    fn add(a: V, b: V) -> V {
        a.add(b)
    }

    /// The carry joins after the split, so that no column waits for the one below.
    #[inline(always)]
    fn carry(column: V, carry: V) -> (V, V) {
        let quotient =
            constant::<V>(ROUNDER).add_product(column, constant(1.0 / BASE)).sub(constant(ROUNDER));
        (column.add_product(quotient, constant(-BASE)).add(carry), quotient)
    }

    #[inline(always)]
    fn start_sum(column: V) -> Sum<V> {
        Sum { low: column, high: constant(HIGH_BIAS) }
    }

    #[inline(always)]
    fn add_product(sum: Sum<V>, a: V, b: V) -> Sum<V> {
        V::accumulate(sum, a, b)
    }

    #[inline(always)]
    fn add_row(sums: &mut [Sum<V>], a: V, b: &[V]) {
        V::accumulate_row(sums, a, b);
    }

    #[inline(always)]
    fn double(sum: Sum<V>) -> Sum<V> {
        Sum {
            low: sum.low.add(sum.low),
            high: constant::<V>(-HIGH_BIAS).add_product(sum.high, constant(2.0)),
        }
    }

    #[inline(always)]
    fn high_part(sum: Sum<V>) -> V {
        constant::<V>(-ROUNDER).add_product(sum.high, constant(1.0 / BASE))
    }
}

impl<V: Doubles> Paired for Fma<V> {
    const PAIRS_IN_A_PASS: [usize; 3] = [10, 8, 7];

    /// Winograd's trick: `(a + d)(b + c)` is `ac + bd` in one multiplication, with the excess `ab + cd`.
    #[inline(always)]
    fn add_two_rows(sums: &mut [Sum<V>], a: [V; 2], b: &[[V; 2]]) {
        V::accumulate_crossed_rows(sums, a, b);
    }

    #[inline(always)]
    fn remove_excess(sum: Sum<V>, pair: [V; 2]) -> Sum<V> {
        Self::add_product(sum, constant::<V>(-0.0).sub(pair[0]), pair[1])
    }
}

#[inline(always)]
fn constant<V: Doubles>(value: f64) -> V {
    V::splat(value.to_bits())
}
