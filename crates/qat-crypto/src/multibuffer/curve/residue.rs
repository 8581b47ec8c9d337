//! Modular arithmetic on one number at a time, for the few steps before and after the lanes. It takes constant
//! time.

use std::marker::PhantomData;
use std::ops::{Add, Mul, Neg, Sub};

use subtle::{Choice, ConstantTimeEq};

use super::arithmetic::{Arithmetic, Factor};
use crate::multibuffer::secrecy::opaque;
use crate::multibuffer::words;

/// A number of up to 384 bits, least significant word first.
pub(super) type Words = [u64; 6];

/// An odd prime. Only `VALUE` and `BITS` are given; the rest follow.
pub(super) trait Modulus: Copy + 'static {
    const VALUE: Words;
    const BITS: usize;

    const WORDS: usize = Self::BITS.div_ceil(64);
    const BYTES: usize = 8 * Self::WORDS;
    const NEGATED_INVERSE: u64 = words::negated_inverse(Self::VALUE[0]);
}

/// Declares a [`Modulus`] from its hexadecimal digits.
macro_rules! modulus {
    ($(#[$doc:meta])* $name:ident, $bits:literal, $hex:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(in crate::multibuffer::curve) struct $name;

        impl Modulus for $name {
            const VALUE: Words = from_hex($hex);
            const BITS: usize = $bits;
        }
    };
}
pub(super) use modulus;

/// A number modulo `M`, held as its least residue after multiplying by `R = 2^(64 WORDS)`.
#[derive(Clone, Copy)]
pub(super) struct Residue<M>(pub(super) Words, PhantomData<M>);

impl<M: Modulus> Residue<M> {
    pub(super) const ZERO: Self = Self::raw([0; _]);
    pub(super) const ONE: Self = Self::raw(power_of_two::<M>(64 * M::WORDS));
    /// The number `R`.
    pub(super) const R: Self = Self::raw(power_of_two::<M>(128 * M::WORDS));

    /// The number `words / R`.
    pub(super) const fn raw(words: Words) -> Self {
        Self(words, PhantomData)
    }

    /// Takes any number below `R`.
    pub(super) fn new(number: Words) -> Self {
        Self::R * Self::raw(number)
    }

    pub(super) fn small(number: u64) -> Self {
        Self::new([number, 0, 0, 0, 0, 0])
    }

    /// The least non-negative residue.
    pub(super) fn value(self) -> Words {
        (self * Self::raw([1, 0, 0, 0, 0, 0])).0
    }

    /// Reduces a number below twice the modulus, whose bit above the words is `top`, and takes it raw.
    #[inline(always)]
    pub(super) fn reduced(number: Words, top: bool) -> Self {
        let (less, borrow) = subtract::<M>(number, M::VALUE);
        Self::raw(select::<M>(less, number, mask(borrow & !top)))
    }

    /// Takes raw the sum of `digits[i] * 2^(position(i) - 64)`, whose magnitude must be below the modulus.
    #[inline(always)]
    pub(super) fn from_digits(digits: &[i64], position: impl Fn(usize) -> usize) -> Self {
        let mut columns = [0i128; 7];
        for (index, &digit) in digits.iter().enumerate() {
            let column = &mut columns[position(index) / 64];
            *column = column.wrapping_add(i128::from(digit) << (position(index) % 64));
        }
        // Adding this multiple of the modulus clears the lowest word.
        let multiple = (columns[0] as u64).wrapping_mul(M::NEGATED_INVERSE);
        let (mut number, mut pending, mut high) = ([0; 7], 0i128, 0);
        for index in 0..=M::WORDS {
            let low;
            (low, high) = multiple.carrying_mul(M::VALUE.get(index).copied().unwrap_or(0), high);
            pending = pending.wrapping_add(columns[index]).wrapping_add(low.into());
            (number[index], pending) = (pending as u64, pending >> 64);
        }
        let [_, number @ ..] = number;
        let (number, _) = add::<M>(number, select::<M>([0; _], M::VALUE, mask(pending < 0)));
        Self::reduced(number, pending > 0)
    }

    pub(super) fn is_zero(self) -> Choice {
        self.0.iter().fold(0, |any, word| any | word).ct_eq(&0)
    }

    /// `other` if `choice` is set.
    pub(super) fn or(self, other: Self, choice: Choice) -> Self {
        Self::blend(&self, &other, u64::from(choice.unwrap_u8()).wrapping_neg())
    }
}

impl<M: Modulus> Add for Residue<M> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (sum, carry) = add::<M>(self.0, other.0);
        Self::reduced(sum, carry)
    }
}

