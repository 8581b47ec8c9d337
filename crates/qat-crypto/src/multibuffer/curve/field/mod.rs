//! The curves' fields, with a number in each lane.
//!
//! Sums and differences are taken digit by digit, with no carry. So each element has a *weight*: one for a
//! product, two for a number that was loaded, and for a sum or a difference the total of its terms. Every field
//! is exact as long as no weight is above [`MAX_WEIGHT`] and the weights of two factors multiply to at most its
//! prime's [`Prime::MAX_PRODUCT`]. A test runs the formulas on weights to show that they keep to that.

mod doubles;
mod integers;

use std::ops::{Add, Sub};

pub(super) use doubles::{Doubles25519, DoublesNist};
pub(super) use integers::{Integers25519, IntegersNist};

pub(super) use super::arithmetic::{Arithmetic, Factor, FactorOf};
use super::residue::{Modulus, Residue, Words, from_hex, modulus, power_of_two};
use crate::multibuffer::vector::{InstructionSet, MAX_LANES, Numbers, PerLane};
use crate::multibuffer::words::bits_at;

#[cfg(test)]
pub(super) const MAX_WEIGHT: u32 = 12;
const MAX_DIGITS: usize = 9;

modulus!(Prime25519, 255, "7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed");
modulus!(Prime256, 256, "ffffffff00000001000000000000000000000000ffffffffffffffffffffffff");
modulus!(
    Prime384,
    384,
    "fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffeffffffff0000000000000000ffffffff"
);

/// A prime just below a power of two.
pub(super) trait Prime: Modulus {
    /// `2^BITS` less the prime, as powers of two: the exponents to add, and those to subtract.
    const GAP: [&[usize]; 2];
    #[cfg(test)]
    const MAX_PRODUCT: u32 = if Self::BITS == 255 { 12 } else { 32 };
}

impl Prime for Prime25519 {
    const GAP: [&[usize]; 2] = [&[0, 1, 4], &[]];
}

impl Prime for Prime256 {
    const GAP: [&[usize]; 2] = [&[0, 224], &[96, 192]];
}

impl Prime for Prime384 {
    const GAP: [&[usize]; 2] = [&[0, 96, 128], &[32]];
}

/// What Montgomery's ladder needs besides.
pub(super) trait SmallMultiples: Arithmetic {
    /// `a * small`, with the weight of a product, for a `small` below `2^17`.
    fn mul_small(a: &FactorOf<Self>, small: u32) -> Self::Element;
}

/// A field whose elements are vectors of digits.
pub(super) trait Field: Arithmetic<Mask = Self::Vector, Element: AsMut<[Self::Vector]>> {
    type Vector: InstructionSet;
    type Prime: Prime;

    const DIGITS: usize;
    /// Whether digits are doubles, between minus and plus half their base, or else unsigned integers.
    const IN_DOUBLES: bool;
    /// An element holds its number times two to this power.
    const MONTGOMERY_BITS: usize;

    fn zero() -> Self::Element;
    /// The power of two that a digit is worth.
    fn position(index: usize) -> usize;

    #[inline(always)]
    fn encode(_index: usize, digit: i64) -> u64 {
        digit.cast_unsigned()
    }

    #[inline(always)]
    fn decode(_index: usize, bits: u64) -> i64 {
        bits.cast_signed()
    }

    /// The lane bits of each digit.
    fn digits(number: Residue<Self::Prime>) -> [u64; MAX_DIGITS] {
        let scale = const { power_of_two::<Self::Prime>(Self::MONTGOMERY_BITS) };
        let number = (number * Residue::raw(scale)).0;
        let (mut digits, mut carry) = ([0; _], 0);
        unrolled(
            Self::DIGITS,
            #[inline(always)]
            |index| {
                let width = Self::position(index + 1) - Self::position(index);
                let digit = bits_at(&number, Self::position(index), width).cast_signed().wrapping_add(carry);
                let is_balanced = Self::IN_DOUBLES && index + 1 < Self::DIGITS;
                carry = if is_balanced { digit.wrapping_add(1 << (width - 1)) >> width } else { 0 };
                digits[index] = Self::encode(index, digit.wrapping_sub(carry << width));
            },
        );
        digits
    }

