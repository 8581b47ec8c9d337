//! The fields of P-256 and P-384 in six and nine doubles, with the base `B = 2^44`.
//!
//! # Bounds
//! A digit of weight one is at most `2^43`, and a part in `2^15`. Nine products of weight 32 put `288 * 2^42` into
//! the next column, and reducing adds little: the limit is `512 * 2^42`. A column also takes one digit times `2^8`
//! whole, which leaves it under `2^53`.

use std::marker::PhantomData;
use std::ops::Range;

use super::{Column, bias, constant, split, to_double, to_integer, two_to};
use crate::multibuffer::curve::field::{
    Arithmetic, Digits, Factor, FactorOf, Field, Prime, Prime256, Prime384, unroll,
};
use crate::multibuffer::vector::Doubles;

const DIGIT_BITS: usize = 44;
const BASE: f64 = two_to(DIGIT_BITS as i32);

pub(in crate::multibuffer::curve) struct DoublesNist<V, P, const N: usize>(PhantomData<(V, P)>);

/// How a prime brings a product back to `N` digits.
pub(in crate::multibuffer::curve) trait Reduction<const N: usize>:
    Prime
{
    const MONTGOMERY_BITS: usize;

    fn reduce<V: Doubles, const IS_SQUARE: bool>(product: Product<'_, V, N, IS_SQUARE>) -> [V; N];
}

/// The columns of a product, filled in a row at a time.
pub(in crate::multibuffer::curve) struct Product<'a, V, const N: usize, const IS_SQUARE: bool> {
    factors: [&'a [V; N]; 2],
    columns: [Column<V>; 17],
}

impl<'a, V: Doubles, const N: usize, const IS_SQUARE: bool> Product<'a, V, N, IS_SQUARE> {
    #[inline(always)]
    fn new(a: &'a [V; N], b: &'a [V; N]) -> Self {
        Self { factors: [a, b], columns: [Column::new(BASE); _] }
    }

    /// Adds one digit of the first factor times the second, as far as that falls within the given columns.
    #[inline(always)]
    fn add_row(&mut self, i: usize, within: Range<usize>) {
        let [a, b] = self.factors;
        unroll!(j < N => {
            if within.contains(&(i + j)) && (!IS_SQUARE || i <= j) {
                self.columns[i + j].add_product(if IS_SQUARE && i < j { a[i].add(a[i]) } else { a[i] }, &b[j]);
            }
        });
    }
}

/// Turns columns into digits, from the lowest up.
struct Carries<V> {
    /// The high part of the column before.
    high: V,
    /// What its digit could not hold. This joins after the next split, so that no column waits for another.
    carry: V,
}

impl<V: Doubles> Carries<V> {
    #[inline(always)]
    fn new() -> Self {
        Self { high: constant(-0.0), carry: constant(-0.0) }
    }

    #[inline(always)]
    fn digit(&mut self, sum: Column<V>) -> V {
        let (rest, carry) = split(sum.low.add_product(self.high, constant(1.0 / BASE)), BASE);
        let digit = rest.add_product(self.carry, constant(1.0 / BASE)).pin();
        *self = Self { high: sum.high.sub(bias(BASE)), carry };
        digit
    }

    /// All that is left for the column after the last.
    #[inline(always)]
    fn rest(&self) -> V {
        self.high.add(self.carry).mul(constant(1.0 / BASE))
    }
}

/// Montgomery's reduction, as `p = -1 + 2^8 B^2 + 2^16 B^4 + (2^36 - 2^4) B^5`: each low digit is its own quotient.
///
/// `B^6` is `256 p`. So if weight one means at most `p`, a product is at most `32 p / 256 + p / 2`, and its top
/// digit needs no carry.
impl Reduction<6> for Prime256 {
    const MONTGOMERY_BITS: usize = 6 * DIGIT_BITS;

    #[inline(always)]
    fn reduce<V: Doubles, const IS_SQUARE: bool>(mut product: Product<'_, V, 6, IS_SQUARE>) -> [V; 6] {
        let (mut digits, mut carries) = ([V::zero(); 6], Carries::new());
        // A quotient is used a row late, by when it is ready.
        unroll!(row < 7 => {
            if row < 6 {
                product.add_row(row, 0..11);
            }
            if let Some(at) = row.checked_sub(1) {
                product.columns[at + 2].add_small_multiple(digits[at], two_to(8));
                product.columns[at + 4].add_multiple(digits[at], two_to(16));
                product.columns[at + 5].add_multiple(digits[at], two_to(36) - two_to(4));
            }
            if row < 6 {
                digits[row] = carries.digit(product.columns[row]);
            }
        });
        unroll!(index < 5 => { digits[index] = carries.digit(product.columns[6 + index]) });
        digits[5] = carries.rest();
        digits
    }
}

/// Folds the upper digits down, as `B^9 = (2^12 - B) + 2^20 B^2 + 2^8 B^3 mod p`. Montgomery's way would have each
/// quotient wait for the last.
impl Reduction<9> for Prime384 {
    const MONTGOMERY_BITS: usize = 0;

    #[inline(always)]
    fn reduce<V: Doubles, const IS_SQUARE: bool>(mut product: Product<'_, V, 9, IS_SQUARE>) -> [V; 9] {
        // Columns are taken in runs that fit the registers, the highest first, so that none is carried twice.
        let (mut upper, mut carries) = ([V::zero(); 9], Carries::new());
        unroll!(row < 9 => { product.add_row(row, 13..17) });
        unroll!(index < 4 => { upper[4 + index] = carries.digit(product.columns[13 + index]) });
        upper[8] = carries.rest();

        let mut carries = Carries::new();
        product.fill_and_fold(8..13, &upper);
        let top = carries.digit(product.columns[8]);
        unroll!(index < 4 => { upper[index] = carries.digit(product.columns[9 + index]) });
        upper[4] = upper[4].add(carries.rest());

        let (mut digits, mut carries) = ([V::zero(); 9], Carries::new());
        unroll!(run < 2 => {
            product.fill_and_fold(4 * run..4 * run + 4, &upper);
            unroll!(index < 4 => { digits[4 * run + index] = carries.digit(product.columns[4 * run + index]) });
        });
        let over;
        (digits[8], over) = split(top.add(carries.rest()), BASE);
        unroll!(index < 4 => {
            let worth = [two_to(12), -1.0, two_to(20), two_to(8)][index];
            digits[index] = digits[index].add_product(over, constant(worth / BASE));
        });
        digits
    }
}

impl<V: Doubles, const IS_SQUARE: bool> Product<'_, V, 9, IS_SQUARE> {
    /// Gives a run of columns their products, and their share of P-384's digits from `B^9` up.
    ///
    /// Two of those end a run, and so are large: the fifth is up to `162 * 2^42`, and the last `33 * 2^42`. They put
    /// as much again beside five products and nine, which is still within `2^51`.
    #[inline(always)]
    fn fill_and_fold(&mut self, run: Range<usize>, upper: &[V; 9]) {
        unroll!(row < 9 => { self.add_row(row, run.clone()) });
        unroll!(term < 3 => {
            let (shift, worth) = [(0, two_to(12) - BASE), (2, two_to(20)), (3, two_to(8))][term];
            unroll!(at < 9 => {
                match (run.contains(&(at + shift)), shift == 3 && !matches!(at, 4 | 8)) {
                    (true, true) => self.columns[at + shift].add_small_multiple(upper[at], worth),
                    (true, false) => self.columns[at + shift].add_multiple(upper[at], worth),
                    (false, _) => {}
                }
            });
        });
    }
}

