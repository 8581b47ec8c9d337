//! The fields of P-256 and P-384 in five and eight integers, in Montgomery's form.
//!
//! `B^N` is at least `16 * 2^BITS`. So the product of two factors is under `1.13^2 / 16 + 1` times that power, and
//! will do as a factor once it is carried.

use std::marker::PhantomData;

use super::{Columns, DIGIT_BITS, carry, product, reduce_and_carry, square, take};
use crate::multibuffer::curve::field::{Arithmetic, Digits, Factor, FactorOf, Field, Prime, unroll};
use crate::multibuffer::vector::Integers;

pub(in crate::multibuffer::curve) struct IntegersNist<V, P, const N: usize>(PhantomData<(V, P)>);

impl<V: Integers, P: Prime, const N: usize> IntegersNist<V, P, N> {
    /// The prime in signed digits, half of which are zero.
    const PRIME: [i64; N] = {
        let mut digits = [0; N];
        digits[N - 1] = 1 << (P::BITS % DIGIT_BITS);
        let mut sign = 0;
        while sign < 2 {
            let mut terms = P::GAP[sign];
            while let [exponent, rest @ ..] = terms {
                digits[*exponent / DIGIT_BITS] += [-1, 1][sign] << (*exponent % DIGIT_BITS);
                terms = rest;
            }
            sign += 1;
        }
        digits
    };

    #[inline(always)]
    fn reduce(mut columns: Columns<V>) -> Digits<V, N> {
        // The multiplier only adds, so what the negative digits take away is gathered apart.
        let mut owed: Columns<V> = [V::zero(); _];
        unroll!(step < N => {
            // If the lowest digit is minus one, the column is its own quotient, and the shift below drops it.
            let column = columns[step].sub(owed[step]);
            let is_own_quotient = Self::PRIME[0] == -1;
            let quotient = if is_own_quotient {
                column
            } else {
                V::zero().add_low_product(column, V::splat(P::NEGATED_INVERSE))
            };
            columns[step] = column;
            unroll!(place < N => {
                let digit = Self::PRIME[place];
                if digit != 0 && !(place == 0 && is_own_quotient) {
                    let sums = if digit > 0 { &mut columns } else { &mut owed };
                    let (at, digit) = (step + place, V::splat(digit.unsigned_abs()));
                    sums[at] = sums[at].add_low_product(quotient, digit);
                    sums[at + 1] = sums[at + 1].add_high_product(quotient, digit);
                }
            });
            columns[step + 1] = columns[step + 1].add(columns[step].shift_right_signed(DIGIT_BITS));
        });
        take::<V, N>(&columns[N..]) - take(&owed[N..])
    }
}

impl<V: Integers, P: Prime, const N: usize> Arithmetic for IntegersNist<V, P, N> {
    type Element = Digits<V, N>;
    type Mask = V;

    #[inline(always)]
    fn factor(element: Self::Element) -> FactorOf<Self> {
        reduce_and_carry::<V, P, N>(element.0)
    }

    #[inline(always)]
    fn settle(product: Self::Element) -> FactorOf<Self> {
        carry(product.0)
    }

    // These two are called, since a formula's worth of copies would not fit the cache of decoded instructions.
    #[inline(always)]
    fn mul(Factor(a): &FactorOf<Self>, Factor(b): &FactorOf<Self>) -> Self::Element {
        V::enter(
            #[inline(always)]
            || Self::reduce(product(&a.0, &b.0)),
        )
    }

    #[inline(always)]
    fn square(Factor(a): &FactorOf<Self>) -> Self::Element {
        V::enter(
            #[inline(always)]
            || Self::reduce(square(&a.0)),
        )
    }

    #[inline(always)]
    fn blend(a: &Self::Element, b: &Self::Element, mask: V) -> Self::Element {
        a.blend(b, mask)
    }
}

impl<V: Integers, P: Prime, const N: usize> Field for IntegersNist<V, P, N> {
    type Vector = V;
    type Prime = P;

    const DIGITS: usize = N;
    const IN_DOUBLES: bool = false;
    const MONTGOMERY_BITS: usize = N * DIGIT_BITS;

    #[inline(always)]
    fn zero() -> Self::Element {
        Digits::zero()
    }

    #[inline(always)]
    fn position(index: usize) -> usize {
        DIGIT_BITS * index
    }
}