    /// The same number in every lane.
    #[inline(always)]
    fn constant(number: Residue<Self::Prime>) -> Self::Element {
        let mut element = Self::zero();
        for (digit, bits) in element.as_mut().iter_mut().zip(Self::digits(number)) {
            *digit = Self::Vector::splat(bits);
        }
        element
    }

    /// Lanes beyond the numbers get zero.
    #[inline(always)]
    fn load(numbers: impl Iterator<Item = Residue<Self::Prime>>) -> Self::Element {
        let mut lanes = [[0; MAX_LANES]; MAX_DIGITS];
        for (lane, number) in numbers.enumerate() {
            for (lanes, bits) in lanes.iter_mut().zip(Self::digits(number)) {
                lanes[lane] = bits;
            }
        }
        let mut element = Self::zero();
        for (digit, lanes) in element.as_mut().iter_mut().zip(lanes) {
            *digit = Self::Vector::from_lanes(lanes);
        }
        element
    }

    /// Each lane's number times a constant of the field. That cancels in a ratio of projective coordinates.
    #[inline(never)]
    fn store(mut element: Self::Element) -> PerLane<Residue<Self::Prime>> {
        let mut numbers = [Residue::ZERO; _];
        for (lane, number) in numbers.iter_mut().enumerate().take(Self::Vector::LANES) {
            let mut digits = [0; MAX_DIGITS];
            for (index, vector) in element.as_mut().iter().enumerate() {
                digits[index] = Self::decode(index, vector.to_lanes()[lane]);
            }
            *number = Residue::from_digits(&digits[..Self::DIGITS], Self::position);
        }
        numbers
    }
}

/// Least significant first.
#[derive(Clone, Copy)]
pub(super) struct Digits<V, const N: usize>([V; N]);

impl<V: Numbers, const N: usize> Digits<V, N> {
    #[inline(always)]
    fn zero() -> Self {
        Self([V::zero(); N])
    }

    #[inline(always)]
    fn blend(mut self, other: &Self, mask: V) -> Self {
        for index in 0..N {
            self.0[index] = self.0[index].blend(other.0[index], mask);
        }
        self
    }
}

impl<V: Numbers, const N: usize> Add for Digits<V, N> {
    type Output = Self;

    #[inline(always)]
    fn add(mut self, other: Self) -> Self {
        for index in 0..N {
            self.0[index] = self.0[index].add(other.0[index]);
        }
        self
    }
}

impl<V: Numbers, const N: usize> Sub for Digits<V, N> {
    type Output = Self;

    #[inline(always)]
    fn sub(mut self, other: Self) -> Self {
        for index in 0..N {
            self.0[index] = self.0[index].sub(other.0[index]);
        }
        self
    }
}

impl<V, const N: usize> AsMut<[V]> for Digits<V, N> {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [V] {
        &mut self.0
    }
}

/// A loop of up to nine turns with no loop in it, so that every index is a constant and the digits can stay in
/// registers. The closure must be `#[inline(always)]`.
#[inline(always)]
fn unrolled(turns: usize, mut turn: impl FnMut(usize)) {
    macro_rules! each {
        ($($index:literal)*) => {$(
            if $index < turns {
                turn($index);
            }
        )*};
    }
    each!(0 1 2 3 4 5 6 7 8);
}

/// [`unrolled`] in the shape of a `for`.
macro_rules! unroll {
    ($index:ident < $turns:expr => $body:block) => {
        crate::multibuffer::curve::field::unrolled(
            $turns,
            #[inline(always)]
            |$index| $body,
        )
    };
}
use unroll;