impl<V: Doubles, P: Reduction<N>, const N: usize> Arithmetic for DoublesNist<V, P, N> {
    type Element = Digits<V, N>;
    type Mask = V;

    #[inline(always)]
    fn factor(element: Self::Element) -> FactorOf<Self> {
        Factor(element)
    }

    // These two are called, since a formula's worth of copies would not fit the cache of decoded instructions.
    #[inline(always)]
    fn mul(Factor(Digits(a)): &FactorOf<Self>, Factor(Digits(b)): &FactorOf<Self>) -> Self::Element {
        V::enter(
            #[inline(always)]
            || Digits(P::reduce::<V, false>(Product::new(a, b))),
        )
    }

    #[inline(always)]
    fn square(Factor(Digits(a)): &FactorOf<Self>) -> Self::Element {
        V::enter(
            #[inline(always)]
            || Digits(P::reduce::<V, true>(Product::new(a, a))),
        )
    }

    #[inline(always)]
    fn blend(a: &Self::Element, b: &Self::Element, mask: V) -> Self::Element {
        a.blend(b, mask)
    }
}

impl<V: Doubles, P: Reduction<N>, const N: usize> Field for DoublesNist<V, P, N> {
    type Vector = V;
    type Prime = P;

    const DIGITS: usize = N;
    const IN_DOUBLES: bool = true;
    const MONTGOMERY_BITS: usize = P::MONTGOMERY_BITS;

    #[inline(always)]
    fn zero() -> Self::Element {
        Digits::zero()
    }

    #[inline(always)]
    fn position(index: usize) -> usize {
        DIGIT_BITS * index
    }

    #[inline(always)]
    fn encode(_: usize, digit: i64) -> u64 {
        to_double(digit).to_bits()
    }

    #[inline(always)]
    fn decode(_: usize, bits: u64) -> i64 {
        to_integer(f64::from_bits(bits))
    }
}
