//! Unsigned 52-bit digits in 64-bit integers.
//!
//! A product adds less than `2^52` to its column and to the next, so 64 bits hold 2,047 such pairs and a
//! carry. No column takes more than 81.

use std::marker::PhantomData;

use super::{Columns, Form, Task};
use crate::multibuffer::product;
use crate::multibuffer::sliding::Sliding;
use crate::multibuffer::vector::{Integers, Sum};

pub(in crate::multibuffer) struct Ifma<V>(PhantomData<V>);

impl<V: Integers> Form for Ifma<V> {
    type Vector = V;
    type Reduction<const N: usize> = Sliding<V, N>;

    const DIGIT_BITS: usize = 52;
    const IS_NEARLY_REDUCED: bool = true;

    fn with_digits(key_bits: u32, task: impl Task<Self>) {
        match key_bits {
            2048 => task.run::<20>(),
            3072 => task.run::<30>(),
            _ => task.run::<40>(),
        }
    }

    fn multiply<const N: usize>(columns: &mut Columns<V>, a: &[V; N], b: &[V; N]) {
        product::multiply::<Self, N>(columns, a, b);
    }

    fn square<const N: usize>(columns: &mut Columns<V>, a: &[V; N]) {
        product::square::<Self, N>(columns, a);
    }

    #[inline(always)]
    fn encode(column: u64) -> u64 {
        column
    }

    #[inline(always)]
    fn decode(bits: u64) -> i64 {
        bits.cast_signed()
    }

    #[inline(always)]
    fn empty() -> V {
        V::zero()
    }

    #[inline(always)]
    fn add(a: V, b: V) -> V {
        a.add(b)
    }

    #[inline(always)]
    fn carry(column: V, carry: V) -> (V, V) {
        let total = column.add(carry);
        (total.and(V::splat((1 << Self::DIGIT_BITS) - 1)), total.shift_right_52())
    }

    #[inline(always)]
    fn start_sum(column: V) -> Sum<V> {
        Sum { low: column, high: V::zero() }
    }

    #[inline(always)]
    fn add_product(sum: Sum<V>, a: V, b: V) -> Sum<V> {
        Sum { low: sum.low.add_low_product(a, b), high: sum.high.add_high_product(a, b) }
    }

    #[inline(always)]
    fn add_row(sums: &mut [Sum<V>], a: V, b: &[V]) {
        for (sum, &b) in sums.iter_mut().zip(b) {
            *sum = Self::add_product(*sum, a, b);
        }
    }

    #[inline(always)]
    fn double(sum: Sum<V>) -> Sum<V> {
        Sum { low: sum.low.add(sum.low), high: sum.high.add(sum.high) }
    }

    #[inline(always)]
    fn high_part(sum: Sum<V>) -> V {
        sum.high
    }
}