impl<M: Modulus> Sub for Residue<M> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let (difference, borrow) = subtract::<M>(self.0, other.0);
        Self::raw(add::<M>(difference, select::<M>([0; _], M::VALUE, mask(borrow))).0)
    }
}

impl<M: Modulus> Neg for Residue<M> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl<M: Modulus> Mul for Residue<M> {
    type Output = Self;

    /// Montgomery's product. `other` need only be below `R`.
    #[inline(never)]
    fn mul(self, other: Self) -> Self {
        let (mut sum, mut top, last) = ([0; _], false, M::WORDS.strict_sub(1));
        for &factor in &other.0[..M::WORDS] {
            let high = add_row::<M>(&mut sum, self.0, factor);
            let multiple = sum[0].wrapping_mul(M::NEGATED_INVERSE);
            let more = add_row::<M>(&mut sum, M::VALUE, multiple);
            // Not `copy_within`, whose wide loads would wait for the narrow stores before them.
            sum = [sum[1], sum[2], sum[3], sum[4], sum[5], 0];
            (sum[last], top) = high.carrying_add(more, top);
        }
        Self::reduced(sum, top)
    }
}

impl<M: Modulus> Arithmetic for Residue<M> {
    type Element = Self;
    type Mask = u64;

    fn factor(element: Self) -> Factor<Self> {
        Factor(element)
    }

    fn mul(a: &Factor<Self>, b: &Factor<Self>) -> Self {
        a.0 * b.0
    }

    fn square(a: &Factor<Self>) -> Self {
        a.0 * a.0
    }

    fn blend(a: &Self, b: &Self, mask: u64) -> Self {
        Self::raw(select::<M>(a.0, b.0, opaque(mask)))
    }
}

/// `number` if it is odd, and else the modulus less it; with a mask that is all ones in the second case.
pub(super) fn made_odd<M: Modulus>(number: Words) -> (Words, u64) {
    let is_even = mask(number[0] & 1 == 0);
    (select::<M>(number, subtract::<M>(M::VALUE, number).0, is_even), is_even)
}

pub(super) fn is_reduced<M: Modulus>(number: Words) -> bool {
    subtract::<M>(number, M::VALUE).1
}

/// `2^exponent mod M`, for constants.
pub(super) const fn power_of_two<M: Modulus>(mut exponent: usize) -> Words {
    let mut power = [1, 0, 0, 0, 0, 0];
    while exponent > 0 {
        let (mut less, mut carry, mut borrow, mut index) = (power, 0, 0, 0);
        while index < M::WORDS {
            (power[index], carry) = (power[index] << 1 | carry, power[index] >> 63);
            let difference = power[index] as i128 - M::VALUE[index] as i128 + borrow;
            (less[index], borrow) = (difference as u64, difference >> 64);
            index += 1;
        }
        if carry == 1 || borrow == 0 {
            power = less;
        }
        exponent -= 1;
    }
    power
}

/// Decodes a constant.
pub(super) const fn from_hex(text: &str) -> Words {
    let (mut number, mut place) = ([0; _], 0);
    while place < text.len() {
        let digit = (text.as_bytes()[text.len() - 1 - place] as char).to_digit(16);
        number[place / 16] |= (digit.expect("a hexadecimal digit") as u64) << (place % 16 * 4);
        place += 1;
    }
    number
}

#[inline(always)]
fn mask(condition: bool) -> u64 {
    opaque(opaque(condition.into()).wrapping_neg())
}

#[inline(always)]
fn select<M: Modulus>(mut a: Words, b: Words, mask: u64) -> Words {
    for (a, b) in a[..M::WORDS].iter_mut().zip(b) {
        *a ^= (*a ^ b) & mask;
    }
    a
}

#[inline(always)]
fn add<M: Modulus>(mut a: Words, b: Words) -> (Words, bool) {
    let mut carry = false;
    for (a, b) in a[..M::WORDS].iter_mut().zip(b) {
        (*a, carry) = a.carrying_add(b, carry);
    }
    (a, carry)
}

#[inline(always)]
fn subtract<M: Modulus>(mut a: Words, b: Words) -> (Words, bool) {
    let mut borrow = false;
    for (a, b) in a[..M::WORDS].iter_mut().zip(b) {
        (*a, borrow) = a.borrowing_sub(b, borrow);
    }
    (a, borrow)
}

/// Adds `number * factor`, and returns the word above.
#[inline(always)]
fn add_row<M: Modulus>(sum: &mut Words, number: Words, factor: u64) -> u64 {
    let mut carry = 0;
    for (sum, word) in sum[..M::WORDS].iter_mut().zip(number) {
        (*sum, carry) = word.carrying_mul_add(factor, *sum, carry);
    }
    carry
}
