//! Modular inverses in constant time: one for a whole batch, by Bernstein and Yang's division steps.
//!
//! Raising to a power in the lanes would take four times as long, however few of them were in use.

use super::residue::{Modulus, Residue, Words, power_of_two};
use crate::multibuffer::secrecy::opaque;
use crate::multibuffer::words::bits_at;

/// Division steps in a round, and so bits in a digit.
const STEPS: usize = 60;
const LOW: i64 = (1 << STEPS) - 1;

/// Only the last digit in use has a sign.
type Digits = [i64; 7];
/// Takes `(f, g)` to what they are some steps later, times two for each step.
type Matrix = [[i64; 2]; 2];

/// Replaces each number by its inverse, with Montgomery's trick. A zero stays zero, and spoils no other.
/// `scratch` is at least as long.
pub(super) fn invert_all<M: Modulus>(numbers: &mut [Residue<M>], scratch: &mut [Residue<M>]) {
    let scratch = &mut scratch[..numbers.len()];
    let nonzero = |number: Residue<M>| number.or(Residue::ONE, number.is_zero());
    let mut product = Residue::ONE;
    for (&number, earlier) in numbers.iter().zip(&mut *scratch) {
        (*earlier, product) = (product, product * nonzero(number));
    }
    let mut inverse = invert(product);
    for (number, &earlier) in numbers.iter_mut().zip(&*scratch).rev() {
        let own = (inverse * earlier).or(Residue::ZERO, number.is_zero());
        (*number, inverse) = (own, inverse * nonzero(*number));
    }
}

pub(super) fn invert<M: Modulus>(number: Residue<M>) -> Residue<M> {
    // The proven bound for steps that start from a delta of one half: 591 for 256 bits, and 885 for 384.
    let rounds = ((45907 * M::BITS + 26313) / 19929).div_ceil(STEPS);
    let modulus = digits_of(M::VALUE);
    let mut pair = [modulus, digits_of(number.0)];
    // Each of these times the number stays congruent to its part of the pair, times this constant. It makes up
    // for Montgomery's form, and for the word that `from_digits` drops.
    let mut cofactors = [[0; _], digits_of(const { power_of_two::<M>(128 * M::WORDS + 64) })];
    let mut zeta = -1;
    for _ in 0..rounds {
        let mut lowest = pair.map(|number| number[0]);
        let [first, second] = [(); 2].map(|()| half_round(&mut zeta, &mut lowest));
        let matrix = second.map(|row| [0, 1].map(|at| dot(row, [first[0][at], first[1][at]]) as i64));
        pair = [combine::<M>(matrix[0], &pair, None), combine::<M>(matrix[1], &pair, None)];
        // A round makes a cofactor larger by at most the modulus.
        cofactors = [
            combine::<M>(matrix[0], &cofactors, Some(&modulus)),
            combine::<M>(matrix[1], &cofactors, Some(&modulus)),
        ];
    }
    // Now `f` is one or minus one.
    let inverse = Residue::from_digits(&cofactors[0][..length::<M>()], |index| index * STEPS);
    inverse.or(-inverse, ((pair[0][0] >> 1 & 1) as u8).into())
}

/// Takes half a round's steps on the low bits of `f` and `g`. `zeta` is minus delta, less one half.
#[inline(always)]
fn half_round(zeta: &mut i64, [f, g]: &mut [i64; 2]) -> Matrix {
    let hidden = |mask: i64| opaque(mask.cast_unsigned()).cast_signed();
    // A row of the matrix fits in a word.
    let (mut f_row, mut g_row) = (1i64, 1i64 << 32);
    for _ in 0..STEPS / 2 {
        let (is_positive, is_odd) = (hidden(*zeta >> 63), hidden((*g & 1).wrapping_neg()));
        let term = |value: i64| (value ^ is_positive).wrapping_sub(is_positive) & is_odd;
        let swaps = is_positive & is_odd;
        let sum = g.wrapping_add(term(*f));
        g_row = g_row.wrapping_add(term(f_row));
        (*f, *g) = (*f ^ (*f ^ *g) & swaps, sum >> 1);
        f_row = f_row.wrapping_add(g_row & swaps) << 1;
        *zeta = (*zeta ^ swaps).wrapping_sub(1);
    }
    [f_row, g_row].map(|row| [i64::from(row as i32), row.wrapping_add(1 << 31) >> 32])
}

/// `row` times the pair, over `2^STEPS`. If the modulus is given, a multiple of it makes the division exact.
#[inline(always)]
fn combine<M: Modulus>(row: [i64; 2], [a, b]: &[Digits; 2], modulus: Option<&Digits>) -> Digits {
    let multiple = (dot(row, [a[0], b[0]]) as i64).wrapping_mul(M::NEGATED_INVERSE.cast_signed()) & LOW;
    let (mut result, mut pending) = ([0; _], 0i128);
    for index in 0..length::<M>() {
        pending = pending.wrapping_add(dot(row, [a[index], b[index]]));
        if let Some(modulus) = modulus {
            pending = pending.wrapping_add(i128::from(multiple).wrapping_mul(modulus[index].into()));
        }
        if index > 0 {
            result[index - 1] = pending as i64 & LOW;
        }
        pending >>= STEPS;
    }
    result[length::<M>() - 1] = pending as i64;
    result
}

#[inline(always)]
fn dot(a: [i64; 2], b: [i64; 2]) -> i128 {
    let product = |at: usize| i128::from(a[at]).wrapping_mul(b[at].into());
    product(0).wrapping_add(product(1))
}

const fn length<M: Modulus>() -> usize {
    M::BITS / STEPS + 1
}

#[inline(always)]
fn digits_of(number: Words) -> Digits {
    std::array::from_fn(|index| bits_at(&number, index * STEPS, STEPS).cast_signed())
}
