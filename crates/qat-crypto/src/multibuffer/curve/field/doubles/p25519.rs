//! The field of `2^255 - 19` in six doubles, of 43 and 42 bits in turn.
//!
//! A digit is held times the power of two that it is worth, which costs a double nothing. So products fall into
//! their columns as they are, and those above the sixth come round times `19 / 2^255`.
//!
//! # Bounds
//! A digit of weight one is at most half its base, and a part in `2^20`. A product of two is then at most `2^41`
//! units of the next column. The fullest column has two, and four times 19: with weights that multiply to 12 that
//! is `936 * 2^41`, under `2^51`. The last column has six, which times 19 are under `2^52`.

use std::marker::PhantomData;

use super::{Column, bias, constant, split, to_double, to_integer, two_to};
use crate::multibuffer::curve::field::{
    Arithmetic, Digits, Factor, FactorOf, Field, Prime25519, SmallMultiples, unroll,
};
use crate::multibuffer::vector::Doubles;

const N: usize = 6;
const WRAP: f64 = 19.0 * two_to(-255);

pub(in crate::multibuffer::curve) struct Doubles25519<V>(PhantomData<V>);

impl<V: Doubles> Doubles25519<V> {
    #[inline(always)]
    fn unit(index: usize) -> f64 {
        two_to(Self::position(index) as i32)
    }

    /// Adds each column's high part to the next.
    #[inline(always)]
    fn gather(columns: [Column<V>; N]) -> [V; N] {
        let mut sums = [V::zero(); N];
        unroll!(index < N => {
            let below = (index + N - 1) % N;
            let high = columns[below].high.sub(bias(Self::unit(below + 1)));
            let low = columns[index].low;
            sums[index] = if index == 0 { low.add_product(high, constant(WRAP)) } else { low.add(high) };
        });
        sums
    }

    /// Carries join after the split, so that no column waits for the one below.
    #[inline(always)]
    fn carry(mut sums: [V; N]) -> Digits<V, N> {
        let mut carries = sums;
        unroll!(index < N => {
            (sums[index], carries[(index + 1) % N]) = split(sums[index], Self::unit(index + 1));
        });
        unroll!(index < N => {
            let (sum, carry) = (sums[index], carries[index]);
            sums[index] = if index == 0 { sum.add_product(carry, constant(WRAP)) } else { sum.add(carry) }.pin();
        });
        Digits(sums)
    }

    #[inline(always)]
    fn columns() -> [Column<V>; N] {
        let mut columns = [Column::new(1.0); N];
        unroll!(index < N => { columns[index] = Column::new(Self::unit(index + 1)) });
        columns
    }
}

impl<V: Doubles> Arithmetic for Doubles25519<V> {
    type Element = Digits<V, N>;
    type Mask = V;

    #[inline(always)]
    fn factor(element: Self::Element) -> FactorOf<Self> {
        Factor(element)
    }

    #[inline(always)]
    fn mul(Factor(Digits(a)): &FactorOf<Self>, Factor(Digits(b)): &FactorOf<Self>) -> Self::Element {
        let mut columns = Self::columns();
        unroll!(i < N => {
            unroll!(j < N - i => { columns[i + j].add_product(a[i], &b[j]) });
            unroll!(j < i => { columns[j].add_product(a[i].mul(constant(WRAP)), &b[N - i + j]) });
        });
        Self::carry(Self::gather(columns))
    }

    #[inline(always)]
    fn square(Factor(Digits(a)): &FactorOf<Self>) -> Self::Element {
        let mut columns = Self::columns();
        unroll!(i < N => {
            unroll!(above < N - i => {
                let j = i + above;
                let scale = if i < j { 2.0 } else { 1.0 } * if i + j < N { 1.0 } else { WRAP };
                columns[(i + j) % N].add_product(a[i].mul(constant(scale)), &a[j]);
            });
        });
        Self::carry(Self::gather(columns))
    }

    #[inline(always)]
    fn blend(a: &Self::Element, b: &Self::Element, mask: V) -> Self::Element {
        a.blend(b, mask)
    }
}

impl<V: Doubles> SmallMultiples for Doubles25519<V> {
    #[inline(always)]
    fn mul_small(Factor(Digits(a)): &FactorOf<Self>, small: u32) -> Self::Element {
        let mut columns = Self::columns();
        unroll!(index < N => { columns[index].add_multiple(a[index], small.into()) });
        Digits(Self::gather(columns))
    }
}

impl<V: Doubles> Field for Doubles25519<V> {
    type Vector = V;
    type Prime = Prime25519;

    const DIGITS: usize = N;
    const IN_DOUBLES: bool = true;
    const MONTGOMERY_BITS: usize = 0;

    #[inline(always)]
    fn zero() -> Self::Element {
        Digits::zero()
    }

    #[inline(always)]
    fn position(index: usize) -> usize {
        (85 * index).div_ceil(2)
    }

    #[inline(always)]
    fn encode(index: usize, digit: i64) -> u64 {
        (to_double(digit) * Self::unit(index)).to_bits()
    }

    #[inline(always)]
    fn decode(index: usize, bits: u64) -> i64 {
        to_integer(f64::from_bits(bits) * two_to(-(Self::position(index) as i32)))
    }
}
