//! The field of `2^255 - 19` in five integers.

use std::marker::PhantomData;

use super::{Columns, DIGIT_BITS, product, reduce_and_carry, square, take};
use crate::multibuffer::curve::field::{
    Arithmetic, Digits, Factor, FactorOf, Field, Prime25519, SmallMultiples, unroll,
};
use crate::multibuffer::vector::Integers;

const N: usize = 5;
/// `2^260 mod p`.
const WRAP: u64 = 19 << 5;

pub(in crate::multibuffer::curve) struct Integers25519<V>(PhantomData<V>);

/// The last column is under `1.28 * 2^42`, so its multiple has no high part.
#[inline(always)]
fn fold<V: Integers>(mut columns: Columns<V>) -> Digits<V, N> {
    unroll!(index < N => {
        let upper = columns[N + index];
        columns[index] = columns[index].add_low_product(upper, V::splat(WRAP));
        if index + 1 < N {
            columns[index + 1] = columns[index + 1].add_high_product(upper, V::splat(WRAP));
            columns[N + index + 1] = columns[N + index + 1].add(upper.shift_right_52());
        }
    });
    take(&columns)
}

impl<V: Integers> Arithmetic for Integers25519<V> {
    type Element = Digits<V, N>;
    type Mask = V;

    #[inline(always)]
    fn factor(element: Self::Element) -> FactorOf<Self> {
        reduce_and_carry::<V, Prime25519, N>(element.0)
    }

    #[inline(always)]
    fn mul(Factor(a): &FactorOf<Self>, Factor(b): &FactorOf<Self>) -> Self::Element {
        fold(product(&a.0, &b.0))
    }

    #[inline(always)]
    fn square(Factor(a): &FactorOf<Self>) -> Self::Element {
        fold(square(&a.0))
    }

    #[inline(always)]
    fn blend(a: &Self::Element, b: &Self::Element, mask: V) -> Self::Element {
        a.blend(b, mask)
    }
}

impl<V: Integers> SmallMultiples for Integers25519<V> {
    #[inline(always)]
    fn mul_small(Factor(Digits(a)): &FactorOf<Self>, small: u32) -> Self::Element {
        let (mut columns, small) = ([V::zero(); N + 1], V::splat(small.into()));
        unroll!(index < N => {
            columns[index] = columns[index].add_low_product(a[index], small);
            columns[index + 1] = columns[index + 1].add_high_product(a[index], small);
        });
        columns[0] = columns[0].add_low_product(columns[N], V::splat(WRAP));
        take(&columns)
    }
}

impl<V: Integers> Field for Integers25519<V> {
    type Vector = V;
    type Prime = Prime25519;

    const DIGITS: usize = N;
    const IN_DOUBLES: bool = false;
    const MONTGOMERY_BITS: usize = 0;

    #[inline(always)]
    fn zero() -> Self::Element {
        Digits::zero()
    }

    #[inline(always)]
    fn position(index: usize) -> usize {
        DIGIT_BITS * index
    }
}
