//! Constant-time arithmetic on numbers of 64-bit words, least significant first, for the steps around the
//! lanes. Only lengths and bit positions steer it. A shorter operand counts as padded with zeros.

use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};

/// Words in a prime of the largest key.
pub(super) const MAX_HALF_WORDS: usize = 32;

/// A number the size of a prime, with a word to spare for a small multiple or a sign.
pub(super) type Half = [u64; MAX_HALF_WORDS + 1];
/// A number the size of a modulus.
pub(super) type Whole = [u64; 2 * MAX_HALF_WORDS];

/// Takes a whole number of words.
pub(super) fn from_big_endian<const WORDS: usize>(bytes: &[u8]) -> [u64; WORDS] {
    let mut number = [0; WORDS];
    read_big_endian(&mut number, bytes);
    number
}

pub(super) fn read_big_endian(number: &mut [u64], bytes: &[u8]) {
    for (word, chunk) in number.iter_mut().zip(bytes.as_rchunks().1.iter().rev()) {
        *word = u64::from_be_bytes(*chunk);
    }
}

pub(super) fn to_big_endian(bytes: &mut [u8], number: &[u64]) {
    for (chunk, word) in bytes.as_rchunks_mut().1.iter_mut().rev().zip(number) {
        *chunk = word.to_be_bytes();
    }
}

/// The `count` bits from `position` up, for a count below 64.
#[inline(always)]
pub(super) fn bits_at(number: &[u64], position: usize, count: usize) -> u64 {
    let index = position / 64;
    let pair = u128::from(word_at(number, index)) | u128::from(word_at(number, index + 1)) << 64;
    (pair >> (position % 64)) as u64 & ((1 << count) - 1)
}

/// Adds up signed digits into two's complement.
#[inline(always)]
pub(super) fn pack(number: &mut [u64], mut digits: impl Iterator<Item = i64>, digit_bits: usize) {
    let (mut pending, mut position) = (0i128, 0);
    for word in number {
        while position < 64 {
            pending = pending.wrapping_add(i128::from(digits.next().unwrap_or(0)) << position);
            position += digit_bits;
        }
        *word = pending as u64;
        pending >>= 64;
        position -= 64;
    }
}

/// Takes a two's complement number of magnitude below `32 * modulus` to its least non-negative residue.
pub(super) fn reduce_fully(number: &mut Half, modulus: &[u64]) {
    let (number, sign_extension) = number.split_at_mut(modulus.len() + 1);
    sign_extension.fill(0);
    let (mut multiple, mut reduced): (Half, Half) = ([0; _], [0; _]);
    let (multiple, reduced) = (&mut multiple[..number.len()], &mut reduced[..number.len()]);
    for shift in (0..=5).rev() {
        let mut below = 0;
        for (index, word) in multiple.iter_mut().enumerate() {
            let shifted = u128::from(word_at(modulus, index)) << shift;
            (*word, below) = (shifted as u64 | below, (shifted >> 64) as u64);
        }
        if shift == 5 {
            add(number, multiple);
        }
        reduced.copy_from_slice(number);
        let fits = !subtract(reduced, multiple);
        for (word, reduced) in number.iter_mut().zip(&*reduced) {
            word.conditional_assign(reduced, fits);
        }
    }
}

/// The same for a number that is not negative, and below `2 * modulus`.
pub(super) fn reduce_once(number: &mut Half, modulus: &[u64]) {
    let mut reduced = *number;
    let reduced = &mut reduced[..=modulus.len()];
    let fits = !subtract(reduced, modulus);
    for (word, reduced) in number.iter_mut().zip(&*reduced) {
        word.conditional_assign(reduced, fits);
    }
}

/// Wraps at the length of `sum`.
pub(super) fn add(sum: &mut [u64], other: &[u64]) {
    let mut carry = false;
    for (index, word) in sum.iter_mut().enumerate() {
        (*word, carry) = word.carrying_add(word_at(other, index), carry);
    }
}

/// Returns whether it wrapped.
pub(super) fn subtract(difference: &mut [u64], other: &[u64]) -> Choice {
    let mut borrow = false;
    for (index, word) in difference.iter_mut().enumerate() {
        (*word, borrow) = word.borrowing_sub(word_at(other, index), borrow);
    }
    Choice::from(u8::from(borrow))
}

pub(super) fn multiply(a: &[u64], b: &[u64]) -> Whole {
    let mut product = [0; _];
    for (row, &factor) in a.iter().enumerate() {
        let mut carry = 0;
        for (word, &other) in product[row..].iter_mut().zip(b) {
            (*word, carry) = factor.carrying_mul_add(other, *word, carry);
        }
        product[row + b.len()] = carry;
    }
    product
}

pub(super) fn is_less(a: &Whole, b: &[u64]) -> Choice {
    subtract(&mut { *a }, b)
}

/// `a` is the longer.
pub(super) fn are_equal(a: &[u64], b: &[u64]) -> Choice {
    a.iter().enumerate().fold(0, |differing, (index, word)| differing | (word ^ word_at(b, index))).ct_eq(&0)
}

/// `-1 / odd mod 2^64`. An odd number is its own inverse to three bits, and each Newton step doubles that.
pub(super) const fn negated_inverse(odd: u64) -> u64 {
    let (mut inverse, mut bits) = (odd, 3);
    while bits < 64 {
        (inverse, bits) = (inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))), 2 * bits);
    }
    inverse.wrapping_neg()
}

#[inline(always)]
fn word_at(number: &[u64], index: usize) -> u64 {
    number.get(index).copied().unwrap_or(0)
}
