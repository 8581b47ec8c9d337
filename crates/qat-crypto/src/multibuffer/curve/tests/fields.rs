//! The arithmetic on one number against OpenSSL's, and that in lanes against it, on the most extreme digits.

use std::array::from_fn;

use openssl::bn::{BigNum, BigNumContext};

use super::kernels;
use crate::multibuffer::curve::field::{Field, MAX_WEIGHT, Prime, Prime256, Prime384, Prime25519};
use crate::multibuffer::curve::fuzz::GROUPS;
use crate::multibuffer::curve::inverse::invert_all;
use crate::multibuffer::curve::nist::{Order256, Order384};
use crate::multibuffer::curve::residue::{Modulus, Residue, Words};
use crate::multibuffer::vector::InstructionSet;

#[test]
fn residues_match_openssl() {
    residues::<Prime25519>();
    residues::<Prime256>();
    residues::<Prime384>();
    residues::<Order256>();
    residues::<Order384>();
}

fn residues<M: Modulus>() {
    let big = |words: Words| {
        BigNum::from_slice(&words.iter().rev().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>())
            .unwrap()
    };
    let (modulus, mut rng, mut context) =
        (big(M::VALUE), fastrand::Rng::with_seed(1), BigNumContext::new().unwrap());
    for _ in 0..3000 {
        let words: [Words; 2] = from_fn(|_| {
            from_fn(|at| {
                let choices = [
                    0,
                    1,
                    u64::MAX,
                    M::VALUE[at],
                    M::VALUE[at].wrapping_sub(1),
                    1 << rng.u8(..64),
                    rng.u64(..),
                ];
                if at < M::WORDS { choices[rng.usize(..choices.len())] } else { 0 }
            })
        });
        let ([a, b], [x, y]) = (words.map(Residue::<M>::new), words.map(|words| &big(words) % &modulus));
        assert_eq!(big((a * b).value()), &(&x * &y) % &modulus);
        assert_eq!(big((a + b).value()), &(&x + &y) % &modulus);
        assert_eq!(big((a - b).value()), &(&(&x + &modulus) - &y) % &modulus);

        // The second has the chosen words in Montgomery's form, which is what the division steps see.
        let raw = Residue::<M>::raw(b.value());
        for batch in [&[a][..], &[raw], &[a, Residue::ZERO, raw]] {
            let mut inverses = batch.to_vec();
            invert_all(&mut inverses, &mut [Residue::ZERO; 3]);
            for (number, inverse) in batch.iter().zip(inverses) {
                let mut expected = BigNum::new().unwrap();
                if number.0 != [0; _] {
                    expected.mod_inverse(&big(number.value()), &modulus, &mut context).unwrap();
                }
                assert_eq!(big(inverse.value()), expected);
            }
        }
    }
}

#[test]
fn products_are_exact_at_the_greatest_weights() {
    GROUPS.into_iter().flat_map(kernels).for_each(|kernel| (kernel.multiplier.test_field)());
}

pub(in crate::multibuffer::curve) fn test<F: Field>() {
    let mut rng = fastrand::Rng::with_seed(2);
    let one = F::store(F::constant(Residue::ONE))[0];
    for round in 0..2400 {
        let weight = round % MAX_WEIGHT + 1;
        let weights =
            [weight, (F::Prime::MAX_PRODUCT / weight).min(MAX_WEIGHT), F::Prime::MAX_PRODUCT.isqrt()];
        let [a, b, c] = weights.map(|weight| extreme::<F>(weight, &mut rng));
        let (product, square) = (F::mul(&F::factor(a), &F::factor(b)), F::square(&F::factor(c)));
        let both = F::mul(&F::settle(product), &F::settle(square));
        for (mut result, x, y) in [(product, a, b), (square, c, c), (both, product, square)] {
            for lane in 0..F::Vector::LANES {
                let [stored, x, y] = [result, x, y].map(|element| F::store(element)[lane]);
                assert_eq!((stored * one).0, (x * y).0, "weights {weights:?}");
                for (index, digit) in result.as_mut().iter().enumerate() {
                    let digit = F::decode(index, digit.to_lanes()[lane]);
                    assert!(digit.abs() <= largest::<F>(index), "digit {index} is {digit}");
                }
            }
        }
    }
}

/// The most that a digit of weight one may be.
fn largest<F: Field>(index: usize) -> i64 {
    if F::MONTGOMERY_BITS > 0 && index + 1 == F::DIGITS {
        let prime = 1 << (F::Prime::BITS - F::position(index));
        if F::IN_DOUBLES { prime } else { prime + prime / 12 }
    } else if F::IN_DOUBLES {
        let half = 1 << (F::position(index + 1) - F::position(index) - 1);
        half + (half >> 15)
    } else {
        1 << 57
    }
}

/// Each lane has all its digits near the top of their range, all near the bottom, or some of each.
fn extreme<F: Field>(weight: u32, rng: &mut fastrand::Rng) -> F::Element {
    let kinds: [u8; 8] = from_fn(|_| rng.u8(..4));
    let mut element = F::zero();
    for (index, digit) in element.as_mut().iter_mut().enumerate() {
        let most = largest::<F>(index) * i64::from(weight);
        *digit = F::Vector::from_lanes(kinds.map(|kind| {
            let near = most - rng.i64(0..most >> 8);
            let value =
                [near, -near, if rng.bool() { most } else { -most }, rng.i64(-1..=1)][usize::from(kind)];
            F::encode(index, value)
        }));
    }
    element
}
